"""The trie of spellings."""

from hypothesis import given
from hypothesis import strategies as st

from dishstream.text.lexicon.trie import ROOT, build_trie, encode_strings, find_entry

STRINGS = st.text("abé鸡\U0001f357", min_size=1, max_size=4)


@given(st.lists(STRINGS, min_size=1, unique=True), st.lists(STRINGS))
def test_trie_finds_exactly_its_strings(strings, queries):
    trie = build_trie(strings)
    for query in (*strings, *queries):
        expected = strings.index(query) + 1 if query in strings else 0
        assert find_entry(trie, ROOT, encode_strings([query])[0]) == expected
