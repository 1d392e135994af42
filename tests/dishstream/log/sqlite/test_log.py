import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from dishstream.errors import DishstreamError, ServiceUnavailableError
from dishstream.events.topics import Role, Topic
from dishstream.log.sqlite import chunks
from dishstream.log.sqlite.log import SqliteLog
from harness.polling import wait_until
from harness.relay import (
    RelayWorker,
    make_messages,
    read_numbers,
    read_topic_records,
    run_worker,
    wait_until_committed,
)

FIELDS = st.none() | st.binary()
HEADERS = st.lists(st.tuples(st.text(), st.binary()), max_size=3).map(tuple)
BULK_MESSAGES = [(b"key", b"x" * 1_000, ())] * 100


@pytest.fixture
def settings(embedded):
    return embedded.settings.model_copy(update={"embedded_topic_bytes": 500_000})


@contextmanager
def limit_file_size(max_bytes):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@hypothesis_settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(FIELDS, FIELDS, HEADERS), min_size=1))
def test_messages_round_trip_through_chunk(messages):
    ((record_count, body),) = chunks.pack_chunks(messages)
    assert [record[2:] for record in chunks.unpack_chunk(0, record_count, 0, body)] == messages


def test_output_topic_size_is_bounded_and_offsets_are_not_reused(settings, log):
    for _ in range(200):
        log.append(Topic.PREDICTIONS, BULK_MESSAGES)
    retained = log.get_offset_ranges(Topic.PREDICTIONS)[0]
    assert retained.stop == 20_000
    assert 400 <= len(retained) <= 600
    assert read_topic_records(log, Topic.PREDICTIONS, {0: 5})[0].offset == retained.start
    log.close()
    assert (settings.home / "log.sqlite").stat().st_size < 1_000_000


def test_retention_keeps_uncommitted_records(settings, log):
    for _ in range(20):
        log.append(Topic.DISHES, BULK_MESSAGES)
    assert log.get_offset_ranges(Topic.DISHES) == {0: range(2_000)}
    with run_worker(settings, RelayWorker()):
        wait_until_committed(log)
    assert len(log.get_offset_ranges(Topic.DISHES)[0]) <= 500


def test_idle_topics_expire_but_examples_and_corrections_do_not(settings, log):
    for topic in (Topic.PREDICTIONS, Topic.EXAMPLES, Topic.CORRECTIONS):
        log.append(topic, BULK_MESSAGES * 10)
    time.sleep(0.01)
    with run_worker(
        settings.model_copy(update={"retention_hours": 1e-6}), RelayWorker(Topic.IMAGES), Role.LEARNER
    ):
        wait_until(lambda: not log.get_offset_ranges(Topic.PREDICTIONS)[0])
        wait_until_committed(log, Role.LEARNER, Topic.EXAMPLES)
    assert (
        log.get_offset_ranges(Topic.EXAMPLES) == log.get_offset_ranges(Topic.CORRECTIONS) == {0: range(1_000)}
    )
    assert log.append(Topic.PREDICTIONS, BULK_MESSAGES) == {0: 1_100}


def test_corrections_are_compacted_only_after_processing(settings, log):
    log.append(Topic.CORRECTIONS, make_messages(0, 9, key_count=3))
    with run_worker(settings, RelayWorker(max_records=2)):
        wait_until_committed(log, topic=Topic.CORRECTIONS)
    assert read_numbers(log, Topic.PREDICTIONS) == list(range(9))
    assert read_numbers(log, Topic.CORRECTIONS) == [6, 7, 8]


def test_full_disk_rejects_appends_and_worker_retries(settings, log):
    log.append(Topic.DISHES, [(key, value + b" " * 1_000, ()) for key, value, _ in make_messages(0, 400)])
    worker = RelayWorker(max_records=0)
    with capture_logs() as log_entries, run_worker(settings, worker):
        wait_until(lambda: len(worker.process_calls) > 1)
        with limit_file_size((settings.home / "log.sqlite-wal").stat().st_size):
            with pytest.raises(ServiceUnavailableError, match="free space"):
                log.append(Topic.DISHES, BULK_MESSAGES)
            worker.max_records = 100
            wait_until(lambda: any(entry["event"] == "waiting for the log" for entry in log_entries))
            assert log.get_committed_offsets(Role.TEXT, Topic.DISHES) == {0: 0}
        wait_until_committed(log)
    assert read_numbers(log, Topic.PREDICTIONS) == list(range(400))


def test_processes_share_new_log_without_importing_cluster_clients(embedded, log):
    program = """
import sys
from dishstream.events.topics import Topic
from dishstream.log.sqlite.log import SqliteLog
from dishstream.settings import Settings
log = SqliteLog(Settings())
for number in range(50):
    log.append(Topic.EXAMPLES, [(sys.argv[1].encode(), b"%d" % number, ())])
assert not {"aiokafka", "faust", "redis"} & sys.modules.keys()
"""
    writers = [subprocess.Popen([sys.executable, "-c", program, key], env=embedded.env) for key in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert sorted(read_numbers(log, Topic.EXAMPLES)) == sorted(list(range(50)) * 3)


def test_files_have_owner_only_permissions(settings, log):
    log.append(Topic.DISHES, BULK_MESSAGES)
    log.is_running(Role.TEXT)
    assert {path.stat().st_mode & 0o077 for path in (settings.home, *settings.home.iterdir())} == {0}


def test_newer_format_is_rejected(settings, log):
    log.append(Topic.DISHES, BULK_MESSAGES)
    with closing(sqlite3.connect(settings.home / "log.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(DishstreamError, match="format 2"):
        SqliteLog(settings).get_offset_ranges(Topic.DISHES)


def test_corrupt_file_is_reported_and_not_modified(settings, log):
    settings.home.mkdir()
    (settings.home / "log.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(ServiceUnavailableError, match=r"log\.sqlite"):
        log.append(Topic.DISHES, BULK_MESSAGES)
    assert (settings.home / "log.sqlite").read_bytes() == b"not a database" * 100
