"""Inflection rules: the endings that map a word to its dictionary form. Accents are already folded."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple


class InflectionRule(NamedTuple):
    """A word that ends with `ending` may be the term that ends with `base_ending` in one of `languages`."""

    ending: str
    base_ending: str
    languages: tuple[str, ...]
    # Short bases match unrelated words by chance.
    min_base_length: int = 4
    # A change of gender turns one Romance food into another, so it applies only to other words.
    applies_to_foods: bool = True

    @property
    def min_loanword_length(self) -> int:
        """The shortest English food that this rule inflects as a Finnish loanword, or 0 if there is none."""
        if self.languages != ("fi",) or not self.ending.startswith(self.base_ending):
            return 0
        suffix = self.ending.removeprefix(self.base_ending)
        return 1 if suffix == "a" or len(suffix) > 1 else 6


_FINNISH_CASES = ("n", "t", "ssa", "sta", "lla", "lta", "lle", "ksi", "na")
_FINNISH_PLURAL_CASES = ("ssa", "sta", "lla", "lta", "lle", "ksi", "na", "ta", "den", "hin", "neen")
# Consonant gradation, as (weak, strong): sinapin is the genitive of sinappi.
_FINNISH_GRADES = (
    *(("k", "kk"), ("p", "pp"), ("t", "tt"), ("d", "t"), ("v", "p"), ("ng", "nk")),
    *(("nn", "nt"), ("ll", "lt"), ("rr", "rt"), ("mm", "mp"), ("r", "rk"), ("l", "lk")),
)
# The plural stems of each final vowel, before a consonant: papu, pavuista; herne, herneistä.
_FINNISH_PLURAL_STEMS = {
    "a": ("oi", "i"),
    "e": ("ei",),
    "i": ("ei",),
    "o": ("oi",),
    "u": ("ui",),
    "y": ("yi",),
}
# The other declensions, as (dictionary ending, oblique stem, partitive singular).
_FINNISH_DECLENSIONS = (
    *(("e", "ee", "etta"), ("ke", "kkee", "ketta"), ("te", "ttee", "tetta"), ("nne", "ntee", "nnetta")),
    *(("nen", "se", "sta"), ("s", "kse", "sta"), ("as", "aa", "asta"), ("kas", "kkaa", "kasta")),
    *(("n", "ne", "nta"), ("ton", "ttoma", "tonta"), ("i", "e", "ta"), ("mi", "me", "nta")),
    *(("si", "de", "tta"), ("us", "ude", "utta"), ("is", "ii", "ista")),
)
_SLAVIC_ENDINGS = {
    ("pl",): (
        "a y i e u em iem ami ach om ow ie",
        "ow n an",
        "y a e ym ej ych ego ymi",
        "a o e y",
    ),
    ("cs", "hr"): ("a y i e u em om ou ami ama ima", "ov n", "y a e i o ou ym ych eho om im og", "a o e"),
    ("ru", "uk", "bg"): (
        "а я ы и і у ю е ом ем ои еи ою ею ов ев ів ами ями ах ях ам ям та то те",
        "ов ев н ян",
        "ыи ии ои ая ое ые ого ую ым ом ых ыми а е о и",
        "а я о е ь ы и",
    ),
}


def _iter_finnish_endings() -> Iterator[tuple[str, str]]:
    for vowel, plural_stems in _FINNISH_PLURAL_STEMS.items():
        endings = [vowel + case for case in _FINNISH_CASES]
        endings += map("".join, product(plural_stems, _FINNISH_PLURAL_CASES))
        for ending, (weak, strong) in product(endings, (("", ""), *_FINNISH_GRADES)):
            yield weak + ending, strong + vowel
        # The partitive, the illative and the genitive plural keep the strong grade.
        yield from ((vowel + ending, vowel) for ending in ("a", vowel + "n"))
        for stem, case in product(plural_stems, ("a", "en")):
            yield (stem[:-1] + "j" if len(stem) > 1 else stem) + case, vowel
        # Adjectives: juusto, juustoinen, juustoista.
        for ending in ("nen", "sta", "set", "sia", "sen", "sessa"):
            yield vowel + "i" * (vowel != "i") + ending, vowel
    # A loanword that ends in a consonant takes an i before its case.
    yield from ((ending, "") for ending in ("ia", "illa", "ista", "issa", "eita", "eja"))
    # Origins: Italia, italialainen.
    yield from ((ending, "") for ending in ("laisittain", "lainen", "laista", "laisia", "laiset"))
    for base_ending, stem, partitive in _FINNISH_DECLENSIONS:
        yield partitive, base_ending
        yield from ((stem + case, base_ending) for case in _FINNISH_CASES)
        yield from ((f"{stem[:-1]}i{case}", base_ending) for case in ("a", "en", *_FINNISH_PLURAL_CASES))


def iter_rules() -> Iterator[InflectionRule]:
    for suffix in ("e", "n", "en", "er", "ern", "et", "ar", "or", "je", "jes", "tje", "tjes"):
        yield InflectionRule(suffix, "", ("de", "nl", "sv", "da", "no", "hu"))
    for suffix in ("em", "es"):
        yield InflectionRule(suffix, "", ("de",))
    for suffix in ("a", "t", "na", "arna", "erna", "ene", "erne"):
        yield InflectionRule(suffix, "", ("sv", "da", "no"), 5)
    for ending, base_ending in (("or", "a"), ("orna", "a"), ("ar", "e")):
        yield InflectionRule(ending, base_ending, ("sv",), 5)
    for ending, base_ending in _iter_finnish_endings():
        yield InflectionRule(ending, base_ending, ("fi",))
    for languages, ending, base_ending in (
        (("fr",), "ux", "u"),
        (("es", "pt"), "res", "r"),
        (("es", "pt"), "zes", "z"),
        (("es",), "nes", "n"),
        (("es",), "les", "l"),
        (("es",), "ces", "z"),
        (("pt",), "oes", "ao"),
        (("pt",), "is", "l"),
        (("pt",), "ns", "m"),
        (("pt",), "inho", "o"),
        (("pt",), "inhos", "o"),
        (("pt",), "inha", "a"),
        (("pt",), "inhas", "a"),
        (("it",), "i", "o"),
        (("it",), "i", "e"),
        (("it",), "e", "a"),
        (("it",), "che", "ca"),
        (("it",), "chi", "co"),
    ):
        yield InflectionRule(ending, base_ending, languages, 5)
    for ending in ("e", "es"):
        yield InflectionRule(ending, "", ("fr",), applies_to_foods=False)
    for ending in ("a", "as", "e"):
        yield InflectionRule(ending, "o", ("es", "pt", "it"), 5, applies_to_foods=False)
    for slavic_languages, paradigm in _SLAVIC_ENDINGS.items():
        cases, adjective_suffixes, adjective_cases, base_endings = map(str.split, paradigm)
        endings = [*cases, *map("".join, product(adjective_suffixes, adjective_cases))]
        for ending, base_ending in product(endings, ("", *base_endings)):
            # A short Latin ending on a short base matches too many words of other languages.
            is_weak = ending.isascii() and len(ending) < 3
            yield InflectionRule(ending, base_ending, slavic_languages, 5 if is_weak else 4)
        for ending, base_ending in product(adjective_cases, adjective_cases[:3]):
            yield InflectionRule(ending, base_ending, slavic_languages, 6)
