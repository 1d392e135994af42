"""Predictions for the rows of a file. Each model is loaded when the first row requires it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, cast

from dishstream.deployment import Deployment
from dishstream.errors import DishstreamError, RecordRejectedError, ServiceUnavailableError
from dishstream.events.columns import DishColumns
from dishstream.events.inputs import Dish, Photo
from dishstream.events.outputs import PhotoResult
from dishstream.files.rows import BadRow, Chunk, PlainRows
from dishstream.registry.versions import NOT_SERVING_MESSAGE
from dishstream.utils.threads import get_cpu_count, reduce_switch_interval
from dishstream_workers.cli.common import print_status

if TYPE_CHECKING:
    from dishstream.serving.dish_predictor import DishPredictor
    from dishstream.serving.photo_predictor import PhotoPredictor

type RowResults = Sequence[bytes | BadRow]
_THREAD_COUNT = 2
# Each model call costs the threads GIL contention, so one call covers several chunks.
_MAX_BATCH_DISHES, _MAX_BATCH_BYTES = 10_000, 4 << 20


class FilePredictor:
    def __init__(
        self,
        deployment: Deployment,
        only: Sequence[str] = (),
        all_scores: bool = False,
        reads_dish_photos: bool = True,
    ) -> None:
        self._deployment, self._only, self._all_scores = deployment, only, all_scores
        self._reads_dish_photos = reads_dish_photos

    @cached_property
    def dish_predictor(self) -> DishPredictor:
        from dishstream.serving.dish_predictor import DishPredictor

        predictor = DishPredictor(
            self._deployment.settings, self._deployment.versions, self._deployment.log, is_publishing=False
        )
        predictor.refresh()
        predictor.served.model.validate_labels(self._only)
        return predictor

    def predict_chunks(self, chunks: Iterable[Chunk]) -> Iterator[RowResults]:
        """Yield results in input order. Dishes are predicted in a thread pool while later chunks are read."""
        pending: deque[Future[list[bytes]]] = deque()
        reduce_switch_interval()
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            for batch in _merge_chunks(chunks, self._is_text_only):
                if isinstance(batch, DishColumns):
                    pending.append(pool.submit(self.dish_predictor.predict_json, batch, self._only))
                while len(pending) > (
                    _THREAD_COUNT if isinstance(batch, DishColumns) and get_cpu_count() > 1 else 0
                ):
                    yield pending.popleft().result()
                if isinstance(batch, Chunk):
                    yield self.predict_chunk(batch)

    def predict_chunk(self, chunk: Chunk) -> RowResults:
        """Return one JSON prediction, or a `BadRow`, for each row of `chunk`."""
        if chunk.has_only_dishes:
            return self._predict_dishes(cast(Sequence[Dish], chunk.rows))
        dishes = iter(self._predict_dishes([row for row in chunk.rows if isinstance(row, Dish)]))
        photos = (
            result if isinstance(result, BadRow) else result.model_dump_json(exclude_none=True).encode()
            for _, result in self.predict_photos(chunk)
        )
        return [
            next(dishes) if isinstance(row, Dish) else next(photos) if isinstance(row, Photo) else row
            for row in chunk.rows
        ]

    def _is_text_only(self, chunk: Chunk) -> bool:
        if isinstance(chunk.rows, PlainRows):
            return True
        return chunk.has_only_dishes and not self._has_photos_to_read(cast(Sequence[Dish], chunk.rows))

    def _has_photos_to_read(self, dishes: Sequence[Dish]) -> bool:
        return self._reads_dish_photos and any(map(attrgetter("image"), dishes))

    def _predict_dishes(self, dishes: Sequence[Dish]) -> list[bytes]:
        if not self._has_photos_to_read(dishes):
            return self.dish_predictor.predict_json(dishes, self._only) if dishes else []
        from dishstream.serving.dish_photos import build_dish_photo, predict_with_photos

        predictor, photos = self.dish_predictor, [build_dish_photo(dish) for dish in dishes if dish.image]
        try:
            results = iter(list(self.photo_predictor.predict_stream(photos, self._all_scores)))
        except ServiceUnavailableError as error:
            raise ServiceUnavailableError(
                f"{error}; or add --no-photos to skip the dishes' photos"
            ) from error
        outcomes = [next(results) if dish.image else None for dish in dishes]
        if rows := [row for row, outcome in enumerate(outcomes) if isinstance(outcome, RecordRejectedError)]:
            print_status(
                f"Dishes answered without their photo: {len(rows):,}. "
                f"The first has id {dishes[rows[0]].id!r}: {outcomes[rows[0]]}"
            )
        return predict_with_photos(predictor, dishes, outcomes, self._only)

    @cached_property
    def photo_predictor(self) -> PhotoPredictor:
        from dishstream.serving.photo_predictor import PhotoPredictor

        predictor = PhotoPredictor(self._deployment.settings, self._deployment.versions)
        predictor.refresh()
        if predictor.manifest is None:
            raise ServiceUnavailableError(NOT_SERVING_MESSAGE)
        return predictor

    def predict_photos(
        self, chunk: Chunk, with_labelled_dishes: bool = False
    ) -> Iterator[tuple[Photo, PhotoResult | BadRow]]:
        """Yield each photo in `chunk` with its result, in input order."""
        rows = {
            index: row if isinstance(row, Photo) else Photo(row.image, row.id, row.source, dish=row)
            for index, row in enumerate(chunk.rows)
            if isinstance(row, Photo)
            or (with_labelled_dishes and isinstance(row, Dish) and row.image and row.ingredient_labels)
        }
        if not rows:
            return
        results = self.photo_predictor.predict_stream(rows.values(), self._all_scores)
        for (index, photo), result in zip(rows.items(), results, strict=True):
            yield (
                photo,
                chunk.make_bad_row(index, str(result)) if isinstance(result, RecordRejectedError) else result,
            )


def _merge_chunks(
    chunks: Iterable[Chunk], is_text_only: Callable[[Chunk], bool]
) -> Iterator[DishColumns | Chunk | None]:
    """Merge consecutive text-only chunks into large batches, and yield other chunks unchanged.

    None marks the end of input. It precedes any read error, so that the caller drains pending results first.
    """
    batch, read_error = DishColumns(), None
    try:
        for chunk in chunks:
            is_mergeable = is_text_only(chunk)
            if isinstance(chunk.rows, PlainRows):
                batch.extend_plain(chunk.rows.plain_dishes, chunk.rows.lines)
            elif is_mergeable:
                batch.extend(cast(Sequence[Dish], chunk.rows), chunk.event_json)
            if batch and (
                not is_mergeable or len(batch) >= _MAX_BATCH_DISHES or batch.text_bytes >= _MAX_BATCH_BYTES
            ):
                yield batch
                batch = DishColumns()
            if not is_mergeable:
                yield chunk
    except DishstreamError as error:
        read_error = error
    if batch:
        yield batch
    yield None
    if read_error:
        raise read_error
