"""What leads to the weights outside the model's kernels is right, and is computed in one fixed way."""

import math
from statistics import NormalDist

import numba
import numpy as np
import pytest

from tensorlite import portable
from tensorlite.cpu.lengths import KERNEL_SIZE, norm
from tensorlite.cpu.runtime.kernels import Floats, Kernel, kernel
from tensorlite.cpu.tuned import images, rows
from tensorlite.errors import UsageError

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "points", "tolerance"),
    [
        ("exp", np.linspace(-700, 700, 2001), {"rtol": 5e-16}),
        ("log", np.append(np.geomspace(1e-300, 1e300, 2001), np.linspace(0.5, 2, 301)), {"rtol": 7e-16}),
        ("cos", np.linspace(-20, 20, 2001), {"rtol": 0, "atol": 5e-15}),
        ("sin", np.linspace(-20, 20, 2001), {"rtol": 0, "atol": 5e-15}),
    ],
)
def test_a_function_agrees_with_libm_for_arrays_and_for_numbers(name, points, tolerance):
    function = getattr(portable, name)
    np.testing.assert_allclose(function(points), [getattr(math, name)(x) for x in points], **tolerance)
    assert [function(x) for x in points[::50].tolist()] == function(points[::50]).tolist()


def test_powers_agree_with_pythons():
    for base in (1e-30, 0.3, 0.999, 1.0, 3.0):
        for exponent in (-2.5, 0.2, 7.75, 9):
            assert portable.power(base, exponent) == pytest.approx(base**exponent, rel=1e-13, abs=0)
    assert portable.power(0.999, 5000) == pytest.approx(0.999**5000, rel=1e-12, abs=0)
    exact = {(0.9, 1): 0.9, (0.9, 0): 1, (0, 0): 1, (0, 0.5): 0, (0.9, 2**62): 0}
    assert {given: portable.power(*given) for given in exact} == exact


def test_normal_numbers_and_quantiles_follow_the_normal_distribution():
    for share in (1e-9, 1e-4, 0.3, 0.5, 0.975, 1 - 1e-9):
        assert portable.normal_quantile(share) == pytest.approx(NormalDist().inv_cdf(share), abs=1e-6)
    shares = [0.01, 0.2, 0.5, 0.9, 0.99]
    found = np.quantile(portable.normal(RNG, (400, 500)), shares)
    np.testing.assert_allclose(found, [NormalDist().inv_cdf(share) for share in shares], atol=0.03)


def test_a_distortion_turns_by_the_right_angle():
    @kernel
    def turn(angle: float, out: Floats) -> None:
        out[0], out[1] = images._cos_and_sin(angle)

    for angle in np.linspace(-17.5, 17.5, 101, dtype=np.float32).tolist():
        turn(angle, out := np.zeros(2, np.float32))
        np.testing.assert_allclose(out, [math.cos(angle), math.sin(angle)], rtol=0, atol=4e-8)


@pytest.mark.parametrize("size", [5, 32, 1000])
def test_a_squared_distance_is_summed_in_32_lanes_whatever_the_cpu(size):
    row = RNG.integers(-4000, 4000, size).astype(np.float32)  # each square is exact, so fusing changes nothing
    lanes, whole = np.zeros(32, np.float32), size - size % 32
    for block in row[:whole].reshape(-1, 32):
        lanes += block * block
    while len(lanes) > 1:
        lanes = np.add(*np.split(lanes, 2))
    for value in row[whole:]:
        lanes += value * value
    rows.point_distances(row, 1, size, 0, size, np.zeros_like(row), found := np.zeros(1))
    assert found[0] == lanes[0]


@pytest.mark.parametrize("size", [7, KERNEL_SIZE + 13])
def test_a_norm_is_right_where_float32_would_overflow(size):
    values = (RNG.standard_normal(2 * size) * 1e30).astype(np.float32)[::2]
    assert norm([values, values[:3]]) == pytest.approx(math.hypot(*values, *values[:3]), rel=1e-13)


def test_a_disabled_compiler_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(UsageError, match=r"NUMBA_DISABLE_JIT.*unset it"):
        Kernel(rows.weighted_sum.function).compile()
