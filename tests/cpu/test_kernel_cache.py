import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from tensorlite.compiler.functions import Generated
from tensorlite.cpu.codegen import binding
from tensorlite.cpu.runtime import kernel_cache
from tensorlite.cpu.runtime import kernels as compiler
from tensorlite.cpu.runtime.kernels import Floats, Kernel, Place, Program


def multiplier(factor):
    def multiply(x: Floats, size: int) -> None:
        for i in range(size):
            x[i] *= factor

    return Kernel(multiply)


def applied(kernel):
    x = np.ones(3, np.float32)
    kernel(x, 3)
    return x.tolist()


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "on_compile", [(names := []).append])
    return names


def test_a_kernel_is_compiled_once_for_each_value_that_it_closes_over(compiles):
    assert [applied(multiplier(factor))[0] for factor in (2, 3, 2, 3)] == [2, 3, 2, 3]
    assert len(compiles) == 2


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: data[:-9] + b"\xff" + data[-8:], lambda _: b""]
)
def test_a_damaged_entry_is_compiled_again(compiles, damage):
    applied(multiplier(4))
    (entry,) = kernel_cache.folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert applied(multiplier(4)) == applied(multiplier(4)) == [4, 4, 4]
    assert len(compiles) == 2


def test_kernels_run_where_nothing_can_be_written(compiles, monkeypatch, tmp_path):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "a file"))
    assert applied(multiplier(5)) == [5, 5, 5]


def test_a_program_runs_on_the_memory_that_it_is_given():
    program = Program([multiplier(2).bind(Place(0), 2), multiplier(3).bind(Place(1).after(1), 2)])
    x, y = np.ones((2, 3), np.float32)
    program(x.ctypes.data, y.ctypes.data)
    assert (x.tolist(), y.tolist()) == ([2, 2, 1], [1, 3, 3])


@pytest.mark.parametrize("array", [np.ones(4), np.ones(4, np.float32)[::2]])
def test_an_array_that_a_kernel_would_misread_is_refused(array):
    with pytest.raises(TypeError, match="contiguous array of float32"):
        multiplier(2)(array, 2)


def test_another_batch_size_or_thread_count_compiles_no_numba_kernel(tmp_path):
    script = """
import numpy as np, tensorlite as tl
from tensorlite.cpu.runtime import kernels as compiler
data = np.random.default_rng(0).integers(256, size=(90, 1, 28, 28), dtype=np.uint8), np.arange(90) % 3
tl.fit("letters", data, steps=1, threads=1, quiet=True)
kernels = compiler.Kernel._load
compiler.Kernel._load = lambda kernel: print(kernel.name) or kernels(kernel)
tl.fit("letters", data, steps=2, threads=3, batch_size=83, quiet=True)
"""
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, ""), ran.stderr


@pytest.mark.parametrize("harm", ["truncated", "unwritable"])
def test_generated_kernels_survive_their_cache(compiles, monkeypatch, tmp_path, harm):
    def doubled():
        monkeypatch.setattr(binding, "_addresses", {})
        Generated(lambda x: [x + x])([np.arange(37, dtype=np.float32)], [out := np.zeros(37, np.float32)])
        return out.tolist()

    made, compile_ = [], binding._machine_code
    monkeypatch.setattr(binding, "_machine_code", lambda text: made.append(text) or compile_(text))
    assert doubled() == doubled() == list(range(0, 74, 2)) and len(made) == 1
    if harm == "truncated":
        (entry,) = kernel_cache.folder().glob("loop_*")
        entry.write_bytes(entry.read_bytes()[:200])
    else:
        (tmp_path / "a file").touch()
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "a file"))
    assert doubled() == list(range(0, 74, 2)) and len(made) == 2


def test_the_oldest_entries_go_when_the_cache_is_full(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel_cache, "MOST_BYTES", 100 * 4096)
    monkeypatch.setattr(kernel_cache, "_written", itertools.count(1))
    for number in range(256):
        kernel_cache.write(str(number), b"code")
        os.utime(kernel_cache.folder() / str(number), (number, number))
    assert sorted(int(path.name) for path in kernel_cache.folder().iterdir()) == [*range(206, 256)]
