"""An infinite stream of unique dishes, recombined from real ones."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import orjson

from dishstream.events.topics import Message

type Row = dict[str, Any]
_WORD_PATTERN = re.compile(r"[^\W\d_]+")


def read_rows(file: Path) -> list[Row]:
    return [orjson.loads(line) for line in file.read_bytes().splitlines()]


def is_recipe(row: Row) -> bool:
    return bool(row.get("ingredients"))


def is_name_only(row: Row) -> bool:
    return not row.get("ingredients") and not row.get("description")


def recombine_dishes(rows: Sequence[Row], labelled: bool = False, seed: int = 0) -> Iterator[Message]:
    """Yield dishes that join the first half of one row to the second half of another.

    Both rows have the same source and labels. The labels are included only if `labelled`.
    """
    rng = random.Random(seed)
    groups: dict[bytes, list[Row]] = defaultdict(list)
    parents = []
    for row in rows:
        group = groups[orjson.dumps([row["source"], row["labels"], is_recipe(row)])]
        group.append(row | {field: row.get(field, "").split() for field in ("item_name", "description")})
        parents.append((group[-1], group))
    new_words = _generate_new_words(rows, rng)
    seen_hashes: set[int] = set()
    for index in count():
        first, group = rng.choice(parents)
        second = rng.choice(group)
        name, ingredients, description = (
            _join_halves(first.get(field, []), second.get(field, []))
            for field in ("item_name", "ingredients", "description")
        )
        (ingredients or name).extend(next(new_words))
        while (digest := hash((*name, *ingredients))) in seen_hashes:
            name.append(rng.choice(rng.choice(group)["item_name"]))
        seen_hashes.add(digest)
        dish = {
            "id": f"{seed}-{index}",
            "item_name": " ".join(name),
            "ingredients": ingredients,
            "description": " ".join(description),
            "source": first["source"],
            "labels": labelled and first["labels"],
        }
        # Copied, because orjson over-allocates each result by a kilobyte.
        value = bytes(
            memoryview(orjson.dumps({field: content for field, content in dish.items() if content}))
        )
        yield dish["id"].encode(), value, ()


def _join_halves(first: list[str], second: list[str]) -> list[str]:
    return first[: (len(first) + 1) // 2] + second[(len(second) + 1) // 2 :]


def _generate_new_words(rows: Sequence[Row], rng: random.Random) -> Iterator[list[str]]:
    """Yield zero or one synthetic word per dish, so that the vocabulary grows like that of `rows`.

    The count of words seen once gives the initial rate (Good-Turing), and their fraction of the vocabulary
    gives its decay (Heaps' law).

    """
    texts = (
        " ".join([row["item_name"], row.get("description", ""), *row.get("ingredients", [])]) for row in rows
    )
    counts = Counter(word for text in texts for word in _WORD_PATTERN.findall(text.lower()))
    singletons = [word for word, frequency in counts.items() if frequency == 1]
    rate, exponent = len(singletons) / len(rows), len(singletons) / len(counts) - 1
    for index in count():
        if rng.random() < rate * (1 + index / len(rows)) ** exponent:
            yield [rng.choice(singletons)[:4] + rng.choice(singletons)[-4:]]
        else:
            yield []
