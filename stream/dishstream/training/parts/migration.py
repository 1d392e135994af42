"""Migrates a text checkpoint in which an open label with text values has a name that is now built in."""

from dishstream.events.labels import rename_reserved_labels
from dishstream.snapshot import State


def migrate_text_checkpoint(state: State) -> None:
    """Rename those labels in place. Their order, and so the layout of their weights, is unchanged."""
    meta = state.meta
    names = rename_reserved_labels(
        {label: [value for value, _ in counts] for label, *counts in meta["learner"]["counts"]}
    )
    tables_and_label_columns = (
        (meta["learner"], "counts", 0),
        (meta, "classes", 0),
        (meta["gate"], "classes", 0),
        (meta, "questions", 2),
    )
    for parent, key, column in tables_and_label_columns:
        parent[key] = [
            [*row[:column], names.get(row[column], row[column]), *row[column + 1 :]] for row in parent[key]
        ]
