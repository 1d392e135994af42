"""A pass-through worker, and helpers to run it in a background thread and read its output."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from dishstream.deployment import open_log
from dishstream.events.topics import Role, Topic
from dishstream.log.base import ProcessResult, compute_lag, read_all
from harness.polling import wait_until


class RelayWorker:
    """Copies each record to `target`. `hook(batches, result)` may modify the result, block or raise."""

    def __init__(self, target=Topic.PREDICTIONS, max_records=500, hook=None):
        self.target = target
        self.max_records = max_records
        self.hook = hook
        self.assignments = []
        self.process_calls = []
        self.thread_ids = set()

    @property
    def values(self):
        return [
            record.value for batches in self.process_calls for batch in batches for record in batch.records
        ]

    def assign(self, partitions):
        self.thread_ids.add(threading.get_ident())
        self.assignments.append(list(partitions))

    def get_capacity(self):
        self.thread_ids.add(threading.get_ident())
        return self.max_records

    def process(self, batches):
        self.thread_ids.add(threading.get_ident())
        copies = [(record.key, record.value, record.headers) for batch in batches for record in batch.records]
        result = ProcessResult({self.target: copies})
        if self.hook:
            self.hook(batches, result)
        self.process_calls.append(batches)
        return result


@contextmanager
def run_worker(settings, worker, role=Role.TEXT):
    """Run `worker` in a thread and yield the future of `consume`. Its exception is raised on exit."""
    stop = threading.Event()
    with closing(open_log(settings)) as log, ThreadPoolExecutor(1) as pool:
        future = pool.submit(log.consume, role, worker, stop)
        try:
            yield future
        finally:
            stop.set()
        future.result()


def wait_until_committed(log, role=Role.TEXT, topic=Topic.DISHES):
    wait_until(lambda: compute_lag(log, role, topic) == 0)


def make_messages(start, stop, key_count=7):
    """Return one message per integer in `range(start, stop)`, cycling through `key_count` keys."""
    return [(b"key-%d" % (number % key_count), b"%d" % number, ()) for number in range(start, stop)]


def read_topic_records(log, topic, offsets=None):
    return [record for batch in read_all(log, topic, offsets) for record in batch.records]


def read_numbers(log, topic, offsets=None):
    return [int(record.value) for record in read_topic_records(log, topic, offsets)]
