"""Weights from wherever a user has them."""

import dataclasses
from importlib import resources
from pathlib import Path

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.errors import StateError
from tensorlite.exchange import hello_dl, torch_files
from tensorlite.nn import Module
from tensorlite.shell import command
from tensorlite.store.state import BEST, LAST, State, load_state, not_finite, save_state

SHIPPED = "shipped"


def open_state(source: Path | str | None = None) -> State:
    """Read a state of ours, a run's folder, PyTorch's weights or a hello-dl state.

    None is the shipped weights, and so is "shipped" unless a file has that name.
    Only a state that can be resumed has a `position`. PyTorch's files leave `model`, `image_shape` and `classes`
    empty, as far as their weights do not show them.
    """
    path = _locate(source)
    opening = opening_of(path)
    if opening.startswith(hello_dl.OPENING):
        return hello_dl.read_state(path)
    state = _from_checkpoint(path) if torch_files.is_torch_file(opening) else load_state(path)
    return state if state.checksum else _from_pytorch(state)


def opening_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(max(64, len(hello_dl.OPENING)))
    except OSError:
        return b""  # load_state explains


def _from_checkpoint(path: Path) -> State:
    """The weights in a file of `torch.save`: a model, its state dict, or a dict in which just one value is that."""
    with path.open("rb") as file:
        saved = torch_files.load(file, path)
    parts = [saved, *(saved.values() if isinstance(saved, dict) else ())]
    parts = [part.state_dict() if isinstance(part, Module) else part for part in parts]
    found = [x for x in parts if isinstance(x, dict) and x and all(isinstance(one, Tensor) for one in x.values())]
    if len(found) != 1:
        cure = "pick one with tl.load(path)[KEY], and save it alone"
        raise StateError(
            f"{path} holds {len(found) or 'no'} state dicts; {cure if found else 'name a file of weights'}"
        )
    if broken := not_finite(weights := {str(name): x.numpy() for name, x in found[0].items()}):
        raise StateError(f"{broken} in {path} is not finite; use a file from before the training diverged")
    return State(weights, path=path)


def export_weights(path: Path, state: State) -> None:
    """Write what another program needs to use the weights, and nothing about the run or this machine."""
    save_state(
        path, State(state.weights, {}, Path(state.model).name, state.image_shape, state.classes, state.preprocessing)
    )


def _locate(source: Path | str | None) -> Path:
    if source is None or (str(source) == SHIPPED and not Path(SHIPPED).exists()):
        return Path(str(resources.files("tensorlite.models").joinpath(BEST)))
    path = Path(source).expanduser()
    if path.is_dir() and not (path / LAST).exists():
        states = sorted(path.glob(f"*/{LAST}"), key=lambda state: state.stat().st_mtime)
        cure = f"name one run's folder, such as {states[-1].parent}" if states else "name a state file"
        raise StateError(f"the folder {path} holds no {LAST}; {cure}")
    if path.name == hello_dl.STATE_NAME and not path.exists():
        raise StateError(
            f"there is no {path}: tensorlite saves to runs/RUN_ID/{LAST} instead, and `{command('runs')}` lists them"
        )
    return path / LAST if path.is_dir() else path


@np.errstate(over="ignore")
def _from_pytorch(state: State) -> State:
    """Floats become float32. Masks and indices stay as they are."""
    weights = {  # torch.compile adds the prefix
        name.removeprefix("_orig_mod."): array.astype(np.float32) if array.dtype.kind == "f" else array
        for name, array in state.weights.items()
        if not name.endswith("num_batches_tracked")
    }
    if broken := not_finite(weights):
        raise StateError(f"{broken} in {state.path} is too large for float32; scale it down and save again")
    if weights.keys() != hello_dl.SHAPES.keys():
        return dataclasses.replace(state, weights=weights)
    if {name: array.shape for name, array in weights.items()} != hello_dl.SHAPES:
        return dataclasses.replace(state, weights=weights, model="letters")
    return State(weights, model="letters", image_shape=hello_dl.IMAGE_SHAPE, classes=hello_dl.CLASSES, path=state.path)
