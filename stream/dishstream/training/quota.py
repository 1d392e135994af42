"""Limits on the number of labels, categories, sources and photo ingredients that a deployment learns."""

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.events.examples import LabelledExample
from dishstream.events.labels import BUILT_IN_LABELS, LEARNED_LABELS
from dishstream.snapshot import State

_LIMITS = {
    "sources": limits.MAX_SOURCES,
    "labels": limits.MAX_LABELS,
    "categories": limits.MAX_CATEGORIES,
    "photo ingredients": limits.MAX_PHOTO_INGREDIENTS,
}
_BUILT_IN_LABELS = frozenset(BUILT_IN_LABELS)


class Quota:
    def __init__(self) -> None:
        self._reserved: dict[str, set[str]] = {kind: set() for kind in _LIMITS}
        # Built-in labels bypass the quota. The slots of the learned ones are reserved, which leaves an open
        # label's weights for each rule-only label that is taught.
        self._reserved["labels"].update(LEARNED_LABELS)

    def admit_example(self, example: LabelledExample) -> None:
        """Reserve every name in `example`, or reserve none and raise `RecordRejectedError`."""
        names = {} if example.source in self._reserved["sources"] else {"sources": {example.source}}
        if example.kind == "photo":
            names["photo ingredients"] = set(example.ingredients)
        elif not _BUILT_IN_LABELS.issuperset(example.dish.labels):
            custom = {
                label: value for label, value in example.dish.labels.items() if label not in _BUILT_IN_LABELS
            }
            names["labels"] = set(custom)
            names["categories"] = {
                f"{label}={value}" for label, value in custom.items() if isinstance(value, str)
            }
        if names:
            self._reserve_names(names)

    def _reserve_names(self, names: dict[str, set[str]]) -> None:
        new_names = {kind: requested - self._reserved[kind] for kind, requested in names.items()}
        for kind, added in new_names.items():
            if len(self._reserved[kind]) + len(added) > _LIMITS[kind]:
                raise RecordRejectedError(
                    "over_limit",
                    f"{min(added)!r} exceeds the quota of at most {_LIMITS[kind]:,} {kind} per deployment; "
                    "`dishstream rebuild --without-source` releases those of one source",
                )
        for kind, added in new_names.items():
            self._reserved[kind] |= added

    def get_state(self) -> State:
        return State(meta={kind: sorted(names) for kind, names in self._reserved.items()})

    def restore(self, state: State) -> None:
        self._reserved = {kind: set(names) for kind, names in state.meta.items()}
