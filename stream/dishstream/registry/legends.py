"""The legend of each source, which defines the codes in its records."""

import threading
from contextlib import suppress

import orjson
from xxhash import xxh3_64_hexdigest

from dishstream.errors import ServiceUnavailableError
from dishstream.events.normalisation.legends import NO_LEGENDS, Legend, Legends
from dishstream.registry.base import Store

_TABLE = "legends"
_POLL_INTERVAL_SECONDS = 0.5


class LegendRegistry:
    """`current` is a copy of the stored legends as of the last `refresh`."""

    def __init__(self, store: Store) -> None:
        self.current: Legends = NO_LEGENDS
        self.revision = ""
        """Changes whenever `current` does."""
        self.is_loaded = False
        self._store = store
        self._documents: dict[str, bytes] = {}

    def put(self, source: str, legend: Legend) -> None:
        """Replace the legend of `source`. An empty legend deletes it."""
        self._store.write({(_TABLE, source): orjson.dumps(legend) if legend else None})

    def refresh(self) -> Legends:
        documents = self._store.items(_TABLE)
        if documents != self._documents:
            self.current = {source: orjson.loads(document) for source, document in documents.items()}
            self._documents = documents
            self.revision = xxh3_64_hexdigest(orjson.dumps(self.current, option=orjson.OPT_SORT_KEYS))
        self.is_loaded = True
        return self.current

    def refresh_until_stopped(self, stop: threading.Event) -> None:
        """`current` is retained during an outage."""
        while not stop.is_set():
            with suppress(ServiceUnavailableError):
                self.refresh()
            stop.wait(_POLL_INTERVAL_SECONDS)
