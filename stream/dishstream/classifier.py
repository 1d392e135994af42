"""The Python API: in-process inference with a deployment's serving version."""

import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
from narwhals.dependencies import is_into_dataframe

from dishstream.deployment import connect
from dishstream.errors import DishstreamError, RecordRejectedError
from dishstream.events.frames import build_frame_like, to_records
from dishstream.events.inputs import Dish, Photo
from dishstream.events.normalisation.records import require_dishes
from dishstream.events.outputs import PhotoResult, Prediction
from dishstream.events.serialization.json import DISH_PARSER
from dishstream.photos.local import read_photo_file
from dishstream.serving.dish_predictor import DishPredictor
from dishstream.settings import load_settings

if TYPE_CHECKING:
    from dishstream.serving.photo_predictor import PhotoPredictor

# Bounds the memory of the model's intermediate arrays and of the JSON documents.
_BATCH_SIZE = 2_000


class _WithheldCell(msgspec.Struct, frozen=True, gc=False):
    reason: str | None = None


class _AnswerCells(msgspec.Struct, gc=False):
    value: bool | str | None = None
    best: bool | str | None = None
    p: float | None = None
    withheld: _WithheldCell = _WithheldCell()


class _FrameRow(msgspec.Struct, gc=False):
    """The fields of a `Prediction` that a DataFrame shows. The decoder skips the others."""

    id: str
    model_version: int
    labels: dict[str, _AnswerCells]


_ROW_DECODER = msgspec.json.Decoder(_FrameRow)


