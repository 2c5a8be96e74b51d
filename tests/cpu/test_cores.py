import sys
import threading
from types import SimpleNamespace

import pytest
import threadpoolctl

from tensorlite.cpu.runtime import cores
from tensorlite.cpu.runtime.pool import Pool

V2, V1 = "cgroup2 cgroup2 rw", "cgroup cgroup rw,cpu,cpuacct"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.skipif(sys.platform == "win32", reason="control groups are named by POSIX paths")
@pytest.mark.parametrize(
    ("membership", "root", "system", "files", "expected"),
    [
        ("0::/", "/", V2, {}, 6),
        ("0::/", "/", V2, {"cpu.max": "max 100000\n"}, 6),
        ("0::/", "/", V2, {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", "/", V2, {"cpu.max": "900000 100000\n"}, 6),
        ("0::/a/b", "/", V2, {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "max 100000\n"}, 2),
        ("0::/a/b:c", "/", V2, {"a/cpu.max": "400000 100000\n", "a/b:c/cpu.max": "50000 50000\n"}, 1),
        ("0::/a", "/", V2, {"other/cpu.max": "100000 100000\n"}, 6),
        ("2:cpu,cpuacct:/", "/", V1, v1(".", -1), 6),
        ("3:cpuset:/x\n2:cpu,cpuacct:/job/step\n0::/", "/", V1, v1("job", 50000) | v1("job/step", -1), 1),
        ("2:cpu,cpuacct:/docker/1f/inner", "/docker/1f", V1, v1(".", 400000) | v1("inner", 300000), 3),
        ("2:cpu,cpuacct:/", "/docker/1f", V1, v1(".", 400000), 4),
    ],
)
def test_the_tightest_quota_above_the_process_counts(monkeypatch, tmp_path, membership, root, system, files, expected):
    for name, text in files.items():
        (path := tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (tmp_path / "cgroup").write_text(membership + "\n")
    mounts = f"22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 {root} {tmp_path}/groups rw shared:4 - {system}\n"
    (tmp_path / "mountinfo").write_text(mounts)
    monkeypatch.setattr(cores, "PROCESS", tmp_path)
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    assert cores.usable_cores() == expected


def test_without_control_groups_or_affinity_every_core_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(cores, "PROCESS", tmp_path)
    monkeypatch.delattr(cores.os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(cores.os, "cpu_count", lambda: 5)
    assert cores.usable_cores() == 5


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([(range(8), {})] * 4, [2] * 4),
        ([(range(6), {})] * 3, [2] * 3),
        ([(range(2), {})] * 4, [1] * 4),
        ([(range(8), {}), (range(8, 12), {})], [8, 4]),
        ([(range(8), {}), (range(8), {}), (range(8, 16), {})], [4, 4, 8]),
        ([(range(128), {"job": 8})] * 4, [2] * 4),
        ([(range(64), {"job": 8}), (range(64, 128), {"job": 8})], [4, 4]),
        ([(range(128), {"job": 12, "a": 2}), (range(128), {"job": 12, "b": 8})], [2, 6]),
    ],
    ids=["cpuset", "thirds", "crowded", "bound", "by socket", "quota", "bound under a quota", "a quota each"],
)
def test_processes_divide_only_the_cores_and_quotas_that_they_share(ranks, expected):
    everyone = [cores.Allowance(list(cpus), quotas) for cpus, quotas in ranks]
    assert [own.share(everyone) for own in everyone] == expected


def test_every_worker_holds_blas_to_one_thread_and_the_caller_gets_its_setting_back(monkeypatch):
    setting, together = threading.local(), threading.Barrier(3)
    accelerate = SimpleNamespace(
        BLASGetThreading=lambda: getattr(setting, "model", 0),
        BLASSetThreading=lambda model: setattr(setting, "model", model),
    )
    monkeypatch.setattr(cores, "_accelerate", lambda: accelerate)

    def look(worker, item):
        together.wait(10)
        return accelerate.BLASGetThreading()

    with threadpoolctl.threadpool_limits(2), Pool(3) as pool:
        assert pool.map(look, range(3)) == [1, 1, 1]
        assert all(library["num_threads"] == 1 for library in cores._thread_pools().info())
    assert accelerate.BLASGetThreading() == 0
