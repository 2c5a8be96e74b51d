import contextlib

import numpy as np
import pytest

from tensorlite.compiler import plan
from tensorlite.cpu.runtime import arena, dispatch, helpers, kernels
from tensorlite.cpu.runtime.pool import Pool

GUARD = 128  # bytes


@pytest.fixture
def plans(monkeypatch):
    """The plans that ran. Every buffer starts as NaN, shares no memory, and lies between canaries that are checked."""
    ran, outputs, run = [], [], plan.Plan.run

    def spread_out(buffers):
        end = arena.HEAD + GUARD
        for buffer in buffers:
            buffer.offset, end = end, end + arena.aligned(buffer.size) + GUARD
        return end + arena.TAIL

    def checked_run(self, memories, memory, phase=0):
        if phase == 0:
            memory[arena.HEAD :] = 255
        run(self, memories, memory, phase)
        writable = np.arange(memory.size) < arena.HEAD
        for buffer in {buffer for row in self.rows for buffer in row.writes if buffer.home is None}:
            writable[buffer.offset : buffer.offset + buffer.size] = True
        assert (memory[~writable] == 255).all(), "a kernel wrote outside its buffers"
        assert all((output.base[:GUARD] == 255).all() and (output.base[-GUARD:] == 255).all() for output in outputs)
        ran.append(self)

    def guarded_empty(size):
        outputs.append(np.full(size + 2 * GUARD, 255, np.uint8)[GUARD:-GUARD])
        return outputs[-1]

    monkeypatch.setattr(plan, "pack", spread_out)
    monkeypatch.setattr(helpers, "empty", guarded_empty)
    monkeypatch.setattr(helpers, "borrow_arena", arena.allocate)
    monkeypatch.setattr(plan.Plan, "run", checked_run)
    return ran


@pytest.fixture
def cut_finely(monkeypatch):
    """A block in which every call that can be is cut in up to five, however small, and three workers take the parts."""

    @contextlib.contextmanager
    def block():
        with monkeypatch.context() as patch, contextlib.ExitStack() as stack:
            (pool := Pool(3)).start()
            stack.callback(pool.stop)
            pool.board[dispatch.CORES] = 5
            patch.setattr(kernels, "LEAST_SHARE", 1)
            patch.setattr(helpers, "_pool", lambda process, threads: pool)
            yield pool

    return block
