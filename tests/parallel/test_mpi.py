import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import tensorlite as tl
from tensorlite.errors import UsageError
from tensorlite.parallel.launcher import launched_as
from tensorlite.parallel.opening import open_team

SCRIPT = Path(__file__).with_name("ranks_script.py")
LOOPBACK = (
    {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"} if sys.platform == "linux" else {}
)


def find_mpiexec():
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return importlib.util.find_spec("mpi4py") and shutil.which("mpiexec", path=folders)


@pytest.fixture(scope="module")
def mpiexec():
    if not (program := find_mpiexec()):
        pytest.skip("needs mpi4py and mpiexec: pip install mpi4py mpich")

    def run(ranks, *arguments):
        command = [program, "-n", str(ranks), sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=180, env=os.environ | LOOPBACK)

    return run


def test_ranks_share_the_items_even_when_some_get_none(mpiexec):
    done = mpiexec(3, SCRIPT, "none")
    squares = [[row**2 + 5000.0, 100 * row**2 + 5000.0] for row in range(1, 6)]
    assert done.stdout.splitlines() == [f"{squares} [0, 1, 1, 2, 2] 0", "[[1001.0, 1100.0]] [0] 0"]
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("mishap", "code", "message"),
    [
        ("differ", 2, "differ in their settings: rank 0 has {'seed': 0} and rank 1 has {'seed': 1}"),
        ("before-agreeing", 2, "rank 1 could not start: OSError: the disk is on fire"),
        ("after-agreeing", 1, "Rank 1 ends the job: OSError: the disk is on fire"),
        ("in-task", 1, "rank 1 failed: OSError: the disk is on fire"),
    ],
)
def test_a_rank_in_trouble_ends_the_job_with_one_message(mpiexec, mishap, code, message):
    done = mpiexec(2, SCRIPT, mishap)
    assert done.stderr.count(message) == 1
    assert "Traceback" not in done.stderr
    assert done.returncode == code


def test_a_signal_to_another_rank_is_passed_to_rank_0(mpiexec):
    done = mpiexec(2, SCRIPT, "SIGTERM")
    assert done.stdout.split()[-1] == "15"
    assert done.returncode == 0


def test_without_mpi4py_ranks_refuse_to_run_separately(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "1")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert launched_as() == (1, 4)
    with pytest.raises(UsageError, match="one of 4 MPI ranks, but mpi4py cannot be loaded"), open_team(1):
        pass


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("PMI_RANK=1 PMI_SIZE=3", (1, 3)),
        ("PMIX_RANK=1 SLURM_STEP_NUM_TASKS=3", (1, 3)),
        # From the shell of `srun --pty bash`, which is itself a task: Open MPI's mpiexec, MPICH's, and srun.
        ("PMI_RANK=0 PMI_SIZE=1 OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4", (2, 4)),
        ("PMI_RANK=0 PMI_SIZE=8 OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4", (2, 4)),
        ("PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1 PMI_RANK=2 PMI_SIZE=4", (2, 4)),
        ("PMI_RANK=0 PMI_SIZE=1 PMIX_RANK=2 SLURM_STEP_NUM_TASKS=4", (2, 4)),
        # Open MPI's one rank, below the daemons that it started with srun.
        ("SLURM_STEP_NUM_TASKS=3 PMIX_RANK=0 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1", (0, 1)),
    ],
)
def test_the_innermost_launcher_names_the_rank(monkeypatch, variables, expected):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert launched_as() == expected


SHARING = """
from tensorlite.cpu.runtime import cores
from tensorlite.parallel.opening import open_team

cores.os.sched_getaffinity, cores.os.cpu_count = lambda _: set(range(6)), lambda: 128
cores._control_groups = tuple
with open_team(None) as team:
    print(team.pool.size, flush=True)
    team.agree({})
    team.serve()
"""


def test_ranks_share_the_cores_that_they_are_confined_to(mpiexec):
    done = mpiexec(2, "-c", SHARING)
    assert (done.returncode, "".join(done.stdout.split())) == (0, "33")


