"""Model versions: small manifests that name content-addressed parts, and the `serving` alias."""

import hashlib
from collections.abc import Mapping

from pydantic import BaseModel, Field

from dishstream.errors import DishstreamError
from dishstream.events.examples import Exclusion, Hold
from dishstream.events.labels import LabelValue
from dishstream.registry.base import Store, TableKey
from dishstream.registry.legends import LegendRegistry
from dishstream.snapshot import CorruptSnapshotError

TEXT_PART = "text"
NOT_SERVING_MESSAGE = "no model is serving yet; after a registry loss, the learner must rebuild it"
SERVING_ALIAS: TableKey = ("aliases", "serving")
HOLD_ALIAS: TableKey = ("aliases", "held")
Changes = dict[TableKey, bytes | None]


def get_photo_part_name(backbone: str) -> str:
    """Return the part name for `backbone`. Parts are per backbone, because embeddings are incompatible."""
    return f"photo/{backbone}"


class Part(BaseModel):
    digest: str
    position: int = Field(description="The offset in the examples log up to which it was trained.")
    accuracy: float | None = Field(
        default=None,
        exclude_if=lambda accuracy: accuracy is None,
        description="Its accuracy on the anchors when it passed the gate.",
    )

    @classmethod
    def from_blob(cls, blob: bytes, position: int, accuracy: float | None = None) -> "Part":
        return cls(digest=hashlib.sha256(blob).hexdigest(), position=position, accuracy=accuracy)


class Loss(BaseModel):
    """The anchors that an earlier snapshot classified correctly and this one does not, net of gains."""

    label: str
    value: LabelValue | None = Field(default=None, description="Null, like `source`, for the whole label.")
    source: str | None = None
    lost: int
    anchors: int
    examples: list[str] = Field(default=[], description="The names of some of the lost dishes.")

    def describe_group(self) -> str:
        if self.source is None:
            return self.label
        return f"{self.label}={self.value} from {self.source or 'no source'}"


class Verdict(BaseModel):
    passed: bool
    reason: str
    labels: dict[str, str] = Field(default={}, description="The regression of each label that was refused.")
    suspects: list[str] = Field(default=[], description="The sources suspected of causing a rejection.")
    anchors: int = 0
    accuracy: float | None = Field(default=None, description="Accuracy on the anchors.")
    forgetting: float = Field(default=0, description="The largest accuracy drop of any label or group.")
    forgotten: list[Loss] = Field(default=[], description="The largest of those drops, worst first.")


class Manifest(BaseModel):
    version: int = Field(description="Its offset in the examples log. Version 0 is untrained.")
    created: float = Field(description="Unix time in seconds.")
    parts: dict[str, Part] = Field(default={}, description="A rejected part is replaced by its predecessor.")
    verdicts: dict[str, Verdict] = {}
    learned: dict[str, int] = Field(default={}, description="Examples learned, by source.")
    exclusions: list[Exclusion] = []
    note: str = ""

    @property
    def digests(self) -> dict[str, str]:
        return {name: part.digest for name, part in self.parts.items()}

    @property
    def failed_verdicts(self) -> dict[str, Verdict]:
        return {name: verdict for name, verdict in self.verdicts.items() if not verdict.passed}


class VersionRegistry:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.legends = LegendRegistry(store)

    def list_version_numbers(self) -> list[int]:
        return sorted(map(int, self.store.keys("versions")))

    def list_manifests(self) -> list[Manifest]:
        manifests = map(Manifest.model_validate_json, self.store.items("versions").values())
        return sorted(manifests, key=lambda manifest: manifest.version)

    def get(self, version: int) -> Manifest:
        document = self.store.get("versions", str(version))
        if document is None:
            raise DishstreamError(f"there is no version {version}; see `dishstream models list`")
        return Manifest.model_validate_json(document)

    def get_serving_manifest(self) -> Manifest | None:
        """Return the serving manifest. The alias stores a full copy, so one read is consistent."""
        document = self.store.get(*SERVING_ALIAS)
        return None if document is None else Manifest.model_validate_json(document)

    def get_hold(self) -> Hold | None:
        document = self.store.get(*HOLD_ALIAS)
        return None if document is None else Hold.model_validate_json(document)

    def is_held(self) -> bool:
        return self.get_hold() is not None

    def get_blob(self, part: Part) -> bytes:
        blob = self.store.get("parts", part.digest)
        if blob is None:
            raise CorruptSnapshotError(f"part {part.digest[:12]} is missing from the registry")
        return blob

    @staticmethod
    def build_version_changes(manifest: Manifest, blobs: Mapping[str, bytes], *, serve: bool) -> Changes:
        """Return the changes that store `manifest`. `blobs` holds its new parts, by digest."""
        document = manifest.model_dump_json().encode()
        changes: Changes = {("parts", digest): blob for digest, blob in blobs.items()}
        changes["versions", str(manifest.version)] = document
        if serve:
            changes[SERVING_ALIAS] = document
        return changes
