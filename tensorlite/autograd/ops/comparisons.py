"""Comparing, logic, and choosing between values element by element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.autograd.onnx import Onnx
from tensorlite.autograd.primitive import Elementwise, method, numpy_function
from tensorlite.autograd.spellings import spelled
from tensorlite.autograd.tensor import NUMBERS, Operand, Tensor, as_tensor, values_of, wrap

__all__ = [
    "allclose", "clamp", "clamp_max", "clamp_min", "clip", "eq", "equal", "ge", "greater", "greater_equal", "gt",
    "isclose", "isfinite", "isinf", "isnan", "le", "less", "less_equal", "logical_and", "logical_not", "logical_or",
    "logical_xor", "lt", "masked_fill", "maximum", "minimum", "nan_to_num", "ne", "not_equal", "where",
]  # fmt: skip


def _comparison(forward: np.ufunc, short: str, form: str | Callable[..., str]) -> Elementwise:
    return Elementwise(forward.__name__, forward, method=short, operator=short, onnx=Onnx(form, compares=True))


eq = _comparison(np.equal, "eq", "Equal")
not_equal = ne = _comparison(np.not_equal, "ne", lambda w, a, b: w.add("Not", w.add("Equal", a, b)))
less = lt = _comparison(np.less, "lt", "Less")
less_equal = le = _comparison(np.less_equal, "le", "LessOrEqual")
greater = gt = _comparison(np.greater, "gt", "Greater")
greater_equal = ge = _comparison(np.greater_equal, "ge", "GreaterOrEqual")
logical_and = Elementwise("logical_and", np.logical_and, method=True, onnx=Onnx("And", booleans=True))
logical_or = Elementwise("logical_or", np.logical_or, method=True, onnx=Onnx("Or", booleans=True))
logical_not = Elementwise("logical_not", np.logical_not, method=True, onnx=Onnx("Not", booleans=True))


def _mask(operand: Operand) -> Tensor:
    if (x := as_tensor(operand)).dtype != bool:
        raise TypeError(f"&, | and ~ take boolean tensors, not {x.dtype}; comparisons beside them need parentheses")
    return x


@method()
def logical_xor(input: Operand, other: Operand) -> Tensor:
    return ne(logical_not(input), logical_not(other))


for _name, _function in {"and": logical_and, "or": logical_or, "xor": logical_xor}.items():
    method(operator=_name)(lambda a, b, function=_function: function(_mask(a), _mask(b)))
method("__invert__")(lambda x: logical_not(_mask(x)))

_where: Elementwise = Elementwise(
    "where", np.where, None, lambda g, y, mask, a, b: where(mask, g, 0), lambda g, y, mask, a, b: where(mask, 0, g),
    onnx=Onnx("Where", indices=slice(1), index_type=bool),
)  # fmt: skip
numpy_function(np.where)(_where)


def where(condition: Operand, input: Any = None, other: Any = None) -> Any:
    """Of a condition alone, the indices at which it holds."""
    return as_tensor(condition).nonzero(as_tuple=True) if input is other is None else _where(condition, input, other)


method("where")(lambda x, condition, other: _where(condition, x, other))


def _to_winner(g: Tensor, lost: Tensor, tied: Tensor) -> Tensor:
    """The winner gets the whole gradient, and a tie splits it evenly."""
    return where(lost, 0, where(tied, g / 2, g))


maximum = Elementwise(
    "maximum",
    np.maximum,
    lambda g, y, a, b: _to_winner(g, a < b, a == b),
    lambda g, y, a, b: _to_winner(g, b < a, a == b),
    method=True,
    onnx="Max",
)
minimum = Elementwise(
    "minimum",
    np.minimum,
    lambda g, y, a, b: _to_winner(g, a > b, a == b),
    lambda g, y, a, b: _to_winner(g, b > a, a == b),
    method=True,
    onnx="Min",
)


@numpy_function(np.clip)
@method("clip clip_")
def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit `x` to [min, max]. A value that lies on a bound keeps its gradient."""
    x = as_tensor(x)
    if min is max is None:
        return x.clone()
    if min is not None:
        x = where(_beyond(x < min, min), min, x)
    return x if max is None else where(_beyond(x > max, max), max, x)


def _beyond(outside: Tensor, bound: Operand) -> Tensor:
    """A bound that is NaN gives NaN."""
    return outside if isinstance(bound, NUMBERS) and bound == bound else outside | isnan(bound)


clamp = method("clamp clamp_")(spelled(clip))


@method("clamp_min clamp_min_")
def clamp_min(input: Operand, min: Operand) -> Tensor:
    return clamp(input, min)


@method("clamp_max clamp_max_")
def clamp_max(input: Operand, max: Operand) -> Tensor:
    return clamp(input, None, max)


@method("masked_fill masked_fill_")
def masked_fill(input: Operand, mask: Operand, value: Operand) -> Tensor:
    x = as_tensor(input)
    return where(mask, as_tensor(value).astype(x.dtype), x)


@numpy_function(np.isnan, only_for_gradient=True)
@method()
def isnan(x: Operand) -> Tensor:
    return as_tensor(x) != x


@numpy_function(np.isinf, only_for_gradient=True)
@method()
def isinf(x: Operand) -> Tensor:
    return abs(as_tensor(x)) == math.inf


@numpy_function(np.isfinite, only_for_gradient=True)
@method()
def isfinite(x: Operand) -> Tensor:
    return abs(as_tensor(x)) < math.inf


@method("nan_to_num nan_to_num_")
def nan_to_num(
    input: Operand, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if (x := as_tensor(input)).dtype.kind != "f":
        return x.clone()
    most = float(np.finfo(x.dtype).max)
    y = where(x == math.inf, most if posinf is None else posinf, where(isnan(x), nan or 0, x))
    return where(x == -math.inf, -most if neginf is None else neginf, y)


@method()
def equal(input: Operand, other: Operand) -> bool:
    """Whether two tensors have one shape and the same values. `eq` compares element by element."""
    return np.array_equal(values_of(input), values_of(other))


@method()
def isclose(input: Operand, other: Operand, *given: Any, **options: Any) -> Tensor:
    return wrap(np.isclose(values_of(input), values_of(other), *given, **options))


@method()
def allclose(input: Operand, other: Operand, *given: Any, **options: Any) -> bool:
    return np.allclose(values_of(input), values_of(other), *given, **options)
