"""Recomputes the prediction of each dish's current record, as far as the log still retains it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from dishstream.errors import ServiceUnavailableError
from dishstream.events.records import DecodedBatch, decode_key, decode_records
from dishstream.events.topics import Batch, Message, Role, Topic
from dishstream.log.base import Log, Reader, has_reached_offsets
from dishstream.operations.rescore_queue import RescoreQueue
from dishstream.serving.dish_predictor import DishPredictor
from dishstream.serving.stale_records import RecordVerdicts, StaleRecordFilter
from dishstream.settings import Settings

_READ_BATCH_SIZE = 5_000
# On Kafka, a record that arrives during a write can collide only with the predictions of that write.
_WRITE_BATCH_SIZE = 500


def rescore_dishes(settings: Settings, log: Log, predictor: DishPredictor, since: int) -> int:
    """Publish new predictions from the timestamp `since` (in milliseconds), and return their count."""
    predictor.refresh()
    with (
        closing(log.open_reader(Topic.DISHES, log.get_offsets_at(Topic.DISHES, since))) as reader,
        closing(StaleRecordFilter(settings, log, predictor.legends)) as stale_filter,
        closing(RescoreQueue()) as queue,
    ):
        rescorer = _Rescorer(log, predictor, reader, stale_filter, queue, is_atomic=not settings.kafka)
        rescorer.load_queue()
        while batches := queue.pop_records(_WRITE_BATCH_SIZE):
            predictor.refresh()
            rescorer.publish_predictions(batches)
        return rescorer.prediction_count


class _Rescorer:
    """With `is_atomic`, the log accepts no record between the last read of `dishes` and a write."""

    def __init__(
        self,
        log: Log,
        predictor: DishPredictor,
        reader: Reader,
        stale_filter: StaleRecordFilter,
        queue: RescoreQueue,
        *,
        is_atomic: bool,
    ) -> None:
        self._log, self._predictor, self._reader = log, predictor, reader
        self._stale_filter, self._queue, self._is_atomic = stale_filter, queue, is_atomic
        self.prediction_count = 0

    def load_queue(self) -> None:
        """Queue the current records that the text workers have answered. They answer the others later."""
        for batch in self._read_to_end():
            decoded = self._decode_batches([batch])
            self._queue.add_records(batch, decoded, self._check_records([batch], decoded).stale_rows)
        self._queue.select_records(self._log.get_committed_offsets(Role.TEXT, Topic.DISHES))

    def publish_predictions(self, batches: Sequence[Batch]) -> None:
        messages = self._predict_records(batches)
        try:
            self._append_current_messages(messages)
        finally:
            # A text worker may have answered a newer record during the write, so that answer is repeated.
            # This also runs after an interrupt or a timeout, because the write may have succeeded.
            while not self._is_atomic and (raced_ids := self._find_replaced_ids() & messages.keys()):
                messages = self._predict_records(self._queue.get_records(raced_ids))
                self._append_current_messages(messages)

    def _append_current_messages(self, messages: dict[str, Message]) -> None:
        """Write `messages`, after removing those whose id has a newer record."""

        def remove_replaced_messages() -> list[Message]:
            for dish_id in self._find_replaced_ids():
                messages.pop(dish_id, None)
            return list(messages.values())

        # This read takes the backlog, so that the one that precedes the write is short.
        remove_replaced_messages()
        self._log.append_deferred(Topic.PREDICTIONS, remove_replaced_messages)
        self.prediction_count += sum(value is not None for _, value, _ in messages.values())

    def _find_replaced_ids(self) -> set[str]:
        """Read the new records of `dishes`, and return the ids whose current record they replace."""
        return {
            dish_id
            for batch in self._read_to_end()
            for dish_id in self._queue.add_records(batch, self._decode_batches([batch]))
        }

    def _read_to_end(self) -> Iterator[Batch]:
        ranges = self._log.get_offset_ranges(Topic.DISHES)
        end_offsets = {partition: retained.stop for partition, retained in ranges.items() if retained}
        while not has_reached_offsets(self._reader.offsets, end_offsets):
            yield from self._reader.poll(_READ_BATCH_SIZE, 0.5)

    def _decode_batches(self, batches: Sequence[Batch]) -> DecodedBatch:
        records = [record for batch in batches for record in batch.records]
        return decode_records(records, legends=self._predictor.legends.current)

    def _check_records(self, batches: Sequence[Batch], decoded: DecodedBatch) -> RecordVerdicts:
        while (
            verdicts := self._stale_filter.check_records(batches, decoded.dishes, decoded.dish_rows)
        ) is None:
            if self._stale_filter.outage:
                raise ServiceUnavailableError(self._stale_filter.outage)
            time.sleep(0.05)
        return verdicts

    def _predict_records(self, batches: Sequence[Batch]) -> dict[str, Message]:
        """Return by id a prediction or a tombstone. `batches` have at most one record per id."""
        dishes, rows, non_dishes, _ = decoded = self._decode_batches(batches)
        verdicts = self._check_records(batches, decoded)
        documents = self._predictor.predict_json(dishes) if rows else []
        _, messages = verdicts.filter_predictions(
            rows, [(key.encode(), value, ()) for key, value in zip(dishes.ids, documents, strict=True)]
        )
        keys = [record.key for batch in batches for record in batch.records]
        messages += [(keys[row], None, ()) for row, error in non_dishes.items() if not error]
        return {decode_key(message[0]): message for message in messages}
