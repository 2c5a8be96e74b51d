"""What a strategy saves is all that it needs: one that loads it goes on as the one that saved it does."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import DivergedError
from tensorlite.parallel.opening import open_team
from tensorlite.training.genetic.race import MOST_FAILURES, Genetic
from tensorlite.training.steps.data_parallel import DataParallel
from tests.training.jobs import make_job

POINTS, ROWS = np.random.default_rng(0).standard_normal((32, 3), np.float32), np.arange(32)


def job(team, inputs=POINTS, **settings):
    tl.manual_seed(0)
    return make_job(nn.Linear(3, 2), inputs, ROWS % 2, team, batch_size=8, shards=2, **settings)


def test_a_schedule_remembers_how_far_grown_batches_took_it():
    with open_team(1) as team:
        first, second = (DataParallel(job(team, adaptive_batch=True, schedule="cosine", lr=1.0)) for _ in range(2))
        first.step(ROWS, 0)  # four batches' worth
        second.load_state(first.state())
        assert second.step(ROWS, 1).lr == pytest.approx((1 + np.cos(np.pi * 4 / 100)) / 2)


def test_races_without_a_winner_are_counted_across_a_resume():
    with open_team(1) as team:
        first, second = (Genetic(job(team, POINTS * np.nan, genetic=True)) for _ in range(2))
        for step in range(MOST_FAILURES - 1):
            first.step(ROWS[:8], step)
        second.load_state(first.state())
        with pytest.raises(DivergedError, match=f"{MOST_FAILURES} races"):
            second.step(ROWS[:8], MOST_FAILURES - 1)
