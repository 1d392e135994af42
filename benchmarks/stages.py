"""CPU time per dish for each stage of the text model, measured in process without a transport."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import islice
from statistics import fmean
from typing import Any

from benchmarks import menus
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.report import ResultRow
from dishstream.events.records import decode_records
from dishstream.events.serialization.json import DISH_PARSER
from dishstream.log.sqlite.chunks import StoredRecord
from dishstream.serving.dish_predictor import DishPredictor
from dishstream.settings import Settings
from dishstream.text.features.featurizer import get_shared_lexicon
from dishstream.text.tokenization.tokens import tokenize

_WARM_UP_BATCHES, _TIMED_BATCHES = 8, 24


def measure_stages(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    values = (value or b"" for _, value, _ in menus.recombine_dishes(environment.rows))
    totals: dict[str, float] = defaultdict(float)
    with environment.create_deployment(cluster=False) as deployment:
        predictor = DishPredictor(deployment.settings, deployment.versions, deployment.log)
        batch_size = deployment.settings.batch_size
        predictor.refresh()
        for batch_index in range(_WARM_UP_BATCHES + _TIMED_BATCHES):
            for stage, seconds in _time_stages(
                deployment.settings, predictor, list(islice(values, batch_size))
            ):
                totals[stage] += seconds * (batch_index >= _WARM_UP_BATCHES)
        batch = list(islice(values, batch_size))
        dishes: Any = DISH_PARSER.parse_all(batch)
        encodings = batch, predictor.predict_json(dishes, ["type"]), predictor.predict_json(dishes)
    yield ResultRow(
        "Bytes of a dish, of `type`, of every label",
        ", ".join(f"{fmean(map(len, encoding)):,.0f}" for encoding in encodings),
    )
    for stage, seconds in totals.items():
        yield ResultRow(f"Stage: {stage}", f"{1e6 * seconds / (_TIMED_BATCHES * batch_size):.1f} µs")


def _time_stages(
    settings: Settings, predictor: DishPredictor, values: Sequence[bytes]
) -> Iterator[tuple[str, float]]:
    """Yield (stage, CPU seconds). A stage that includes another is timed whole, and the other subtracted."""
    lexicon = get_shared_lexicon(settings)
    records = [StoredRecord(0, 0, None, value, ()) for value in values]
    (dishes, *_), parse_time = _time_call(decode_records, records)
    tokens, tokenize_time = _time_call(tokenize, dishes)
    (_, cold_lexicon_time) = _time_call(lexicon.extract_evidence, tokens, dishes.has_complete_ingredients)
    (_, lexicon_time) = _time_call(lexicon.extract_evidence, tokens, dishes.has_complete_ingredients)
    yield from {"validation": parse_time, "tokenizer": tokenize_time, "lexicon": lexicon_time}.items()
    yield "new words", cold_lexicon_time - lexicon_time
    for only, description in ((["type"], "`type`"), ([], "every label")):
        # The model caches its analysis by batch, so each call needs a new one.
        (predictions, version), predict_time = _time_call(predictor.predict_batch, copy(dishes), only)
        (_, explain_time) = _time_call(predictions.compute_explanations)
        (_, serialize_time) = _time_call(predictions.to_json, version)
        yield f"features and scores, {description}", predict_time - tokenize_time - lexicon_time
        yield f"`because`, {description}", explain_time
        yield f"JSON, {description}", serialize_time - explain_time


def _time_call(function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    start_time = time.thread_time()
    return function(*arguments), time.thread_time() - start_time
