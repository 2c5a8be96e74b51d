"""Ops that work element by element and broadcast. In every rule, `g` is the cotangent and `y` the result."""

import numpy as np

from tensorlite.autograd.engine import NUMBERS, Elementwise, as_tensor
from tensorlite.autograd.tensor import Operand, Tensor

add = Elementwise("add", np.add, lambda g, y, a, b: g, lambda g, y, a, b: g)
subtract = Elementwise("subtract", np.subtract, lambda g, y, a, b: g, lambda g, y, a, b: -g)
multiply = Elementwise("multiply", np.multiply, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
divide = Elementwise("divide", np.divide, lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b)
negative = Elementwise("negative", np.negative, lambda g, y, x: -g)

exp = Elementwise("exp", np.exp, lambda g, y, x: g * y)
expm1 = Elementwise("expm1", np.expm1, lambda g, y, x: g * (y + 1))
log = Elementwise("log", np.log, lambda g, y, x: g / x)
log1p = Elementwise("log1p", np.log1p, lambda g, y, x: g / (x + 1))
sqrt = Elementwise("sqrt", np.sqrt, lambda g, y, x: g / (y + y))

sin = Elementwise("sin", np.sin, lambda g, y, x: g * cos(x))
cos: Elementwise = Elementwise("cos", np.cos, lambda g, y, x: -g * sin(x))
tan = Elementwise("tan", np.tan, lambda g, y, x: g * (1 + y * y))
arcsin = Elementwise("arcsin", np.arcsin, lambda g, y, x: g / sqrt(1 - x * x))
arccos = Elementwise("arccos", np.arccos, lambda g, y, x: -g / sqrt(1 - x * x))
arctan = Elementwise("arctan", np.arctan, lambda g, y, x: g / (1 + x * x))
sinh = Elementwise("sinh", np.sinh, lambda g, y, x: g * cosh(x))
cosh: Elementwise = Elementwise("cosh", np.cosh, lambda g, y, x: g * sinh(x))
tanh = Elementwise("tanh", np.tanh, lambda g, y, x: _tanh_gradient(g, y))
_tanh_gradient: Elementwise = Elementwise(  # one op in place of three: recurrent networks spend their time here
    "tanh_gradient",
    lambda g, t: g - g * t * t,
    lambda h, y, g, t: _tanh_gradient(h, t),
    lambda h, y, g, t: h * g * t * -2,
)

abs = Elementwise("abs", np.abs, lambda g, y, x: g * sign(x))
floor = Elementwise("floor", np.floor, lambda g, y, x: g * 0)
ceil = Elementwise("ceil", np.ceil, lambda g, y, x: g * 0)
rint = Elementwise("rint", np.rint, lambda g, y, x: g * 0)
astype = Elementwise("astype", lambda x, dtype: x.astype(dtype), lambda g, y, x, dtype: g)
clone = Elementwise("clone", lambda x: x.copy(), lambda g, y, x: g)
identity = Elementwise("identity", lambda x: x, lambda g, y, x: g)
where: Elementwise = Elementwise(
    "where", np.where, None, lambda g, y, mask, a, b: where(mask, g, 0), lambda g, y, mask, a, b: where(mask, 0, g)
)

# No gradient passes through these.
detach = Elementwise("detach", lambda x: x)
sign: Elementwise = Elementwise("sign", np.sign)
equal = Elementwise("equal", np.equal)
not_equal = Elementwise("not_equal", np.not_equal)
less = Elementwise("less", np.less)
less_equal = Elementwise("less_equal", np.less_equal)
greater = Elementwise("greater", np.greater)
greater_equal = Elementwise("greater_equal", np.greater_equal)
logical_and = Elementwise("logical_and", np.logical_and)
logical_or = Elementwise("logical_or", np.logical_or)
logical_not = Elementwise("logical_not", np.logical_not)


def _to_winner(g: Tensor, lost: Tensor, tied: Tensor) -> Tensor:
    """The winner gets the whole gradient, and a tie splits it evenly."""
    return where(lost, 0, where(tied, g / 2, g))


maximum = Elementwise(
    "maximum",
    np.maximum,
    lambda g, y, a, b: _to_winner(g, a < b, a == b),
    lambda g, y, a, b: _to_winner(g, b < a, a == b),
)
minimum = Elementwise(
    "minimum",
    np.minimum,
    lambda g, y, a, b: _to_winner(g, a > b, a == b),
    lambda g, y, a, b: _to_winner(g, b > a, a == b),
)

# Each `where` keeps a gradient that is zero from being computed as 0 × ∞.
_power = Elementwise(
    "power",
    np.power,
    lambda g, y, a, b: g * b * a ** where(b == 0, 1, b - 1),
    lambda g, y, a, b: g * y * log(where(a == 0, 1, a)),
)
_fixed_power = Elementwise(
    "fixed_power",
    lambda x, exponent: x**exponent,
    lambda g, y, x, exponent: g * exponent * x ** (exponent - 1) if exponent else g * 0,
)


def power(base: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, NUMBERS):
        return _fixed_power(base, exponent=exponent.item() if isinstance(exponent, np.generic) else exponent)
    return _power(base, exponent)


def square(x: Operand) -> Tensor:
    return multiply(x, x)


def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit `x` to [min, max]. A value that lies on a bound keeps its gradient."""
    x = as_tensor(x)
    if min is not None:
        x = where(x < min, min, x)
    return x if max is None else where(x > max, max, x)
