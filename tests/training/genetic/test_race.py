import math
from pathlib import Path

import numpy as np
import pytest

from tensorlite import nn
from tensorlite.cpu.runtime.callbacks import Callback
from tensorlite.errors import DivergedError, UsageError
from tensorlite.parallel.network import Network
from tensorlite.parallel.opening import open_team
from tensorlite.training.config import Config
from tensorlite.training.genetic.race import Genetic
from tensorlite.training.start.examples import Examples
from tensorlite.training.steps.feeding import Feed
from tensorlite.training.steps.strategy import Job
from tests.training.workbench import MODEL, SMALL, history, query, tensors

INPUTS = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
TARGETS = (INPUTS @ [[1], [-2], [3]] + np.random.default_rng(1).normal(0, 0.5, (400, 1))).astype(np.float32)


@pytest.fixture(scope="module")
def team():
    with open_team(2) as team:
        yield team


def regression(team, inputs=INPUTS, targets=TARGETS, **settings):
    """Genetic SGD on the loss mean((x·w − y)²)/2, from weights of 1."""
    model = nn.Linear(inputs.shape[1], 1, bias=False)
    model.weight.data[...] = 1
    network = Network(model, lambda outputs, wanted: ((outputs - wanted) ** 2).mean() / 2, workers=team.pool.size)
    config = Config.of(genetic=True, **settings)
    return Genetic(Job(config, network, team, Feed(Examples(inputs, targets), config, None), None))


def column(result, name):
    return [row[name] for row in result.rows["candidates"]]


def loss_at(weights, rows):
    return np.mean((INPUTS[rows] @ weights - TARGETS[rows, 0]) ** 2) / 2


def gradient_at(weights, rows):
    return (INPUTS[rows] @ weights - TARGETS[rows, 0]) @ INPUTS[rows] / len(rows)


def test_a_race_gives_the_worked_values(team):
    strategy = regression(team, np.ones((1, 1), np.float32), np.zeros((1, 1), np.float32), lr=0.5, batch_size=1)
    strategy.search.draw = lambda step: np.array([0.5, 0.1, 0.8, 2.5])
    result = strategy.step(np.array([0]), 0)
    assert column(result, "fitness") == pytest.approx([0.125, 0.405, 0.02, 1.125], rel=1e-5)
    assert (column(result, "won"), result.lr, result.loss) == ([0, 0, 1, 0], 0.8, 0.5)
    assert strategy.job.network.parameters[0] == pytest.approx(0.2)
    assert strategy.search.centre == pytest.approx(0.54928, abs=1e-5)


def naive_candidate(config, rows, rate, weights, velocity, seen):
    bounds = [index * len(rows) // config.inner_steps for index in range(1, config.inner_steps)]
    recorded = {}  # by row, the loss of its piece when it was last trained on
    for piece in np.split(rows, bounds) * config.passes:
        recorded |= dict.fromkeys(piece.tolist(), loss_at(weights, piece))
        gradient = gradient_at(weights, piece) + config.l1 * np.sign(weights)
        gradient *= min(1, (config.clip_norm or math.inf) / np.linalg.norm(gradient))
        velocity = gradient if velocity is None else config.momentum * velocity + (1 - config.momentum) * gradient
        weights = (1 - (config.weight_decay or 0)) * weights - velocity * rate / (1 + config.rate_decay * seen)
        seen += len(piece)
    return weights, velocity, seen, np.mean(list(recorded.values()))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fitness": "same", "weight_decay": 0.01, "rate_decay": 0.02, "momentum": 0.5, "candidates": 7},
        {"inner_steps": 3, "passes": 2, "weight_decay": 0.01, "rate_decay": 0.02, "l1": 0.1, "clip_norm": 2.0},
        {"inner_steps": 10, "rate_distribution": "log-normal"},
        {"passes": 2, "adaptive_batch": True},
        {"fitness": "pass", "inner_steps": 3},
        {"fitness": "pass", "inner_steps": 3, "passes": 2, "adaptive_batch": True, "batch_test": "samples"},
        {"fitness": "pass", "passes": 2},
    ],
)
def test_races_match_a_naive_twin(team, settings):
    strategy = regression(team, lr=0.03, batch_size=10, shards=3, **settings)
    config, state = strategy.job.config, (np.ones(3), None, 0)
    for step, rows in enumerate(np.arange(60).reshape(6, 10)):
        judges = rows if config.fitness == "same" else strategy.search.judging_rows(rows, step, len(INPUTS))
        result = strategy.step(rows, step)
        ends = [naive_candidate(config, rows, rate, *state) for rate in column(result, "rate")]
        fitness = [end[3] if config.fitness == "pass" else loss_at(end[0], judges) for end in ends]
        assert column(result, "fitness") == pytest.approx(fitness, rel=1e-4)
        if config.inner_steps == 1:
            assert result.loss == pytest.approx(loss_at(state[0], rows), rel=1e-4)
        state = ends[np.argmin(fitness)][:3]
        assert strategy.job.network.parameters == pytest.approx(state[0], abs=1e-4)


