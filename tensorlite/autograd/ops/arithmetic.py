"""Arithmetic and rounding, element by element."""

import numpy as np

from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.primitive import Elementwise, method, numpy_function
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor
from tensorlite.errors import UsageError

__all__ = [
    "abs", "add", "addcdiv", "addcmul", "ceil", "div", "divide", "floor", "floor_divide", "hypot", "lerp", "mul",
    "multiply", "neg", "negative", "reciprocal", "remainder", "rint", "round", "rsqrt", "sign", "sqrt", "square", "sub",
    "subtract",
]  # fmt: skip


add = Elementwise(
    "add", np.add, lambda g, y, a, b: g, lambda g, y, a, b: g, operator="add", onnx="Add", linear=True, cheap_rules=True
)
subtract = sub = Elementwise(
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
divide = div = Elementwise(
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
sign = Elementwise("sign", np.sign, method="sign sign_", onnx="Sign")
abs = Elementwise("abs", np.abs, lambda g, y, x: g * sign(x), method="abs abs_ __abs__", onnx="Abs")
numpy_function(np.fabs)(abs)
sqrt = Elementwise("sqrt", np.sqrt, lambda g, y, x: g / (y + y), method="sqrt sqrt_", onnx="Sqrt")


def _rounding(forward: np.ufunc, name: str, kind: str) -> Elementwise:
    def form(w: Graph, x: str) -> str:
        return w.add(kind, x) if w.dtype.kind == "f" else x

    return Elementwise(forward.__name__, forward, lambda g, y, x: g * 0, method=f"{name} {name}_", onnx=form)


floor = _rounding(np.floor, "floor", "Floor")
ceil = _rounding(np.ceil, "ceil", "Ceil")
rint = round = _rounding(np.rint, "round", "Round")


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


floor_divide = Elementwise("floor_divide", np.floor_divide, operator="floordiv", onnx=_onnx_floor_divide)
remainder = Elementwise(
    "remainder",
    np.remainder,
    lambda g, y, a, b: g,
    lambda g, y, a, b: -g * floor_divide(a, b),
    method=True,
    operator="mod",
    onnx=_onnx_remainder,
)


@method("add add_")
def _add(x: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return x + (other if alpha == 1 else multiply(other, alpha))


@method("sub sub_")
def _sub(x: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return x - (other if alpha == 1 else multiply(other, alpha))


@method("div div_")
def _div(x: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode not in (None, "floor"):
        raise UsageError(f'the rounding mode is None or "floor", not {rounding_mode!r}')
    return x // other if rounding_mode else x / other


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
def addcmul(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    return multiply(tensor1, tensor2) * value + input


@method("addcdiv addcdiv_")
def addcdiv(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    return divide(tensor1, tensor2) * value + input
