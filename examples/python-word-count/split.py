"""An ordinary pystorm bolt. Nothing in it is particular to Gale."""

from pystorm import Bolt, Tuple


class Split(Bolt):  # type: ignore[misc]
    def process(self, tup: Tuple) -> None:
        for word in tup.values.line.split():
            self.emit([word])


if __name__ == "__main__":
    Split().run()
