import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite import nn
from tensorlite.datasets.partitions import Partition
from tensorlite.errors import DivergedError, ShapeError, UsageError
from tensorlite.parallel.opening import open_team
from tensorlite.training.config import Config
from tensorlite.training.federated.rounds import Federated
from tests.training.jobs import make_job
from tests.training.steps.test_data_parallel import ALL, INPUTS, LABELS, by_hand, linear, weight
from tests.training.workbench import SMALL, history, query, tensors

PARTS = np.split(np.random.default_rng(0).permutation(44), [1, 4, 12, 19, 32])  # two are smaller than a batch
THREE_OF_SIX = {"shards": 3, "batch_size": 12}


@pytest.fixture(scope="module")
def team():
    with open_team(2) as team:
        yield team


def rounds_of(team, model=linear, parts=PARTS, **settings):
    tl.manual_seed(0)
    own = {"partition": Partition(parts, []), **settings.pop("own", {})}
    return Federated(make_job(model(), INPUTS, LABELS, team, own=own, **THREE_OF_SIX | settings))


def drawn(strategy, step):
    """Each of the round's clients, and its batches."""
    rows = strategy.shards.draw(step).reshape(strategy.shards.steps, strategy.shards.count, -1)
    return dict(zip(strategy.shards.chosen.tolist(), rows.swapaxes(0, 1), strict=True))


