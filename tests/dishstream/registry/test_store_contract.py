"""The contract that both registry stores must satisfy."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dishstream.deployment import open_store

TABLE_KEY = ("table", "key")
parametrize_size = pytest.mark.parametrize("size", [1, 2_500_000], ids=["small", "large"])


@pytest.fixture
def store(deployment):
    with closing(open_store(deployment.settings)) as store:
        yield store


def test_values_are_written_listed_and_deleted(store, deployment):
    values = {"empty": b"", "दाल:*": b"\x00\xff", "marks": b">=", "large": bytes(range(256)) * 20_000}
    assert (store.get(*TABLE_KEY), store.keys("table"), store.items("table")) == (None, [], {})
    assert store.write({("table", key): value for key, value in values.items()} | {("other", "key"): b"1"})
    with closing(open_store(deployment.settings)) as second_store:
        assert second_store.items("table") == values
        assert {key: second_store.get("table", key) for key in second_store.keys("table")} == values
    assert store.write({("table", key): None for key in [*values, "absent"]})
    assert (store.items("table"), store.items("other")) == ({}, {"key": b"1"})


@parametrize_size
def test_conditional_write_is_atomic(store, size):
    old, new = b"a" * size, b"b" * size
    changes = {TABLE_KEY: new, ("other", "key"): new}
    assert not store.write(changes, expect={TABLE_KEY: b""})
    assert store.write({TABLE_KEY: old}, expect={TABLE_KEY: None})
    for stale_values in ({TABLE_KEY: None}, {TABLE_KEY: new}, {TABLE_KEY: old, ("other", "key"): old}):
        assert not store.write(changes, expect=stale_values)
    assert (store.get(*TABLE_KEY), store.keys("other")) == (old, [])
    assert store.write(changes, expect={TABLE_KEY: old, ("other", "key"): None})
    assert store.get(*TABLE_KEY) == store.get("other", "key") == new


def test_concurrent_conditional_writes_lose_no_update(store):
    def increment_counter(_):
        current = store.get(*TABLE_KEY)
        while not store.write({TABLE_KEY: b"%d" % (int(current or 0) + 1)}, expect={TABLE_KEY: current}):
            current = store.get(*TABLE_KEY)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(60)))
    assert store.get(*TABLE_KEY) == b"60"


def test_large_value_read_is_atomic_during_replacement(store):
    values = [bytes([number]) * 3_000_000 for number in range(12)]
    store.write({TABLE_KEY: values[0]})
    writer = threading.Thread(target=lambda: [store.write({TABLE_KEY: value}) for value in values])
    writer.start()
    while writer.is_alive():
        assert store.get(*TABLE_KEY) in values
    assert store.get(*TABLE_KEY) == values[-1]
