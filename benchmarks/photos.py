"""Photo throughput from topic to topic on one core, compared with the backbone alone on decoded pixels."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice

import orjson

from benchmarks.environment import BenchmarkEnvironment
from benchmarks.menus import read_rows
from benchmarks.processes import time_process
from benchmarks.rates import (
    Rate,
    compare_rates,
    compute_median_rates,
    measure_interleaved,
    report_resource_usage,
)
from benchmarks.report import ResultRow
from dishstream.events.topics import Role, Topic
from dishstream.photos.store import PhotoStore
from dishstream.serving.photo_predictor import PhotoPredictor
from dishstream.vision.engines.base import Engine
from dishstream.vision.engines.samples import generate_sample_photos

_BACKLOG_SIZE = 600
_DURATION_SECONDS = 4


def measure_photo_throughput(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    with environment.create_deployment(cluster=False, trained=False) as instance:
        time_process(instance.build_command("learn", environment.data_directory / "produce/train.jsonl"))
        head, engine = instance.load_serving_parts(), PhotoPredictor(instance.settings).load_encoders().engine
    worker_rate, engine_rate = compute_median_rates(
        environment.rounds, lambda: [_measure_worker(environment, head, "plates"), _measure_engine(engine)]
    )
    yield compare_rates("Photos, topic to topic", worker_rate, "the backbone alone", engine_rate, 0.85)
    yield compare_rates(
        "Camera photos of several megapixels",
        _measure_worker(environment, head, "camera"),
        "the backbone alone",
        engine_rate,
    )
    yield report_resource_usage("A vision worker's memory", worker_rate)


def _measure_worker(environment: BenchmarkEnvironment, head: dict[str, bytes], dataset: str) -> Rate:
    """Nothing is cached per photo, so a small dataset can be repeated."""
    with environment.create_deployment(trained=False) as instance:
        instance.install_parts(head)
        store, rows = (
            PhotoStore(instance.settings),
            read_rows(environment.data_directory / dataset / "test.jsonl"),
        )
        references = (
            store.put((environment.data_directory / dataset / row["image"]).read_bytes()) for row in rows
        )
        photos = [
            (b"%d" % index, orjson.dumps({"id": str(index), "image": image}), ())
            for index, image in enumerate(islice(cycle(references), environment.scale_size(_BACKLOG_SIZE)))
        ]
        instance.append_messages(Topic.IMAGES, photos)
        return measure_interleaved(
            _DURATION_SECONDS,
            partial(
                environment.start_workload,
                instance,
                Topic.INGREDIENTS,
                len(photos),
                instance.build_worker_command(Role.VISION),
            ),
        )[0]


def _measure_engine(engine: Engine) -> Rate:
    pixels, photo_count = generate_sample_photos(engine.batch_size), 0
    engine.run(pixels)
    start_time, start_cpu_time = time.perf_counter(), time.thread_time()
    while (elapsed := time.perf_counter() - start_time) < _DURATION_SECONDS:
        photo_count += len(engine.run(pixels))
    return Rate(photo_count / elapsed, 1e6 * (time.thread_time() - start_cpu_time) / photo_count, 0, 0)
