"""CPU time of each way to submit dishes, at two sizes, to expose a cost that is not linear."""

import csv
import io
import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import orjson
import pandas as pd
import polars as pl

from benchmarks.environment import BenchmarkEnvironment
from benchmarks.menus import Row
from benchmarks.report import ResultRow
from dishstream import Classifier
from dishstream.events.records import decode_records
from dishstream.files.options import ReadOptions
from dishstream.log.sqlite.chunks import StoredRecord
from dishstream.serving.dish_predictor import DishPredictor
from dishstream_workers.api.menu_tagging import tag_menu

_SMALL_ROW_COUNT, _LARGE_ROW_COUNT = 500, 5_000
_STATEMENT_COUNT, _SMALL_PART_COUNT, _LARGE_PART_COUNT = 100, 40, 400
_MAX_GROWTH = 1.5

# Prepares its input, and returns the call to time.
type CallFactory = Callable[[Sequence[Row]], Callable[[], object]]


def measure_inputs(environment: BenchmarkEnvironment) -> Iterator[ResultRow]:
    """Every row predicts all labels in process, with no transport."""
    dishes = environment.generate_dishes(environment.scale_size(_LARGE_ROW_COUNT))
    rows = [orjson.loads(value or b"") for _, value, _ in dishes]
    small_rows = rows[: environment.scale_size(_SMALL_ROW_COUNT)]
    with (
        environment.create_deployment(cluster=False) as deployment,
        Classifier(home=deployment.settings.home, kafka=None, redis=None) as classifier,
    ):
        predictor = DishPredictor(deployment.settings, deployment.versions, deployment.log)
        predictor.refresh()

        def prepare_records(convert: Callable[[Row], Row], rows: Sequence[Row]) -> Callable[[], object]:
            records = [StoredRecord(0, 0, None, orjson.dumps(convert(row)), ()) for row in rows]
            return lambda: predictor.predict_json(decode_records(records).dishes)

        def prepare_upload(output_format: str, rows: Sequence[Row]) -> Callable[[], object]:
            return partial(
                tag_menu, predictor, "menu.csv", _write_csv(rows), ReadOptions(), (), output_format
            )

        factories: dict[str, CallFactory] = {
            "Records with only text fields": partial(prepare_records, dict),
            "Records with declared allergens": partial(prepare_records, _add_allergens),
            "Records with extra keys": partial(prepare_records, _add_extra_keys),
            "Records in a publisher's own keys": partial(prepare_records, _rename_keys),
            "`Classifier.predict`, dicts": lambda rows: partial(classifier.predict, rows),
            "`Classifier.predict`, pandas": lambda rows: partial(classifier.predict, pd.DataFrame(rows)),
            "`Classifier.predict`, Polars": lambda rows: partial(
                classifier.predict, pl.DataFrame(rows, infer_schema_length=None)
            ),
            "An uploaded CSV menu, as CSV": partial(prepare_upload, "csv"),
            "An uploaded CSV menu, as XLSX": partial(prepare_upload, "xlsx"),
        }
        for name, prepare_call in factories.items():
            calls = {len(batch): prepare_call(batch) for batch in (small_rows, rows)}
            yield _compare_sizes(name, "rows", calls, environment.rounds)
        statement_calls = {
            part_count: prepare_records(dict, _generate_statements(rows, part_count))
            for part_count in (_SMALL_PART_COUNT, _LARGE_PART_COUNT)
        }
        yield _compare_sizes(
            "A complete ingredient statement", "parts", statement_calls, environment.rounds, _STATEMENT_COUNT
        )


def _compare_sizes(
    name: str, unit: str, calls: dict[int, Callable[[], object]], rounds: int, repeat_count: int = 1
) -> ResultRow:
    """`calls` has a small and a large size, in `unit`. Each processes its size `repeat_count` times."""
    # The first round fills the word cache.
    timings = [list(map(_measure_cpu_seconds, calls.values())) for _ in range(1 + rounds)][1:]
    micros = [
        1e6 * min(seconds) / size / repeat_count for size, *seconds in zip(calls, *timings, strict=True)
    ]
    small, large = (f"{size:,} {unit}: {cost:,.1f} µs each" for size, cost in zip(calls, micros, strict=True))
    ratio = micros[1] / micros[0]
    return ResultRow(name, large, small, ratio, "linear", ratio <= _MAX_GROWTH)


def _measure_cpu_seconds(call: Callable[[], object]) -> float:
    start_time = time.process_time()
    call()
    return time.process_time() - start_time


def _add_allergens(row: Row) -> Row:
    return row | {"allergens": ["Milk", "Gluten"], "may_contain": ["nuts"]}


def _add_extra_keys(row: Row) -> Row:
    return row | {"price": 12.5, "currency": "EUR", "restaurant": "Corner House", "spice_level": "mild"}


def _rename_keys(row: Row) -> Row:
    return {
        "ID": row["id"],
        "Dish Name": row["item_name"],
        "Ingredients": ", ".join(row.get("ingredients", ())),
        "Description": row.get("description", ""),
    }


def _write_csv(rows: Sequence[Row]) -> bytes:
    text, cells = io.StringIO(), list(map(_rename_keys, rows))
    writer = csv.DictWriter(text, cells[0])
    writer.writeheader()
    writer.writerows(cells)
    return text.getvalue().encode()


def _generate_statements(rows: Sequence[Row], part_count: int) -> list[Row]:
    """Return dishes with one text of `part_count` ingredients, as compounds of three parts each."""
    rng = random.Random(0)
    parts = [part[:40] for row in rows for part in row.get("ingredients", ()) if "(" not in part]

    def generate_statement() -> str:
        return ", ".join("{} ({}, {}, {})".format(*rng.choices(parts, k=4)) for _ in range(part_count // 4))

    return [
        {"item_name": row["item_name"], "ingredients": [generate_statement()], "ingredients_complete": True}
        for row in rng.choices(rows, k=_STATEMENT_COUNT)
    ]
