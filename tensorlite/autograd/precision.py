"""Keeping the digits of float32 sums that run in NumPy.

NumPy sums pairwise only along memory. Across it, as down a column, each term is added to one float32 total, which
soon has no digits left for it. Kernels sum in short blocks, and need no help.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

ArrayFunction = Callable[..., Any]


def _is_float32(x: Any) -> bool:
    """False for the compiler's symbols, so that kernels are generated from the forward as it is written."""
    return isinstance(x, np.ndarray) and x.dtype == np.float32


def in_float64(forward: ArrayFunction) -> ArrayFunction:
    """The forward, with a float32 first input widened, and the result rounded once to the inputs' precision."""

    @functools.wraps(forward)
    def widened(x: Any, *others: Any, **settings: Any) -> Any:
        if not _is_float32(x):
            return forward(x, *others, **settings)
        return forward(x.astype(np.float64), *others, **settings).astype(np.result_type(x, *others))

    return widened


def pairwise_or_in_float64(forward: ArrayFunction) -> ArrayFunction:
    """The same for a forward that sums over `axis`, unless those are the last axes in memory."""
    widened = in_float64(forward)

    @functools.wraps(forward)
    def summing(x: Any, axis: Any, **settings: Any) -> Any:
        axes = axis if isinstance(axis, tuple) else (axis,)
        pairwise = _is_float32(x) and x.flags.c_contiguous and axes == tuple(range(x.ndim - len(axes), x.ndim))
        return (forward if pairwise else widened)(x, axis=axis, **settings)

    return summing
