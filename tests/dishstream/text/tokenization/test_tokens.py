import sys
import unicodedata
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dishstream.events.inputs import Dish
from dishstream.text.tokenization import folding
from dishstream.text.tokenization.scanner import MAX_WORD_LENGTH
from dishstream.text.tokenization.tokens import Tokenizer, WordRowCache, tokenize

property_settings = settings(derandomize=True, deadline=None, max_examples=150, database=None)
MENU_LETTERS = "abcABC éÉßœ 01 ,.-()&\n चिकऩ् ไก่เา 닭갈 鸡肉 ポーｸ \u200b\u0301"
TEXTS = st.text(max_size=40) | st.text(MENU_LETTERS, max_size=40)


def split_words(text):
    tokens = tokenize.split_texts([text])
    return tokens.get_texts(0, len(tokens.ids))


def group_by_text(tokens):
    """Return the words, hashes and gaps of each text. Word ids are excluded because they are not stable."""
    hashes = tokens.words.hashes[tokens.ids]
    return [
        (tokens.get_texts(start, stop), hashes[start:stop].tolist(), tokens.gaps[start:stop].tolist())
        for start, stop in pairwise(tokens.offsets)
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hähnchen-Brust & ŒUFS", ["hahnchen", "brust", "&", "oeufs"]),
        ("Coke™ 300ml", ["coke", "300", "ml"]),
        ("ＢＥＥＦ ch\u200bick\u00aden", ["beef", "chicken"]),
        ("दाल मखनी ६५", ["दाल", "मखनी", "65"]),
        ("மீன் குழம்பு", ["மீன்", "குழம்பு"]),
        ("麻婆豆腐", ["麻", "婆", "豆", "腐"]),
        ("ﾎﾟｰｸ", ["ポ", "ー", "ク"]),
        ("닭갈비", ["닭", "갈", "비"]),
        ("ไก่ย่าง", ["ไก่", "ย่า", "ง"]),
        ("IZGARA ızgara İzgara", ["izgara"] * 3),
        ("دَجَاج", ["دجاج"]),
        ("rice🍗", ["rice", "🍗"]),
        ("… !", []),
    ],
)
def test_words_are_folded_in_any_script(text, expected):
    assert split_words(text) == expected


def test_offsets_and_gaps_separate_fields_items_and_clauses():
    tokens = tokenize(
        [Dish("Stir-fry (hot) - veg", ingredients=["rice, cooked", "egg"]), Dish("?", description="Hi")]
    )
    assert tokens.offsets.tolist() == [0, 4, *[7] * 8, *[8] * 5]
    assert tokens.gaps.tolist() == [
        *(folding.ITEM, folding.HYPHEN, folding.OPEN, folding.COLON),
        *(folding.ITEM, folding.COMMA, folding.ITEM, folding.ITEM),
    ]


def test_empty_batch_has_no_tokens():
    tokens = tokenize([])
    assert (len(tokens), len(tokens.ids)) == (0, 0)


def test_word_hashes_are_stable_for_saved_models():
    tokens = Tokenizer().split_texts(["chicken"])
    assert int(tokens.words.hashes[tokens.ids[0]]) == 0x1237CFD6B4E8388A


def test_overlong_word_is_split_without_losing_characters():
    assert split_words("a" * MAX_WORD_LENGTH + "chicken") == ["a" * MAX_WORD_LENGTH, "chicken"]


def test_fold_table_has_capacity_for_every_character():
    decomposable = [
        letter
        for code in range(sys.maxunicode + 1)
        if not unicodedata.is_normalized("NFKD", letter := chr(code))
    ]
    tokens = Tokenizer().split_texts(decomposable)
    assert len(tokens.offsets) == len(decomposable) + 1
    assert len(split_words("ﷺ" * 100)) > 300


@property_settings
@given(st.lists(TEXTS, max_size=8))
def test_tokens_are_independent_of_batching_and_cache_capacity(batch):
    small_tokenizer = Tokenizer(capacity=2)
    assert group_by_text(tokenize.split_texts(batch)) == [
        group_by_text(small_tokenizer.split_texts([text]))[0] for text in batch
    ]


@property_settings
@given(st.text(MENU_LETTERS, max_size=40), st.sampled_from(["NFC", "NFD", "NFKC"]))
def test_tokens_are_invariant_to_case_and_normalization_form(text, form):
    assert split_words(unicodedata.normalize(form, text).upper()) == split_words(
        unicodedata.normalize("NFD", text)
    )


@property_settings
@given(
    st.text(MENU_LETTERS, max_size=40), st.integers(0, 40), st.sampled_from("\u200b\u200d\u00ad\ufeff\ufe0f")
)
def test_invisible_characters_are_ignored(text, index, invisible):
    assert group_by_text(tokenize.split_texts([text[:index] + invisible + text[index:]])) == group_by_text(
        tokenize.split_texts([text])
    )


@property_settings
@given(TEXTS)
def test_words_share_id_only_if_equal(text):
    tokens = tokenize.split_texts([text, text])
    first, second = np.split(tokens.ids, 2)
    assert first.tolist() == second.tolist()
    assert len(set(first.tolist())) == len(set(tokens.words.hashes[first].tolist()))


def test_memory_is_bounded_on_stream_of_new_words():
    tokenizer = Tokenizer(capacity=4000)
    get_lengths = WordRowCache(lambda new_words: np.array(list(map(len, new_words))), np.int64)
    first, sizes = tokenizer.split_texts(["paneer tikka"]), []
    for batch in range(100):
        new_words = [str(number) for number in range(batch * 1000, (batch + 1) * 1000)]
        tokens = tokenizer.split_texts(new_words)
        rows = get_lengths(tokens)
        assert rows[tokens.ids].tolist() == list(map(len, new_words))
        sizes.append(rows.nbytes + sum(array.nbytes for array in tokens.words.arrays))
    assert max(sizes[50:]) <= max(sizes[:50])
    assert first.get_texts(0, 2) == ["paneer", "tikka"]
    assert get_lengths(first)[first.ids].tolist() == [6, 5]


def test_word_row_is_built_once_per_word():
    tokenizer, built_words = Tokenizer(), []
    rows = WordRowCache(lambda new_words: built_words.extend(new_words) or np.ones(len(new_words)), np.int8)
    for text in ("dal rice dal", "rice roti"):
        rows(tokenizer.split_texts([text]))
    assert built_words == ["dal", "rice", "roti"]
