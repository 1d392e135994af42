"""Consistency checks of the built-in food lists and the demo dishes."""

import json
import tomllib
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from dishstream.events.inputs import Dish
from dishstream.text.lexicon import files, matches, tags
from dishstream.text.lexicon.index import POSSESSIVE, stem_word
from dishstream.text.tokenization.tokens import Tokenizer
from harness.commands import ROOT

PATHS = [path for path in files.list_built_in_paths() if path.parent.name == "foods"]
GROUPS = [group for path in PATHS for group in files.parse_file(path, files.read_file(path))]


def iter_term_keys(terms):
    """Yield each term's matching key, with case, accents and plurals within a phrase folded."""
    tokens = Tokenizer().split_texts(terms)
    for start, stop in pairwise(tokens.offsets.tolist()):
        first, *rest = tokens.get_texts(start, stop)
        words = [first, *(word for word in rest if word != POSSESSIVE)]
        yield " ".join(map(stem_word, words)) if len(words) > 1 else first


def compute_implied_mask(mask):
    """Return the broader tags that a tag in `mask` implies, such as meat for pork."""
    names = [name for name, bit in tags.TAG_BITS.items() if mask & bit]
    return sum({tags.build_presence_mask([name]) & ~tags.TAG_BITS[name] for name in names})


@pytest.fixture(scope="module")
def groups_by_key():
    entries = [(term, group) for group in GROUPS for term in group.terms]
    groups = defaultdict(list)
    for key, (_, group) in zip(iter_term_keys([term for term, _ in entries]), entries, strict=True):
        groups[key].append(group)
    return groups


@pytest.fixture(scope="module")
def get_group(groups_by_key):
    def get_only_group(term):
        [group] = groups_by_key[next(iter_term_keys([term]))]
        return group

    return get_only_group


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_file_name_matches_language_and_credits_model(path):
    header = tomllib.loads(path.read_text(encoding="utf-8"))
    assert f"{path.stem}-".startswith(header["language"] + "-")
    assert header["labelled_by"] == "model"


def test_tag_has_one_level_per_group():
    def has_overlap(group):
        levels = [group.contains, group.usually, group.sometimes]
        levels = [level & ~compute_implied_mask(level) for level in levels]
        return sum(levels) != levels[0] | levels[1] | levels[2]

    assert [group.terms[0] for group in GROUPS if has_overlap(group)] == []


def test_term_is_unique_per_language(groups_by_key):
    def has_duplicate(groups):
        return len({group.language for group in groups}) < len(groups)

    assert [key for key, groups in groups_by_key.items() if has_duplicate(groups)] == []


def test_conflicting_animal_terms_are_flagged_ambiguous(groups_by_key):
    def has_conflict(groups):
        unambiguous = [group for group in groups if not group.roles & matches.AMBIGUOUS]
        certain = [group.contains & tags.NON_VEG for group in unambiguous]
        expected = [(group.contains | group.usually) & tags.NON_VEG for group in unambiguous]
        return any(certain) and not all(expected)

    assert [key for key, groups in groups_by_key.items() if has_conflict(groups)] == []


def test_main_ingredients_exclude_meat_and_seafood():
    main_ingredients = [group for group in GROUPS if group.roles & matches.MAIN]
    assert main_ingredients
    assert [
        group.terms[0] for group in main_ingredients if (group.contains | group.usually) & tags.FLESH
    ] == []


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("soy sauce", "soy wheat"),
        ("pesto", "dairy tree_nut non_jain"),
        ("hummus", "sesame non_jain"),
        ("asafoetida", "wheat"),
        ("wine", "sulphite alcohol"),
        ("worcestershire sauce", "fish gluten"),
        ("isinglass", "fish"),
        ("carmine", "other_meat"),
        ("belacan", "crustacean"),
        ("bombay duck", "fish"),
        ("peanut butter", "peanut"),
        ("goat cheese", "dairy"),
        ("bacon", "pork"),
        ("turkey bacon", "other_meat"),
        ("sheep fat", "other_meat"),
        ("sheep's milk", "dairy"),
        ("cow ghee", "dairy"),
        ("oyster sauce", "mollusc"),
        ("oyster mushroom", "non_jain"),
        ("mirin", "alcohol"),
        ("sugar alcohol", ""),
        ("E120", "other_meat"),
        ("INS 223", "sulphite"),
        ("E1105", "egg"),
        ("confectioner's glaze", "honey"),
        ("E330", ""),
        ("buckwheat", ""),
        ("coconut milk", ""),
        ("chicken of the woods", "non_jain"),
        ("Fruchtfleisch", ""),
        ("牛油果", ""),
        ("முட்டைக்கோஸ்", ""),
    ],
)
def test_hidden_ingredients_and_homonyms_have_expected_tags(get_group, term, expected):
    group = get_group(term)
    assert group.contains | group.usually == tags.build_presence_mask(expected.split())


@pytest.mark.parametrize(
    "term", ["plant milk", "vegetable", "miso", "soya chaap", "köttbullar", "kippensoep", "鱼丸", "мороженое"]
)
def test_food_of_unknown_composition_is_compound(get_group, term):
    assert get_group(term).roles & matches.COMPOUND


def test_demo_has_five_equal_cuisines_with_korean_last():
    lines = (ROOT / "workers/dishstream_workers/demo/dishes.jsonl").read_text(encoding="utf-8").splitlines()
    dishes = [Dish(**json.loads(line)) for line in lines]
    cuisines = [dish.labels["cuisine"] for dish in dishes]
    assert Counter(cuisines) == dict.fromkeys(["north_indian", "italian", "mexican", "british", "korean"], 90)
    assert set(cuisines[-90:]) == {"korean"}
    assert len({dish.id for dish in dishes}) == len({dish.item_name for dish in dishes}) == len(dishes)
    assert all(dish.source == f"demo-{dish.labels['cuisine']}" for dish in dishes)


def find_hidden_plurals():
    """Return the groups and terms that have fewer animal tags than the English food of their singular."""

    def get_animal_tags(group):
        return (group.contains | group.usually | group.sometimes) & (tags.MEAT | tags.TAG_BITS["fish"])

    english_tags = defaultdict(int)
    for group in GROUPS:
        for term in group.terms if group.language == "en" else ():
            english_tags[term] |= get_animal_tags(group)
    return [
        (group, term)
        for group in GROUPS
        for term in group.terms
        if term.endswith("s") and len(term) > 3 and term not in english_tags
        if english_tags.get(term[:-1]) and not get_animal_tags(group)
    ]


def test_no_term_hides_the_plural_of_an_english_meat_dish():
    """An exact term takes precedence over an inflection."""
    assert [term for _, term in find_hidden_plurals()] == []
