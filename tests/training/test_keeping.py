"""Good weights outlive whatever is done to their run."""

import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import RunError
from tensorlite.nn import functional as F
from tensorlite.store.metrics import Metrics
from tensorlite.store.state import State, load_state
from tensorlite.training.start.fingerprints import differences, fingerprints
from tests.training.workbench import SMALL, after_step, bars, history, query, tensors, write_bars

LAST, BEST = Path("runs/1/last.safetensors"), Path("runs/1/best.safetensors")


def wait_for_state():
    while not LAST.exists():
        time.sleep(0.001)


def states():
    return {path.name: path.read_bytes() for path in Path("runs/1").iterdir()}


@pytest.mark.parametrize("change", ["--holdout 20", "--holdout 0", "--data other.npz", "--mut-on-validate"])
def test_a_best_state_that_was_judged_otherwise_is_put_aside(bench, change):
    write_bars("other.npz", seed=1)
    bench.train("--holdout 40 --epochs 1")
    best = BEST.read_bytes()
    err = bench.resume("runs/1", f"--epochs 2 {change}")["err"]
    assert states()["best-step-5.safetensors"] == best and "best-step-5.safetensors" in err
    assert not BEST.exists() if change == "--holdout 0" else load_state(BEST).position["step"] > 5


def test_the_best_state_must_be_beaten_under_a_new_limit_and_after_a_kill(bench):
    bench.train("--holdout 40 --steps 1")
    early = LAST.read_bytes()
    bench.resume("runs/1", "--epochs 4")
    best = BEST.read_bytes()
    bench.resume("runs/1", "--epochs 5 --limit 8 --lr 30")
    assert BEST.read_bytes() == best
    LAST.write_bytes(early)  # as if killed between saving the best state and the last
    bench.resume("runs/1", "--steps 2 --lr 0.03")
    assert BEST.read_bytes() == best


@pytest.mark.parametrize("change", ["--lr 0.02", "--adam", "--data other.npz", "--model tanh.py"])
def test_a_resume_that_changes_the_training_keeps_a_copy(bench, change):
    write_bars("other.npz", seed=1)
    Path("tanh.py").write_text(Path("small.py").read_text().replace("ReLU", "Tanh"))
    bench.train("--steps 3")
    before = LAST.read_bytes()
    resumed = bench.resume("runs/1", f"--steps 4 {change}")
    assert (resumed["run_id"], states()["step-3.safetensors"]) == (1, before)
    assert "runs/1/step-3.safetensors" in resumed["err"]
    assert ("model has changed" in resumed["err"]) == ("tanh" in change)


def test_a_copy_never_replaces_another_and_a_plain_extension_makes_none(bench):
    bench.train("--steps 2")
    Path("small.py").write_text("# a remark\n" + Path("small.py").read_text())
    assert "changed" not in bench.resume("runs/1", "--steps 3 --name longer")["err"]
    assert list(states()) == [LAST.name]
    Path("runs/1/step-3.safetensors").write_bytes(b"mine")
    before = LAST.read_bytes()
    bench.resume("runs/1", "--steps 4 --lr 0.02")
    assert (states()["step-3.safetensors"], states()["step-3-2.safetensors"]) == (b"mine", before)


def ruin_after(step, factor):
    """Weights that grow at each step: finite for a long time, and useless at once."""

    def grow(run):
        if run.position.step >= step:
            with np.errstate(all="ignore"):
                run.job.network.parameters[:] *= -factor

    return after_step(None, grow)


def test_a_diverged_run_goes_back_to_a_state_that_trains_well(bench):
    with ruin_after(50, 100):
        code, out, err = bench.run(f"train {SMALL} --steps 200 --save-every 2 --json")
    record = json.loads(out)
    assert (code, record["status"], record["state"], record["run_id"]) == (1, "diverged", str(LAST), 1)
    assert record["error"] in err and 20 <= load_state(LAST).position["step"] < 50
    assert any(name.startswith("diverging-step-") for name in states())
    resumed = bench.resume("runs/1", "--steps 60")
    assert resumed["accuracy"] == 1 and history(1) == history(bench.train("--steps 60")["run_id"])


def test_a_module_that_diverged_gets_its_sound_weights_back_even_without_its_folder(bench):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Linear(8, 4))
    before = {name: np.array(value) for name, value in model.state_dict().items()}
    with after_step(1, lambda: [wait_for_state(), shutil.rmtree("runs/1")]), pytest.raises(RunError) as failure:
        tl.fit(model, bars(64), lr=1e30, steps=9, quiet=True)
    assert failure.value.record["status"] == "diverged"
    np.testing.assert_equal({name: np.array(value) for name, value in model.state_dict().items()}, before)
    np.testing.assert_equal(load_state(failure.value.record["state"]).weights, before)


def test_weights_that_are_ruined_but_finite_leave_a_sound_state(bench):
    with ruin_after(50, 2):
        ruined = bench.train("--steps 54 --save-every 2")
    (kept,) = re.findall(r"kept as (\S+)\.\n", ruined["err"])
    assert ruined["loss"] > 1 and bench.json(f"evaluate {kept} --model small.py")["accuracy"] == 1


