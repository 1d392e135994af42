import pytest

from dishstream import limits
from dishstream.errors import DishstreamError
from dishstream.events.inputs import Dish
from dishstream.settings import Settings
from dishstream.text.lexicon import files, matches
from dishstream.text.lexicon.index import load_index
from dishstream.text.lexicon.reader import Lexicon
from dishstream.text.lexicon.tags import NON_VEG
from tests.support.lexicon import evaluate_claim, evaluate_dishes, parse_dish

CUSTOM_TOML = 'language = "en"\n[[food]]\ncontains = ["meat"]\nterms = "zorblet, Grand Fromp"\n'


def load_index_from_content(tmp_path, content):
    path = tmp_path / "custom.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_index({path: files.read_file(path)}, tmp_path / "cache")


def test_user_directory_adds_terms_and_cannot_remove_tags(tmp_path):
    (tmp_path / "custom/nested").mkdir(parents=True)
    (tmp_path / "custom/meat.toml").write_text(CUSTOM_TOML)
    (tmp_path / "custom/nested/plants.TOML").write_text(
        'language = "en"\n[[food]]\nterms = ["chicken", "chicken pea"]'
    )
    (tmp_path / "custom/._meat.toml").write_bytes(b"\xff")
    lexicon = Lexicon.load(Settings(lexicon=tmp_path / "custom", cache=tmp_path))
    expected = {
        "Zorblets": True,
        "grand fromp pie": True,
        "Chicken": True,
        "Chicken pea": False,
        "Fromp": False,
    }
    assert {name: evaluate_claim(parse_dish(name), "type", lexicon).blocked for name in expected} == expected


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CUSTOM_TOML.replace("\n", "\r\n"),
        CUSTOM_TOML.replace('["meat"]', '"Meat"'),
        CUSTOM_TOML.replace(", ", "; "),
        CUSTOM_TOML.replace('"zorblet, Grand Fromp"', '["zorblet", " Grand\u00a0Fromp ", ""]'),
    ],
)
def test_formatting_variants_parse_identically(tmp_path, content):
    lexicon = Lexicon(load_index_from_content(tmp_path, content))
    assert evaluate_claim(parse_dish("Zorblet"), "type", lexicon).blocked
    assert evaluate_claim(parse_dish("Grand fromp"), "type", lexicon).blocked


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CUSTOM_TOML.replace("contains", "contain"), "food 1 contain: unknown key"),
        (CUSTOM_TOML.replace("meat", "offal"), "unknown tag 'offal'; expected one of meat, honey, egg"),
        (CUSTOM_TOML.replace('language = "en"', ""), "language: Field required"),
        (CUSTOM_TOML.replace('"en"', '"English"'), "language: expected a code such as"),
        (CUSTOM_TOML.replace("[[food]]", "[[food"), r"not valid TOML.*line 2"),
        (CUSTOM_TOML.replace("zorblet, Grand Fromp", " "), "at least one term"),
        (CUSTOM_TOML.replace("zorblet", "???"), "contains no letters"),
        (
            CUSTOM_TOML.replace("zorblet", "z " * 60),
            "exceeds the maximum of 100 characters; separate terms with commas",
        ),
        (CUSTOM_TOML + '[words]\nnever = "x"', "unknown role 'never'"),
        (CUSTOM_TOML.encode("utf-16"), "save it as UTF-8"),
        ("x = " + "[" * 5000, "not valid TOML"),
        ("#" * (limits.MAX_LEXICON_FILE_BYTES + 1), "exceeds the maximum size of 8 MiB"),
    ],
    ids=range(12),
)
def test_invalid_file_error_names_path_and_cause(tmp_path, content, message):
    with pytest.raises(DishstreamError, match=rf"custom\.toml.*{message}"):
        load_index_from_content(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "message"), [("absent.toml", "cannot read"), (".", "contains no .toml file")]
)
def test_path_without_lexicon_files_is_rejected(tmp_path, name, message):
    with pytest.raises(DishstreamError, match=message):
        Lexicon.load(Settings(lexicon=tmp_path / name, cache=tmp_path))


def test_cache_is_reused_until_changed_or_corrupt(tmp_path):
    first = load_index_from_content(tmp_path, CUSTOM_TOML)
    (cache_path,) = (tmp_path / "cache/lexicon").iterdir()
    inode = cache_path.stat().st_ino
    assert load_index_from_content(tmp_path, CUSTOM_TOML).senses.tolist() == first.senses.tolist()
    assert cache_path.stat().st_ino == inode
    cache_path.write_bytes(cache_path.read_bytes()[:-9])
    assert load_index_from_content(tmp_path, CUSTOM_TOML).spellings == first.spellings
    assert "quib" in load_index_from_content(tmp_path, CUSTOM_TOML.replace("zorblet", "quib")).spellings


def test_cache_is_bounded_and_optional(tmp_path):
    for number in range(12):
        load_index_from_content(tmp_path, f"{CUSTOM_TOML}# {number}")
    assert len(list((tmp_path / "cache/lexicon").iterdir())) == 8
    (tmp_path / "other").mkdir()
    (tmp_path / "other/cache").touch()
    assert "zorblet" in load_index_from_content(tmp_path / "other", CUSTOM_TOML).spellings


def test_every_built_in_animal_term_withholds_veg():
    groups = [
        group
        for path in files.list_built_in_paths()
        for group in files.parse_file(path, files.read_file(path))
    ]
    unambiguous = [
        group for group in groups if group.contains & NON_VEG and not group.roles & matches.AMBIGUOUS
    ]
    names = [term for group in unambiguous for term in group.terms]
    results = evaluate_dishes([Dish(name) for name in names])
    assert [name for name, allowed in zip(names, results.allowed[:, 0], strict=True) if allowed] == []
