import json

import pytest

from tensorlite.cli import main
from tensorlite.recompute.policies import POLICIES

DEEP = """
from tensorlite import nn

def build(image_shape, classes, dropout):
    block = lambda inputs: [nn.Linear(inputs, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Dropout(0.1 * dropout)]
    layers = [layer for inputs in [28 * 28] + [256] * 5 for layer in block(inputs)]
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(256, classes))
"""


@pytest.fixture
def run(capsys):
    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stopped.value.code == code, printed.err
        return printed.err if code else printed.out

    return run


def test_plan_lists_the_ops_and_every_policy(run):
    lines = run("plan").splitlines()
    assert any(line.split()[:2] == ["0", "conv2d+bias+max_pool2d"] for line in lines)
    assert [line.split()[0] for line in lines if "%" in line] == [*POLICIES, "The"]


def test_plan_counts_an_arena_for_each_thread_that_has_a_shard(run):
    one, many = (json.loads(run("plan", "--recompute", "none", "--threads", n, "--json")) for n in (1, 9))
    assert many["threads"] == 4
    assert many["policies"][0]["peak"] == 4 * one["policies"][0]["peak"]


def test_plan_shows_which_policies_fit_and_draws_them(run, tmp_path):
    pytest.importorskip("matplotlib")
    (file := tmp_path / "deep.py").write_text(
        "from tensorlite import nn\ndef build(shape, classes, dropout):\n"
        "    layers = nn.Linear(28, 28), *(nn.Tanh() for _ in range(40)), nn.Flatten(), nn.Linear(784, classes)\n"
        "    return nn.Sequential(*layers)"
    )
    arguments = "--model", file, "--threads", 1, "--memory-budget", "600KB", "--recompute", "auto"
    none, auto = json.loads(run("plan", *arguments, "--to", tmp_path / "memory.svg", "--json"))["policies"]
    assert (none["fits"], none["extra_work"], auto["fits"]) == (False, 0, True)
    assert auto["peak"] <= 6e5 < none["peak"] / 3
    assert ">auto<" in (tmp_path / "memory.svg").read_text()


def test_a_batch_that_stays_whole_has_one_arena(run, tmp_path):
    (file := tmp_path / "normed.py").write_text(
        "from tensorlite import nn\ndef build(shape, classes, dropout):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(784, classes), nn.BatchNorm1d(classes))"
    )
    assert "shards of 64x1x28x28, 1 thread" in " ".join(run("plan", "--model", file, "--threads", 2).split())


def test_the_least_budget_that_plan_names_trains_to_the_same_result(run, tmp_path):
    (tmp_path / "deep.py").write_text(DEEP)
    options = "--model", tmp_path / "deep.py", "--dropout", "--threads", 2, "--batch-size", 32
    found = json.loads(run("plan", *options, "--json"))
    assert found["least_budget"] < found["policies"][0]["peak"]
    rows = (",".join(map(str, [row % 26, *((row * pixel) % 256 for pixel in range(784))])) for row in range(130))
    (tmp_path / "rows.csv").write_text("\n".join(rows))
    train = "train", *options, "--data", tmp_path / "rows.csv", "--steps", 3, "--out", tmp_path, "--json"
    plain, lean = (json.loads(run(*train, *more)) for more in [(), ("--memory-budget", found["least_budget"])])
    assert lean["loss"] == plain["loss"]
    assert "the least that can is" in run(*train, "--memory-budget", found["least_budget"] - 1, code=2)
    growing = "--memory-budget", found["least_budget"], "--adaptive-batch", "--batch-theta", 1e6
    assert "the least that can is" in run(*train, *growing, code=2)  # at once, though no batch has grown yet


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--recompute best", "choose from none"),
        ("--recompute custom:CF1", "order 1 of the schedule, CF1"),
        ("--memory-budget lots", "not a size"),
        ("--image-shape 28", "such as 3x32x32"),
        ("--batch-size 0", "at least 1"),
        ("--model residual --batch-size 1", "batch norm needs 2"),
        ("--recompute none --to memory.txt", ".png"),
    ],
)
def test_bad_input_to_plan_is_a_sentence(run, arguments, message):
    assert message in run("plan", *arguments.split(), code=2)
