"""The claims that await an audit, and the registry's copy of the results in `examples`."""

from collections.abc import Mapping

from pydantic import BaseModel, Field, TypeAdapter

from dishstream.registry.base import Store, TableKey
from dishstream.registry.versions import Changes

MAX_OPEN_SAMPLES = 10_000
_SAMPLES_TABLE, _RESULTS_TABLE = "audit-samples", "audit-results"
_FLOORS_KEY: TableKey = ("audits", "floors")

# By source and label: the probability that a claim must exceed.
type ClaimFloors = dict[str, dict[str, float]]


class AuditSample(BaseModel):
    """The claims of one dish that was sent for review."""

    source: str
    item_name: str
    sampled_at: int = Field(description="Unix milliseconds.")
    probabilities: dict[str, float] = Field(description="By label, for each claim.")


class AuditResult(BaseModel):
    """The precision of one source's claims of one label, on its latest audits."""

    answers: int
    correct: int
    precision: float
    low: float = Field(description="The lower bound of the 95% Clopper-Pearson interval.")
    high: float
    refuted: bool = Field(description="Whether the interval lies below the target precision.")
    min_probability: float | None = Field(description="If refuted, a claim's `p` must exceed this.")


_RESULTS_BY_LABEL = TypeAdapter(dict[str, AuditResult])
_FLOORS = TypeAdapter(dict[str, dict[str, float]])


class AuditStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add_samples(self, samples_by_id: Mapping[str, AuditSample]) -> None:
        """Store the samples. Beyond `MAX_OPEN_SAMPLES`, delete the older half."""
        self._store.write(
            {
                (_SAMPLES_TABLE, key): sample.model_dump_json().encode()
                for key, sample in samples_by_id.items()
            }
        )
        if len(self.list_sampled_ids()) > MAX_OPEN_SAMPLES:
            documents = self._store.items(_SAMPLES_TABLE)
            keys = sorted(
                documents, key=lambda key: AuditSample.model_validate_json(documents[key]).sampled_at
            )
            self._store.write({(_SAMPLES_TABLE, key): None for key in keys[: len(keys) // 2]})

    def list_sampled_ids(self) -> list[str]:
        return self._store.keys(_SAMPLES_TABLE)

    def get_sample(self, dish_id: str) -> AuditSample | None:
        document = self._store.get(_SAMPLES_TABLE, dish_id)
        return None if document is None else AuditSample.model_validate_json(document)

    def read_results(self) -> dict[str, dict[str, AuditResult]]:
        """Return the results by source and label."""
        documents = self._store.items(_RESULTS_TABLE)
        return {source: _RESULTS_BY_LABEL.validate_json(document) for source, document in documents.items()}

    def read_floors(self) -> ClaimFloors | None:
        """Return None if the learner has not written any, as after a registry loss."""
        document = self._store.get(*_FLOORS_KEY)
        return None if document is None else _FLOORS.validate_json(document)

    @staticmethod
    def build_result_changes(results: Mapping[str, dict[str, AuditResult]], floors: ClaimFloors) -> Changes:
        """`results` replaces those of its sources, and `floors` replaces all floors."""
        changes: Changes = {
            (_RESULTS_TABLE, source): _RESULTS_BY_LABEL.dump_json(by_label)
            for source, by_label in results.items()
        }
        return changes | {_FLOORS_KEY: _FLOORS.dump_json(floors)}
