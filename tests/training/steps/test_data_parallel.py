from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import DivergedError, ShapeError, UsageError
from tensorlite.parallel.opening import open_team
from tensorlite.robust.aggregation import RULES, Aggregator, aggregate
from tensorlite.robust.attacks import ATTACKS
from tensorlite.robust.matrix import Matrix
from tensorlite.training.config import Config, read_recipe
from tensorlite.training.steps.data_parallel import DataParallel
from tests.training.jobs import make_job

LABELS = np.arange(44) % 3
INPUTS = (np.random.default_rng(0).normal(size=(44, 5)) + 3 * np.eye(3, 5)[LABELS]).astype(np.float32)
ALL = np.arange(44)
ELEVEN = {"shards": 11, "batch_size": 44, "faulty": 2}


@pytest.fixture(scope="module")
def team():
    with open_team(2) as team:
        yield team


def linear():
    return nn.Linear(5, 3, bias=False)


def normed():
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 3))


def strategy_for(team, model=linear, **settings):
    tl.manual_seed(0)
    return DataParallel(make_job(model(), INPUTS, LABELS, team, **settings))


def weight(strategy):
    network = strategy.job.network
    return network.parameter_views(network.parameters)["weight"].astype(np.float64)


def by_hand(weights, rows):
    """The loss and the gradient of softmax regression."""
    scores = np.exp(INPUTS[rows] @ weights.T)
    chances, wanted = scores / scores.sum(axis=1, keepdims=True), np.eye(3)[LABELS[rows]]
    return -np.log(chances[wanted == 1]).mean(), (chances - wanted).T @ INPUTS[rows] / len(rows)


def shard_gradients(weights):
    return np.array([by_hand(weights, rows)[1].ravel() for rows in ALL.reshape(11, 4)])


@pytest.mark.parametrize("size", [44, 13, 2])
@pytest.mark.parametrize("clip_norm", [None, 0.25])
def test_uneven_and_missing_shards_give_the_whole_batchs_gradient(team, size, clip_norm):
    strategy = strategy_for(team, shards=5, batch_size=44, lr=0.5, clip_norm=clip_norm)
    before = weight(strategy)
    loss, gradient = by_hand(before, ALL[:size])
    result = strategy.step(ALL[:size], 0)
    scale = min(1, clip_norm / np.linalg.norm(gradient)) if clip_norm else 1
    assert_allclose(weight(strategy), before - 0.5 * scale * gradient, atol=1e-5)
    assert result.loss == pytest.approx(loss, rel=1e-5)
    assert result.accuracy == pytest.approx(((INPUTS @ before.T).argmax(axis=1) == LABELS)[:size].mean())


def test_attackers_forge_from_the_honest_momenta_and_mixing_comes_after(team):
    extras = {"aggregator": "trimmed-mean", "worker_momentum": 0.75, "mixing": True, "attack": "alie"}
    strategy = strategy_for(team, lr=0.5, momentum=0, **ELEVEN, **extras)
    weights, momenta = weight(strategy), 0
    for step in range(3):
        momenta = 0.75 * momenta + 0.25 * shard_gradients(weights)
        sent = momenta.copy()
        sent[9:] = sent[:9].mean(axis=0) - 1.5 * sent[:9].std(axis=0)
        weights -= 0.5 * aggregate("trimmed-mean", sent, 2, mixing=True).reshape(3, 5)
        strategy.step(ALL, step)
    assert_allclose(weight(strategy), weights, atol=1e-5)


@pytest.mark.parametrize("rule", ["average", "median"])
def test_each_step_clips_and_draws_its_own_buckets(team, rule):
    strategy = strategy_for(team, lr=0.5, momentum=0, aggregator=rule, arc=True, bucketing=2, seed=7, **ELEVEN)
    weights, out = weight(strategy), np.zeros(15)
    for step in range(3):
        Aggregator(rule, 2, bucketing=2, arc=True)(Matrix(shard_gradients(weights), out, team.pool), 7, step)
        weights -= 0.5 * out.reshape(3, 5)
        strategy.step(ALL, step)
    assert_allclose(weight(strategy), weights, atol=1e-5)


def test_searching_attackers_get_past_the_rule_that_rejects_crude_ones(team):
    def left_out(attack):
        result = strategy_for(team, aggregator="multi-krum", attack=attack, **ELEVEN).step(ALL, 0)
        return {row["shard"] for row in result.rows["rejections"]}

    assert {9, 10} <= left_out("alie:strength=3")
    assert not {9, 10} <= left_out("alie:search")


