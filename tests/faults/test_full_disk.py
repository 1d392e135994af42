import subprocess
from contextlib import contextmanager

import pytest

from dishstream.events.topics import Role, Topic
from dishstream.log.base import compute_lag
from harness.faults import block_file_writes
from harness.traffic import AuditResult, TrafficGenerator, audit_deployment


@pytest.fixture
def disk(tmp_path):
    """A 256 MB tmpfs, or a plain directory if this user cannot mount one."""
    (path := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", path], check=False)
    yield path
    if path.is_mount():
        subprocess.run(["umount", "--lazy", path], check=True)


@contextmanager
def fill_disk(disk):
    with (disk / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError, match="No space"):
        while True:
            filler.write(bytes(1 << 20))
    yield
    (disk / "filler").unlink()


def test_workers_recover_from_full_disk(disk, start_fleet):
    fleet = start_fleet(home=disk / "home", roles=[Role.LEARNER], batch_size=20)
    fleet.wait_until_ready()
    (traffic := TrafficGenerator(fleet)).publish(10_000)
    text_worker = fleet.start_worker(Role.TEXT)
    fleet.wait_until(lambda: compute_lag(fleet.log, Role.TEXT, Topic.DISHES) < traffic.sent_count)
    with fill_disk(disk) if disk.is_mount() else block_file_writes(fleet.processes):
        for worker in (text_worker, fleet.get_oldest_worker(Role.LEARNER)):
            fleet.wait_until(lambda worker=worker: worker.count_log_matches("check the free space"))
        fleet.stop_worker(fleet.get_oldest_worker(Role.LEARNER))
    fleet.start_worker(Role.LEARNER)
    assert audit_deployment(fleet, traffic) == AuditResult()
