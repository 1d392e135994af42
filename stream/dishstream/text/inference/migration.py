"""Converts the text part's snapshots and checkpoints from format 1, which has no shared model."""

import numpy as np

from dishstream.snapshot import State
from dishstream.text.inference.shared_model import SharedModel
from dishstream.text.inference.sources import UNSEEN_SLOT, SourceStatistics
from dishstream.text.sparse import decode_sparse_into, encode_sparse


def migrate_snapshot(state: State) -> State:
    if "sources" in state.meta:
        return state
    sources = SourceStatistics.from_seen_slots(state.arrays["taught"])
    return _add_children(
        state, {"sources": sources.get_state(), "shared": SharedModel.create_empty().get_state()}
    )


def migrate_checkpoint(state: State, empty_sample: State) -> State:
    """The shared model starts from `empty_sample`, since the stored examples have no lexicon findings."""
    if "sources" in state.meta:
        return state
    is_slot_seen = np.zeros(UNSEEN_SLOT, np.bool_)
    decode_sparse_into(is_slot_seen, state.get_child("taught"))
    children = {
        "sources": SourceStatistics.from_seen_slots(is_slot_seen).get_state(),
        "shared_sample": empty_sample,
        "memory.salts": encode_sparse(np.zeros(state.meta["rows"], np.uint32)),
    }
    return _add_children(state, children)


def _add_children(state: State, children: dict[str, State]) -> State:
    added = State.from_children(children)
    return State(state.arrays | added.arrays, state.meta | added.meta)