@pytest.mark.parametrize(
    ("settings", "warnings"),
    [
        ({"faulty": 0}, []),
        (read_recipe("robust"), []),
        ({"aggregator": "bulyan", "worker_momentum": 0.9, "momentum": 0}, []),
        ({"aggregator": "bulyan", "worker_momentum": 0.9}, ["give --momentum 0."]),
        ({"aggregator": "median", "worker_momentum": 0.9, "adam": True}, ["beta1=0"]),
        ({"aggregator": "multi-krum"}, ["Without --worker-momentum"]),
        ({"aggregator": "trimmed-mean", "faulty": 0}, ["is the plain mean"]),
        ({"aggregator": "average"}, ["withstands no faulty shard"]),
        ({}, []),
        ({"adam": True}, []),
        ({"optimizer": "muon"}, []),
    ],
)
def test_combinations_known_to_fail_are_warned_of(team, settings, warnings):
    said = []
    DataParallel(replace(make_job(linear(), INPUTS, LABELS, team, **ELEVEN | settings), notify=said.append))
    assert len(said) == len(warnings)
    assert all(part in line for part, line in zip(warnings, said, strict=True))


@pytest.mark.parametrize("attack", [*(name.replace("lossy", "lossy:packet=4") for name in ATTACKS), "alie:search"])
def test_an_attack_changes_the_run_in_the_same_way_on_any_number_of_threads(team, attack):
    def trained(team, attackers):
        strategy = strategy_for(team, normed, aggregator="median", attack=attack, attackers=attackers, **ELEVEN)
        for step in range(6):
            strategy.step(ALL, step)
        return strategy.job.network.parameters

    with open_team(1) as alone:
        assert_array_equal(trained(alone, 2), trained(team, 2))
    assert (trained(team, 0) != trained(team, 2)).any()


@pytest.mark.parametrize("rule", [name for name in RULES if name != "average"])
def test_shards_that_report_nan_neither_stop_nor_poison_a_robust_run(team, rule):
    strategy = strategy_for(team, normed, aggregator=rule, attack="nan", lr=0.05, **ELEVEN)
    results = [strategy.step(ALL, step) for step in range(20)]
    assert results[-1].loss < 0.7 * results[0].loss
    assert 0 <= results[-1].accuracy <= 1
    assert np.isfinite(strategy.job.network.buffers).all()


def test_poisoned_statistics_spoil_the_average_but_not_a_robust_rule(team):
    largest = {}
    for rule in ("average", "krum"):
        strategy = strategy_for(team, normed, aggregator=rule, attack="poison", **ELEVEN)
        strategy.step(ALL, 0)
        largest[rule] = strategy.job.network.buffers.max()
    assert largest["krum"] < 2 and largest["average"] > 50


@pytest.mark.parametrize(("attack", "what"), [("nan", "loss"), ("lossy:strength=1", "update")])
def test_a_step_that_is_not_finite_names_what_was_not(team, attack, what):
    strategy = strategy_for(team, normed, aggregator="average", attack=attack, **ELEVEN)
    with pytest.raises(DivergedError, match=f"the {what} stopped being finite at step 1; average with `faulty=2`"):
        strategy.step(ALL, 0)


@pytest.mark.parametrize(("rule", "count"), [("krum", 10), ("multi-krum", 4), ("bulyan", 4)])
def test_selecting_rules_name_the_shards_that_they_left_out(team, rule, count):
    result = strategy_for(team, aggregator=rule, attack="gaussian", attack_strength=50, **ELEVEN).step(ALL, 0)
    left_out = [row["shard"] for row in result.rows["rejections"]]
    assert len(left_out) == count
    assert left_out[-2:] == [9, 10]


def test_one_bad_gradient_does_not_stay_in_a_workers_momentum(team):
    strategy = strategy_for(team, aggregator="median", worker_momentum=0.9, **ELEVEN)
    job = strategy.job
    broken = np.where(ALL[:, None] == 0, np.nan, INPUTS).astype(np.float32)
    object.__setattr__(job, "inputs", lambda rows, step, first: ((INPUTS if step else broken)[rows], LABELS[rows]))
    strategy.step(ALL, 0)
    strategy.step(ALL, 1)
    assert np.isfinite(strategy.momenta).all() and strategy.momenta[0].any()


