"""Nested values, such as a `state_dict`, as JSON and named arrays. Reading one back never runs code."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.tensor import values_of, wrap


def to_tree(value: Any, prefix: str, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for `value`, whose arrays are copied into `arrays`. What cannot be stored raises a TypeError."""
    if isinstance(value, np.generic | np.ndarray | Tensor) and value.dtype.kind in "biuf":
        kind = "tensor" if isinstance(value, Tensor) else "array" if isinstance(value, np.ndarray) else "scalar"
        array = np.array(values_of(value), order="C")
        # As bytes, since an infinity here, such as a lowest loss so far, is no divergence.
        arrays[name := f"{prefix}/{len(arrays)}"] = array.reshape(-1).view(np.uint8)
        return {kind: [name, array.dtype.name, array.shape]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {"dict": [[to_tree(part, prefix, arrays) for part in item] for item in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [to_tree(item, prefix, arrays) for item in value]}
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def from_tree(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(tree, dict):
        return tree
    ((kind, content),) = tree.items()
    if kind == "dict":
        return {from_tree(key, arrays): from_tree(value, arrays) for key, value in content}
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(from_tree(item, arrays) for item in content)
    name, dtype, shape = content
    array = arrays[name].copy().view(dtype).reshape(shape)
    return wrap(array) if kind == "tensor" else array[()] if kind == "scalar" else array
