"""Holds its tuples until it has ten."""

from pystorm import Bolt, Tuple


class Batcher(Bolt):  # type: ignore[misc]
    auto_ack = False
    held: list[Tuple] = []

    def process(self, tup: Tuple) -> None:
        self.held.append(tup)
        if len(self.held) == 10:
            self.emit([[held.values.id for held in self.held]])
            while self.held:
                self.ack(self.held.pop())


Batcher().run()
