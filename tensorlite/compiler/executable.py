"""The one driver of compiled code: rows of instructions as tables of calls, to run at once or within other tables."""

import itertools
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlite.compiler.passes.blocking import Block
from tensorlite.compiler.passes.fusion import Row
from tensorlite.cpu.codegen import binding
from tensorlite.cpu.runtime import helpers
from tensorlite.cpu.runtime.arena import HEAD, Allocation
from tensorlite.cpu.runtime.callbacks import Callback
from tensorlite.cpu.runtime.kernels import ARENA, Call, Place, Program, address_of
from tensorlite.loops import Loop

Timer = Callable[[str, int, float, float], None]  # takes an op's name, its multiply-adds, its start and its end


class Executable:
    """It holds no memory but constants, so threads share it. Kernels check no bounds: the caller checks memories."""

    def __init__(self, blocks: list[Block], arena_bytes: int = HEAD) -> None:
        self.blocks, self.rows, self.arena_bytes = blocks, [row for block in blocks for row in block.rows], arena_bytes
        self._programs: dict[tuple[int, Timer | None], Program] = {}
        if arena_bytes > HEAD:
            weakref.finalize(self, helpers.free_arenas).atexit = False

    def program(self, phase: int = 0, timer: Timer | None = None) -> Program:
        """A phase's table of calls. With a `timer`, rows between the ops tell it their times."""
        if (phase, timer) not in self._programs:
            blocks = [block for block in self.blocks if block.rows[0].phase == phase]
            self._programs[phase, timer] = Program(_timed(blocks, timer) if timer else map(_bind_block, blocks))
        return self._programs[phase, timer]

    def compile(self) -> None:
        """Compile or load the kernels."""
        for phase in {row.phase for row in self.rows}:
            self.program(phase)

    def bind(self, memories: Sequence[Any], phase: int = 0, timer: Timer | None = None) -> Call:
        """A phase as one call in another table, on its arena. A memory is an array, or a Place of that table."""
        program = self.program(phase, timer)
        if not any(isinstance(memory, Place) for memory in memories):
            return program.bind(*memories)
        call = program.bind_within(*(x if isinstance(x, Place) else address_of(x) for x in memories))
        return call._replace(owners=(call.owners, memories))

    def run(self, memories: Sequence[np.ndarray], arena: np.ndarray, phase: int = 0) -> None:
        """Run a phase now, on all cores."""
        helpers.run(self.program(phase), memories, arena)


def run_table(table: Program, memories: Sequence[np.ndarray] = ()) -> None:
    """Run calls that need no room in an arena, on all cores."""
    helpers.run(table, memories, np.zeros(HEAD, np.uint8))


def _home(buffer: Allocation) -> Place | np.ndarray:
    return ARENA._replace(offset=buffer.offset) if buffer.home is None else buffer.home


def _bind_row(row: Row) -> Call:
    if isinstance(instruction := row.instruction, Loop):
        return binding.bind(instruction, _home)
    given = (binding.pointer(_home(a.memory), a.offset) if isinstance(a, Place) else a for a in instruction.arguments)
    call = instruction.function.bind(*given)
    return call._replace(owners=(call.owners, instruction), sharing=instruction.sharing or call.sharing)


def _bind_block(block: Block) -> Call:
    if len(block.rows) == 1:
        return _bind_row(block.rows[0])
    loops, strides = block.first_turn()
    places = {buffer: Place(at) for at, buffer in enumerate(strides)}
    program = Program(
        binding.bind(loop, lambda x: places.get(x) or Place(len(places), x.home.offset)) for loop in loops
    )
    call = program.bind_turns(block.turns, strides.values(), *(binding.pointer(_home(buffer), 0) for buffer in strides))
    return call._replace(owners=(call.owners, strides))


def _timed(blocks: list[Block], timer: Timer) -> list[Call]:
    """A thread's rows run one after another, so each op starts when the last one's time was told."""
    clock = threading.local()

    def tell(name: str, multiply_adds: int) -> None:
        if name:
            timer(name, multiply_adds, clock.start, time.perf_counter())
        clock.start = time.perf_counter()

    calls = [Callback(partial(tell, "", 0)).bind()]
    for name, group in itertools.groupby(blocks, lambda block: _label([n for row in block.rows for n in row.names])):
        own = list(group)
        work = sum(row.multiply_adds for block in own for row in block.rows)
        calls += [*map(_bind_block, own), Callback(partial(tell, name, work)).bind()]
    return calls


def _label(names: Sequence[str]) -> str:
    """What a profile calls a row, into which several steps may have been merged."""
    first, *others = dict.fromkeys(names or ["copying and adding"])
    return first if not others else f"{first.removesuffix(' backward')}{',' if len(others) == 1 else ' …'} {others[-1]}"
