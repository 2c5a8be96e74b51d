"""NumPy's ufuncs on symbols, with NumPy's own rules for their dtypes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite import loops
from tensorlite.compiler.tracing import symbols
from tensorlite.compiler.tracing.code import Unlowerable
from tensorlite.loops import Expr

LARGEST_EXPONENT = 8  # that is multiplied out
ON_BOOLEANS = {"add": "bitwise_or", "maximum": "bitwise_or", "multiply": "bitwise_and", "minimum": "bitwise_and"}
NEUTRAL = {"multiply": 1, "divide": 1, "subtract": 0}  # as a second operand
Array = Any  # NumPy's stubs do not know that its functions give symbols for symbols


def _logaddexp(a: Array, b: Array) -> Array:
    return np.maximum(a, b) + np.log1p(np.exp(-np.where(a == b, 0, abs(a - b))))


def _arctan2(a: Array, b: Array) -> Array:
    ratio = np.where((a == 0) & (b == b), 0, np.where(abs(a) == abs(b), 1, abs(a / b)))
    return np.copysign(np.where(np.copysign(1, b) < 0, math.pi - np.arctan(ratio), np.arctan(ratio)), a)


def _floor_divide(a: Array, b: Array) -> Array:
    """Through float64, which has bits to spare for float32. For integers a second round mends the first."""
    if a.dtype == np.float64:
        raise Unlowerable("numpy.floor_divide of float64")
    if a.dtype.kind == "f":
        return np.floor(a.astype(np.float64) / b)
    divisor = np.where(b == 0, 1, b)
    rough = np.floor(a / divisor).astype(a.dtype)
    return np.where(b == 0, 0, rough + np.floor((a - rough * divisor) / divisor).astype(a.dtype))


COMPOSED: dict[str, Callable[..., Array]] = {
    "positive": lambda x: x.copy(),
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -x.dtype.type(1), abs(x))),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.where(x != x, x, x > 0)),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "fmax": lambda a, b: np.where((a < b) | (a != a), b, a),
    "fmin": lambda a, b: np.where((b < a) | (a != a), b, a),
    "logaddexp": _logaddexp,
    "arctan2": _arctan2,
    "arccosh": lambda x: np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)),
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: a - _floor_divide(a, b) * b if a.dtype.kind == "f" else (a - a // b * b) * (b != 0),
    "logical_not": lambda x: x == 0,
    "logical_and": lambda a, b: a.astype(bool) & b.astype(bool),
    "logical_or": lambda a, b: a.astype(bool) | b.astype(bool),
    "logical_xor": lambda a, b: a.astype(bool) ^ b.astype(bool),
}


def each(function: Callable[..., Expr], *given: Array) -> Array:
    """A function of expressions, applied to symbols that broadcast."""
    for x in given:
        x.value()
    operands = symbols.aligned(*given)
    return operands[0].computed(operands[0].axes, function(*(x.value() for x in operands)))


def apply(tracer: symbols.Tracer, ufunc: np.ufunc, given: Sequence[Any]) -> Array:
    name = ufunc.__name__
    kinds = [
        x.dtype if isinstance(x, symbols.Symbol) else type(x) if type(x) in (int, float) else np.asarray(x).dtype
        for x in given
    ]
    *dtypes, result = ufunc.resolve_dtypes((*kinds, None))
    operands, dtype = [tracer.symbol(x, own) for x, own in zip(given, dtypes, strict=True)], dtypes[0]
    if all(x.expr.op == "constant" for x in operands):
        with np.errstate(all="ignore"):
            return each(lambda *numbers: loops.constant(ufunc(*(x.value for x in numbers)), result), *operands)
    last = operands[-1].expr.value if operands[-1].expr.op == "constant" else None
    if (
        name == "power"
        and last is not None
        and not operands[1].ndim
        and (power := _power(operands[0], last)) is not None
    ):
        return power
    if name in COMPOSED and (dtype.kind == "f" or name != "reciprocal"):
        return COMPOSED[name](*operands).astype(result, copy=False)
    name = ON_BOOLEANS.get(name, name) if dtype.kind == "b" else name
    own = (
        loops.ON_FLOATS | (loops.ON_FLOAT32 if dtype == np.float32 else set())
        if dtype.kind == "f"
        else loops.ON_INTEGERS
    )
    shifts_out = name.endswith("shift") and not (last is not None and 0 <= last < 8 * dtype.itemsize)
    if (name not in own and name not in loops.ON_ANY) or len(set(dtypes)) > 1 or shifts_out:
        raise Unlowerable(f"numpy.{name} of {dtype}")
    if name == "absolute" and dtype.kind in "bu":
        return operands[0].copy()
    return each(functools.partial(_operation, name), *operands)


def _operation(name: str, *given: Expr) -> Expr:
    """Here alone may a product and a sum be fused. Merging fuses none, so the bits do not depend on it."""
    last = given[-1].value if given[-1].op == "constant" else None
    if name in NEUTRAL and last == NEUTRAL[name]:
        return given[0]
    if name == "divide" and last is not None and abs(math.frexp(last)[0]) == 0.5 and 1e-30 < abs(last) < 1e30:
        return given[0] * (1 / last)
    if name == "add" and given[0].dtype.kind == "f":
        for product, other in (given, given[::-1]):
            if product.op == "multiply":
                return loops.apply("fma", *product.arguments, other)
    return loops.apply(name, *given)


def _power(x: Array, exponent: Any) -> Array | None:
    if x.dtype.kind == "f" and abs(exponent) == 0.5:
        return np.sqrt(x) if exponent > 0 else 1 / np.sqrt(x)
    if not abs(exponent) <= LARGEST_EXPONENT or exponent % 1 or (exponent < 0 and x.dtype.kind != "f"):
        return None
    if exponent <= 0:
        return 1 / _power(x, -exponent) if exponent else x.tracer.symbol(1, x.dtype).broadcast_to(x.shape)  # type: ignore[operator]
    half = x if exponent < 4 else _power(x, exponent // 2)
    return x.copy() if exponent == 1 else half * half * x if exponent % 2 else half * half  # type: ignore[operator]
