"""The ONNX forms of the ops that work element by element. Each gets its inputs in the type `w.dtype`."""

import math

import numpy as np

from tensorlite.exchange.onnx.writer import Form, Writer
from tensorlite.nn.losses import LEAST_LOG

# fmt: off
SAME = {  # ops that ONNX has as they are
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "power": "Pow",
    "exp": "Exp", "log": "Log", "sqrt": "Sqrt", "abs": "Abs", "sign": "Sign", "maximum": "Max", "minimum": "Min",
    "sin": "Sin", "arcsin": "Asin", "arccos": "Acos", "arctan": "Atan", "sinh": "Sinh", "cosh": "Cosh", "tanh": "Tanh",
    "arcsinh": "Asinh", "arccosh": "Acosh", "arctanh": "Atanh", "where": "Where",
    "logical_and": "And", "logical_or": "Or", "logical_not": "Not",
    "equal": "Equal", "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}
# fmt: on


def _same(kind: str) -> Form:
    return lambda w, *inputs: w.add(kind, *inputs)


def _rounding(kind: str) -> Form:
    return lambda w, x: w.add(kind, x) if w.dtype.kind == "f" else x


def _in_float32(kind: str, otherwise: Form) -> Form:
    """Runtimes have this op for float32 alone."""
    return lambda w, x: w.add(kind, x) if w.dtype == np.float32 else otherwise(w, x)


def _cos(w: Writer, x: str) -> str:
    return w.add("Sin", w.add("Sub", math.pi / 2, w.add("Abs", x)))


def _sigmoid(w: Writer, x: str) -> str:
    """Written out, since onnxruntime's own is 0 below −18, and its logarithm −∞."""
    return w.add("Reciprocal", w.add("Add", w.add("Exp", w.add("Neg", x)), 1))


def _expm1(w: Writer, x: str) -> str:
    """Kahan's way: near 0, the factor x / log(eˣ) undoes the rounding of eˣ."""
    power = w.add("Exp", x)
    plain = w.add("Sub", power, 1)
    return _near_zero(w, x, power, w.add("Mul", plain, w.add("Div", x, w.add("Log", power))), plain)


def _log1p(w: Writer, x: str) -> str:
    """Likewise, x / ((1 + x) − 1) undoes the rounding of 1 + x."""
    total = w.add("Add", x, 1)
    plain = w.add("Log", total)
    return _near_zero(w, x, total, w.add("Mul", plain, w.add("Div", x, w.add("Sub", total, 1))), plain)


def _near_zero(w: Writer, x: str, rounded: str, corrected: str, plain: str) -> str:
    near = w.add("Where", w.add("Equal", rounded, 1), x, corrected)
    return w.add("Where", w.add("Less", w.add("Abs", x), 0.5), near, plain)


def _logaddexp(w: Writer, a: str, b: str | float) -> str:
    gap = w.add("Where", w.add("Equal", a, b), 0, w.add("Abs", w.add("Sub", a, b)))  # ∞ − ∞ is no gap
    return w.add("Add", w.add("Max", a, b), _log1p(w, w.add("Exp", w.add("Neg", gap))))


def _hypot(w: Writer, a: str, b: str) -> str:
    """By the ratio of the sides, whose squares might overflow or vanish."""
    long, short = (w.add(kind, w.add("Abs", a), w.add("Abs", b)) for kind in ("Max", "Min"))
    ratio = w.add("Where", w.add("Equal", long, short), 1, w.add("Div", short, long))
    return w.add("Mul", long, w.add("Sqrt", w.add("Add", w.add("Mul", ratio, ratio), 1)))


def _sign_bit(w: Writer, x: str) -> str:
    """True for −0 too, whose reciprocal is −∞."""
    return w.add("Less", w.add("Add", x, w.add("Reciprocal", x)), 0)


def _arctan2(w: Writer, a: str, b: str) -> str:
    rise, run = w.add("Abs", a), w.add("Abs", b)
    slope = w.add("Where", w.add("Equal", rise, run), w.add("Sign", rise), w.add("Div", rise, run))  # 0 / 0, ∞ / ∞
    angle = w.add("Atan", slope)
    angle = w.add("Where", _sign_bit(w, b), w.add("Sub", math.pi, angle), angle)
    return w.add("Where", _sign_bit(w, a), w.add("Neg", angle), angle)


def _truncated(w: Writer, a: str, b: str) -> tuple[str, str]:
    """The exact remainder of floats with the sign of `a`, and where that is not the sign of `b`."""
    rest = w.add("Mod", a, b, fmod=1)
    return rest, w.add("Less", w.add("Mul", rest, w.add("Sign", b)), 0)


def _divisor(w: Writer, b: str) -> str:
    """An integer division by 0 gives 0 in NumPy, and stops a runtime."""
    return w.add("Where", w.add("Equal", b, 0), 1, b)


def _remainder(w: Writer, a: str, b: str) -> str:
    if w.dtype.kind != "f":
        return w.add("Mod", a, _divisor(w, b))
    rest, opposite = _truncated(w, a, b)
    return w.add("Where", opposite, w.add("Add", rest, b), rest)


def _floor_divide(w: Writer, a: str, b: str) -> str:
    """By way of the remainder, since a / b may round up to a whole number."""
    if w.dtype.kind != "f":
        quotient = w.add("Div", w.add("Sub", a, _remainder(w, a, b)), _divisor(w, b))
        return w.add("Where", w.add("Equal", b, 0), 0, quotient)
    rest, opposite = _truncated(w, a, b)
    quotient = w.add("Round", w.add("Div", w.add("Sub", a, rest), b))
    quotient = w.add("Where", opposite, w.add("Sub", quotient, 1), quotient)
    return w.add("Where", w.add("Equal", b, 0), w.add("Div", a, b), quotient)


def _fixed_power(w: Writer, x: str, exponent: float) -> str:
    """Integers are multiplied out, since runtimes raise them to a power as floats."""
    if exponent == 0.5:
        return w.add("Sqrt", x)
    if w.dtype.kind == "f" or exponent < 2:
        return w.add("Pow", x, exponent)
    root = _fixed_power(w, x, exponent // 2) if exponent > 3 else x
    square = w.add("Mul", root, root)
    return w.add("Mul", square, x) if exponent % 2 else square


def _doubled_cdf(w: Writer, x: str) -> str:
    return w.add("Add", w.add("Erf", w.add("Div", x, 2**0.5)), 1)


def _binary_cross_entropy(w: Writer, p: str, target: str) -> str:
    yes, no = (w.add("Max", log, LEAST_LOG) for log in (w.add("Log", p), _log1p(w, w.add("Neg", p))))
    return w.add("Sub", w.add("Mul", w.add("Sub", target, 1), no), w.add("Mul", target, yes))


FORMS: dict[str, Form] = {name: _same(kind) for name, kind in SAME.items()} | {
    "not_equal": lambda w, a, b: w.add("Not", w.add("Equal", a, b)),
    "floor": _rounding("Floor"),
    "ceil": _rounding("Ceil"),
    "rint": _rounding("Round"),
    "cos": _in_float32("Cos", _cos),
    "tan": _in_float32("Tan", lambda w, x: w.add("Div", w.add("Sin", x), _cos(w, x))),
    "relu": _in_float32("Relu", lambda w, x: w.add("Max", x, 0)),
    "sigmoid": _sigmoid,
    "softplus": _in_float32("Softplus", lambda w, x: _logaddexp(w, x, 0)),
    "expm1": _expm1,
    "log1p": _log1p,
    "exp2": lambda w, x: w.add("Pow", 2, x),
    "log2": lambda w, x: w.add("Div", w.add("Log", x), math.log(2)),
    "log10": lambda w, x: w.add("Div", w.add("Log", x), math.log(10)),
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    "arctan2": _arctan2,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fixed_power": _fixed_power,
    "normal_cdf": lambda w, x: w.add("Mul", _doubled_cdf(w, x), 0.5),
    "gelu": lambda w, x: w.add("Mul", w.add("Mul", x, _doubled_cdf(w, x)), 0.5),
    "binary_cross_entropy": _binary_cross_entropy,
}
