"""The behaviour that SQLite and PostgreSQL share."""

import random
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import orjson
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dishstream.catalog import database, name_index, schema, search
from dishstream.catalog.compression import decompress_prediction
from dishstream.catalog.database import Catalog, CatalogNotFoundError
from dishstream.catalog.editor import DishEditor
from dishstream.catalog.intake import encode_records
from dishstream.catalog.rows import summarize_prediction
from dishstream.catalog.search import DishFilter
from dishstream.errors import DishstreamError
from dishstream.events.columns import DishColumns
from dishstream.events.digest import compute_record_digest
from dishstream.events.inputs import Dish
from dishstream.events.ordering import RecordVersion
from dishstream.utils.timestamps import to_microseconds
from harness.deployment import Deployment


@pytest.fixture
def catalog(catalog_deployment):
    with closing(Catalog(catalog_deployment.settings)) as catalog:
        with pytest.raises(CatalogNotFoundError), catalog.open_session():
            pass
        catalog.migrate()
        yield catalog


@pytest.fixture(params=["scan", "index"])
def search_method(request, monkeypatch):
    """A small catalog is scanned. Lower limits select the queries of a large one."""
    if request.param == "index":
        monkeypatch.setattr(search, "MAX_CANDIDATES", 1)
        monkeypatch.setattr(search, "MAX_NAME_CANDIDATES", 1)
        monkeypatch.setattr(search, "SCAN_WINDOW_SIZE", 0)
        monkeypatch.setattr(name_index, "BLOCK_SIZE", 1)


def store_dish(catalog, dish, origin=None, **values):
    updated_at = dish.updated_at and to_microseconds(dish.updated_at)
    answers = {label: {"value": value} for label, value in values.items()}
    document = orjson.dumps({"record_digest": compute_record_digest(dish), "labels": answers})
    with catalog.open_transaction() as session:
        editor = DishEditor(session, [dish.id.encode()])
        old = editor.rows.get(dish.id.encode())
        editor.put_record(
            dish.id.encode(),
            RecordVersion(updated_at, *(origin or (1, 0, old.log_offset + 1 if old else 0))),
            *encode_records(DishColumns([dish])),
            (document, *summarize_prediction(document)),
            version=0,
        )
        editor.save()
        session.open_name_index().update_segments()


def list_ids(catalog, after=0, limit=100, **conditions):
    with catalog.open_session() as session:
        return [row.id.decode() for row in session.list_dishes(DishFilter(**conditions), after, limit)]


def list_names(catalog, dish_id):
    with catalog.open_session() as session:
        revisions = session.list_revisions(session.get_dish(dish_id))
    return [orjson.loads(revision.record)["item_name"] for revision in revisions]


def test_migrations_are_idempotent_and_produce_the_declared_schema(catalog):
    catalog.migrate()
    with catalog._open_connection() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.METADATA) == []


def test_newer_schema_is_refused(catalog, catalog_deployment):
    with catalog._open_connection() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    with closing(Catalog(catalog_deployment.settings)) as reopened:
        with pytest.raises(DishstreamError, match="upgrade dishstream"):
            reopened.migrate()
        with pytest.raises(DishstreamError, match="revision 99"), reopened.open_session():
            pass


def test_filters_combine_and_page(catalog, search_method):
    store_dish(catalog, Dish("Dal Curry", "a", source="x"), type="veg", peanut=False, cuisine="100%_goan")
    store_dish(catalog, Dish("Prawn Curry", "b", source="x"), type="non_veg", peanut=None)
    store_dish(catalog, Dish("Mystery", "c", source="y"), type=None, cuisine="100 a goan")
    store_dish(catalog, Dish("Dal Fry", "d", source="y"), type="veg", peanut=None)
    assert list_ids(catalog, labels=[("type", "veg")]) == ["a", "d"]
    assert list_ids(catalog, labels=[("type", "veg"), ("peanut", False)]) == ["a"]
    assert list_ids(catalog, labels=[("type", None)]) == ["c"]
    assert list_ids(catalog, labels=[("cuisine", "100%_goan")]) == ["a"]
    assert list_ids(catalog, labels=[("egg", True)]) == []
    assert list_ids(catalog, source="y") == ["c", "d"]
    assert list_ids(catalog, text="dal", source="y", labels=[("peanut", None)]) == ["d"]
    assert list_ids(catalog, after=1, limit=2) == ["b", "c"]
    assert list_ids(catalog, text="curry", after=1) == ["b"]


def test_search_matches_word_prefixes_in_any_script_and_treats_syntax_as_text(catalog, search_method):
    names = ["Crème Brûlée", "पनीर टिक्का", "麻婆豆腐", "Fish AND Chips", "Nul\0 Pie", "Weißwurst"]
    for index, name in enumerate(names):
        store_dish(catalog, Dish(name, f"{index}\0", source="\0"))
    queries = ["BRUL creme", "पनी", "豆腐", "and' \"chip*", "pie\0", "weiss"]
    assert [list_ids(catalog, text=query, source="\0") for query in queries] == [[f"{n}\0"] for n in range(6)]
    assert [list_ids(catalog, text=query) for query in ("%", "rûlée", "fish OR pie")] == [[], [], []]


def test_pages_join_scanned_and_indexed_rows_without_gaps(catalog, monkeypatch):
    monkeypatch.setattr(search, "SCAN_WINDOW_SIZE", 2)
    monkeypatch.setattr(search, "VERIFICATION_BATCH_SIZE", 3)
    monkeypatch.setattr(name_index, "BLOCK_SIZE", 11)
    for index in range(40):
        store_dish(catalog, Dish("Dal Fry" if index % 3 == 0 else "Dal", str(index)))
    for after in range(5):
        expected = [str(index) for index in range(after, 40) if index % 3 == 0]
        assert list_ids(catalog, after, limit=10, text="dal f") == expected[:10]