def test_with_one_inner_step_each_sample_is_differentiated_once(team):
    strategy, sizes = regression(team, candidates=8), []
    network, bind = strategy.job.network, strategy.job.network.bind_gradient
    network.bind_gradient = lambda x, *rest, **more: [
        *bind(x, *rest, **more),
        Callback(lambda: sizes.append(len(x))).bind(),
    ]
    strategy.step(np.arange(64), 0)
    assert sum(sizes) == 64


def test_the_fitness_of_the_pass_needs_no_second_forward_and_an_overflow_loses(team):
    strategy = regression(team, fitness="pass", inner_steps=2, candidates=2)
    strategy.job.network.forward = None
    strategy.search.draw = lambda step: np.array([1e30, 0.1])
    result = strategy.step(np.arange(64), 0)
    assert column(result, "won") == [0, 1] and math.isnan(column(result, "fitness")[0])


@pytest.mark.parametrize(("settings", "count"), [({"shards": 1}, 10), ({"shards": 3, "inner_steps": 2}, 10), ({}, 2)])
def test_the_sample_test_takes_each_samples_gradient_at_the_winners_final_weights(team, settings, count):
    growth = {"adaptive_batch": True, "batch_test": "samples", "batch_theta": 0.05, "max_batch_size": 10**6}
    strategy = regression(team, lr=0.1, batch_size=10, **{"shards": 3} | growth | settings)
    for step, rows in enumerate(np.arange(4 * count).reshape(4, count)):
        result = strategy.step(rows, step)
        gradients = np.array([gradient_at(strategy.job.network.parameters.astype(float), [row]) for row in rows])
        wanted = gradients.var(axis=0, ddof=1).sum() / (0.05**2 * (gradients.mean(axis=0) ** 2).sum())
        assert result.next_batch_size == math.ceil(wanted) > count
    assert strategy.step(np.arange(1), 4).next_batch_size is None  # an epoch's last row has no variance


@pytest.mark.parametrize("shards", [1, 2])
def test_the_sample_test_refuses_a_loss_that_is_no_mean_over_samples(team, shards):
    network = Network(nn.Linear(3, 1), lambda outputs, wanted: ((outputs - wanted) ** 2).mean() ** 0.5)
    config = Config.of(genetic=True, adaptive_batch=True, batch_test="samples", shards=shards)
    with pytest.raises(UsageError, match="not a mean over samples; give `batch_test` shards"):
        Genetic(Job(config, network, team, Feed(Examples(INPUTS, TARGETS), config, None), None))


def train(strategy, steps):
    draws = np.random.default_rng(2)
    return [strategy.step(draws.choice(len(INPUTS), 64, replace=False), step) for step in range(steps)]


@pytest.mark.parametrize("rate", [1e-12, 3e-5, 3.0, 1e6])
def test_the_optimum_is_found_from_any_rate(team, rate):
    strategy = regression(team, lr=rate)
    train(strategy, 350)
    assert strategy.job.network.parameters == pytest.approx([1, -2, 3], abs=0.3)


def test_ties_keep_the_rate_from_sinking_once_the_loss_is_level(team):
    centres = {}
    for tolerance in (0, Config.rate_tolerance):
        results = train(regression(team, lr=0.1, rate_tolerance=tolerance), 400)
        centres[tolerance] = np.median([column(result, "rate")[0] for result in results[200:]])
    assert centres[Config.rate_tolerance] > 2 * centres[0]


def test_a_level_loss_does_not_let_the_rate_climb_without_bound(team):
    strategy = regression(team, np.tile(INPUTS[:, :1], 3) * 1e-3, TARGETS * 0 + 1, lr=1e-6)
    centres = [column(result, "rate")[0] for result in train(strategy, 300)]
    assert 1 < centres[-1] <= max(centres) < 1e4


