"""Which dtype an op computes in, by PyTorch's rule.

The widest kind wins: float over integer over boolean. Within that kind, tensors with axes decide the precision; failing
those, tensors without; failing those, it is float32 or int64. Python's numbers and lists never decide it.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tensorlite.autograd.modes import mode
from tensorlite.autograd.storage import current
from tensorlite.autograd.tensor import Constant, Tensor, as_tensor, defaults
from tensorlite.errors import UsageError

if TYPE_CHECKING:
    from tensorlite.autograd.engine import Op
    from tensorlite.autograd.primitive import Primitive

KINDS = {"b": 0, "u": 1, "i": 1, "f": 2}
WEAK, NO_AXES, AXES = range(3)


def as_inputs(op: Op, operands: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """An op's operands as tensors, each up to date and in the dtype that the op needs."""
    dtype, unready = None, False
    for x in operands:  # the usual case is quick: floats of one precision, and perhaps numbers
        if type(x) is float or type(x) is int:
            unready = True
            continue
        if not isinstance(x, Tensor) or x.weak or (x.dtype is not dtype and dtype is not None):
            return _promoted(op, operands)
        dtype = x.dtype
        if x.base is not None:
            unready |= x.base.seen != x.storage.changed
    if dtype is None or dtype.kind != "f":
        return _promoted(op, operands)
    if unready or (mode.scope and mode.scope.proxies):
        return tuple([current(x) if isinstance(x, Tensor) else Constant(x, dtype) for x in operands])
    return operands


def _promoted(op: Op, operands: tuple[Any, ...]) -> tuple[Tensor, ...]:
    inputs = [current(as_tensor(x)) for x in operands]
    ranks = tuple([(x.dtype, WEAK if x.weak else AXES if x.ndim else NO_AXES) for x in inputs])
    for position, dtype in _casts(cast("Primitive", op), ranks, defaults.float) if op.built_in else _weak_casts(ranks):
        if not isinstance(x := inputs[position], Constant) or x.requires_grad:
            inputs[position] = x.astype(dtype)
        elif dtype.kind == "f" or np.array_equal(x.array.astype(dtype), x.array):
            inputs[position] = Constant(x.array, dtype)
        else:  # PyTorch would wrap it round, and then no byte is below 256
            raise UsageError(f"{op.name} works in {dtype} here, which cannot hold {x.array}; call .long() first")
    return tuple(inputs)


@functools.cache
def _casts(op: Primitive, ranks: tuple[tuple[np.dtype, int], ...], default: np.dtype) -> list[tuple[int, np.dtype]]:
    """The inputs to convert. One that NumPy converts rightly by itself, as a mask beside floats, is left to it."""
    positions = op.promoted(len(ranks))
    if not positions:
        return []
    wanted = _common_dtype([ranks[at] for at in positions], default)
    if wanted.kind != "f" and op.gives_floats(len(ranks)):
        wanted = default
    if all(rank == WEAK for _, rank in ranks):  # no tensor is here; the one that the result meets will decide
        return []
    casts = [(at, wanted) for at in positions if ranks[at][0] != wanted]
    if any(ranks[at][0] == wanted for at in positions):
        return [(at, wanted) for at, _ in casts if ranks[at][1] == WEAK or not np.can_cast(ranks[at][0], wanted)]
    return casts


def _weak_casts(ranks: tuple[tuple[np.dtype, int], ...]) -> list[tuple[int, np.dtype]]:
    """A user's op gets its arrays as they are, but Python's floats in the precision of the first floats beside them."""
    beside = next((dtype for dtype, rank in ranks if rank != WEAK and dtype.kind == "f"), None)
    return (
        []
        if beside is None
        else [(at, beside) for at, (dtype, rank) in enumerate(ranks) if rank == WEAK and dtype.kind == "f"]
    )


def _common_dtype(ranks: list[tuple[np.dtype, int]], default: np.dtype) -> np.dtype:
    kind = max(KINDS[dtype.kind] for dtype, _ in ranks)
    rank = max(rank for dtype, rank in ranks if KINDS[dtype.kind] == kind)
    if rank == WEAK:
        return np.dtype((bool, np.int64, default)[kind])
    return np.result_type(*(dtype for dtype, own in ranks if own == rank and KINDS[dtype.kind] == kind))


def floating(operand: Any) -> Tensor:
    """For a function that gives floats whatever it takes."""
    x = as_tensor(operand)
    return x if x.dtype.kind == "f" else x.astype(np.float64 if x.weak else defaults.float)
