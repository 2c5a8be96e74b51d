"""A queue of programs that workers take from without the GIL, and without sleeping.

Being woken, be it for work or for the GIL, takes longer than most waits within a step. The queue is a `board` of words
that all workers share. A job is a row of JOB_WORDS words, as `Program.bind` gives them.
"""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tensorlite.cpu.runtime.kernels import Longs, advance, enter, helper, kernel, new_row

UNTAKEN, UNDONE, JOBS, ARENAS, BOARD_WORDS = range(5)  # two counts of jobs, and the addresses of two tables
JOB_WORDS = 7


@intrinsic
def _glance(typing: Any, counter: Any) -> Any:
    """Offer the core to any thread that wants it, where the system has a way to, and read the counter afresh."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if hasattr(os, "sched_yield"):
            kind = ir.FunctionType(ir.IntType(32), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])
        return builder.load_atomic(arguments[0], "acquire", 8)

    return types.int64(counter), emit


def _atomic(operation: str) -> Any:
    """An intrinsic of (counter, value) that changes the counter in one step, and returns what it held."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw(operation, *arguments, "seq_cst")

    return intrinsic(lambda typing, counter, value: (types.int64(counter, types.int64), emit))


_subtract, _exchange = _atomic("sub"), _atomic("xchg")


@intrinsic
def _table(typing: Any, address: Any) -> Any:
    pointer = ir.IntType(64).as_pointer()
    return types.CPointer(types.int64)(address), lambda _, builder, __, given: builder.inttoptr(given[0], pointer)


@helper
def _take_jobs(board: Longs, worker: int) -> bool:
    """Run jobs until none is left. The tables are read only once a job is ours, since the master then waits for us."""
    row, worked = new_row(), False
    while True:
        ticket = _subtract(advance(board, UNTAKEN), 1)
        if ticket <= 0:
            return worked
        job = advance(_table(board[JOBS]), (ticket - 1) * JOB_WORDS)
        for i in range(JOB_WORDS - 3):
            row[i] = job[2 + i]
        row[JOB_WORDS - 3] = _table(board[ARENAS])[worker]
        enter(job[0], row)
        _subtract(advance(board, UNDONE), 1)
        worked = True


@kernel
def lead(board: Longs, jobs: int, count: int, arenas: int) -> None:
    """As worker 0: post `count` jobs, which are taken from the last to the first, and see them done."""
    board[JOBS], board[ARENAS], board[UNDONE] = jobs, arenas, count
    _exchange(advance(board, UNTAKEN), count)
    _take_jobs(board, 0)
    while _glance(advance(board, UNDONE)):
        pass


@kernel
def watch(board: Longs, worker: int, counter: Longs, seen: Longs, glances: int) -> None:
    """Take the jobs that are posted, until counter[0] is above seen[0] or so many glances in a row have found none."""
    idle = 0
    while idle < glances and _glance(counter) <= seen[0]:
        idle = 0 if board[UNTAKEN] > 0 and _take_jobs(board, worker) else idle + 1
