"""The functions that are polynomials in kernels, against NumPy's in float64."""

import math

import numpy as np
import pytest

from tensorlite import loops
from tensorlite.compiler.functions import Generated
from tensorlite.nn import functional as F

TINY, HUGE = np.finfo(np.float32).smallest_subnormal, np.finfo(np.float32).max
EDGES = np.float32([0, TINY, 1e-39, 1.1754944e-38, 0.5, 1, 2, 3, 87.4, 88.72, 88.73, 103.9, 104, HUGE, np.inf, np.nan])
EDGES = np.concatenate([EDGES, -EDGES])


def whole_range():
    """One in 10,007 of all float32 numbers, many more near 0 and ±1, and those nearest to multiples of π / 2."""
    spread = np.arange(0, 2**32, 10_007, dtype=np.uint32).view(np.float32)
    near = np.linspace(-12, 12, 200_001), 1 + np.linspace(-1e-3, 1e-3, 2001), np.arange(1, 5000) * np.pi / 2
    return np.concatenate([EDGES, spread[~np.isnan(spread)], *near, [16367173 * 2.0**72]]).astype(np.float32)


def assert_within_ulps(function, inputs, most):
    found = np.empty_like(inputs[0])
    Generated(lambda *given: [function(*given)])(inputs, [found])
    with np.errstate(all="ignore"):
        exact = function(*(x.astype(np.float64) for x in inputs))
        rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        ulp = np.spacing(np.minimum(abs(rounded[finite]), HUGE / 2)).astype(np.float64)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    assert (abs(found[finite] - exact[finite]) / ulp).max() <= most
    assert (np.signbit(found) == np.signbit(rounded))[finite].all()


@pytest.mark.parametrize("name", sorted(loops.ON_FLOAT32 - {"power", "hypot"}))
def test_a_function_is_within_3_ulps_over_the_whole_range(name):
    assert_within_ulps(getattr(np, name), [whole_range()], 3)


@pytest.mark.parametrize("function", [np.power, np.hypot, np.maximum, np.fmin])
def test_a_function_of_two_is_within_an_ulp(function):
    generator = np.random.default_rng(0)
    a, b = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    kept = (a != b) | (function in (np.power, np.hypot))  # between 0 and −0, NumPy's own choice depends on the CPU
    a = np.concatenate([a[kept], generator.permutation(whole_range()), generator.normal(0, 3, 9999)])
    b = np.concatenate([b[kept], generator.normal(0, 2, len(whole_range())), generator.integers(-30, 30, 9999)])
    assert_within_ulps(function, [a.astype(np.float32), b.astype(np.float32)], 1)


def test_gelu_in_float32_keeps_its_relative_precision_far_into_the_tail():
    x = np.linspace(-9, 9, 4001, dtype=np.float32)
    exact = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    np.testing.assert_allclose(F.gelu(x).numpy(), exact, rtol=4e-6)
