"""A queue of programs that workers take from without the GIL, and without sleeping.

Being woken, be it for work or for the GIL, takes longer than most waits within a step. The queue is a `board` of words
that all workers share. A job is a row of JOB_WORDS words, as `Program.bind` gives them.

Behind the board each worker has a mailbox. If there are more workers than jobs, one that runs a job lays out parts of
its larger calls there, and those who are idle take them.
"""

import os
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tensorlite.cpu.runtime.arena import allocate
from tensorlite.cpu.runtime.kernels import Longs, address, advance, enter, helper, kernel, new_row, subroutine, words_at

LINE = 16  # words in the board and in each mailbox, so that no two share a cache line
UNTAKEN, UNDONE, COUNT, JOBS, ARENAS, WORKERS, CORES = range(7)  # three counts of jobs, two tables, two counts more
SHARE, BOARD, PARTS_UNTAKEN, PARTS_UNDONE, LAST_PART, PARTS, ENTRY, ROW, ARGUMENTS, STEPS = range(10)  # a mailbox
PARTS_A_CORE = 4  # of a long call, so that a slow core takes less of it
JOB_WORDS = 6
LOOKS = 32  # at a counter, before the core is offered to others
PATIENCE = 64
YIELD = "sched_yield" if hasattr(os, "sched_yield") else "SwitchToThread" if sys.platform == "win32" else None


def new_board(workers: int, cores: int) -> np.ndarray:
    board = allocate(8 * LINE * (1 + workers)).view(np.int64)
    board[WORKERS], board[CORES] = workers, min(workers, cores)
    board[LINE + SHARE :: LINE], board[LINE + BOARD :: LINE] = share.compile(), board.ctypes.data
    return board


@intrinsic
def _yield_core(typing: Any) -> Any:
    """Offer the core to any thread that wants it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if YIELD:
            builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.IntType(32), []), YIELD), [])

    return types.none(), emit


@intrinsic
def _glance(typing: Any, counter: Any) -> Any:
    """Read the counter afresh."""
    return types.int64(counter), lambda _, builder, __, given: builder.load_atomic(given[0], "acquire", 8)


def _atomic(operation: str) -> Any:
    """An intrinsic of (counter, value) that changes the counter in one step, and returns what it held."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw(operation, *arguments, "seq_cst")

    return intrinsic(lambda typing, counter, value: (types.int64(counter, types.int64), emit))


_subtract, _exchange = _atomic("sub"), _atomic("xchg")


@helper
def _run_part(mailbox: Longs, part: int) -> None:
    row, whole, steps = new_row(), words_at(mailbox[ROW]), words_at(mailbox[STEPS])
    units, counted = steps[0], steps[1]
    first, stop = part * units // mailbox[PARTS], (part + 1) * units // mailbox[PARTS]
    for i in range(mailbox[ARGUMENTS]):
        row[i] = whole[i] + first * steps[2 + i]
    row[counted] = (whole[counted] if stop == units else stop * steps[2 + counted]) - first * steps[2 + counted]
    enter(mailbox[ENTRY], row)


@helper
def _claim(mailbox: Longs) -> bool:
    untaken = advance(mailbox, PARTS_UNTAKEN)
    return _glance(untaken) > 0 and _subtract(untaken, 1) > 0


@helper
def _take_part(mailbox: Longs) -> bool:
    """The mailbox is read only once a part is ours, since its owner then waits for us."""
    if not _claim(mailbox):
        return False
    _run_part(mailbox, _subtract(advance(mailbox, LAST_PART), 1))
    _subtract(advance(mailbox, PARTS_UNDONE), 1)
    return True


@kernel
def share(mailbox: Longs, entry: int, row: Longs, arguments: int, steps: int, most_parts: int, finest: int) -> None:
    """Make one call on the cores that there are for each job that is not done.

    Its owner takes parts from the front and the others from the back, so each keeps to the data of the call before.
    """
    board = words_at(mailbox[BOARD])
    jobs = max(1, _glance(advance(board, UNDONE)))
    parts = min(most_parts, (board[CORES] + jobs - 1) // jobs)
    if parts < 2:
        enter(entry, row)
        return
    parts *= max(1, min(PARTS_A_CORE, min(most_parts, finest) // parts))
    mailbox[PARTS], mailbox[ENTRY], mailbox[ROW], mailbox[ARGUMENTS], mailbox[STEPS] = (
        parts,
        entry,
        address(row),
        arguments,
        steps,
    )
    mailbox[PARTS_UNDONE], mailbox[LAST_PART], own, looks = parts - 1, parts - 1, 0, 0
    _exchange(advance(mailbox, PARTS_UNTAKEN), parts - 1)
    _run_part(mailbox, 0)
    while _claim(mailbox):
        own += 1
        _run_part(mailbox, own)
    while _glance(advance(mailbox, PARTS_UNDONE)) > own:
        looks += 1
        if looks % (LOOKS * LOOKS) == 0:
            _yield_core()


@helper
def _run_job(board: Longs, worker: int, ticket: int) -> None:
    row, job = new_row(), advance(words_at(board[JOBS]), (ticket - 1) * JOB_WORDS)
    for i in range(JOB_WORDS - 3):
        row[i] = job[2 + i]
    row[JOB_WORDS - 3] = arena = words_at(board[ARENAS])[worker]
    if arena:
        words_at(arena)[1] = address(advance(board, LINE * (1 + worker)))
    enter(job[0], row)
    if arena:
        words_at(arena)[1] = 0
    _subtract(advance(board, UNDONE), 1)


@subroutine
def _look_for_work(board: Longs, worker: int) -> bool:
    """Run a job, or parts of others' calls, if there is any. Jobs stay with the first workers, whose arenas are warm.

    The tables are read only once a job is ours, since the master then waits for us.
    """
    for _ in range(LOOKS):
        wanted = _glance(advance(board, UNTAKEN)) > 0 and worker < board[COUNT]
        ticket = _subtract(advance(board, UNTAKEN), 1) if wanted else 0
        if ticket > 0:
            _run_job(board, worker, ticket)
            return True
        for other in range(board[WORKERS]):
            if _take_part(advance(board, LINE * (1 + (worker + other) % board[WORKERS]))):
                return True
    _yield_core()
    return False


@kernel
def lead(board: Longs, jobs: int, count: int, arenas: int) -> None:
    """As worker 0: post `count` jobs, which are taken from the last to the first, and see them done."""
    board[JOBS], board[ARENAS], board[COUNT], board[UNDONE] = jobs, arenas, count, count
    if count:
        _exchange(advance(board, UNTAKEN), count - 1)
        _run_job(board, 0, count)
    while _glance(advance(board, UNDONE)):
        _look_for_work(board, 0)


@kernel
def watch(board: Longs, worker: int, counter: Longs, seen: Longs, glances: int) -> None:
    """Take the work that is posted, until counter[0] is above seen[0] or so many glances in a row have found none.

    No one wakes a worker within a job, so while any is under way it looks for much longer.
    """
    idle = 0
    while idle < glances * PATIENCE and _glance(counter) <= seen[0]:
        idle = 0 if _look_for_work(board, worker) else idle + (1 if _glance(advance(board, UNDONE)) else PATIENCE)
