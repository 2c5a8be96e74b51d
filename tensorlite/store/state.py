"""State files: one safetensors file that holds everything a run needs to go on."""

import functools
import hashlib
import itertools
import json
import tempfile
import threading
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import safetensors.numpy

from tensorlite.atomic import write_atomically, writing
from tensorlite.errors import DivergedError, StateError
from tensorlite.store.migrations import current_facts

FORMAT_VERSION = 1
LAST, BEST = "last.safetensors", "best.safetensors"
MOST_HELD = 16 << 20  # bytes of a packed state that stay in memory
PREFIX = "tensorlite."  # of every metadata key; each value is JSON
FACTS: dict[str, Any] = {
    "model": str,
    "image_shape": tuple[Annotated[int, msgspec.Meta(gt=0)], ...],
    "classes": tuple[str, ...],
    "preprocessing": dict,
    "run_id": int,
    "run_token": str,
    "position": dict,
    "config": dict,
    "fingerprint": str,
    "progress": dict,
    "code": dict[str, dict | str],
    "installation": dict,
    "layouts": dict,
    "own": dict,
}
OTHER_FILES = {
    (b"PK\x03\x04", b"\x80\x02", b"\x80\x04", b"\x80\x05"): "a zip or pickle file, and no state of a run; "
    "from PyTorch, save with torch.save(model.state_dict(), path)",
    (b"SQLite format",): f"a database; name a run's {LAST} instead",
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the real file with `git lfs pull`",
    (b"\x1f\x8b",): "a gzip file; if it holds images, give it to --data",
}


@dataclass
class State:
    """Weights, and whatever else is known about them. A file of weights alone leaves the rest empty."""

    weights: dict[str, np.ndarray]  # parameters and buffers, under PyTorch's names and in its shapes
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # "prefix/name": optimizer state and the like
    model: str = ""
    image_shape: tuple[int, ...] = ()
    classes: tuple[str, ...] = ()
    preprocessing: dict[str, Any] = field(default_factory=dict)
    run_id: int | None = None
    run_token: str = ""  # tells this run from one with the same id in another database
    position: dict[str, Any] = field(default_factory=dict)  # "step" counts the steps done
    config: dict[str, Any] = field(default_factory=dict)
    fingerprint: str = ""  # of the data
    progress: dict[str, Any] = field(default_factory=dict)
    path: Path | None = None  # where it was loaded from
    checksum: str = ""  # as loaded
    code: dict[str, Any] = field(default_factory=dict)  # fingerprints of the model and of the user's functions
    installation: dict[str, str] = field(default_factory=dict)  # the versions that saved it
    layouts: dict[str, Any] = field(default_factory=dict)  # of the inputs, targets and outputs, if there are several
    own: dict[str, Any] = field(default_factory=dict)  # what callbacks and an own optimizer remember


class Packed:
    """A state as it was at one moment, in its file's bytes. Those of a large one wait in a nameless file beside `path`.

    It is written a tensor at a time, since safetensors' own writer holds two copies of them all.
    """

    def __init__(self, state: State, path: Path) -> None:
        tensors = dict(sorted((state.weights | state.extras).items(), key=lambda item: -item[1].itemsize))
        self.step, self._broken, self._lock = state.position.get("step", 0), not_finite(tensors), threading.Lock()
        facts = {name: getattr(state, name) for name in FACTS if getattr(state, name)} | {"version": FORMAT_VERSION}
        metadata = {PREFIX + name: to_json(value) for name, value in facts.items()}
        header: dict[str, Any] = {
            "__metadata__": metadata | {PREFIX + "checksum": to_json(_checksum(tensors, metadata))}
        }
        ends = itertools.pairwise([0, *itertools.accumulate(array.nbytes for array in tensors.values())])
        for (name, array), span in zip(tensors.items(), ends, strict=True):
            kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
            header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": span}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        self._file = tempfile.SpooledTemporaryFile(dir=str(path.parent))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with writing(path):
            if sum(array.nbytes for array in tensors.values()) > MOST_HELD:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._file.rollover()
            self._file.write(len(text).to_bytes(8, "little") + text)
            for array in tensors.values():
                self._file.write(np.ascontiguousarray(array).data)

    def write(self, path: Path) -> None:
        """Atomically. A value that is not finite is refused, and the old file stays."""
        if self._broken:
            raise DivergedError(f"{self._broken} is not finite, so {path} was not written; try a lower learning rate")
        with self._lock:
            self._file.seek(0)
            write_atomically(path, iter(functools.partial(self._file.read, 1 << 20), b""))

    def weights(self) -> dict[str, np.ndarray]:
        with self._lock:
            self._file.seek(0)
            return {name: array for name, array in safetensors.numpy.load(self._file.read()).items() if "/" not in name}


def save_state(path: Path | str, state: State) -> None:
    Packed(state, Path(path)).write(Path(path))


