"""A general English dictionary, without the words that have any sense as a food or as part of an animal.

Its words are not terms: they form no compound, correct no spelling and support no "free of" claim.
"""

from functools import cache
from pathlib import Path

DICTIONARY_PATH = Path(__file__).with_name("dictionary.txt")
NOTICE_SEPARATOR = "\n---\n"


def is_dictionary_word(word: str) -> bool:
    words = _load_words()
    return word in words or word.removesuffix("s") in words


@cache
def _load_words() -> frozenset[str]:
    return frozenset(DICTIONARY_PATH.read_text("ascii").partition(NOTICE_SEPARATOR)[2].split())
