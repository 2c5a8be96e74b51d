"""Calls with more arguments than a row on the stack holds."""

import tracemalloc

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.cpu.runtime import arena, helpers, kernels
from tensorlite.cpu.runtime.callbacks import Array, Callback
from tensorlite.cpu.runtime.kernels import STACK_WORDS, Place, Program, Sharing, address_of

NUMBER = Array((), np.dtype(np.int64), ())


@pytest.mark.filterwarnings("ignore:One op runs in NumPy")
@pytest.mark.parametrize("count", [*range(STACK_WORDS - 4, STACK_WORDS - 1), 1200])
def test_an_op_in_numpy_takes_any_number_of_inputs(count):
    median = tl.Op("median", lambda *rows: np.median(rows, axis=0))
    rows = np.random.default_rng(0).random((count, 3), np.float32)
    assert tl.compile(median)(*rows).numpy().tolist() == np.median(rows, axis=0).tolist()


def test_a_program_within_another_takes_any_number_of_memories_and_frees_their_row():
    numbers, seen, memory = np.arange(20_000), [], arena.allocate(arena.HEAD)
    inner = Program([Callback(lambda *ends: seen.extend(map(int, ends)), [NUMBER] * 2).bind(Place(7), Place(19_999))])
    outer = Program([inner.bind_within(*(Place(0, 8 * at) for at in numbers.tolist()))])
    tracemalloc.start()
    outer(address_of(numbers), arena=address_of(memory))
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert seen == [7, 19_999]
    assert kept < numbers.nbytes < peak


def test_idle_workers_leave_a_wide_call_whole(cut_finely):
    numbers, seen = np.arange(3 * STACK_WORDS), []
    callback = Callback(lambda *given: seen.append(list(map(int, given))), [NUMBER] * numbers.size)
    call = callback.bind(*(address_of(numbers) + 8 * at for at in range(numbers.size)), 5)
    last = len(call.arguments) - 1
    with cut_finely():
        program = Program([call._replace(sharing=Sharing(5, 5 * kernels.LEAST_SHARE, last, {last: 1}))])
        helpers.run(program, [], arena.allocate(arena.HEAD))
    assert seen == [numbers.tolist()]