def load_state(path: Path | str) -> State:
    """Read a state file, or a safetensors file of plain weights. Anything else is refused with its cause."""
    path = Path(path)
    tensors, metadata = _read_safetensors(path)
    ours = {key: text for key, text in metadata.items() if key.startswith(PREFIX)}
    facts = _checked_facts(path, tensors, ours) if ours else {}
    weights = {name: array for name, array in sorted(tensors.items()) if "/" not in name}
    if not weights:
        raise StateError(f"{path} holds no weights; name a state file")
    if broken := not_finite(tensors):
        raise StateError(f"{broken} in {path} is not finite; use a file from before the training diverged")
    return State(weights, {name: array for name, array in tensors.items() if "/" in name}, path=path, **facts)


def token_in(path: Path) -> str:
    """The `run_token` of the state at `path`, from its header alone. It is empty if there is none to be read."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return str(json.loads((file.metadata() or {})[PREFIX + "run_token"]))
    except (OSError, safetensors.SafetensorError, KeyError, ValueError):
        return ""


def to_json(value: Any) -> str:
    """JSON with sorted keys, in which NumPy's values are plain numbers and paths are text."""
    return json.dumps(value, sort_keys=True, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))


def not_finite(tensors: dict[str, np.ndarray]) -> str | None:
    """The name of the first tensor that holds a NaN or an infinity, other than the -inf of a mask among weights."""
    return next(
        (name for name, x in tensors.items() if not (np.isfinite(x) if "/" in name else x < np.inf).all()), None
    )


def weights_checksum(weights: dict[str, np.ndarray]) -> str:
    """Twelve hexadecimal digits that follow from the weights' names, shapes, types and bits, and nothing else."""
    return _checksum(weights, {})[:12]


def _checksum(tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> str:
    """SHA-256 of a canonical form, since safetensors orders its header as it likes."""
    layout = {name: [array.dtype.name, array.shape] for name, array in tensors.items()}
    digest = hashlib.sha256(to_json([metadata, layout]).encode())
    for name in sorted(tensors):
        digest.update(np.ascontiguousarray(tensors[name]).data)
    return digest.hexdigest()


def _read_safetensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    try:
        with path.open("rb") as file:
            start = file.read(32)
            if start[8:9] != b"{":
                raise StateError(f"{path} is {_what_else(start)}")
            content = start + file.read()
    except OSError as error:
        raise StateError(f"cannot read {path}: {error.strerror}; name a state file or a run's folder") from error
    header_end = promised = 8 + int.from_bytes(start[:8], "little")
    try:
        if header_end <= len(content):
            header = json.loads(content[8:header_end])
            metadata = header.pop("__metadata__", None) or {}
            promised += max((entry["data_offsets"][1] for entry in header.values()), default=0)
            if unknown := {entry["dtype"] for entry in header.values()} & {"BF16", "F8_E4M3", "F8_E5M2", "C64"}:
                raise StateError(f"{path} holds {unknown.pop()} tensors; convert them to float32 and save again")
        if promised > len(content):
            raise StateError(
                f"{path} is cut short: it has {len(content):,} bytes of the {promised:,} that its header promises; "
                "copy it again"
            )
        return safetensors.numpy.load(content), metadata
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise StateError(f"{path} is damaged: its header does not describe its content; use another copy") from error


def _what_else(start: bytes) -> str:
    if len(start) <= 8:
        return f"cut short: it has only {len(start)} bytes; copy it again"
    known = (description for magic, description in OTHER_FILES.items() if start.startswith(magic))
    return "not a state file" + next((f" but {text}" for text in known), f", or is damaged; name a run's {LAST}")


def _checked_facts(path: Path, tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> dict[str, Any]:
    stored = metadata.pop(PREFIX + "checksum", None)
    checksum = _checksum(tensors, metadata)
    intact = stored == to_json(checksum)
    version = metadata.get(PREFIX + "version", "")
    if version.isdecimal() and float(version) > FORMAT_VERSION:
        raise StateError(
            f"{path} comes from a newer tensorlite{'' if intact else ', or is damaged'}: its format is version "
            f"{version} and this release reads up to {FORMAT_VERSION}; upgrade tensorlite"
        )
    if not intact:
        raise StateError(f"{path} is damaged: its checksum does not match its content; use another copy")
    facts: dict[str, Any] = {"checksum": checksum}
    for name, kind in FACTS.items():
        if PREFIX + name in metadata:
            try:
                facts[name] = msgspec.convert(json.loads(metadata[PREFIX + name]), kind)
            except ValueError as error:
                raise StateError(f"{path} is damaged: its {name} cannot be used ({error}); use another copy") from None
    try:
        return current_facts(facts)
    except (TypeError, ArithmeticError, ValueError) as error:
        raise StateError(f"{path} is damaged: its settings cannot be used ({error}); use another copy") from None
