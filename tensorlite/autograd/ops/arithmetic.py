"""Arithmetic and rounding, element by element."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.primitive import Elementwise, method, numpy_function
from tensorlite.autograd.tensor import NUMBERS, Operand, Tensor, as_tensor
from tensorlite.errors import UsageError

__all__ = [
    "abs", "add", "addcdiv", "addcmul", "ceil", "div", "divide", "floor", "floor_divide", "hypot", "lerp", "mul",
    "multiply", "neg", "negative", "reciprocal", "remainder", "rint", "round", "rsqrt", "sign", "sqrt", "square", "sub",
    "subtract", "trunc",
]  # fmt: skip


_add = Elementwise(
    "add", np.add, lambda g, y, a, b: g, lambda g, y, a, b: g, operator="add", onnx="Add", linear=True, cheap_rules=True
)
subtract = Elementwise(
    "subtract",
    np.subtract,
    lambda g, y, a, b: g,
    lambda g, y, a, b: -g,
    operator="sub",
    onnx=Onnx("Sub", overflows=True),
    linear=True,
)
multiply = mul = Elementwise(
    "multiply",
    np.multiply,
    lambda g, y, a, b: g * b,
    lambda g, y, a, b: g * a,
    method="mul mul_",
    operator="mul",
    onnx=Onnx("Mul", overflows=True),
)
divide = Elementwise(
    "divide", np.divide, lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b, operator="truediv", onnx="Div"
)
negative = neg = Elementwise(
    "negative",
    np.negative,
    lambda g, y, x: -g,
    method="neg neg_ __neg__",
    onnx=Onnx("Neg", overflows=True),
    linear=True,
)
sign = Elementwise("sign", np.sign, method="sign sign_ sgn sgn_", onnx="Sign")
abs = Elementwise("abs", np.abs, lambda g, y, x: g * sign(x), method="abs abs_ __abs__", onnx="Abs")
numpy_function(np.fabs)(abs)
sqrt = Elementwise("sqrt", np.sqrt, lambda g, y, x: g / (y + y), method="sqrt sqrt_", onnx="Sqrt")


def _rounding(forward: np.ufunc, kind: str) -> Elementwise:
    def form(w: Graph, x: str) -> str:
        return w.add(kind, x) if w.dtype.kind == "f" else x

    name = forward.__name__
    return Elementwise(name, forward, lambda g, y, x: g * 0, method=f"{name} {name}_", onnx=form)


floor = _rounding(np.floor, "Floor")
ceil = _rounding(np.ceil, "Ceil")
rint = _rounding(np.rint, "Round")


def _onnx_hypot(w: Graph, a: str, b: str) -> str:
    """By the ratio of the sides, whose squares might overflow or vanish."""
    long, short = (w.add(kind, w.add("Abs", a), w.add("Abs", b)) for kind in ("Max", "Min"))
    ratio = w.add("Where", w.add("Equal", long, short), 1, w.add("Div", short, long))
    return w.add("Mul", long, w.add("Sqrt", w.add("Add", w.add("Mul", ratio, ratio), 1)))


hypot = Elementwise("hypot", np.hypot, lambda g, y, a, b: g * a / y, lambda g, y, a, b: g * b / y, onnx=_onnx_hypot)


def _onnx_truncated(w: Graph, a: str, b: str) -> tuple[str, str]:
    """The exact remainder of floats with the sign of `a`, and where that is not the sign of `b`."""
    rest = w.add("Mod", a, b, fmod=1)
    return rest, w.add("Less", w.add("Mul", rest, w.add("Sign", b)), 0)


def _onnx_divisor(w: Graph, b: str) -> str:
    """An integer division by 0 gives 0 in NumPy, and stops a runtime."""
    return w.add("Where", w.add("Equal", b, 0), 1, b)


def _onnx_remainder(w: Graph, a: str, b: str) -> str:
    if w.dtype.kind != "f":
        return w.add("Mod", a, _onnx_divisor(w, b))
    rest, opposite = _onnx_truncated(w, a, b)
    return w.add("Where", opposite, w.add("Add", rest, b), rest)


def _onnx_floor_divide(w: Graph, a: str, b: str) -> str:
    """By way of the remainder, since a / b may round up to a whole number."""
    if w.dtype.kind != "f":
        quotient = w.add("Div", w.add("Sub", a, _onnx_remainder(w, a, b)), _onnx_divisor(w, b))
        return w.add("Where", w.add("Equal", b, 0), 0, quotient)
    rest, opposite = _onnx_truncated(w, a, b)
    quotient = w.add("Round", w.add("Div", w.add("Sub", a, rest), b))
    quotient = w.add("Where", opposite, w.add("Sub", quotient, 1), quotient)
    return w.add("Where", w.add("Equal", b, 0), w.add("Div", a, b), quotient)


floor_divide = Elementwise("floor_divide", np.floor_divide, method=True, operator="floordiv", onnx=_onnx_floor_divide)
remainder = Elementwise(
    "remainder",
    np.remainder,
    lambda g, y, a, b: g,
    lambda g, y, a, b: -g * floor_divide(a, b),
    method=True,
    operator="mod",
    onnx=_onnx_remainder,
)


def _or_factor_first(keyword: str, tensors: int) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Also take the form of older scripts, `x.add_(-rate, gradient)`."""

    def declare(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(function)
        def either(input: Operand, *given: Any, **options: Any) -> Tensor:
            if len(given) > tensors and isinstance(given[0], NUMBERS):
                return function(input, *given[1:], **{keyword: given[0]}, **options)
            return function(input, *given, **options)

        return either

    return declare


@method("add add_")
@_or_factor_first("alpha", 1)
def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    return _add(input, other if alpha == 1 else multiply(other, alpha))


@method("sub sub_")
@_or_factor_first("alpha", 1)
def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    return subtract(input, other if alpha == 1 else multiply(other, alpha))


@method("div div_")
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode not in (None, "floor", "trunc"):
        raise UsageError(f'the rounding mode is None, "floor" or "trunc", not {rounding_mode!r}')
    if rounding_mode is None:
        return divide(input, other)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    return floor_divide(abs(input), abs(other)) * (sign(input) * sign(other))


@method("round round_")
def round(input: Operand, *, decimals: int = 0) -> Tensor:
    """A tie goes to the even neighbour."""
    if (x := as_tensor(input)).dtype.kind != "f":
        return x + 0
    return rint(x * 10.0**decimals) / 10.0**decimals if decimals else rint(x)


@method("trunc trunc_")
def trunc(input: Operand) -> Tensor:
    return floor(abs(input)) * sign(input)


@numpy_function(np.square)
@method("square square_")
def square(x: Operand) -> Tensor:
    return multiply(x, x)


@numpy_function(np.reciprocal, only_for_gradient=True)
@method("reciprocal reciprocal_")
def reciprocal(x: Operand) -> Tensor:
    return 1 / as_tensor(x)


@method("rsqrt rsqrt_")
def rsqrt(input: Operand) -> Tensor:
    return 1 / sqrt(input)


@method("lerp lerp_")
def lerp(input: Operand, end: Operand, weight: Operand) -> Tensor:
    return subtract(end, input) * weight + input


@method("addcmul addcmul_")
@_or_factor_first("value", 2)
def addcmul(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    return multiply(tensor1, tensor2) * value + input


@method("addcdiv addcdiv_")
@_or_factor_first("value", 2)
def addcdiv(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    return divide(tensor1, tensor2) * value + input