def batch_normed(nn):
    return nn.Sequential(nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


@pytest.mark.parametrize(
    ("settings", "server"),
    [
        ({"local_steps": 1}, {"lr": 1}),
        ({"local_steps": 4}, {"lr": 1}),
        ({"local_steps": 3, "weight_decay": 0.1, "l1": 0.01, "l2": 0.2}, {"lr": 1}),
        ({"local_steps": 4, "proximal": 2.0, "momentum": 0.5, "lr": 0.7}, {"lr": 0.7, "momentum": 0.5}),
        ({"local_steps": 2, "optimizer": "adam:eps=0.001", "lr": 0.05}, {"lr": 0.05, "eps": 0.001}),
    ],
)
def test_rounds_are_those_of_a_plain_pytorch_loop(team, torch, settings, server):
    parts = [np.concatenate(PARTS[:2]), *PARTS[2:]]  # a batch of one row repeated has no variance to compare
    strategy = rounds_of(team, lambda: batch_normed(nn), parts, local_lr=0.05, **settings)
    ours, model = strategy.job.network.model, batch_normed(torch.nn)
    model.load_state_dict({name: torch.tensor(np.array(x)) for name, x in ours.state_dict().items()}, strict=False)
    optimizer = (torch.optim.Adam if "eps" in server else torch.optim.SGD)(model.parameters(), **server)
    for step in range(4):
        clients, loss = drawn(strategy, step), 0.0
        merged = dict.fromkeys(model.state_dict(), 0)
        for client, batches in clients.items():
            share, own = len(parts[client]) / sum(len(parts[each]) for each in clients), copy.deepcopy(model)
            local = torch.optim.SGD(own.parameters(), 0.05, weight_decay=settings.get("weight_decay", 0))
            for rows in batches:
                local.zero_grad()
                fit = torch.nn.functional.cross_entropy(own(torch.tensor(INPUTS[rows])), torch.tensor(LABELS[rows]))
                away = sum(
                    ((a - b.detach()) ** 2).sum() for a, b in zip(own.parameters(), model.parameters(), strict=True)
                )
                flat = torch.cat([p.ravel() for p in own.parameters()])
                penalty = settings.get("l1", 0) * flat.abs().sum() + settings.get("l2", 0) * flat.norm()
                (fit + penalty + settings.get("proximal", 0) / 2 * away).backward()
                local.step()
                loss += share * fit.item() / len(batches)
            merged = {name: merged[name] + share * values for name, values in own.state_dict().items()}
        for name, parameter in model.named_parameters():
            parameter.grad = parameter.detach() - merged[name]
        optimizer.step()
        for name, buffer in model.named_buffers():
            buffer.copy_(merged[name] if buffer.is_floating_point() else merged[name].round())
        assert strategy.step(ALL, step).loss == pytest.approx(loss, rel=1e-4)
    for name, values in ours.state_dict().items():
        assert_allclose(np.array(values), model.state_dict()[name], atol=2e-5, err_msg=name)


def test_without_local_steps_the_gradients_count_by_the_clients_sizes(team):
    strategy = rounds_of(team, partition="iid", lr=0.3, momentum=0)
    expected = weight(strategy)
    for step in range(3):
        clients = drawn(strategy, step)
        gradients = [by_hand(expected, rows)[1] for (rows,) in clients.values()]
        expected -= 0.3 * np.average(gradients, axis=0, weights=[len(PARTS[client]) for client in clients])
        strategy.step(ALL, step)
    assert_allclose(weight(strategy), expected, atol=1e-6)


def test_differences_go_through_each_clients_own_momentum_the_attack_and_the_rule(team):
    robust = {"aggregator": "median", "faulty": 1, "attack": "ipm", "attack_strength": 0.5, "worker_momentum": 0.6}
    strategy = rounds_of(team, local_steps=3, local_lr=0.2, **robust)
    expected, momenta = weight(strategy), np.zeros((6, 3, 5))
    for step in range(8):
        honest = list(drawn(strategy, step).items())[:2]
        for client, batches in honest:
            own = expected.copy()
            for rows in batches:
                own -= 0.2 * by_hand(own, rows)[1]
            momenta[client] = 0.6 * momenta[client] + 0.4 * (expected - own)
        sent = momenta[[client for client, _ in honest]]
        expected -= np.median([*sent, -0.5 * sent.mean(axis=0)], axis=0)
        strategy.step(ALL, step)
    assert_allclose(weight(strategy), expected, atol=1e-5)


def test_the_same_clients_are_always_the_faulty_ones_and_all_get_their_turn(team):
    strategy = rounds_of(team, local_steps=2, attack="label-flip", attackers=1)
    chosen = np.array([list(drawn(strategy, step)) for step in range(300)])
    assert (set(chosen[:, :2].ravel()), set(chosen[:, 2])) == ({0, 1, 2, 3}, {4, 5})
    assert_allclose(np.bincount(chosen.ravel()), 150, rtol=0.2)


def test_rejections_name_the_client(team):
    parts = np.array_split(ALL, 10)
    settings = {"shards": 5, "batch_size": 20, "aggregator": "multi-krum:m=4", "faulty": 1, "attack": "gaussian"}
    strategy = rounds_of(team, parts=parts, local_steps=2, **settings)
    assert {row["shard"] for step in range(9) for row in strategy.step(ALL, step).rows["rejections"]} == {8, 9}


@pytest.mark.parametrize(("shards", "batch_size"), [(6, 24), (6, 27), (2, 9)])
def test_a_client_goes_through_all_of_its_own_rows_before_it_repeats_one(team, shards, batch_size):
    settings = {"local_steps": 5, "shards": shards, "batch_size": batch_size}
    strategy, resumed = rounds_of(team, **settings), rounds_of(team, **settings)
    rounds = [strategy.shards.draw(step).reshape(5, -1) for step in range(90)]
    assert np.array_equal(resumed.shards.draw(89), rounds[-1].ravel())
    for part in PARTS:
        rows = np.concatenate([each[np.isin(each, part)] for each in rounds])
        passes = rows[: len(rows) // len(part) * len(part)].reshape(-1, len(part))
        assert (np.sort(passes) == np.sort(part)).all()
        assert len(part) < 7 or len(np.unique(passes, axis=0)) > 0.9 * len(passes)


def test_each_local_step_has_its_own_dropout(team):
    """With one sample, a weight changes only if its input survives in some step."""
    changed = []
    for steps in (1, 12):
        model = lambda: nn.Sequential(nn.Dropout(0.5), linear())  # noqa: E731
        strategy = rounds_of(team, model, [ALL[:1]], local_steps=steps, shards=1, batch_size=1)
        strategy.step(ALL, 0)
        changed.append(np.count_nonzero(strategy.gradient))
    assert changed[0] < changed[1] == 15


def test_a_client_that_diverges_leaves_the_weights_and_names_its_rate(team):
    strategy = rounds_of(team, local_steps=4, local_lr=1e38)
    before = weight(strategy)
    with pytest.raises(DivergedError, match="`local_lr`"):
        strategy.step(ALL, 0)
    assert (weight(strategy) == before).all()


def test_the_servers_sgd_is_plain_averaging_unless_told_otherwise():
    configs = [Config.of(local_steps=5), Config.of(lr=0.05).overlaid({"local_steps": 5}), Config.of(partition="iid")]
    configs += [Config.of(local_steps=5, momentum=0.5).overlaid({"local_steps": 2})]
    configs += [Config.of(local_steps=5, adam=True).overlaid({"adam": False})]
    assert [(each.rate, each.momentum) for each in configs] == [(1, 0), (1, 0), (0.01, 0.9), (1, 0.5), (1, 0)]
    assert Config.of(local_steps=5).overlaid({"adam": True}).rate == 0.001


def test_the_defaults_learn_and_an_epoch_is_as_many_samples_as_the_data_has(bench):
    result = bench.train("--partition dirichlet:alpha=0.3 --local-steps 3 --epochs 4")
    assert result["accuracy"] > 0.95 and "step 1/12" in result["err"]
    assert query("select epoch, count(*), min(batch_size) from steps group by 1") == [(n, 3, 96) for n in range(1, 5)]


@pytest.mark.parametrize("flags", ["--local-steps 3 --proximal 0.1", "--adam"])
def test_a_resume_on_other_threads_gives_the_same_bits(bench, flags):
    flags += " --partition dirichlet --clients 9 --shards 4 --worker-momentum 0.5 --attack label-flip --dropout"
    flags += " --aggregator centered-clipping --faulty 1 --mut-on-learn"
    whole, first = bench.train(f"{flags} --steps 9 --threads 1"), bench.train(f"{flags} --steps 4 --threads 2")
    second = bench.resume(first["state"], "--steps 9 --threads 3")
    assert tensors(second["state"]) == tensors(whole["state"]) and history(1) == history(2)


def test_from_python_an_array_names_the_clients_and_the_holdout_is_no_ones(tmp_path, capsys):
    names, settings = np.array(["ann"] * 30 + ["bo"] * 14), {"local_steps": 2, "steps": 2, "out": tmp_path}
    result = tl.fit(linear(), (INPUTS, LABELS), partition=names, holdout=6, batch_size=64, **settings)
    assert "2 clients with 8 to 30 samples each" in capsys.readouterr().err and result.config.shards == 2
    with pytest.raises(ShapeError, match="each of 44 samples"):
        tl.fit(linear(), (INPUTS, LABELS), partition=names[1:], **settings)
    with pytest.raises(UsageError, match="targets of two classes"):
        tl.fit(linear(), (INPUTS, INPUTS[:, :3]), loss=nn.MSELoss(), partition="dirichlet", **settings)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--local-lr 0.1", "--local-lr has no effect without --local-steps"),
        ("--partition iid --proximal 0.1", "--proximal has no effect without --local-steps"),
        ("--local-steps 1 --proximal 0.1", "second step"),
        ("--local-steps 2 --proximal 11", "at or below 1 / --local-lr, which is 10"),
        ("--local-steps 2 --genetic", "--genetic cannot be combined with --local-steps"),
        ("--partition class --adaptive-batch", "--adaptive-batch cannot be combined with --partition"),
        ("--clients 3 --shards 4", "give --shards 3 or fewer"),
        ("--partition diriclet", "choose from iid, dirichlet"),
    ],
)
def test_what_makes_no_sense_is_refused(bench, flags, cause):
    assert cause in bench.refusal(f"train {SMALL} {flags}")
