import numpy as np
import pytest

from tensorlite.training.steps.batch_growth import grown_batch_size

SAMPLES = np.array([(1, 0), (3, 0), (-1, 2), (1, -2)], np.float32)


@pytest.mark.parametrize(
    ("theta", "cap", "size"), [(1.2, 99, 4), (1, 99, 6), (0.5, 99, 22), (0.5, 10, 10), (0.5, 2, 4)]
)
def test_the_batch_grows_to_the_worked_size(theta, cap, size):
    assert grown_batch_size(SAMPLES, [1, 1, 1, 1], theta, cap) == size


def test_unequal_shards_estimate_the_variance_of_single_samples():
    draws, sizes = np.random.default_rng(0), [10, 30, 60]
    samples = 1 + 2 * draws.normal(size=(100, 5000)).astype(np.float32)
    shards = np.array([part.mean(axis=0) for part in np.split(samples, [10, 40])])
    expected = samples.var(axis=0, ddof=1).sum() / (0.1**2 * (samples.mean(axis=0) ** 2).sum())
    assert grown_batch_size(shards, sizes, 0.1, 10_000) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("rows", "size"),
    [([[1], [-1]], 99), ([[0], [0]], 2), ([[np.nan], [1]], 2), ([[1e30], [1]], 2), ([[5]], 1)],
    ids=["noise alone", "no gradient", "nan", "overflow", "one shard"],
)
def test_a_degenerate_batch_gets_a_usable_size(rows, size):
    assert grown_batch_size(np.array(rows, np.float32), [1] * len(rows), 0.9, 99) == size
