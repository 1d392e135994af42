"""Compression of stored predictions. A preset dictionary halves their size, and is faster."""

from compression import zstd

# The dictionary is part of the stored format: a change to any of these values makes stored rows unreadable.
_LABELS = (
    "vegetarian vegan egg dairy fish shellfish wheat gluten soy peanut tree_nut sesame mustard celery "
    "sulphite lupin crustacean mollusc pork beef alcohol pescatarian jain"
)
_ANSWERS = (
    '"value":false,"best":false,"p":0.999,"because":[]',
    '"value":true,"best":true,"p":0.999,"because":[""]',
    '"value":null,"best":true,"p":0.5,"because":[""],"withheld":{"reason":"possible_ingredient","terms":[""]}',
    '"value":null,"best":false,"p":0.9,"because":[],"withheld":{"reason":"unknown_term","terms":[""]}',
    '"value":null,"best":false,"p":0.9,"because":[],"withheld":{"reason":"incomplete_ingredients","terms":[]}',
)
_PREFIX = (
    '"low_confidence" "unknown_composition" "unclear_declaration" "cuisine":{"value":"veg","best":"veg" '
    '{"id":"","source":"","record_digest":"","model_version":0,"novel":false,'
    '"labels":{"type":{"value":"non_veg","best":"non_veg","p":0.999,"because":[""]},'
)
_CONTENT = _PREFIX + ",".join(f'"{label}":{{{answer}}}' for answer in _ANSWERS for label in _LABELS.split())
_DICTIONARY = zstd.ZstdDict(_CONTENT.encode(), is_raw=True).as_digested_dict


def create_compressor() -> zstd.ZstdCompressor:
    return zstd.ZstdCompressor(level=-1, zstd_dict=_DICTIONARY)


def decompress_prediction(frame: bytes) -> bytes:
    return zstd.decompress(frame, _DICTIONARY)
