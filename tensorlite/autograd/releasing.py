"""Letting go of a history's values after `backward`, so that `total += loss` does not keep every step's activations.

The history itself stays. If it is walked again, what is needed is computed again.
"""

import math
import weakref

import numpy as np

from tensorlite.autograd.engine import history
from tensorlite.autograd.lazy_gradients import release_inputs
from tensorlite.autograd.modes import mode, no_grad
from tensorlite.autograd.storage import is_lazy
from tensorlite.autograd.tensor import Tensor, Valueless, as_of, wrap

LEAST_RELEASED = 1 << 10  # elements; a smaller array is no larger than what would stand for it


class Released(Valueless):
    """Stands for a result among the inputs of others, and does not keep it alive."""

    def __init__(self, x: Tensor) -> None:
        super().__init__(x._shape, x.dtype)
        self.op, self.inputs, self.settings, self.serial, self.hooks = x.op, x.inputs, x.settings, x.serial, x.hooks
        self.requires_grad, self.original, self.values = True, weakref.ref(x), np.empty(0)
        self.origin = x.origin

    @property  # type: ignore[misc]
    def array(self) -> np.ndarray:
        if not self.values.size:
            with no_grad(), mode.set("recordings", ()):
                for y in history([self]):
                    if isinstance(y, Released) and not y.values.size and y.op:
                        y.values = y.op(*(wrap(as_of(y.serial, x).array) for x in y.inputs), **y.settings).array
        return self.values


def release(order: list[Tensor]) -> None:
    stand_ins: dict[Tensor, Tensor] = {}
    for y in order:
        if stand_ins:
            y.inputs = tuple([stand_ins.get(x, x) for x in y.inputs])
        if isinstance(y, Released):
            y.values = np.empty(0)
        elif y.inputs and y.requires_grad and not is_lazy(y) and math.prod(y._shape) >= LEAST_RELEASED:
            stand_ins[y] = Released(y)
    release_inputs(order, stand_ins)
