"""The caller's arrays as examples, checked and in the trainer's dtypes."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlite import datasets
from tensorlite.autograd import Tensor
from tensorlite.datasets.dataset import MOST_CLASSES
from tensorlite.errors import DataError, ShapeError, UsageError
from tensorlite.training.start.examples import Examples, TrainingData, are_classes
from tensorlite.training.start.multiple_io import Packing, layout_of, pack, parts_of


def from_arrays(given: Any) -> TrainingData:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise UsageError(
            "data must be a path, a name, a Dataset, a DataLoader, (inputs, targets), or a training and a test pair"
        )
    pairs = given if all(isinstance(pair, tuple) and len(pair) == 2 for pair in given) else [given]
    splits, layouts = zip(*(examples_of(*pair) for pair in pairs), strict=True)
    if layouts[0] != layouts[-1]:
        raise ShapeError(
            f"the training data has the parts {layouts[0]} but the test data {layouts[-1]}; make them alike"
        )
    train, test = splits[0], splits[-1]
    forms = [[f"{array.dtype} {array.shape[1:]}" for array in (split.inputs, split.targets)] for split in splits]
    if forms[0] != forms[-1]:
        raise ShapeError(f"a training input and target are {forms[0]} but a test one is {forms[-1]}; make them alike")
    labels = np.concatenate([train.labels, test.labels])
    counted = are_classes(train.targets) and labels.min() >= 0 and labels.max() < MOST_CLASSES
    classes = tuple(map(str, range(labels.max() + 1 if counted else 0)))
    digest = hashlib.sha256(train.inputs.data)
    digest.update(train.targets.data)
    split = "test" if len(splits) > 1 else "train"
    return TrainingData("arrays", train, test, split, classes, digest.hexdigest()[:16], layouts=layouts[0])


def _are_several(given: Any, other: Any) -> bool:
    """A tuple of arrays is, unless it has one for each of the other side's rows: then those are the samples."""
    if not isinstance(given, tuple) or not all(isinstance(x, np.ndarray | Tensor) and x.ndim for x in given):
        return isinstance(given, Mapping)
    return bool(given) and (
        isinstance(other, Mapping)
        or len(given) != len(other)
        or (isinstance(other, tuple) and len({np.shape(part)[:1] for part in given + other}) == 1)
    )


def several_inputs(inputs: Any) -> dict[Any, np.ndarray]:
    """Each as the model gets it, so images are normalised."""
    arrays = {key: model_inputs(part) for key, part in parts_of(inputs).items()}
    return {key: datasets.prepare(x, np.arange(len(x))) if x.dtype == np.uint8 else x for key, x in arrays.items()}


def examples_of(inputs: Any, targets: Any) -> tuple[Examples, dict[str, Packing]]:
    layouts, several_targets = {}, _are_several(targets, inputs)
    if _are_several(inputs, targets):
        inputs = several_inputs(inputs)
        layouts["inputs"] = layout_of(inputs)
        inputs = pack(inputs, layouts["inputs"])
    else:
        inputs = model_inputs(inputs)
    if several_targets:
        targets = {key: _standard(np.asarray(part), "targets") for key, part in parts_of(targets).items()}
        layouts["targets"] = layout_of(targets)
        targets = pack(targets, layouts["targets"])
    else:
        targets = _standard(np.asarray(targets), "targets")
    if len(inputs) != len(targets) or not len(inputs):
        raise ShapeError(
            f"there are {len(inputs):,} inputs and {len(targets):,} targets; give one of each for a sample"
        )
    return Examples(inputs, targets), layouts


def model_inputs(inputs: Any) -> np.ndarray:
    """Images as uint8 (N, C, H, W), other whole numbers as int64, and the rest as float32."""
    array = np.asarray(inputs)
    if array.dtype == np.uint8 and array.ndim in (3, 4):
        return np.ascontiguousarray(array[:, None] if array.ndim == 3 else array)
    return _standard(array, "inputs")


def _standard(array: np.ndarray, what: str) -> np.ndarray:
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        raise ShapeError(f"the {what} must be an array of numbers with a row a sample, not {array.dtype} {array.shape}")
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int64)
    if not (finite := np.isfinite(array)).all():
        raise DataError(f"row {np.argwhere(~finite)[0, 0]} of the {what} is not finite in float32; mend it or drop it")
    return array
