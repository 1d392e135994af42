"""The pipeline with real decoder processes. Reading a FIFO stands in for a photo that is slow to decode."""

import os
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

from dishstream.photos import decoder_pool
from dishstream.photos.decode import decode_photo
from dishstream.settings import Settings
from dishstream.vision.engines.base import Engine
from dishstream.vision.pipeline import Job, PhotoPipeline
from harness.polling import wait_until
from tests.support.photos import encode_image


class MeanEngine(Engine):
    name, thread_count, batch_size, decoder_count, fast_resize = "mean", 1, 8, 1, True

    def run(self, pixels):
        return pixels.mean(axis=(1, 2, 3))


def encode_gray_photo(level):
    return encode_image(Image.new("L", (30, 20), level), "PNG")


@pytest.fixture
def pipeline(tmp_path):
    engine = MeanEngine()

    def compute_batch(jobs, pixels):
        for job, mean in zip(jobs, engine.run(pixels), strict=True):
            job.result = mean

    with closing(PhotoPipeline(Settings(home=tmp_path), lambda: engine, compute_batch, True)) as pipeline:
        yield pipeline


@pytest.fixture
def jobs(tmp_path):
    """Photos whose gray level is their index. The file of index 2 is a FIFO."""
    for level in (0, 1, 3, 4):
        (tmp_path / str(level)).write_bytes(encode_gray_photo(level))
    os.mkfifo(tmp_path / "2")
    return [Job(str(tmp_path / str(level))) for level in range(5)]


def wait_for_results(pipeline, jobs):
    completed = []
    wait_until(
        lambda: completed.extend(pipeline.poll_completed()) or len(completed) >= len(jobs), timeout=120
    )
    assert sorted(map(id, completed)) == sorted(map(id, jobs))
    return [getattr(job.result, "reason", job.result) for job in jobs]


def kill_decoder_reading(path):
    """Opening the FIFO blocks until a decoder has opened it."""

    def find_readers():
        return [
            process
            for process in psutil.Process().children()
            if process.status() != psutil.STATUS_ZOMBIE
            and any(os.path.realpath(link) == path for link in os.scandir(f"/proc/{process.pid}/fd"))
        ]

    with Path(path).open("wb"):
        wait_until(find_readers)
        [process] = find_readers()
        process.kill()
        wait_until(lambda: not process.is_running())


def test_results_keep_input_order_around_rejected_photos(pipeline, tmp_path):
    for level in range(30):
        (tmp_path / str(level)).write_bytes(encode_gray_photo(level) if level % 7 else b"junk")
    jobs = pipeline.run_in_order((Job(str(tmp_path / str(level))) for level in range(31)), 16)
    expected = [level if level % 7 else "photo_unreadable" for level in range(30)]
    assert [getattr(job.result, "reason", job.result) for job in jobs] == [*expected, "photo_missing"]


def test_slow_photo_does_not_delay_its_batch(pipeline, jobs, tmp_path):
    pipeline.submit(jobs)
    assert wait_for_results(pipeline, jobs[:2] + jobs[3:]) == [0, 1, 3, 4]
    (tmp_path / "2").write_bytes(encode_gray_photo(2))
    assert wait_for_results(pipeline, jobs[2:3]) == [2]


def test_photo_that_never_finishes_times_out(pipeline, jobs, monkeypatch):
    monkeypatch.setattr(decoder_pool, "DECODE_TIMEOUT_SECONDS", 1)
    pipeline.submit(jobs)
    assert wait_for_results(pipeline, jobs) == [0, 1, "photo_timeout", 3, 4]


def test_decoder_death_loses_no_photo(pipeline, jobs, tmp_path):
    pipeline.submit(jobs)
    kill_decoder_reading(jobs[2].reference)
    (tmp_path / "2").write_bytes(encode_gray_photo(2))
    assert wait_for_results(pipeline, jobs) == [0, 1, 2, 3, 4]


def test_photo_that_repeatedly_kills_the_decoder_is_rejected(pipeline, jobs):
    pipeline.submit(jobs)
    for _ in range(3):
        kill_decoder_reading(jobs[2].reference)
    assert wait_for_results(pipeline, jobs) == [0, 1, "photo_unreadable", 3, 4]


@pytest.mark.parametrize("size", [(274, 169), (1024, 768), (100, 900)])
def test_fast_resize_is_close_to_the_default(size):
    data = encode_image(Image.radial_gradient("L").convert("RGB").resize(size))
    assert np.abs(decode_photo(data, fast_resize=True).astype(int) - decode_photo(data)).mean() < 1


def test_blas_thread_limit_of_the_calling_program_is_restored(pipeline, jobs):
    with threadpool_limits(2, "blas"):
        assert [job.result for job in pipeline.run_in_order(jobs[:2], 8)] == [0, 1]
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {2}
