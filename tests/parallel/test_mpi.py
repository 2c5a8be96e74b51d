import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tensorlite.errors import UsageError
from tensorlite.parallel.team import launched_as, open_team

SCRIPT = Path(__file__).with_name("ranks_script.py")
LOOPBACK = (
    {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"} if sys.platform == "linux" else {}
)


@pytest.fixture(scope="module")
def mpiexec():
    program = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if not program or not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs mpi4py and mpiexec: pip install mpi4py mpich")

    def run(ranks, *arguments):
        command = [program, "-n", str(ranks), sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=180, env=os.environ | LOOPBACK)

    return run


def test_ranks_share_the_items_even_when_some_get_none(mpiexec):
    done = mpiexec(3, SCRIPT, "none")
    squares = [[row**2 + 5000.0, 100 * row**2 + 5000.0] for row in range(1, 6)]
    assert done.stdout.splitlines() == [f"{squares} [0, 1, 1, 2, 2] 0", "[[1001.0, 1100.0]] [2] 0"]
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


def test_one_process_in_a_slurm_allocation_needs_no_mpi(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    with open_team(1) as team:
        assert (team.rank, team.ranks) == (0, 1)
