import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from dishstream import snapshot
from dishstream.errors import DishstreamError
from dishstream.snapshot import CorruptSnapshotError, State, pack_state, unpack_state

deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=100)
ARRAYS = arrays(st.sampled_from([np.float16, np.float32, np.uint64, bool]), array_shapes(min_side=0))
STATES = st.builds(
    State,
    st.dictionaries(st.text("abc", min_size=1), ARRAYS, max_size=3),
    st.dictionaries(st.text(), st.text() | st.booleans() | st.integers(-9, 2**60), max_size=3),
)


@deterministic
@given(STATES)
def test_state_round_trips(state):
    loaded = unpack_state(pack_state(State.from_children({"part": state}))).get_child("part")
    assert loaded.meta == state.meta
    assert {name: (array.dtype, array.shape, array.tobytes()) for name, array in loaded.arrays.items()} == {
        name: (array.dtype, array.shape, array.tobytes()) for name, array in state.arrays.items()
    }


def test_any_changed_or_missing_byte_is_detected():
    blob = pack_state(State({"weights": np.arange(6, dtype=np.float32)}, {"examples": 3}))
    for index in range(len(blob)):
        for corrupted in (blob[:index], blob[:index] + bytes([blob[index] ^ 0x10]) + blob[index + 1 :]):
            with pytest.raises(CorruptSnapshotError):
                unpack_state(corrupted)


def test_newer_format_requests_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "FORMAT", snapshot.FORMAT + 1)
        blob = pack_state(State())
    with pytest.raises(DishstreamError, match="upgrade"):
        unpack_state(blob)
