"""The tensors that a module owns."""

import numpy as np
from numpy.typing import DTypeLike

from tensorlite import random
from tensorlite.autograd import Tensor, storage
from tensorlite.autograd.tensor import Operand, defaults, values_of, wrap
from tensorlite.errors import ShapeError

__all__ = ["Buffer", "Parameter"]

SNAPSHOT = (
    "a state_dict() is a copy, so changing its tensors would not change the model. To change the model, use "
    "named_parameters() under no_grad, or load_state_dict(); for values of your own, clone() or deepcopy them first"
)


class Parameter(Tensor):
    """A tensor that a module trains. It shares the memory of a tensor, as in PyTorch, and copies anything else."""

    role = "parameter"

    def __init__(self, data: Operand = (), requires_grad: bool = True, dtype: DTypeLike | None = None) -> None:
        self._take(data.copy() if isinstance(data, np.ndarray) else data, requires_grad, dtype)


class Buffer(Tensor):
    """A tensor that a module does not train, and saves if it is `persistent`."""

    role = "buffer"

    def __init__(self, data: Operand = (), *, persistent: bool = True) -> None:
        self._take(data.copy() if isinstance(data, np.ndarray) else data)
        self.persistent = persistent


def zero_parameter(*shape: int) -> Parameter:
    if min(shape, default=1) < 1:
        raise ShapeError(f"a layer's sizes must be 1 or more, and this one would have weights of shape {shape}")
    return Parameter(wrap(np.zeros(shape, defaults.float)))


def draw_uniformly(fan_in: int, *parameters: Tensor | None) -> None:
    """Give each new values within ±1/√fan_in."""
    for x in parameters:
        if x is not None:
            storage.assign(x, random.default_generator().uniform(-1, 1, x.shape) / np.sqrt(fan_in))


def fill(value: float, *tensors: Tensor | None) -> None:
    for x in tensors:
        if x is not None:
            storage.assign(x, np.array(value))


def snapshot(x: Tensor) -> Tensor:
    """A contiguous copy, which refuses to be changed."""
    copy = wrap(np.array(values_of(x), order="C"))
    copy.array.flags.writeable, storage.storage_of(copy).refusal = False, SNAPSHOT
    return copy
