"""Several inputs, targets or outputs, laid side by side in one array with a row a sample.

Shards, ranks and plans then see one of each. The model and the loss get the parts, which are cut out inside the plan.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.joining import concatenate
from tensorlite.errors import DataError, ShapeError

Packing = list[Any]  # [key, shape of a sample, dtype] for each part; a key is a name or a position. Empty: just one


def parts_of(several: Any) -> dict[Any, Any]:
    return dict(several) if isinstance(several, Mapping) else dict(enumerate(several))


def layout_of(several: Any) -> Packing:
    return [[key, list(part.shape[1:]), part.dtype.name] for key, part in parts_of(several).items()]


def pack(several: Any, layout: Packing) -> Any:
    """Arrays or tensors as one of float32, or of float64 if there are whole numbers that float32 may not hold."""
    if not layout:
        return several
    parts = parts_of(several) if isinstance(several, Mapping | tuple | list) else {}
    found, wanted = {key: list(part.shape[1:]) for key, part in parts.items()}, {key: shape for key, shape, _ in layout}
    if found != wanted or len({part.shape[:1] for part in parts.values()}) > 1:
        shapes = {key: part.shape for key, part in parts.items()} or "one array"
        raise ShapeError(f"expected parts with equally many rows, of the shapes {wanted}, but found {shapes}")
    dtype = np.result_type(np.float32, *(dtype for *_, dtype in layout))
    columns = [parts[key].reshape(len(parts[key]), math.prod(shape)) for key, shape, _ in layout]
    if isinstance(columns[0], Tensor):
        return concatenate([column.astype(dtype) for column in columns], axis=1)
    if any(column.dtype.kind == "i" and np.abs(column).max(initial=0) > 2**53 for column in columns):
        raise DataError("among several arrays, whole numbers must be below 2**53; number them from 0")
    return np.concatenate(columns, axis=1, dtype=dtype)


def unpack(packed: Any, layout: Packing) -> Any:
    """The tuple or the dict that `pack` was given."""
    if not layout:
        return packed
    # Parts that were just joined are taken from before that, so that one which is never read gets no gradient.
    joined = isinstance(packed, Tensor) and packed.op is not None and packed.op.name == "concatenate" and packed.inputs
    parts, start, columns = {}, 0, iter(joined or ())
    for key, shape, dtype in layout:
        stop = start + math.prod(shape)
        column = next(columns) if joined else packed[:, start:stop]
        parts[key], start = column.reshape(len(packed), *shape).astype(np.dtype(dtype)), stop
    return parts if isinstance(layout[0][0], str) else tuple(parts.values())


@dataclass(frozen=True)
class PackedModel:
    """Calls a model on packed inputs, by position or by name, and packs what it returns."""

    model: Callable[..., Any]
    inputs: Packing

    def parts(self, packed: Tensor) -> Any:
        given = unpack(packed, self.inputs) if self.inputs else (packed,)
        outputs = self.model(**given) if isinstance(given, dict) else self.model(*given)
        for key, part in parts_of(outputs).items() if isinstance(outputs, Mapping | tuple | list) else ():
            if not isinstance(part, Tensor) or part.shape[:1] != packed.shape[:1]:
                found = f"of shape {part.shape}" if isinstance(part, Tensor) else f"a {type(part).__name__}"
                raise ShapeError(f"each output of the model must be a Tensor with a row a sample; {key!r} is {found}")
        return outputs

    def __call__(self, packed: Tensor) -> Any:
        outputs = self.parts(packed)
        return pack(outputs, layout_of(outputs)) if isinstance(outputs, Mapping | tuple | list) else outputs


@dataclass(frozen=True)
class OnParts:
    """Calls a loss or a metric on packed outputs and targets."""

    function: Callable[[Any, Any], Any]
    outputs: Packing
    targets: Packing

    def __call__(self, outputs: Tensor, targets: Tensor) -> Any:
        return self.function(unpack(outputs, self.outputs), unpack(targets, self.targets))
