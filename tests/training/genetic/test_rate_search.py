import numpy as np
import pytest

from tensorlite.training.config import Config
from tensorlite.training.genetic.rate_search import RateSearch

RATES = np.array([0.5, 0.1, 0.8, 2.5])


def search(**settings):
    return RateSearch(Config.of(genetic=True, lr=0.5, **settings))


def test_the_lowest_finite_fitness_wins():
    assert search().judge(RATES, np.array([np.nan, 3.0, -np.inf, 2.0]), 0, 1.0) == 3


@pytest.mark.parametrize(
    ("tolerance", "step", "trusted", "leader"),
    [(0, 0, 9, 0.1), (0.02, 0, 9, 0.8), (0.02, 0, 0.4, 0.5), (0.02, 1000, 9, 0.5)],
)
def test_the_centre_follows_the_tied_rate_nearest_the_trusted_one(tolerance, step, trusted, leader):
    racing = search(rate_tolerance=tolerance)
    assert racing.judge(RATES, np.array([1.001, 1.0, 1.01, 1.5]), step, trusted) == 1
    assert racing.centre == pytest.approx(0.5**0.8 * leader**0.2)


@pytest.mark.parametrize(
    ("fitness", "ruinous"),
    [([9, 90, 900], True), ([9, np.nan, 9], True), ([9, 9.1, 9.2], False), ([2, 90, np.nan], False)],
)
def test_a_race_is_ruinous_if_the_rates_took_every_candidate_far_above_the_first_loss(fitness, ruinous):
    racing = search()
    racing.first_loss = 1.0
    assert racing.ruinous(np.array(fitness, float)) == ruinous


def test_log_uniform_rates_fill_the_width_on_both_sides_of_the_centre():
    racing = search(rate_width=4)
    powers = np.log([racing.draw(step) / 0.5 for step in range(500)]) / np.log(4)
    assert not powers[:, 0].any()
    assert (powers.min(axis=1) < 0).all() and (powers.max(axis=1) > 0).all()
    assert np.quantile(powers[:, 1:], [0, 0.25, 0.5, 0.75, 1]) == pytest.approx([-1, -0.5, 0, 0.5, 1], abs=0.05)


def test_log_normal_rates_have_the_centre_as_median_and_the_width_as_deviation():
    logs = np.log(search(rate_distribution="log-normal", candidates=1000).draw(0))
    assert np.exp([np.median(logs), logs.std()]) == pytest.approx([0.5, 3], rel=0.02)


@pytest.mark.parametrize(
    ("fitness", "train_count", "count"),
    [("other", 100, 4), ("other:samples=20", 100, 20), ("other", 10, 2), ("other", 8, 0), ("same", 100, 0)],
)
def test_fitness_is_scored_on_rows_outside_the_batch(fitness, train_count, count):
    for step in range(20):
        judges = search(fitness=fitness).judging_rows(np.arange(8), step, train_count)
        assert len(set(judges)) == count
        assert all(8 <= row < train_count for row in judges)
