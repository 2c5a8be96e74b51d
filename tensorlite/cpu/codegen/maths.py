"""The functions that are no instruction, written once as expressions of those that are. None calls libm.

Each takes and gives float32, within 3 ulps over the whole range, with infinities, NaN and denormals as NumPy has them.
The rarer ones work in float64, where a plain Taylor series is exact enough.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorlite.loops import Expr, apply, constant, where

LN2_HEAD = 0.693359375  # few enough bits that a multiple of it is exact
TURNS = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EAF7AEF158  # 2**256 / 2π


def fma(a: Expr, b: Expr | float, c: Expr | float) -> Expr:
    return apply("fma", a, b, c)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Σ coefficients[k] · x**k, by Horner's rule."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _as(x: Expr, kind: str) -> Expr:
    """The same bits as an integer ("i") or a float ("f")."""
    return Expr("view", np.dtype(f"{kind}{x.dtype.itemsize}"), (x,))


def _equal(a: Expr, b: Expr | float) -> Expr:
    return apply("equal", a, b)


def _signed(size: Expr, sign: Expr) -> Expr:
    return apply("copysign", size, sign)


def maximum(a: Expr, b: Expr) -> Expr:
    """NaN if either is."""
    larger = where(a < b, b, a)
    return larger if _never_nan(b) else where(apply("not_equal", b, b), b, larger)


def minimum(a: Expr, b: Expr) -> Expr:
    smaller = where(b < a, b, a)
    return smaller if _never_nan(b) else where(apply("not_equal", b, b), b, smaller)


def _never_nan(x: Expr) -> bool:
    return x.dtype.kind != "f" or (x.op == "constant" and not np.isnan(x.value))


def _clipped(x: Expr, least: float, most: float) -> Expr:
    return minimum(maximum(x, constant(least, x.dtype)), constant(most, x.dtype))


def _two_to(n: Expr) -> Expr:
    floats = np.finfo(f"f{n.dtype.itemsize}")
    return _as((n + (floats.maxexp - 1)) << floats.nmant, "f")


def _exp_parts(x: Expr) -> tuple[Expr, Expr]:
    """The integer n, and exp(r) − 1, where x = n ln 2 + r and |r| ≤ ln(2) / 2."""
    rounder = 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # a sum with this has no fraction, and n in its last bits
    shifted = fma(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = fma(n, LN2_HEAD - math.log(2), fma(n, -LN2_HEAD, x))
    series = polynomial(r, [1 / math.factorial(k) for k in range(2, 8 if x.dtype == np.float32 else 11)])
    return _as(shifted, "i") - _as(constant(rounder, x.dtype), "i"), fma(r * r, series, r)


def exp(x: Expr) -> Expr:
    vanishes = x < -105  # as under a mask. Working out such a 0 would take the CPU's slow way for denormals
    n, rest = _exp_parts(minimum(where(vanishes, 0, x), constant(90, x.dtype)))
    half = _two_to(n >> 1)  # in two halves, since a denormal or infinite result has no exponent of its own
    return where(vanishes, 0, fma(rest, half, half) * _two_to(n - (n >> 1)))


def _expm1(x: Expr) -> Expr:
    """For an x whose exponential is a normal number."""
    n, rest = _exp_parts(x)
    return fma(rest, _two_to(n), _two_to(n) - 1)


def log(x: Expr) -> Expr:
    """x = 2**n · (1 + f) with 1 + f from √½ to √2, and log(1 + f) = 2 artanh(f / (2 + f))."""
    floats = np.finfo(x.dtype)
    tiny = x < floats.smallest_normal
    bits = _as(where(tiny, x * 2.0**30, x), "i")
    exponent = (bits - _as(constant(math.sqrt(0.5), x.dtype), "i")) >> floats.nmant
    f, n = _as(bits - (exponent << floats.nmant), "f") - 1, exponent.cast(np.int32).cast(x.dtype)
    s, n = f / (f + 2), where(tiny, n - 30, n)
    series = s * s * polynomial(s * s, [2 / k for k in range(3, 11 if x.dtype == np.float32 else 19, 2)])
    result = fma(n, LN2_HEAD, fma(n, math.log(2) - LN2_HEAD, fma(s, series - f, f)))
    edge = where(_equal(x, 0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, edge)


def log1p(x: Expr) -> Expr:
    """The logarithm of the rounded 1 + x, and the first order of what that rounding lost."""
    u = x + 1
    return _signed(log(u) + where((u > 0) & (u < math.inf), (x - (u - 1)) / u, 0), x)


def tanh(x: Expr) -> Expr:
    grown = _expm1(minimum(abs(x), constant(10, x.dtype)) * 2)
    return _signed(grown / (grown + 2), x)


def _turns(x: Expr) -> Expr:
    """x / 2π less the nearest whole number. A float32 times 29 bits of 1 / 2π is exact, and so is its fraction."""
    total = None
    for end in range(29, 7 * 29 + 1, 29):
        part = x * math.ldexp(TURNS >> (256 - end) & (2**29 - 1), -end)
        total = part if total is None else total + (part - apply("rint", part))
        total = total - apply("rint", total)
    assert total is not None
    return total


def _sine(turns: Expr) -> Expr:
    """For up to a quarter of a turn either way."""
    r = turns * math.tau
    return r * polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])


def _sin(x: Expr) -> Expr:
    turns = _turns(x)
    return where(
        _equal(x, 0), x, _sine(where(abs(turns) > 0.25, _signed(constant(0.5, x.dtype), turns) - turns, turns))
    )


def _cos(x: Expr) -> Expr:
    return _sine(0.25 - abs(_turns(x)))


def _arctan(x: Expr) -> Expr:
    """Two reflections leave an argument of at most tan(π / 8)."""
    steep = abs(x) > 1
    t = where(steep, 1 / abs(x), abs(x))
    far = t > math.tan(math.pi / 8)
    u = where(far, (t - 1) / (t + 1), t)
    angle = u * polynomial(u * u, [(-1) ** k / (2 * k + 1) for k in range(10)])
    angle = where(far, angle + math.pi / 4, angle)
    return _signed(where(steep, math.pi / 2 - angle, angle), x)


def _power(a: Expr, b: Expr) -> Expr:
    whole, size = _equal(apply("floor", b), b), exp(b * log(abs(a)))
    odd = whole & apply("not_equal", apply("floor", b * 0.5), b * 0.5)
    result = where(odd, _signed(size, a), where(whole | _equal(a, -math.inf), size, where(a < 0, math.nan, size)))
    return where(_equal(b, 0) | _equal(a, 1) | (_equal(a, -1) & _equal(abs(b), math.inf)), 1, result)


def _sinh(x: Expr) -> Expr:
    grown = _expm1(_clipped(abs(x), 0, 100))
    return _signed((grown + grown / (grown + 1)) * 0.5, x)


def _arcsinh(x: Expr) -> Expr:
    size = log1p(abs(x) + x * x / (apply("sqrt", fma(x, x, 1)) + 1))
    return where(abs(x) < math.inf, _signed(size, x), x)


def _hypot(a: Expr, b: Expr) -> Expr:
    return where(_equal(abs(a), math.inf) | _equal(abs(b), math.inf), math.inf, apply("sqrt", fma(a, a, b * b)))


def _in_float64(function: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *given: function(*(x.cast(np.float64) for x in given)).cast(np.float32)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{function.__name__: function for function in (maximum, minimum, exp, log, log1p, tanh)},
    "expm1": _in_float64(lambda x: _signed(_expm1(_clipped(x, -100, 100)), x)),
    "exp2": _in_float64(lambda x: exp(x * math.log(2))),
    "log2": _in_float64(lambda x: log(x) * (1 / math.log(2))),
    "log10": _in_float64(lambda x: log(x) * (1 / math.log(10))),
    "power": _in_float64(_power),
    "hypot": _in_float64(_hypot),
    "sin": _in_float64(_sin),
    "cos": _in_float64(_cos),
    "tan": _in_float64(lambda x: _sin(x) / _cos(x)),
    "arctan": _in_float64(_arctan),
    "arcsin": _in_float64(lambda x: _arctan(x / apply("sqrt", (1 - x) * (1 + x)))),
    "arccos": _in_float64(lambda x: _arctan(apply("sqrt", (1 - x) / (1 + x))) * 2),
    "sinh": _in_float64(_sinh),
    "cosh": _in_float64(lambda x: (exp(abs(x)) + 1 / exp(abs(x))) * 0.5),
    "arcsinh": _in_float64(_arcsinh),
    "arctanh": _in_float64(lambda x: _signed(log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x)),
}
