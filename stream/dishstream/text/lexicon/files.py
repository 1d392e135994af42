"""Parsing and validation of the TOML word lists."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from dishstream import limits
from dishstream.errors import DishstreamError
from dishstream.events.labels import normalise_label_name
from dishstream.text.lexicon import matches, tags

_WORD_ROLES = {
    "plain": 0,
    "prepared": matches.COMPOUND,
    "and": matches.AND,
    "or": matches.OR,
    "with": matches.WITH,
    "of": matches.OF,
    "without": matches.WITHOUT,
    "without_after": matches.WITHOUT_AFTER,
    "free": matches.FREE_SUFFIX,
    "not": matches.NOT,
    "option": matches.OPTION,
    "likeness": matches.LIKENESS,
    "spice_mix": matches.SPICE_MIX,
    "may_contain": matches.MAY_CONTAIN,
    "contains": matches.CONTAINS,
    "suggestion": matches.SUGGESTION,
    "may_contain_after": matches.MAY_CONTAIN_AFTER,
    "allergen_heading": matches.ALLERGEN_HEADING,
    "none": matches.NONE,
    "adds": matches.ADDS | matches.WITH,
    "affirms": matches.AFFIRMS,
    "additive": matches.ADDITIVE,
    "statement": matches.STATEMENT,
    "substitute": matches.SUBSTITUTE,
    "class": matches.CLASS,
    "adaptable": matches.ADAPTABLE,
    "veg_dish": matches.VEG_DISH,
    "meat_if_alone": matches.MEAT_IF_ALONE,
    "unit": matches.UNIT,
    "flavour": matches.FLAVOUR,
    "varies": matches.VARIES,
    "portioned": matches.PORTIONED,
    "baseline": matches.BASELINE,
    "generic": matches.GENERIC,
    "often_eggless": matches.OFTEN_EGGLESS,
    "commodity": matches.COMMODITY,
    "digression": matches.DIGRESSION,
    "two_foods": matches.TWO_FOODS,
}
_QUALIFIER_ROLES = {
    "before": matches.QUALIFIES_NEXT,
    "after": matches.QUALIFIES_PREVIOUS,
    "either": matches.QUALIFIER,
}


def _split_terms(terms: object) -> object:
    return re.split(r"[,;\n\t、，]", terms) if isinstance(terms, str) else terms


def _validate_terms(terms: list[str]) -> list[str]:
    for term in terms:
        if len(term) > limits.MAX_LABEL_CHARS:
            raise ValueError(
                f"term {term[:30]!r}…: length {len(term)} exceeds the maximum of "
                f"{limits.MAX_LABEL_CHARS} characters; separate terms with commas"
            )
    if not (terms := [term.strip() for term in terms if term.strip()]):
        raise ValueError("expected at least one term, got none")
    return terms


def _validate_tag(spelling: str) -> str:
    if (name := normalise_label_name(spelling)) not in tags.TAG_BITS:
        raise ValueError(f"unknown tag {spelling!r}; expected one of {', '.join(tags.TAGS)}")
    return name


def _normalize_language(code: str) -> str:
    """Drop the region, so that "en-GB" extends "en". Keep the Latn script of romanised lists."""
    if not (
        match := re.fullmatch(r"([a-z]{2,3}(?:-latn)?)(?:-[a-z0-9]{2,8})*", code.lower().replace("_", "-"))
    ):
        raise ValueError(f"expected a code such as en, fr or hi-Latn, got {code[:40]!r}")
    return match[1]


def _validate_role(name: str) -> str:
    if name not in _WORD_ROLES:
        raise ValueError(f"unknown role {name!r}; expected one of {', '.join(_WORD_ROLES)}")
    return name


Terms = Annotated[list[str], BeforeValidator(_split_terms), AfterValidator(_validate_terms)]
Tags = Annotated[list[Annotated[str, AfterValidator(_validate_tag)]], BeforeValidator(_split_terms)]
Roles = dict[Annotated[str, AfterValidator(_validate_role)], Terms]


class _StrictModel(BaseModel):
    # Ignoring a misspelt "contains" key would classify meat as a plant.
    model_config = ConfigDict(extra="forbid")


class _FoodEntry(_StrictModel):
    terms: Terms
    contains: Tags = []
    usually: Tags = []
    sometimes: Tags = []
    compound: bool = False
    main: bool = False
    ambiguous: bool = False


class _QualifierEntry(_StrictModel):
    terms: Terms
    rules_out: Annotated[Tags, Field(min_length=1)]
    stands: Literal["before", "after", "either"] = "before"
    imitates: bool = False
    ambiguous: bool = False


class _MentionEntry(_StrictModel):
    terms: Terms
    concerns: Annotated[Tags, Field(min_length=1)]
    mark: bool = False


class _LexiconFile(_StrictModel):
    language: Annotated[str, AfterValidator(_normalize_language)]
    labelled_by: str = ""
    food: list[_FoodEntry] = []
    qualifier: list[_QualifierEntry] = []
    mention: list[_MentionEntry] = []
    words: Roles = {}
    ambiguous_words: Roles = {}


@dataclass(frozen=True, slots=True)
class TermGroup:
    """Terms that share one sense: the same language, roles and tag masks."""

    path: Path
    language: str
    terms: list[str]
    roles: int
    contains: int = 0
    usually: int = 0
    sometimes: int = 0
    rules_out: int = 0


def list_built_in_paths() -> list[Path]:
    return sorted(Path(__file__).parent.glob("*/*.toml"))


def list_user_paths(path: Path) -> list[Path]:
    """Return `path` if it is a file, or the non-hidden TOML files under it if it is a directory."""
    path = path.expanduser()
    if not path.is_dir():
        return [path]
    paths = sorted(file for file in path.rglob("*") if file.suffix.lower() == ".toml" and file.name[0] != ".")
    if not paths:
        raise DishstreamError(f"DISHSTREAM_LEXICON: directory {path} contains no .toml file")
    return paths


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limits.MAX_LEXICON_FILE_BYTES + 1)
    except OSError as error:
        raise DishstreamError(f"cannot read the lexicon file {path}: {error.strerror}") from None
    if len(content) > limits.MAX_LEXICON_FILE_BYTES:
        raise DishstreamError(
            f"{path} exceeds the maximum size of {limits.MAX_LEXICON_FILE_BYTES >> 20} MiB; "
            "split it into several files"
        )
    return content


def parse_file(path: Path, content: bytes) -> list[TermGroup]:
    """Parse `content` into term groups. `path` identifies the file in error messages."""
    try:
        file = _LexiconFile.model_validate(tomllib.loads(content.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise DishstreamError(f"{path} is not UTF-8; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DishstreamError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        location = " ".join(str(part + 1 if isinstance(part, int) else part) for part in first_error["loc"])
        reason = first_error["msg"].removeprefix("Value error, ")
        if first_error["type"] == "extra_forbidden":
            reason = "unknown key; docs/lexicon.md lists the keys"
        raise DishstreamError(f"{path}: {location.removesuffix(' [key]')}: {reason}") from None
    return list(_iter_groups(path, file))


def _iter_groups(path: Path, file: _LexiconFile) -> Iterator[TermGroup]:
    language = file.language
    for food in file.food:
        roles = matches.FOOD | matches.COMPOUND * food.compound | matches.MAIN * food.main
        levels = map(tags.build_presence_mask, (food.contains, food.usually, food.sometimes))
        yield TermGroup(path, language, food.terms, roles | matches.AMBIGUOUS * food.ambiguous, *levels)
    for qualifier in file.qualifier:
        roles = (
            _QUALIFIER_ROLES[qualifier.stands]
            | matches.IMITATES * qualifier.imitates
            | matches.AMBIGUOUS * qualifier.ambiguous
        )
        yield TermGroup(
            path, language, qualifier.terms, roles, rules_out=tags.build_absence_mask(qualifier.rules_out)
        )
    for mention in file.mention:
        roles = matches.MARK if mention.mark else matches.MENTION_WORD
        yield TermGroup(
            path, language, mention.terms, roles, rules_out=tags.build_absence_mask(mention.concerns)
        )
    for table, extra_roles in ((file.words, 0), (file.ambiguous_words, matches.AMBIGUOUS)):
        for role, terms in table.items():
            yield TermGroup(path, language, terms, _WORD_ROLES[role] | extra_roles)