def test_search_equals_a_scan_through_changes_and_compactions(catalog, search_method, monkeypatch):
    monkeypatch.setattr(name_index, "BLOCK_SIZE", 8)
    monkeypatch.setattr(name_index, "MAX_CHANGES", 3)
    monkeypatch.setattr(name_index, "_MIN_CANDIDATES", 1)
    words = ["chicken", "chickpea", "chi", "c", "chocolatey", "chocolates", "dal", "पनीर"]
    generator, dishes = random.Random(0), {}
    for _ in range(250):
        dish_id, name = str(generator.randrange(35)), generator.sample(words, generator.randint(1, 3))
        source, value = generator.choice("xy"), generator.choice(["veg", "non_veg", None])
        store_dish(catalog, Dish(" ".join(name), dish_id, source=source), type=value)
        dishes[dish_id] = name, source, value
        prefixes = [
            word[: generator.randint(1, 14)] for word in generator.sample(words, generator.randint(1, 2))
        ]
        expected = [
            key
            for key, (stored_name, *fields) in dishes.items()
            if fields == [source, value]
            and all(any(word.startswith(prefix) for word in stored_name) for prefix in prefixes)
        ]
        assert list_ids(catalog, text=" ".join(prefixes), source=source, labels=[("type", value)]) == expected
    with catalog.open_session() as session:
        assert session.get_state("name_index")["change_segment_count"] > 20
        assert len({row.segment for row in session.iter_rows(schema.name_postings)}) <= 10


def test_name_index_excludes_the_dishes_that_fail_the_filter(catalog, monkeypatch):
    monkeypatch.setattr(name_index, "BLOCK_SIZE", 3)
    for index in range(6):
        store_dish(
            catalog, Dish("Chicken", str(index), source="xy"[index % 2]), type="veg" if index > 3 else None
        )
    with catalog.open_session() as session:
        row, index = session.get_dish(b"5"), session.open_name_index()
        candidates = index.find_candidates(["chick"], row.source_hash, [row.values_id])
        assert candidates.tolist() == [row.number]


def test_catalog_of_revision_1_is_searched_before_and_after_its_migration(catalog_deployment, monkeypatch):
    monkeypatch.setattr(search, "SCAN_WINDOW_SIZE", 0)
    with closing(Catalog(catalog_deployment.settings)) as catalog, monkeypatch.context() as patch:
        patch.setattr(database, "SCHEMA_REVISION", "1")
        patch.setattr(name_index.NameIndex, "update_segments", lambda _: None)
        catalog.migrate()
        store_dish(catalog, Dish("Dal", "a"))
        store_dish(catalog, Dish("Chicken", "b"))
    monkeypatch.setattr(name_index, "BLOCK_SIZE", 2)
    with closing(Catalog(catalog_deployment.settings)) as catalog:
        assert list_ids(catalog, text="chicken") == ["b"]
        catalog.migrate()
        store_dish(catalog, Dish("Chicken Soup", "c"))
        assert list_ids(catalog, text="chicken") == ["b", "c"]


def test_stored_prediction_formats_stay_readable():
    """A frame written with the preset dictionary, and one written without it."""
    document = b'{"id":"a","labels":{"egg":{"value":false,"best":false,"p":0.999,"because":[]}}}'
    frames = bytes.fromhex("28b52ffd204f9500002061227d7d03100da54927b04f1c69541604"), zstd.compress(document)
    assert [decompress_prediction(frame) for frame in frames] == [document, document]


def test_renamed_dish_is_found_only_by_its_new_name(catalog, search_method):
    store_dish(catalog, Dish("Dal", "a"))
    store_dish(catalog, Dish("Chicken", "a"))
    assert (list_ids(catalog, text="dal"), list_ids(catalog, text="chicken")) == ([], ["a"])


def test_only_a_change_of_content_or_value_adds_history(catalog):
    for name, value in [("Dal Fry", "veg"), ("dal  fry", "veg"), ("dal  fry", None), ("Dal Soup", None)]:
        store_dish(catalog, Dish(name, "a"), type=value)
    assert list_names(catalog, b"a") == ["dal  fry", "dal  fry", "Dal Soup"]


def test_newest_record_wins_whatever_the_partition_order(catalog):
    store_dish(catalog, Dish("New", "a"), (20, 1, 0))
    store_dish(catalog, Dish("Old", "a"), (10, 0, 5))
    store_dish(catalog, Dish("New", "b", updated_at="2027-01-02T00:00:00Z"), (10, 0, 6))
    store_dish(catalog, Dish("Old", "b", updated_at="2027-01-02T01:00:00+02:00"), (20, 0, 7))
    assert list_names(catalog, b"a") == list_names(catalog, b"b") == ["New"]


def test_failed_transaction_changes_nothing(catalog):
    with pytest.raises(ZeroDivisionError), catalog.open_transaction() as session:
        session.set_state("count", 1)
        raise ZeroDivisionError
    with catalog.open_session() as session:
        assert session.get_state("count") is None


def test_writers_are_serialized(catalog):
    def increment_count(_):
        with catalog.open_transaction() as session:
            session.set_state("count", (session.get_state("count") or 0) + 1)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(increment_count, range(20)))
    with catalog.open_session() as session:
        assert session.get_state("count") == 20


def test_invalid_url_is_reported_without_its_password(tmp_path):
    with pytest.raises(DishstreamError, match="must be a URL") as error:
        Catalog(Deployment.create(tmp_path, database="mysql://user:secret@127.0.0.1/db").settings)
    assert "secret" not in str(error.value)
