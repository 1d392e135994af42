"""The Latin letters that Unicode does not decompose into a base letter and an accent."""

BASE_LETTERS = {
    "æ": "ae", "œ": "oe", "ø": "o", "đ": "d", "ð": "d", "ł": "l", "ı": "i", "ħ": "h", "ŧ": "t", "þ": "th",
}  # fmt: skip
