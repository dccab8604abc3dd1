"""Generates JSON records as APIs deliver them: social-media posts, and a stream of mixed events."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Document = dict[str, Any]
# The probability that a record has each optional key.
OPTIONAL_KEY_SHARE = 0.5


@dataclass
class DocumentGenerator:
    rng: random.Random
    # The vocabulary of all text. It includes Chinese words.
    words: list[str]

    def generate_text(self, word_count: int) -> str:
        """Returns text in which about one separator in twenty needs an escape."""
        separators = self.rng.choices([" ", ", ", "\n", ' "', '" '], [85, 10, 2, 1.5, 1.5], k=word_count)
        words = self.rng.choices(self.words, k=word_count)
        return "".join(word + separator for word, separator in zip(words, separators, strict=True))

    def generate_timestamp(self) -> str:
        hour, minute, second = (self.rng.randrange(limit) for limit in (24, 60, 60))
        return f"2026-03-14T{hour:02}:{minute:02}:{second:02}.{self.rng.randrange(1000):03}Z"

    def generate_url(self) -> str:
        return f"https://social.example/{self.rng.choice(self.words)}/{self.rng.getrandbits(48):x}"

    def select_optional_keys(self, members: Document) -> Document:
        return {key: value for key, value in members.items() if self.rng.random() < OPTIONAL_KEY_SHARE}

    def generate_attachment(self) -> Document:
        width, height = self.rng.randint(200, 4000), self.rng.randint(200, 4000)
        size = {"width": width, "height": height, "aspect": width / height}
        return {"type": self.rng.choice(["image", "video"]), "url": self.generate_url(), "size": size}

    def generate_post(self, keyword: str) -> str:
        """Returns a post with `keyword` in `topic.keyword`, at a varying position among 13 to 19 keys."""
        rng = self.rng
        account = {"id": str(rng.getrandbits(56)), "name": rng.choice(self.words), "bot": rng.random() < 0.05}
        profile = {"followers": int(rng.paretovariate(0.6)), "note": self.generate_text(rng.randint(0, 10))}
        members = [
            ("id", rng.getrandbits(62)),
            ("created_at", self.generate_timestamp()),
            ("in_reply_to_id", rng.choice([None, None, rng.getrandbits(62)])),
            ("sensitive", rng.random() < 0.1),
            ("visibility", rng.choice(["public", "public", "unlisted"])),
            ("language", rng.choice(["en", "zh", "de", None])),
            ("content", self.generate_text(min(250, 1 + int(rng.lognormvariate(2.6, 0.9))))),
            ("account", account | self.select_optional_keys(profile)),
            ("replies_count", int(rng.paretovariate(1)) - 1),
            ("favourites_count", int(rng.paretovariate(0.7)) - 1),
            ("tags", rng.choices(self.words, k=rng.randint(0, 4))),
            ("attachments", [self.generate_attachment() for _ in range(rng.choice([0, 0, 0, 0, 1, 1, 3]))]),
        ]
        optional = {
            "edited_at": self.generate_timestamp(),
            "url": self.generate_url(),
            "location": {"lat": round(rng.uniform(-90, 90), 6), "lon": round(rng.uniform(-180, 180), 6)},
            "application": {"name": rng.choice(["Web", "iOS", "Android"]), "website": None},
            "pinned": False,
            "spam_score": rng.random(),
        }
        members += self.select_optional_keys(optional).items()
        topic = {"keyword": keyword, "confidence": round(rng.random(), 3)}
        members.insert(rng.randint(0, len(members)), ("topic", topic))
        return json.dumps(dict(members), ensure_ascii=False, separators=(",", ":"))

    def generate_event_members(self) -> Iterator[tuple[str, Any]]:
        rng = self.rng
        event_type = rng.choices(["search", "click", "purchase", "error"], [45, 40, 10, 5])[0]
        yield from {
            "type": event_type,
            "time": self.generate_timestamp(),
            "user": rng.getrandbits(32),
        }.items()
        if event_type == "search":
            yield "query", self.generate_text(rng.randint(1, 5))
            yield "result_count", rng.randint(0, 5000)
        elif event_type == "click":
            yield "url", self.generate_url()
            yield "position", {"x": rng.randint(0, 1920), "y": rng.randint(0, 1080)}
        elif event_type == "purchase":
            prices = [round(rng.uniform(1, 500), 2) for _ in range(rng.randint(1, 4))]
            yield "items", [{"sku": f"{rng.getrandbits(32):08x}", "price": price} for price in prices]
            yield "is_gift", rng.random() < 0.1
        else:
            yield "message", self.generate_text(rng.randint(4, 20))
            yield "retry_after", rng.choice([None, 1.5, 30])

    def generate_event(self, keyword: str) -> str:
        """Returns one of four types of event, with its keys shuffled and a space after each separator."""
        members = [("keyword", keyword), *self.generate_event_members()]
        self.rng.shuffle(members)
        return json.dumps(dict(members), ensure_ascii=False)