def test_one_process_in_a_slurm_allocation_needs_no_mpi(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    with open_team(1) as team:
        assert (team.rank, team.ranks) == (0, 1)


MODEL = """
import os, signal
from tensorlite import nn
from tensorlite.parallel.launcher import launched_as
from tensorlite.training.steps.shards import Shards

def build(image_shape, classes, dropout):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, classes))

def compute_or_die(self, kind, items, step, rows, compute=Shards._run):
    if step == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    return compute(self, kind, items, step, rows)

if os.environ.get("DOOMED_RANK") == str(launched_as()[0]):
    Shards._run = compute_or_die
"""
ROBUST = {"aggregator": "multi-krum", "faulty": 1, "worker_momentum": 0.5, "attack": "label-flip", "shards": 5}
FEDERATED = ROBUST | {"partition": "dirichlet", "clients": 12, "local_steps": 3, "proximal": 0.1}
GROWING = {"genetic": True, "adaptive_batch": True, "batch_test": "samples", "batch_theta": 0.3, "max_batch_size": 70}


@pytest.fixture
def settings(tmp_path):
    """A run with batch norm, dropout, augmentation, uneven shards and a short last batch."""
    random = np.random.default_rng(0)
    images, labels = random.integers(0, 256, (100, 8, 8), np.uint8), np.arange(100) % 4
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images[:20], y_test=labels[:20])
    (tmp_path / "model.py").write_text(MODEL)
    paths = {"data": tmp_path / "data.npz", "model": tmp_path / "model.py"}
    return paths | {"batch_size": 22, "shards": 4, "steps": 8, "save_every": 2, "mut_on_learn": True}


def command(settings, *more):
    flags = [f"--{name.replace('_', '-')}" + ("" if v is True else f"={v}") for name, v in settings.items()]
    return ["-m", "tensorlite", "train", "--json", *flags, *more]


def assert_same_state(done, expected):
    assert done.returncode == 0, done.stderr
    found, wanted = load_file(json.loads(done.stdout)["state"]), load_file(expected.state)
    assert {name: array.tobytes() for name, array in found.items()} == {n: a.tobytes() for n, a in wanted.items()}


@pytest.mark.parametrize(
    ("ranks", "method"), [(1, {}), (2, {}), (3, ROBUST), (2, FEDERATED), (2, {"genetic": True}), (2, GROWING)]
)
@pytest.mark.slow
def test_ranks_give_the_threaded_runs_state_bit_for_bit(mpiexec, settings, tmp_path, ranks, method):
    if method is GROWING:  # a sample has no gradient of its own under batch norm
        settings["model"].write_text(MODEL.replace("nn.BatchNorm1d(16), ", ""))
    threaded = tl.fit(out=tmp_path / "threads", threads=2, quiet=True, **settings | method)
    assert_same_state(mpiexec(ranks, *command(settings | method, "--out", tmp_path / "ranks")), threaded)


def test_a_state_that_one_rank_cannot_read_ends_the_job_before_it_starts(mpiexec, settings, tmp_path):
    second_rank = [":", "-n", 1, sys.executable, *command({}, tmp_path / "absent.safetensors")]
    done = mpiexec(1, *command(settings, "--out", tmp_path / "ranks"), *second_rank)
    assert "rank 1 could not start" in done.stderr and "absent.safetensors" in done.stderr
    assert done.returncode == 2
    assert not (tmp_path / "ranks").exists()


def test_a_command_line_that_one_rank_refuses_ends_the_job(mpiexec, settings, tmp_path):
    words = "train --sed 1"
    second_rank = [":", "-n", 1, sys.executable, "-m", "tensorlite", *words.split()]
    done = mpiexec(1, *command(settings, "--out", tmp_path / "ranks"), *second_rank)
    assert done.returncode == 2 and f"rank 1 could not start: its command line was refused: {words}" in done.stderr


@pytest.mark.slow
def test_a_killed_rank_ends_the_job_and_fewer_ranks_resume_it(mpiexec, settings, tmp_path, monkeypatch):
    threaded = tl.fit(out=tmp_path / "threads", quiet=True, **settings)
    with monkeypatch.context() as patch:
        patch.setenv("DOOMED_RANK", "2")
        assert mpiexec(3, *command(settings, "--out", tmp_path / "ranks")).returncode != 0
    (state,) = (tmp_path / "ranks").glob("*/last.safetensors")
    resumed = mpiexec(2, *command({"model": settings["model"], "out": tmp_path / "ranks"}, state))
    assert_same_state(resumed, threaded)


COUNTING = """
import sys
import numpy as np
import tensorlite as tl
from tensorlite import nn

class Warming(nn.Linear):
    def forward(self, x):
        self.calls += self.training
        return super().forward(x) * min(1, self.calls / 3) / (x.max().item() if self.reads else 1)

for reads in (False, True):
    tl.manual_seed(0)
    (model := Warming(2, 2)).calls, model.reads = 0, reads
    data = np.arange(128, dtype=np.float32).reshape(64, 2) / 128, np.arange(64) % 2
    if result := tl.fit(model, data, steps=4, threads=1, out=sys.argv[1], quiet=True):
        print(model.calls, result.checksum)
"""


def test_a_counter_in_python_counts_steps_on_every_rank(mpiexec, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path)])
    exec(COUNTING, {})
    alone = capsys.readouterr().out.split()
    assert alone[::2] == ["4", "4"] and mpiexec(2, "-c", COUNTING, tmp_path).stdout.split() == alone