def test_races_without_a_finite_fitness_lower_the_rate_keep_the_state_and_end_the_run(team):
    strategy = regression(team, targets=TARGETS * np.nan, lr=1.0)
    results = train(strategy, 7)
    assert [column(result, "rate")[0] for result in results] == pytest.approx(0.1 ** np.arange(7))
    assert not any(any(column(result, "won")) for result in results)
    with pytest.raises(DivergedError, match="8 races"):
        strategy.step(np.arange(64), 7)
    assert strategy.job.network.parameters.tolist() == [1, 1, 1]
    assert not strategy.velocity.any()


@pytest.mark.parametrize(
    "flags",
    [
        "--genetic --dropout --mut-on-learn --rate-decay 0.001",
        "--genetic --dropout --inner-steps 3 --passes 2 --adaptive-batch --batch-theta 0.3 --max-batch-size 70",
        "--adaptive-batch --batch-theta 0.3 --max-batch-size 70 --schedule cosine:steps=20",
        "--genetic --dropout --mut-on-learn --fitness pass --inner-steps 2 --adaptive-batch --batch-test samples",
    ],
)
def test_threads_and_a_resume_change_nothing(bench, flags):
    if "samples" in flags:
        Path("small.py").write_text(MODEL.replace("nn.BatchNorm1d(16), ", ""))
    whole = bench.train(f"{flags} --steps 12 --threads 1")
    resumed = bench.resume(bench.train(f"{flags} --steps 5 --threads 3")["state"], "--steps 12 --threads 2")
    assert tensors(whole["state"]) == tensors(resumed["state"])
    assert history(whole["run_id"]) == history(resumed["run_id"])
    assert "adaptive" not in flags or max(size for *_, size in history(whole["run_id"])) > 32


def test_the_table_has_each_candidate_and_the_winners_rate_is_the_steps(bench):
    bench.train("--genetic --candidates 3 --steps 9")
    races = query("select count(*), sum(won), min(fitness) = sum(won * fitness) from candidates group by step")
    assert races == [(3, 1, 1)] * 9
    assert query("select count(*) from steps join candidates using (run_id, step) where won and lr = rate") == [(9,)]


def test_a_new_rate_on_resume_starts_the_search_from_there(bench):
    bench.resume(bench.train("--genetic --steps 3")["state"], "--steps 4 --lr 0.5")
    assert query("select rate from candidates where step = 4 and candidate = 0") == [(0.5,)]


@pytest.mark.parametrize("method", ["--genetic", ""])
def test_an_epoch_still_takes_each_sample_once_as_the_batch_grows(bench, method):
    bench.train(f"{method} --adaptive-batch --batch-theta 0.3 --max-batch-size 70 --epochs 3")
    sizes = [size for (size,) in query("select batch_size from steps order by step")]
    assert (sizes[0], max(sizes)) == (32, 70)
    assert {200, 400, 600} <= set(np.cumsum(sizes).tolist()) and sum(sizes) == 600
    full = [size for size, total in zip(sizes, np.cumsum(sizes), strict=True) if total % 200]
    assert full == sorted(full)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--adam", "their own SGD steps"),
        ("--schedule cosine", "the race sets the rate"),
        ("--warmup 10", "the race sets the rate"),
        ("--aggregator median", "claim any fitness"),
        ("--attack ipm", "claim any fitness"),
        ("--candidates 1", "at least 2"),
        ("--inner-steps 17", "at most --inner-steps 16"),
        ("--weight-decay 1", "below 1"),
        ("--bucketing 2", "claim any fitness"),
        ("--fitness test", "other, same, pass"),
        ("--fitness pass", "all candidates tie"),
        ("--adaptive-batch --batch-test rows", "choose from shards, samples"),
        ("--adaptive-batch --batch-test samples", "batch norm cannot train on one sample"),
        ("--adaptive-batch --batch-test samples --batch-size 1", "--batch-size 2 or more"),
        ("--adaptive-batch --batch-test samples --no-genetic", "add --genetic"),
        ("--fitness other:samples=0", "1 or more"),
        ("--rate-distribution normal", "log-uniform, log-normal"),
        ("--adaptive-batch --shards 1", "--shards 2 or more"),
        ("--adaptive-batch --max-batch-size 8", "never shrinks"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_with_the_reason(bench, flags, reason):
    assert reason in " ".join(bench.refusal(f"train {SMALL} --genetic {flags}").split())
