"""Word analysis: inflections, compounds and misspellings."""

import pytest

from dishstream.text.lexicon import tags, words
from dishstream.text.tokenization.tokens import Tokenizer
from tests.support.lexicon import load_built_in_lexicon


@pytest.fixture(scope="module")
def analyze_word():
    index = load_built_in_lexicon().index
    analyzer = words.WordAnalyzer(index)

    def get_kind_and_tags(word):
        """Return the match kind of `word` and the tags that any sense of its terms contains."""
        [row] = analyzer.build_rows(Tokenizer().split_texts([word]).get_texts(0, 1))
        mask = 0
        for term in row[words.FIRST_TERM :][row[words.FIRST_TERM :] >= 0]:
            conditional_senses = range(index.sense_offsets[term], index.sense_offsets[term + 1])
            for sense in (term, *conditional_senses):
                mask |= int(index.senses[sense]["contains"])
        return row[words.MATCH_KIND], mask

    return get_kind_and_tags


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("sinapille", "mustard"),
        ("pähkinöistä", "tree_nut"),
        ("maapähkinätuotteita", "peanut"),
        ("seesaminsiemeniä", "sesame"),
        ("kaurahiutaleita", "gluten"),
        ("lohikeittoa", "fish"),
        ("tofua", "soy"),
        ("valkosipulijauhetta", "non_jain"),
        ("kookosmaitojauhe", ""),
        ("muskottipähkinää", ""),
        ("natriumkloridi", ""),
        ("härkistä", ""),
        ("sojowym", "soy"),
        ("pszenicę", "wheat"),
        ("горчицу", "mustard"),
        ("mexilhões", "mollusc"),
        ("Joghurtdip", "dairy"),
        ("Butternusskürbis", ""),
        ("veriappelsiinimehu", ""),
        ("poireaux", "non_jain"),
        ("Schweinefleischsuppe", "pork"),
    ],
)
def test_inflection_or_compound_is_exact(analyze_word, word, expected):
    assert analyze_word(word) == (words.EXACT, tags.build_presence_mask(expected.split()))


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("vehnäzxqv", "wheat"),
        ("Zxqvsellerie", "celery"),
        ("Hähnchenzxqvsahne", "other_meat dairy"),
        ("kookosmaitozxqv", ""),
        ("sokerizxqv", ""),
    ],
)
def test_word_with_unknown_part_keeps_its_tags_and_is_not_exact(analyze_word, word, expected):
    match_kind, mask = analyze_word(word)
    assert match_kind != words.EXACT
    assert mask == tags.build_presence_mask(expected.split())


@pytest.mark.parametrize(
    ("word", "tag"),
    [
        ("penut", "peanut"),
        ("penuts", "peanut"),
        ("hazlenut", "tree_nut"),
        ("cashw", "tree_nut"),
        ("yoghart", "dairy"),
        ("mustrad", "mustard"),
    ],
)
def test_misspelt_allergen_is_fuzzy(analyze_word, word, tag):
    match_kind, mask = analyze_word(word)
    assert match_kind == words.FUZZY
    assert mask & tags.TAG_BITS[tag]


@pytest.mark.parametrize(
    "word", ["culiflower", "caulflower", "cauliflwer", "cauliflowwer", "cauliflwoer", "caulaflower"]
)
def test_misspelt_vegetable_is_corrected(analyze_word, word):
    assert analyze_word(word) == (words.EXACT, 0)
