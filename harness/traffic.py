"""A seeded traffic generator that records what it sent, and an audit of a deployment against that record."""

import random
from collections import Counter
from typing import NamedTuple

import orjson

from dishstream.events.examples import EXAMPLE_PARSER, LabelledExample
from dishstream.events.topics import Role, Topic
from dishstream.log.base import compute_lag, read_all
from dishstream.operations.versions import read_control_state
from dishstream.registry.writer import RegistryWriter
from dishstream.snapshot import pack_state
from dishstream.training.trainer import Trainer
from harness.dishes import generate_dishes

_CHUNK_SIZE = 500
_SOURCES = ("north", "south", "east")
_DIGITS_TO_LETTERS = str.maketrans("0123456789", "ghjklmnpqr")


class TrafficGenerator:
    """One dish in ten has an unseen word. A few records are malformed, and a few update earlier ones."""

    def __init__(self, fleet, labelled_fraction=0.25, seed=0):
        self.sent_count = 0
        self.label_counts = Counter()
        self._fleet, self._labelled_fraction = fleet, labelled_fraction
        self._templates = generate_dishes(3_000, seed=seed)
        self._rng = random.Random(seed)
        self._records_to_update = []
        self._id_count = 0
        self._malformed_ids = set()

    def publish(self, count):
        """Publish `count` records. Like a real client, it retries a failed append that may have succeeded."""
        while count > 0:
            chunk = self._generate_chunk(min(count, _CHUNK_SIZE))
            self._fleet.wait_until(lambda chunk=chunk: self._fleet.log.append(Topic.DISHES, chunk))
            self.sent_count += len(chunk)
            count -= len(chunk)

    def count_unanswered(self):
        """Count the ids that lack their prediction or, if malformed, their dead letter."""
        answered = bytearray(self._id_count)
        for topic in (Topic.PREDICTIONS, Topic.DEAD_LETTERS):
            for batch in read_all(self._fleet.log, topic):
                for dish_id in (int(record.key) for record in batch.records if record.key.isdigit()):
                    answered[dish_id] |= (dish_id in self._malformed_ids) == (topic is Topic.DEAD_LETTERS)
        return answered.count(0)

    def count_uncatalogued(self):
        """Count the valid ids that the catalog lacks, once its worker, if there is one, has read them all."""
        fleet = self._fleet
        if not any(process.role == Role.CATALOG for process in fleet.processes):
            return 0
        fleet.wait_until(lambda: not compute_lag(fleet.log, Role.CATALOG, Topic.DISHES))
        ids = [b"%d" % dish_id for dish_id in range(self._id_count) if dish_id not in self._malformed_ids]
        with fleet.catalog.open_session() as session:
            return len(ids) - len(session.get_dish_columns(ids))

    def _generate_chunk(self, count):
        # An update goes in the chunk after its original: if one retry repeated both, they would be relearned.
        records = [record | {"description": "edited"} for record in self._records_to_update[: count // 100]]
        source = self._rng.choice(_SOURCES)
        templates = self._rng.choices(self._templates, k=count - len(records) - 1)
        new_records = [record | {"id": str(self._allocate_id()), "source": source} for record in templates]
        for record in new_records:
            if self._rng.random() >= self._labelled_fraction:
                del record["labels"]
        for record in new_records[::10]:
            record["item_name"] += f" {self._rng.getrandbits(40):x}".translate(_DIGITS_TO_LETTERS)
        self._records_to_update = [record for record in new_records if "labels" in record]
        self.label_counts.update(record["source"] for record in records + self._records_to_update)
        self._malformed_ids.add(malformed_id := self._allocate_id())
        return [*encode_messages(records + new_records), (b"%d" % malformed_id, b'{"item_name": ', ())]

    def _allocate_id(self):
        self._id_count += 1
        return self._id_count - 1


def encode_messages(records):
    return [(record["id"].encode(), orjson.dumps(record), ()) for record in records]


class AuditResult(NamedTuple):
    unanswered_count: int = 0
    not_learned_count: int = 0
    duplicate_count: int = 0
    model_matches: bool = True
    uncatalogued_count: int = 0


def audit_deployment(fleet, traffic):
    """Wait for the workers to finish, then stop the learner. A correct run returns `AuditResult()`."""
    fleet.wait_until_learned()
    fleet.wait_until_ready()
    fleet.stop_worker(fleet.get_oldest_worker(Role.LEARNER))
    checkpoint = RegistryWriter(fleet.versions, fleet.settings.versions_kept).load_checkpoint()
    trainer = Trainer.restore(checkpoint.get_child("student"), fleet.settings)
    learned = Counter({source: trainer.counts_by_source[source] for source in _SOURCES})
    return AuditResult(
        traffic.count_unanswered(),
        (traffic.label_counts - learned).total(),
        (learned - traffic.label_counts).total(),
        pack_snapshots(trainer) == pack_snapshots(train_reference_model(fleet, trainer.exclusions)),
        traffic.count_uncatalogued(),
    )


def train_reference_model(fleet, exclusions=()):
    """Train on the examples log in one pass, without faults and with different batch boundaries."""
    trainer = Trainer(fleet.settings, exclusions, read_control_state(fleet.log).quarantines)
    for batch in read_all(fleet.log, Topic.EXAMPLES):
        examples = EXAMPLE_PARSER.parse_all([record.value for record in batch.records])
        by_offset = {
            record.offset: example
            for record, example in zip(batch.records, examples, strict=True)
            if isinstance(example, LabelledExample)
        }
        trainer.learn(list(by_offset.values()), list(by_offset))
    return trainer


def pack_snapshots(trainer):
    return {name: pack_state(part.learner.create_snapshot()) for name, part in trainer.parts.items()}


def load_serving_parts(fleet):
    return {
        name: fleet.versions.get_blob(part)
        for name, part in fleet.versions.get_serving_manifest().parts.items()
    }
