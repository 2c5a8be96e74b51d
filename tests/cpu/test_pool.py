import threading
import time

import numpy as np
import pytest

from tensorlite.cpu.runtime import pool as threads
from tensorlite.cpu.runtime.kernels import ARENA, Floats, kernel
from tensorlite.cpu.runtime.pool import Jobs, Pool


@kernel
def add(total: Floats, values: Floats, size: int) -> None:
    for i in range(size):
        total[i] += values[i]


@pytest.mark.parametrize("count", [0, 1, 2, 50])
def test_results_come_in_the_order_of_the_items(count):
    with Pool(4) as pool:
        for _ in range(20):
            assert pool.map(lambda worker, item: item * item, range(count)) == [item**2 for item in range(count)]


@pytest.mark.parametrize(("workers", "count"), [(1, 3), (2, 0), (2, 7), (5, 3), (5, 40)])
def test_each_job_runs_once_a_round_in_its_workers_own_arena(workers, count):
    size, rounds = 4096, 300
    by_job, by_worker = np.zeros((count, size), np.float32), np.zeros((workers, 16 + size), np.float32)
    ones, arenas = np.ones(size, np.float32), np.array([row.ctypes.data for row in by_worker], np.int64)
    with Pool(workers) as pool:
        calls = [[add.bind(total, ones, size) for total in (row, ARENA.after(16))] for row in by_job]
        jobs = Jobs(pool, calls, arenas)
        for done in range(1, rounds + 1):
            pool.run(jobs)
            assert (by_job == done).all()
            if done % 100 == 0:
                assert pool.map(lambda worker, item: -item, range(3)) == [0, -1, -2]
    assert (by_worker.sum(axis=0)[16:] == rounds * count).all()


def test_a_worker_that_has_gone_to_sleep_is_woken_for_jobs(monkeypatch):
    monkeypatch.setattr(threads, "GLANCES", threads.FEW_GLANCES)
    size = 1 << 18
    by_worker, ones = np.zeros((2, 16 + size), np.float32), np.ones(size, np.float32)
    with Pool(2) as pool:
        call = add.bind(ARENA.after(16), ones, size)
        jobs = Jobs(pool, [[call]] * 200, np.array([row.ctypes.data for row in by_worker], np.int64))
        for _ in range(200):
            time.sleep(0.05)
            pool.run(jobs)
            if by_worker[1, 16]:
                break
    assert by_worker[1, 16]


def test_all_workers_run_at_once_each_under_its_own_number():
    everyone = threading.Barrier(3, timeout=60)
    with Pool(3) as pool:
        assert sorted(pool.map(lambda worker, _: (everyone.wait(), worker)[1], range(3))) == [0, 1, 2]


@pytest.mark.parametrize("failing", [0, 1])
def test_an_exception_in_a_worker_reaches_the_caller_and_the_pool_goes_on(failing):
    both = threading.Barrier(2, timeout=60)

    def work(worker, item):
        both.wait()
        if worker == failing:
            raise KeyError("the cause")

    with Pool(2) as pool:
        with pytest.raises(KeyError, match="the cause"):
            pool.map(work, range(2))
        assert pool.map(lambda worker, item: -item, range(3)) == [0, -1, -2]
    assert not any(thread.name.startswith("worker-") for thread in threading.enumerate())
