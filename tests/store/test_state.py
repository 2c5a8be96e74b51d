import dataclasses
import errno
import hashlib
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorlite.errors import DivergedError, RunError, StateError, UsageError
from tensorlite.exchange.weights import open_state
from tensorlite.store import state as state_module
from tensorlite.store.state import State, load_state, save_state

SAMPLE = Path(__file__).parent / "samples" / "version-1.safetensors"
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def small_state():
    return State(
        {"fc.weight": np.arange(6, dtype=np.float32).reshape(2, 3), "fc.bias": np.array([0.5, -1], np.float32)},
        {"optimizer/step": np.array(7)},
        model="letters",
        image_shape=(1, 28, 28),
        classes=("a", "ß"),
        run_id=3,
        position={"step": 7},
        config={"lr": 0.01, "name": None, "split_seed": 0, "auto": True},
    )


@pytest.fixture
def saved(tmp_path):
    save_state(tmp_path / "last.safetensors", small_state())
    return tmp_path / "last.safetensors"


def test_a_state_comes_back_as_it_was_saved(saved):
    loaded = dataclasses.replace(load_state(saved), path=None, checksum="")
    np.testing.assert_equal(dataclasses.asdict(loaded), dataclasses.asdict(small_state()))
    assert loaded.extras["optimizer/step"].shape == ()


def test_a_view_is_saved_in_its_logical_order(tmp_path):
    channels_last = np.arange(24, dtype=np.float32).reshape(2, 2, 2, 3).transpose(0, 3, 1, 2)
    save_state(tmp_path / "s", State({"w": channels_last}))
    assert safetensors.numpy.load_file(tmp_path / "s")["w"].tolist() == channels_last.tolist()


def test_the_checksum_is_the_one_in_the_docs(saved):
    with safetensors.safe_open(saved, "np") as file:
        metadata, tensors = file.metadata(), {name: file.get_tensor(name) for name in sorted(file.keys())}
    stored = json.loads(metadata.pop("tensorlite.checksum"))
    layout = {name: [str(array.dtype), list(array.shape)] for name, array in tensors.items()}
    canonical = json.dumps([metadata, layout], sort_keys=True).encode() + b"".join(
        a.tobytes() for a in tensors.values()
    )
    assert hashlib.sha256(canonical).hexdigest() == stored


def test_every_flipped_bit_is_refused(saved):
    content = saved.read_bytes()
    with saved.open("r+b", buffering=0) as file:
        for place, byte in enumerate(content):
            for bit in range(8):
                os.pwrite(file.fileno(), bytes([byte ^ (1 << bit)]), place)
                with pytest.raises(StateError):
                    open_state(saved)
            os.pwrite(file.fileno(), bytes([byte]), place)


def test_a_file_cut_at_any_length_is_called_cut_short(saved):
    for length in reversed(range(saved.stat().st_size)):
        os.truncate(saved, length)
        with pytest.raises(StateError, match="cut short"):
            load_state(saved)


def test_a_newer_format_asks_for_an_upgrade(saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state_module, "FORMAT_VERSION", 12)
        save_state(saved, small_state())
    with pytest.raises(StateError, match=r"newer tensorlite: its format is version 12 .* upgrade"):
        load_state(saved)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"weights": [1.0] * 9}), "pickle"),
        (b"SQLite format 3\0" + bytes(99), "a database"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!doctype html><title>Not found</title>", "not a state file"),
        (safetensors.numpy.save({}), "no weights"),
        (safetensors.numpy.save({"w": np.array([np.nan])}), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(tmp_path, content, cause):
    (tmp_path / "s").write_bytes(content)
    with pytest.raises(StateError, match=cause):
        open_state(tmp_path / "s")


def test_values_that_are_not_finite_never_reach_the_file(saved):
    state = small_state()
    state.extras["optimizer/velocity"] = np.array([np.inf])
    with pytest.raises(DivergedError, match="optimizer/velocity"):
        save_state(saved, state)
    assert list(load_state(saved).extras) == ["optimizer/step"]


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), RunError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_save_that_breaks_off_leaves_the_old_file_and_nothing_else(saved, monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        save_state(saved, dataclasses.replace(small_state(), position={"step": 8}))
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_place_that_cannot_hold_a_file_is_bad_input(saved):
    with pytest.raises(UsageError, match="choose another place"):
        save_state(saved / "inside", small_state())


def result_or_our_error(path, content):
    path.write_bytes(content)
    try:
        state = open_state(path)
    except StateError as error:
        assert str(path) in str(error)
    else:
        assert state.weights
        assert all((array < np.inf).all() for array in state.weights.values())  # a mask may hold -inf


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("states") / "state"


HELLO_DL = np.array([12345, 67890, 2, 1, 0.5, 0.25, 1, 1, 3, 9876, 54321], "<f4").tobytes()
PLAIN = safetensors.numpy.save({"w": np.ones((2, 2), np.float32), "n": np.array(3)}, {"format": "pt"})
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), st.binary(max_size=8)), min_size=1, max_size=3)
numbers = st.integers(-1, 9) | st.sampled_from([2**31, 2**63, 2**70])
json_values = st.sampled_from([None, 1, -1.5, "", "1", "9" * 5000, [], [[]], [None, "x"], {}, {"a": {}}])


@seeded
@given(st.sampled_from(["ours", "hello-dl", "plain"]), edits)
def test_an_edited_file_gives_a_state_or_our_error(scratch, kind, edits):
    content = bytearray(SAMPLE.read_bytes() if kind == "ours" else HELLO_DL if kind == "hello-dl" else PLAIN)
    for share, removed, inserted in edits:
        place = int(share * min(len(content), 4000))
        content[place : place + removed] = inserted
    result_or_our_error(scratch, content)


@seeded
@given(
    st.sampled_from(["F32", "F64", "F16", "BF16", "BOOL", "U8", "I64", "F8_E8M0", "F4", "C64", "?"]) | json_values,
    st.lists(numbers, max_size=3) | json_values,
    st.just([0, 8]) | st.lists(numbers, max_size=3) | json_values,
    st.none() | st.dictionaries(st.sampled_from(["tensorlite.version", "x"]), json_values) | json_values,
    st.binary(min_size=8, max_size=8),
)
def test_any_header_gives_a_state_or_our_error(scratch, dtype, shape, offsets, metadata, body):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": offsets}, "__metadata__": metadata})
    result_or_our_error(scratch, len(header).to_bytes(8, "little") + header.encode() + body)


@seeded
@given(st.lists(st.floats(width=32) | st.integers(0, 3), max_size=12))
def test_any_numbers_in_hello_dls_wrapping_give_our_error(scratch, values):
    result_or_our_error(scratch, np.array([12345, 67890, *values, 9876, 54321], "<f4").tobytes())