@pytest.mark.parametrize(
    "mishap",
    [
        lambda: shutil.rmtree("runs"),
        lambda: Path("runs").rename("moved"),
        lambda: [path.unlink() for path in (Path("runs/metrics.sqlite3"), LAST)],
    ],
)
def test_a_run_whose_folder_is_taken_saves_elsewhere(bench, mishap):
    whole = bench.train("--steps 30 --out whole")
    theirs = []

    def take_the_folder():
        wait_for_state()
        mishap()
        with Metrics("runs") as other:
            other.start({}, model="other", dataset="d", classes="ab")
            theirs.append(other.save(State({"w": np.ones(1)}, position={"step": 1})))

    with after_step(3, take_the_folder):
        code, out, err = bench.run(f"train {SMALL} --steps 30 --save-every 10 --json")
    record = json.loads(out)
    assert (code, record["status"]) == (1, "failed") and f"saved as {record['state']}" in err
    assert list(load_state(theirs[0]).weights) == ["w"]
    assert query("select model, status, (select count(*) from steps) from runs") == [("other", "finished", 0)]
    assert tensors(bench.resume(record["state"])["state"]) == tensors(whole["state"])


def test_another_runs_state_in_the_runs_place_is_left_alone(bench):
    theirs = Path(bench.train("--steps 1 --out other")["state"])

    def swap():
        wait_for_state()
        shutil.copy(theirs, LAST)

    with after_step(2, swap):
        code, _, err = bench.run(f"train {SMALL} --steps 3")
    assert code == 1 and LAST.read_bytes() == theirs.read_bytes()
    assert load_state(re.search(r"saved as (\S+)", err)[1]).position["step"] == 3


def test_no_output_replaces_a_database_a_state_or_an_input(bench):
    bench.train("--steps 1")
    bench.run("export runs/1 weights.safetensors")
    Path("newer.safetensors").write_bytes(LAST.read_bytes().replace(b'version":"1', b'version":"9'))
    shutil.copy("runs/metrics.sqlite3", "copy.html")
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    traces = [
        "runs/metrics.sqlite3",
        "runs/metrics.sqlite3-wal",
        LAST,
        "runs/2/last.safetensors",
        "bars.npz",
        "small.py",
    ]
    for line in [
        *(f"train {SMALL} --trace {path}" for path in traces),
        "export weights.safetensors weights.safetensors",
        "export runs/1 newer.safetensors",
        "report --to copy.html",
    ]:
        assert "choose another name" in bench.refusal(line)
    assert {path: path.read_bytes() for path in before} == before
    for _ in range(2):
        bench.train("--steps 1 --trace trace.json")


def middle(gradients):
    return np.median(gradients, axis=0)


@pytest.mark.parametrize(
    ("role", "function"),
    [("loss", lambda y, t: 2 * F.cross_entropy(y, t)), ("aggregator", middle), ("attack", lambda g: g.mean(0))],
)
def test_a_function_that_is_left_out_on_resume_is_announced(bench, capsys, role, function):
    def fit(**settings):
        tl.fit(nn.Sequential(nn.Flatten(), nn.Linear(64, 4)), bars(64), **settings)
        return capsys.readouterr().err

    fit(steps=1, **{role: function})
    stored = query(f"select json_extract(config, '$.{role}') from runs")
    assert role == "loss" or stored == [(f"function {function.__name__}",)]
    assert "kept as" not in fit(steps=2, resume="runs/1", **{role: function})
    err = fit(steps=3, resume="runs/1")
    assert f"pass {role}= to tl.fit again" in err and "step-2.safetensors" in err
    assert query("select json_extract(config, '$.aggregator', '$.attack') from runs") == [('["average",null]',)]


SOURCE = """
from types import SimpleNamespace
from tensorlite import nn
from tensorlite.nn import functional as F
SCALE, args, calls = 2, SimpleNamespace(shift=3), []
def helper(x, power=4):
    return x ** power
class Net(nn.Module):
    def __init__(self):
        self.layers, self.act, self.gain = [nn.Linear(2, 2), nn.Dropout(0.5)], F.gelu, 7
    def forward(self, x):
        "Words."
        calls.append(1)
        return F.relu(helper(self.act(x)) * SCALE + args.shift) / self.gain
"""


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        *((old, new, True) for old, new in ["27", "37", "47", "78", "+-", ("relu", "tanh"), ("gelu", "sigmoid")]),
        ("0.5", "0.6", True),
        ("Words", "Other words", False),
        ("class", "\n# A remark\nclass", False),
        (", []", ", [1]", False),
    ],
)
def test_a_fingerprint_follows_what_the_code_does(old, new, changed):
    def of(source):
        exec(source, names := {"__name__": "mine"})
        return fingerprints(model=names["Net"]())

    assert old in SOURCE and bool(differences(of(SOURCE), of(SOURCE.replace(old, new, 1)))) == changed
