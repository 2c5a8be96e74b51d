"""The trigonometric and hyperbolic functions and their inverses, element by element."""

import functools
import math

import numpy as np

from tensorlite.autograd.onnx import Graph, Onnx, in_float32
from tensorlite.autograd.ops.arithmetic import sqrt
from tensorlite.autograd.primitive import Elementwise

__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "atan",
    "atan2", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh",
]  # fmt: skip


def _onnx_cos(w: Graph, x: str) -> str:
    return w.add("Sin", w.add("Sub", math.pi / 2, w.add("Abs", x)))


def _onnx_sign_bit(w: Graph, x: str) -> str:
    """True for −0 too, whose reciprocal is −∞."""
    return w.add("Less", w.add("Add", x, w.add("Reciprocal", x)), 0)


def _onnx_arctan2(w: Graph, a: str, b: str) -> str:
    rise, run = w.add("Abs", a), w.add("Abs", b)
    slope = w.add("Where", w.add("Equal", rise, run), w.add("Sign", rise), w.add("Div", rise, run))  # 0 / 0, ∞ / ∞
    angle = w.add("Atan", slope)
    angle = w.add("Where", _onnx_sign_bit(w, b), w.add("Sub", math.pi, angle), angle)
    return w.add("Where", _onnx_sign_bit(w, a), w.add("Neg", angle), angle)


def _onnx_tan(w: Graph, x: str) -> str:
    return w.add("Div", w.add("Sin", x), _onnx_cos(w, x))


_single = functools.partial(Onnx, float32=True)

sin = Elementwise("sin", np.sin, lambda g, y, x: g * cos(x), method="sin sin_", onnx="Sin")
cos: Elementwise = Elementwise(
    "cos", np.cos, lambda g, y, x: -g * sin(x), method="cos cos_", onnx=in_float32("Cos", _onnx_cos)
)
tan = Elementwise("tan", np.tan, lambda g, y, x: g * (1 + y * y), method=True, onnx=in_float32("Tan", _onnx_tan))
arcsin = asin = Elementwise(
    "arcsin", np.arcsin, lambda g, y, x: g / sqrt(1 - x * x), method="asin", onnx=_single("Asin")
)
arccos = acos = Elementwise(
    "arccos", np.arccos, lambda g, y, x: -g / sqrt(1 - x * x), method="acos", onnx=_single("Acos")
)
arctan = atan = Elementwise("arctan", np.arctan, lambda g, y, x: g / (1 + x * x), method="atan", onnx=_single("Atan"))
arctan2 = atan2 = Elementwise(
    "arctan2", np.arctan2, lambda g, y, a, b: g * b / (a * a + b * b), lambda g, y, a, b: -g * a / (a * a + b * b),
    method="atan2", onnx=_single(_onnx_arctan2),
)  # fmt: skip

sinh = Elementwise("sinh", np.sinh, lambda g, y, x: g * cosh(x), method=True, onnx=_single("Sinh"))
cosh: Elementwise = Elementwise("cosh", np.cosh, lambda g, y, x: g * sinh(x), method=True, onnx=_single("Cosh"))
tanh = Elementwise("tanh", np.tanh, lambda g, y, x: _tanh_gradient(g, y), method="tanh tanh_", onnx="Tanh")
_tanh_gradient: Elementwise = Elementwise(  # one op in place of three: recurrent networks spend their time here
    "tanh_gradient",
    lambda g, t: g - g * t * t,
    lambda h, y, g, t: _tanh_gradient(h, t),
    lambda h, y, g, t: h * g * t * -2,
)

arcsinh = asinh = Elementwise("arcsinh", np.arcsinh, lambda g, y, x: g / sqrt(x * x + 1), onnx=_single("Asinh"))
arccosh = acosh = Elementwise("arccosh", np.arccosh, lambda g, y, x: g / sqrt(x * x - 1), onnx=_single("Acosh"))
arctanh = atanh = Elementwise("arctanh", np.arctanh, lambda g, y, x: g / (1 - x * x), onnx=_single("Atanh"))
