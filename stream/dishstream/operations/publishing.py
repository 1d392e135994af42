"""Appends the rows of a file to the log, and copies their photos into the photo store."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from dishstream.errors import RecordRejectedError
from dishstream.events.inputs import Dish, Photo
from dishstream.events.serialization.json import DISH_PARSER, PHOTO_PARSER, check_record_size
from dishstream.events.topics import Message, Offsets, Topic
from dishstream.files.corrections import encode_correction
from dishstream.files.rows import BadRow, Chunk
from dishstream.log.base import Log
from dishstream.photos.fetch import is_url
from dishstream.photos.local import read_photo_file
from dishstream.photos.store import PhotoStore
from dishstream.settings import Settings


class FilePublisher:
    """Passes each invalid row to `report`. With `corrections`, dishes are published to that topic."""

    def __init__(
        self, settings: Settings, log: Log, report: Callable[[BadRow], None], corrections: bool
    ) -> None:
        self.published_counts: Counter[Topic] = Counter()
        self.labelled_counts: Counter[Topic] = Counter()
        # The text worker forwards these to `images`.
        self.labelled_dish_photo_count = 0
        self.labelled_sources: set[str] = set()
        self.end_offsets: dict[Topic, Offsets] = {}
        self._log, self._report_bad_row = log, report
        self._photo_store = PhotoStore(settings)
        self._dish_topic = Topic.CORRECTIONS if corrections else Topic.DISHES

    def publish_chunk(self, chunk: Chunk) -> None:
        outgoing: dict[Topic, list[Message]] = {self._dish_topic: [], Topic.IMAGES: []}
        for index, row in enumerate(chunk.rows):
            if isinstance(row, BadRow):
                self._report_bad_row(row)
                continue
            try:
                topic, value, has_labels = (
                    self._encode_dish(row, chunk, index) if isinstance(row, Dish) else self._encode_photo(row)
                )
                check_record_size(value)
            except RecordRejectedError as error:
                self._report_bad_row(chunk.make_bad_row(index, str(error)))
                continue
            outgoing[topic].append((row.id.encode(), value, ()))
            self.labelled_counts[topic] += has_labels
            if has_labels:
                self.labelled_sources.add(row.source)
        for topic, messages in outgoing.items():
            if messages:
                self.end_offsets[topic] = self.end_offsets.get(topic, {}) | self._log.append(topic, messages)
                self.published_counts[topic] += len(messages)

    def _encode_dish(self, dish: Dish, chunk: Chunk, index: int) -> tuple[Topic, bytes, bool]:
        if dish.image:
            try:
                dish.image = self._store_image(dish.image)
            except RecordRejectedError as error:
                dish.image = ""
                self._report_bad_row(
                    chunk.make_bad_row(index, f"{error}; the dish is published without its photo")
                )
        is_correction = self._dish_topic is Topic.CORRECTIONS
        value = encode_correction(dish, chunk, index) if is_correction else DISH_PARSER.dump(dish)
        has_labelled_photo = bool(dish.image and dish.ingredient_labels) and not is_correction
        self.labelled_dish_photo_count += has_labelled_photo
        return self._dish_topic, value, bool(dish.labels) or has_labelled_photo

    def _encode_photo(self, photo: Photo) -> tuple[Topic, bytes, bool]:
        photo.image = self._store_image(photo.image)
        return Topic.IMAGES, PHOTO_PARSER.dump(photo), bool(photo.labels.ingredients)

    def _store_image(self, image: str) -> str:
        """Return the photo store reference of a local file. A URL is returned unchanged."""
        return image if is_url(image) else self._photo_store.put(read_photo_file(Path(image)))
