"""Download and deduplication of scraped photos, with a manifest of their origins."""

import hashlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import orjson
from PIL import Image

from dishstream.errors import DishstreamError, RecordRejectedError
from dishstream.events.inputs import Dish
from dishstream.photos.decode import decode_photo, read_header
from dishstream.photos.fetch import is_url
from dishstream.photos.local import read_photo_file
from dishstream.scraping.client import CrawlClient

_THUMBNAIL_SIZE = (8, 8)
# Maximum mean absolute difference between thumbnails (0 to 255) at which two photos are duplicates, such as
# resized or recompressed copies.
_MAX_DUPLICATE_DISTANCE = 2.5


class PhotoDownloader:
    """Downloads photos into `directory`, dropping those under `min_side` pixels or that fail `is_food`.

    `manifest.jsonl` lists the saved photos and `dropped.jsonl` the others, so a later run fetches neither.
    """

    def __init__(
        self, directory: Path, client: CrawlClient, min_side: int, is_food: Callable[[bytes], bool]
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory.absolute()
        self._client, self._min_side, self._is_food = client, min_side, is_food
        self.outcome_counts: Counter[str] = Counter()
        saved_entries = [
            entry for entry in self._read_entries("manifest") if (directory / entry["image"]).is_file()
        ]
        self._file_name_by_url = {entry["url"]: "" for entry in self._read_entries("dropped")}
        self._file_name_by_url |= {entry["url"]: entry["image"] for entry in saved_entries}
        self._file_names = [entry["image"] for entry in saved_entries]
        self._thumbnails = bytearray.fromhex("".join(entry["thumbnail"] for entry in saved_entries))

    def download_photo(self, dish: Dish, page_location: str) -> str:
        """Return the local path of the photo of `dish`, or an empty string if the photo was dropped.

        Raises `RecordRejectedError` if the photo cannot be downloaded.
        """
        if dish.image not in self._file_name_by_url:
            self._file_name_by_url[dish.image] = self._fetch_photo(
                dish.image, {"url": dish.image, "page": page_location, "caption": dish.item_name}
            )
        file_name = self._file_name_by_url[dish.image]
        return file_name and str(self._directory / file_name)

    def _fetch_photo(self, url: str, provenance: dict[str, str]) -> str:
        """Download and filter one photo. Return its file name, or an empty string if it was dropped."""
        data = self._client.get(url, "image/*").body if is_url(url) else read_photo_file(Path(url))
        try:
            header = read_header(data)
            if min(header.size) < self._min_side:
                return self._record_dropped("tiny", provenance)
            pixels = decode_photo(data)
        except RecordRejectedError:
            return self._record_dropped("not a photo", provenance)
        thumbnail = Image.fromarray(pixels).resize(_THUMBNAIL_SIZE, Image.Resampling.BOX).tobytes()
        if file_name := self._find_duplicate(thumbnail):
            self.outcome_counts["duplicate"] += 1
        elif not self._is_food(data):
            return self._record_dropped("not food", provenance)
        else:
            self.outcome_counts["kept"] += 1
            suffix = {"JPEG": "jpg", "MPO": "jpg"}.get(str(header.format), str(header.format).lower())
            file_name = f"{hashlib.sha256(data).hexdigest()[:20]}.{suffix}"
            (self._directory / file_name).write_bytes(data)
            self._file_names.append(file_name)
            self._thumbnails += thumbnail
        self._append_entry("manifest", {"image": file_name, **provenance, "thumbnail": thumbnail.hex()})
        return file_name

    def _find_duplicate(self, thumbnail: bytes) -> str:
        """Return the file name of the saved photo that matches `thumbnail`, or an empty string."""
        saved_thumbnails = np.array(self._thumbnails, np.int16).reshape(-1, len(thumbnail))
        distances = np.abs(saved_thumbnails - np.frombuffer(thumbnail, np.uint8)).mean(axis=1)
        return (
            self._file_names[distances.argmin()]
            if len(distances) and distances.min() <= _MAX_DUPLICATE_DISTANCE
            else ""
        )

    def _record_dropped(self, reason: str, provenance: dict[str, str]) -> str:
        self.outcome_counts[reason] += 1
        self._append_entry("dropped", {**provenance, "reason": reason})
        return ""

    def _append_entry(self, log_name: str, entry: dict[str, str]) -> None:
        with (self._directory / f"{log_name}.jsonl").open("ab") as file:
            file.write(orjson.dumps(entry) + b"\n")

    def _read_entries(self, log_name: str) -> list[dict[str, str]]:
        path = self._directory / f"{log_name}.jsonl"
        try:
            entries = [orjson.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
            if all("url" in entry and ("thumbnail" in entry or "reason" in entry) for entry in entries):
                return entries
        except orjson.JSONDecodeError, TypeError:
            pass
        raise DishstreamError(
            f"{path} was not written by scrape, or is corrupt; pass a different directory to --images"
        )