class Classifier:
    """Classifies dishes and photos with a deployment's serving version and its corrections.

    By default it keeps the version that was serving at construction. With `follow=True`, background threads
    load each new version, correction and reviewed term until `close`. Other keyword arguments, such as
    `home`, override the `DISHSTREAM_*` settings.
    """

    def __init__(self, *, follow: bool = False, **settings: Any) -> None:
        self._overrides, self._follow = settings, follow
        self._stop = threading.Event()
        self._resources = ExitStack()
        self._finalizer = weakref.finalize(self, self._resources.close)
        self._deployment = self._resources.enter_context(connect(load_settings(**settings)))
        self._predictor = DishPredictor(
            self._deployment.settings, self._deployment.versions, self._deployment.log, is_publishing=False
        )
        self._photo_predictor: PhotoPredictor | None = None
        self._start_predictor(self._predictor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop following and release the connections. The loaded models still predict."""
        self._finalizer()

    def predict(self, dishes: Any, only: str | Sequence[str] = ()) -> Any:
        """Return a list of one `Prediction` per dish or, for a DataFrame, a DataFrame with one row per dish.

        `dishes` is a name, a mapping with the fields of a dish, an iterable of those, or a pandas or Polars
        DataFrame. `only` restricts the result to those labels. Raises `DishstreamError` if a dish is invalid
        or a label in `only` is unknown.
        """
        if not isinstance(only, Iterable | None):
            raise DishstreamError(f"only: expected a label name or a list of them, got {type(only).__name__}")
        events = require_dishes(to_records(dishes), self._predictor.legends.current)
        if is_into_dataframe(dishes):
            # An empty DataFrame gets the same columns as any other.
            events = events or [Dish("Dish")]
        served = self._predictor.served
        documents = chain.from_iterable(
            self._predictor.predict_json(events[start : start + _BATCH_SIZE], only, served)
            for start in range(0, max(1, len(events)), _BATCH_SIZE)
        )
        if is_into_dataframe(dishes):
            return build_frame_like(dishes, *_build_columns(list(map(_ROW_DECODER.decode, documents))))
        return list(map(Prediction.model_validate_json, documents))

    def predict_photos(self, photos: Iterable[bytes | str | os.PathLike[str]]) -> list[PhotoResult]:
        """Return one result per photo, given as a path or as the file's bytes. Raises `DishstreamError`."""
        # Imported here so that text-only programs do not load the vision libraries.
        from dishstream.serving.photo_predictor import PhotoPredictor

        if self._photo_predictor is None:
            self._photo_predictor = PhotoPredictor(self._deployment.settings, self._deployment.versions)
            self._start_predictor(self._photo_predictor)
        results = []
        for index, photo in enumerate([photos] if isinstance(photos, bytes | str | os.PathLike) else photos):
            name = str(index) if isinstance(photo, bytes) else os.fspath(photo)
            data = photo if isinstance(photo, bytes) else read_photo_file(Path(photo))
            [result] = self._photo_predictor.predict([Photo(name, id=name)], [data])
            if isinstance(result, RecordRejectedError):
                raise RecordRejectedError(result.reason, f"photo {name}: {result}")
            results.append(result)
        return results

    def learn(self, dishes: Any, labels: str | Sequence[str] = ()) -> None:
        """Teach the deployment labelled `dishes`, and return once this instance serves the result.

        `labels` names the fields or columns to learn as open labels; built-in labels are recognised. Raises
        `DishstreamError` if a dish is invalid, in which case none is published, or if the gate rejects them.
        """
        records = to_records(dishes)
        for name in [labels] if isinstance(labels, str) else labels:
            if not (labelled_records := [record for record in records if name in record]):
                raise DishstreamError(f"labels: no dish has a value in the field or column {name!r}")
            for record in labelled_records:
                record["labels"] = (record.get("labels") or {}) | {name: record.pop(name)}
        events = require_dishes(records, self._predictor.legends.current)
        if not any(dish.labels or dish.ingredient_labels for dish in events):
            raise DishstreamError("no record has a label; name the fields or columns to learn with `labels`")
        # The command starts a learner if none is running, which must be a process of its own.
        result = subprocess.run(
            [sys.executable, "-P", "-m", "dishstream_workers.cli", "learn", "-"],
            input=b"\n".join(map(DISH_PARSER.dump, events)),
            capture_output=True,
            env=os.environ | _format_variables(self._overrides),
        )
        if result.returncode:
            raise DishstreamError(result.stderr.decode().rpartition("Error: ")[2].strip())
        self._predictor.refresh()

    def _start_predictor(self, predictor: DishPredictor | PhotoPredictor) -> None:
        predictor.refresh()
        if self._follow:
            thread = threading.Thread(target=predictor.follow_updates, args=(self._stop,), daemon=True)
            thread.start()
            self._resources.callback(thread.join)
            self._resources.callback(self._stop.set)


def _build_columns(rows: list[_FrameRow]) -> tuple[dict[str, list[Any]], dict[str, type]]:
    """Return the columns, and the types of those that may hold only nulls."""
    types: dict[str, type] = {}
    columns: dict[str, list[Any]] = {
        "id": [row.id for row in rows],
        "model_version": [row.model_version for row in rows],
    }
    no_answer = _AnswerCells()
    for label in dict.fromkeys(chain.from_iterable(row.labels for row in rows)):
        answers = [row.labels.get(label, no_answer) for row in rows]
        columns[label] = [answer.value for answer in answers]
        columns[f"{label}_best"] = [answer.best for answer in answers]
        columns[f"{label}_p"] = [answer.p for answer in answers]
        columns[f"{label}_withheld"] = [answer.withheld.reason for answer in answers]
        best_types = set(map(type, columns[f"{label}_best"]))
        value_type = str if str in best_types else bool
        if {str, bool} <= best_types:
            # An open label may have the classes yes, no and maybe, but a column has one type.
            for name in (label, f"{label}_best"):
                columns[name] = [str(cell).lower() if type(cell) is bool else cell for cell in columns[name]]
        types |= {label: value_type, f"{label}_withheld": str}
    return columns, types


def _format_variables(overrides: dict[str, Any]) -> dict[str, str]:
    return {
        f"DISHSTREAM_{name.upper()}": ",".join(value) if isinstance(value, list | tuple) else str(value)
        for name, value in overrides.items()
        if value is not None
    }
