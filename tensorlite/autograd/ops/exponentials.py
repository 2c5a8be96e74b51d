"""Exponentials, logarithms and powers, element by element."""

import math
from collections.abc import Callable

import numpy as np

from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.primitive import Elementwise, method, numpy_function
from tensorlite.autograd.promotion import floating
from tensorlite.autograd.tensor import NUMBERS, Operand, Tensor

__all__ = ["exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "pow", "power"]


def _onnx_expm1(w: Graph, x: str) -> str:
    """Kahan's way: near 0, the factor x / log(eˣ) undoes the rounding of eˣ."""
    power = w.add("Exp", x)
    plain = w.add("Sub", power, 1)
    return _onnx_near_zero(w, x, power, w.add("Mul", plain, w.add("Div", x, w.add("Log", power))), plain)


def onnx_log1p(w: Graph, x: str) -> str:
    """Likewise, x / ((1 + x) − 1) undoes the rounding of 1 + x."""
    total = w.add("Add", x, 1)
    plain = w.add("Log", total)
    return _onnx_near_zero(w, x, total, w.add("Mul", plain, w.add("Div", x, w.add("Sub", total, 1))), plain)


def _onnx_near_zero(w: Graph, x: str, rounded: str, corrected: str, plain: str) -> str:
    near = w.add("Where", w.add("Equal", rounded, 1), x, corrected)
    return w.add("Where", w.add("Less", w.add("Abs", x), 0.5), near, plain)


def onnx_logaddexp(w: Graph, a: str, b: str | float) -> str:
    gap = w.add("Where", w.add("Equal", a, b), 0, w.add("Abs", w.add("Sub", a, b)))  # ∞ − ∞ is no gap
    return w.add("Add", w.add("Max", a, b), onnx_log1p(w, w.add("Exp", w.add("Neg", gap))))


def _onnx_fixed_power(w: Graph, x: str, exponent: float) -> str:
    """Integers are multiplied out, since runtimes raise them to a power as floats."""
    if exponent == 0.5:
        return w.add("Sqrt", x)
    if w.dtype.kind == "f" or exponent < 2:
        return w.add("Pow", x, exponent)
    root = _onnx_fixed_power(w, x, exponent // 2) if exponent > 3 else x
    square = w.add("Mul", root, root)
    return w.add("Mul", square, x) if exponent % 2 else square


def _onnx_in_base(base: int) -> Callable[..., str]:
    return lambda w, x: w.add("Div", w.add("Log", x), math.log(base))


exp = Elementwise("exp", np.exp, lambda g, y, x: g * y, method="exp exp_", onnx="Exp")
expm1 = Elementwise("expm1", np.expm1, lambda g, y, x: g * (y + 1), method="expm1 expm1_", onnx=_onnx_expm1)
exp2 = Elementwise("exp2", np.exp2, lambda g, y, x: g * y * math.log(2), onnx=lambda w, x: w.add("Pow", 2, x))
log = Elementwise("log", np.log, lambda g, y, x: g / x, method="log log_", onnx="Log")
log1p = Elementwise("log1p", np.log1p, lambda g, y, x: g / (x + 1), method="log1p log1p_", onnx=onnx_log1p)
log2 = Elementwise("log2", np.log2, lambda g, y, x: g / (x * math.log(2)), method="log2 log2_", onnx=_onnx_in_base(2))
log10 = Elementwise(
    "log10", np.log10, lambda g, y, x: g / (x * math.log(10)), method="log10 log10_", onnx=_onnx_in_base(10)
)
logaddexp = Elementwise(
    "logaddexp", np.logaddexp, lambda g, y, a, b: g * exp(a - y), lambda g, y, a, b: g * exp(b - y), onnx=onnx_logaddexp
)

# Each `where` keeps a gradient that is zero from being computed as 0 × ∞.
_power = Elementwise(
    "power",
    np.power,
    lambda g, y, a, b: g * b * a ** where(b == 0, 1, b - 1),
    lambda g, y, a, b: g * y * log(where(a == 0, 1, a)),
    onnx=Onnx("Pow", overflows=True),
)
_by_number = Elementwise(
    "fixed_power",
    lambda x, exponent: x**exponent,
    lambda g, y, x, exponent: g * exponent * x ** (exponent - 1) if exponent else g * 0,
    onnx=Onnx(_onnx_fixed_power, overflows=True),
)


@numpy_function(np.power)
@method("pow pow_", operator="pow")
def power(base: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, NUMBERS):
        base = floating(base) if isinstance(exponent, (float, np.floating)) else base
        return _by_number(base, exponent=exponent.item() if isinstance(exponent, np.generic) else exponent)
    return _power(base, exponent)


pow = power