@pytest.mark.parametrize("more", [{"attack": "gaussian"}, {"attack": "ipm:search", "arc": True, "bucketing": 2}])
def test_a_resume_is_exact_with_every_running_value(team, more):
    settings = {"adam": True, "aggregator": "centered-clipping", "worker_momentum": 0.9, **more, **ELEVEN}
    whole, resumed = strategy_for(team, normed, **settings), strategy_for(team, normed, **settings)
    for step in range(3):
        whole.step(ALL, step)
    resumed.load_state({name: array.copy() for name, array in whole.state().items()})
    resumed.job.network.parameters[:] = whole.job.network.parameters
    for strategy in (whole, resumed):
        strategy.step(ALL, 3)
    assert_array_equal(resumed.job.network.parameters, whole.job.network.parameters)


def test_an_optimizer_that_keeps_nothing_still_resumes_its_count(team):
    old, new = strategy_for(team, momentum=0), strategy_for(team, momentum=0)
    old.step(ALL, 0)
    new.load_state(old.state())
    assert new.state()["optimizer/count"] == 1


def test_running_values_of_other_settings_start_afresh(team):
    old, new = strategy_for(team), strategy_for(team, adam=True, worker_momentum=0.5)
    old.step(ALL, 0)
    new.load_state(old.state())
    assert not any(array.any() for array in new.state().values())


def test_the_callers_own_rule_and_attack_are_used(team):
    own = {"aggregator": lambda rows: rows[-1], "attack": lambda honest: np.full(honest.shape[1], len(honest))}
    strategy = strategy_for(team, own=own, aggregator="average", lr=0.5, **ELEVEN)
    before = weight(strategy)
    strategy.step(ALL, 0)
    assert_allclose(weight(strategy), before - 0.5 * 9, atol=1e-5)


@pytest.mark.parametrize("part", ["aggregator", "attack"])
def test_the_callers_own_parts_must_give_a_gradients_shape(team, part):
    with pytest.raises(ShapeError, match=rf"the {part} must .*\(15,\)"):
        strategy_for(team, own={part: lambda rows: rows.mean(axis=1)}, **ELEVEN).step(ALL, 0)


def test_attackers_cannot_inflate_the_batch_under_a_robust_rule(team):
    attacked = {"adaptive_batch": True, "attack": "gaussian", "attack_strength": 100, "batch_theta": 0.5, **ELEVEN}
    assert strategy_for(team, aggregator="average", **attacked).step(ALL, 0).next_batch_size > 44
    assert strategy_for(team, aggregator="median", **attacked).step(ALL, 0).next_batch_size is None


def test_the_least_batch_serves_the_rule_and_batch_norm(team):
    strategy = strategy_for(team, normed, aggregator="krum", **ELEVEN)
    assert strategy.least_batch == 14
    assert len(strategy.step(ALL[:14], 0).rows["rejections"]) == 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"aggregator": "bulyan", "faulty": 2}, "needs at least 11 shards, not 4; give `shards=11`"),
        ({"shards": 40}, "batch norm needs 2 samples in a shard; give `batch_size=80`"),
        ({"attackers": 1}, "need an attack"),
        ({"attack": "ipm", "attackers": 4}, "no honest shard"),
        ({"adaptive_batch": True, "shards": 1}, "`shards=2` or more"),
        ({"adaptive_batch": True, "worker_momentum": 0.9}, "give only one"),
    ],
)
def test_settings_that_cannot_work_are_refused(team, settings, message):
    with pytest.raises(UsageError, match=message):
        strategy_for(team, normed, **settings)


def test_faulty_alone_brings_the_robust_recipe_and_what_is_typed_stays():
    def settings(**given):
        return {name: value for name, value in Config.of(**given).as_json().items() if name != "typed"}

    assert settings(faulty=2) == settings(**read_recipe("robust"), shards=11)
    typed = {"faulty": 1, "batch_size": 40, "shards": 5, "lr": 0.3, "schedule": "fixed", "worker_momentum": 0.5}
    assert settings(**typed) == settings(**read_recipe("robust") | typed)
    assert settings(faulty=1, adam=True)["optimizer"] == "adam:beta1=0"
    assert settings(faulty=1, aggregator="average") == settings() | {"faulty": 1}


def test_faulty_alone_withstands_an_attack_that_defeats_the_average(bench):
    attacked = "--faulty 2 --attack ipm:strength=10 --steps 30"
    assert bench.train(attacked)["accuracy"] > 0.9
    assert bench.train(f"{attacked} --aggregator average --shards 11 --lr 0.001")["accuracy"] < 0.5
