"""How many cores there are to use, and keeping BLAS from starting threads of its own on them."""

import contextlib
import ctypes
import functools
import math
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

PROCESS = Path("/proc/self")
QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}  # by file system
ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
SINGLE_THREADED = 1  # Accelerate's BLAS_THREADING_SINGLE_THREADED
MOST_WORKERS = 16  # unless more are asked for

_threads = 0  # as the program has limited them


class Allowance(NamedTuple):
    """What a process may use of its machine."""

    cpus: list[int]  # its affinity
    quotas: dict[str, int]  # in cores, rounded up, by control group

    def share(self, everyone: Sequence["Allowance"]) -> int:
        """Its cores, if each CPU and each quota is divided evenly among those of `everyone` that have it."""
        users = Counter(each for other in everyone for each in (*other.cpus, *other.quotas))
        cores = math.floor(sum(Fraction(1, users[cpu]) for cpu in self.cpus))
        return max(1, min([cores, *(quota // users[group] for group, quota in self.quotas.items())]))


def allowance() -> Allowance:
    """This process's. A group goes by its inode, since containers see one group by different paths."""
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    quotas = {}
    for group, files in _control_groups():
        with contextlib.suppress(OSError, ValueError):  # no such controller, or a quota of "max"
            quota, period = map(int, " ".join((group / name).read_text() for name in files).split())
            if quota > 0:
                quotas[str(group.stat().st_ino)] = math.ceil(quota / period)
    return Allowance(sorted(cpus), quotas)


def usable_cores() -> int:
    """The cores that this process may run on, or fewer under a CPU quota on its control group or on one above it."""
    cpus, quotas = allowance()
    return min([len(cpus), *quotas.values()])


def threads_for_ops() -> int:
    """How many share an op outside the trainer. Unless a limit was set, it is the one that BLAS also follows."""
    return _threads or _usual_threads()


def limit_threads(count: int) -> None:
    global _threads
    _threads = count if count == _threads else min(count, usable_cores())


@functools.cache
def _usual_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable_cores(), int(limit) if limit.isdigit() and int(limit) else MOST_WORKERS)


def _control_groups() -> Iterator[tuple[Path, list[str]]]:
    """The folders of this process's groups and of all their visible parents, each with the names of its quota files."""
    try:
        memberships, mounts = (os.fsdecode((PROCESS / name).read_bytes()) for name in ("cgroup", "mountinfo"))
    except OSError:  # not Linux
        return
    own = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in mounts.splitlines():
        mount, _, source = (part.split(" ") for part in line.partition(" - "))
        if (kind := source[0]) in own:
            root, top = mount[3:5]  # in a container, the mount shows only the groups from `root` down
            inside = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            yield from ((top / group, QUOTA_FILES[kind]) for group in (inside, *inside.parents))


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Looking for the libraries takes milliseconds. NumPy's BLAS, the one that matters, is loaded by now."""
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _accelerate() -> ctypes.CDLL | None:
    """Apple's BLAS, if it can be told how to thread: from macOS 15 on."""
    library = ctypes.CDLL(ACCELERATE) if sys.platform == "darwin" else None
    return library if hasattr(library, "BLASSetThreading") else None


@contextlib.contextmanager
def serial_accelerate() -> Iterator[None]:
    """threadpoolctl does not reach Accelerate, whose setting belongs to the calling thread."""
    with contextlib.ExitStack() as undo:
        if library := _accelerate():
            undo.callback(library.BLASSetThreading, library.BLASGetThreading())
            library.BLASSetThreading(SINGLE_THREADED)
        yield


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS sums in another order on more threads. Each further thread needs a `serial_accelerate` of its own."""
    with _thread_pools().limit(limits=1), serial_accelerate():
        yield
