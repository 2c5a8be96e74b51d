"""hello-dl's state files, and the rows of its `data` table.

Its file is little-endian float32 throughout: two magic numbers, matrices, two more. A matrix is its row count,
its column count and its values, column by column.
"""

import itertools
import math
import string
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite.atomic import write_atomically
from tensorlite.errors import StateError
from tensorlite.store.state import State, not_finite

Weights = Mapping[str, np.ndarray]
Blocks = dict[str, np.ndarray]  # for each parameter, its matrices: (count, rows, columns)

OPENING, CLOSING = (np.array(pair, "<f4").tobytes() for pair in ((12345, 67890), (9876, 54321)))
STATE_NAME = "tensor-convo-par.state"
CLASSES, IMAGE_SHAPE = tuple(string.ascii_lowercase), (1, 28, 28)
LAYERS = {
    "c1": (32, 1, 3, 3),
    "c2": (64, 32, 3, 3),
    "c3": (128, 64, 3, 3),
    "fc1": (64, 512),
    "fc2": (128, 64),
    "fc3": (26, 128),
}
SHAPES = {
    f"{layer}.{part}": shape if part == "weight" else shape[:1]
    for layer, shape in LAYERS.items()
    for part in ("weight", "bias")
}


def read_state(path: Path) -> State:
    """The weights in a hello-dl state file, in our layout."""
    runs = itertools.groupby(_matrices(path), np.shape)
    found = [np.stack(list(matrices)) for _, matrices in runs]
    wanted = {name: _block_shape(name) for name in SHAPES}
    differences = [
        f"{name or 'a further layer'} is {_describe(block)} in the file and {_describe(wanted.get(name))} in the model"
        for name, block in itertools.zip_longest(wanted, map(np.shape, found))
        if block != wanted.get(name)
    ]
    if differences:
        raise StateError(
            f"{path} is a hello-dl state of another model or an older layout: {'; '.join(differences[:12])}. "
            "Use one saved by today's tensor-convo-par"
        )
    weights = {name: block.reshape(SHAPES[name]) for name, block in zip(SHAPES, found, strict=True)}
    with np.errstate(all="ignore"):
        weights = _convert(weights, bias_power=1)
    if broken := not_finite(weights):
        raise StateError(f"{broken} in {path} is not finite; use a file from before the training diverged")
    return State(weights, model="letters", image_shape=IMAGE_SHAPE, classes=CLASSES, path=path)


def write_state(path: Path, state: State) -> None:
    """Write the weights of a letter model as hello-dl would."""
    check_fit(state.weights)
    if state.classes and tuple(name.lower() for name in state.classes) != CLASSES:
        raise StateError("hello-dl's classes are a to z in order and this state's are not; export .safetensors instead")
    pieces = [OPENING]
    for block in _blocks(state.weights, bias_power=-1).values():
        sizes = np.broadcast_to(block.shape[1:], (len(block), 2))
        pieces.append(np.hstack([sizes, block.mT.reshape(len(block), -1)]).astype("<f4").tobytes())
    write_atomically(path, b"".join([*pieces, CLOSING]))


def check_fit(weights: Weights) -> None:
    """Refuse weights that are not those of hello-dl's one model."""
    shapes = {name: array.shape for name, array in weights.items()}
    if odd := sorted(name for name in shapes | SHAPES if shapes.get(name) != SHAPES.get(name)):
        raise StateError(
            f"hello-dl has only the model `letters` with 26 classes, and {', '.join(odd[:4])}"
            f"{' and more' if len(odd) > 4 else ''} do not fit it; export .safetensors or .onnx instead"
        )


def weight_rows(step: int, weights: Weights, gradients: Weights) -> Iterator[dict[str, Any]]:
    """A row of the `weights` table for each weight, as it is now. The letter model's are in hello-dl's layout."""
    gradients = {name: gradients.get(name, np.zeros_like(weight)) for name, weight in weights.items()}
    if {name: weight.shape for name, weight in weights.items()} == SHAPES:
        return _rows(step, _blocks(weights, bias_power=-1), _blocks(gradients, bias_power=1))
    values, slopes = ({name: _stacked(np.array(a)) for name, a in arrays.items()} for arrays in (weights, gradients))
    return _rows(step, values, slopes)


def _rows(step: int, values: Blocks, gradients: Blocks) -> Iterator[dict[str, Any]]:
    positions = itertools.count()
    for name, block in values.items():
        layer, _, part = name.rpartition(".")
        subname = part if part != "weight" else "filter" if len(block) > 1 else "weights"
        shared = {"step": step, "name": layer, "subname": subname}
        pairs = zip(block.mT.ravel().tolist(), gradients[name].mT.ravel().tolist(), strict=True)
        for (idx, col, row), (val, grad) in zip(np.ndindex(block.mT.shape), pairs, strict=True):
            yield shared | {"pos": next(positions), "idx": idx, "row": row, "col": col, "val": val, "grad": grad}


def _convert(weights: Weights, bias_power: int) -> dict[str, np.ndarray]:
    """Copy between the layouts. hello-dl adds a bias once for each input channel, and flattens maps by column."""
    converted = {name: np.array(weights[name], np.float32) for name in SHAPES}
    for layer in ("c1", "c2", "c3"):
        converted[f"{layer}.bias"] *= float(LAYERS[layer][1]) ** bias_power
    converted["fc1.weight"] = converted["fc1.weight"].reshape(64, 128, 2, 2).mT.reshape(64, 512)
    return converted


def _blocks(weights: Weights, bias_power: int) -> Blocks:
    return {name: array.reshape(_block_shape(name)) for name, array in _convert(weights, bias_power).items()}


def _block_shape(name: str) -> tuple[int, ...]:
    shape = SHAPES[name]
    if name.startswith("c"):
        return (shape[0], 1, 1) if len(shape) == 1 else (shape[0] * shape[1], 3, 3)
    return (1, shape[0], math.prod(shape[1:]))


def _stacked(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, *array.shape[-2:]) if array.ndim > 1 else array.reshape(1, -1, 1)


def _describe(block: tuple[int, ...] | None) -> str:
    return "absent" if block is None else "{:,} of {}×{}".format(*block)


def _matrices(path: Path) -> Iterator[np.ndarray]:
    content = path.read_bytes()
    if len(content) % 4 or not content.endswith(CLOSING):
        raise StateError(
            f"{path} is a hello-dl state that is cut short: its closing numbers are missing; copy it again"
        )
    numbers = np.frombuffer(content, "<f4")[2:-2]
    while numbers.size:
        rows, columns = [*numbers[:2].tolist(), 0.0][:2]
        if not (rows.is_integer() and columns.is_integer() and rows > 0 and 0 < rows * columns <= numbers.size - 2):
            raise StateError(f"{path} is a damaged hello-dl state: it has a {rows:g}×{columns:g} matrix; copy it again")
        end = 2 + int(rows * columns)
        yield numbers[2:end].reshape(int(columns), int(rows)).T
        numbers = numbers[end:]
