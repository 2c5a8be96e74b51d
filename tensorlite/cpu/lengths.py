"""The length of a vector that lies in several arrays."""

import math
from collections.abc import Sequence

import numpy as np

KERNEL_SIZE = 1 << 15  # elements from which a kernel is worth its call


def norm(arrays: Sequence[np.ndarray]) -> float:
    """The Euclidean norm of all the arrays together, summed in float64 so that float32 cannot overflow it."""
    return math.sqrt(np.sum([_squared_length(array) for array in arrays]))


def _squared_length(array: np.ndarray) -> float:
    """Not by einsum or BLAS, whose order of summing depends on the CPU."""
    if array.dtype != np.float32 or array.size < KERNEL_SIZE:
        with np.errstate(over="ignore"):
            return float(np.square(array.ravel(), dtype=np.float64).sum())
    from tensorlite.cpu.tuned.squares import squared_length  # late, so that small models in eager mode need no Numba

    squared_length(array.ravel("K"), array.size, total := np.zeros(1))
    return float(total[0])
