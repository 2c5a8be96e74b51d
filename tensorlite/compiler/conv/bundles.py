"""Loops that are in their final form. The later stages see only their memories, which keeps planning quick."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

from tensorlite.compiler.passes.packing import pack
from tensorlite.compiler.tracing.code import Instruction, Native, reads, renamed, writes
from tensorlite.cpu.codegen import binding
from tensorlite.cpu.runtime.kernels import Call, Place, Program
from tensorlite.loops import Loop


class Sealed:
    """Binds as a kernel does, to the starts of `memories`."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.memories = loop, sorted(reads(loop) | writes(loop))

    @cached_property
    def _call(self) -> Call:
        return binding.bind(self.loop, lambda memory: Place(self.memories.index(memory)))

    def bind(self, *starts: Place | int) -> Call:
        def moved(place: Place) -> Place | int:
            start = starts[place.memory]
            return start + place.offset if isinstance(start, int) else Place(start.memory, start.offset + place.offset)

        arguments = tuple([moved(a) if isinstance(a, Place) else a for a in self._call.arguments])
        words = [a.offset if isinstance(a, Place) else a for a in arguments]
        return self._call._replace(words=self._call.words[:2] + words, arguments=arguments)


class Bundle:
    """Sealed loops in a row, as one table that all equal steps share.

    It may run for several `turns`, which share nothing that they write: the memories move on by their `strides`.
    """

    def __init__(self, rows: list[Native], turns: int, strides: Mapping[Any, int]) -> None:
        self.turns, self.strides = turns, strides
        self.rows, self.memories = rows, sorted({memory for row in rows for memory in reads(row)})

    @cached_property
    def _program(self) -> Program:
        numbered = (renamed(row, self.memories.index) for row in self.rows)
        return Program(row.function.bind(*row.arguments) for row in numbered if isinstance(row, Native))

    def bind(self, *starts: Place | int) -> Call:
        if self.turns == 1:
            return self._program.bind_within(*starts)
        return self._program.bind_turns(self.turns, (self.strides.get(name, 0) for name in self.memories), *starts)


def bundle(rows: list[Native], turns: int, strides: Mapping[Any, int]) -> Native:
    return _as_row(Bundle(rows, turns, strides), set().union(*map(writes, rows)))


def _as_row(function: Sealed | Bundle, targets: set[Any]) -> Native:
    positions = tuple(at for at, memory in enumerate(function.memories) if memory in targets)
    return Native(function, tuple(map(Place, function.memories)), positions)


@lru_cache(1024)
def _sealed(loop: Loop) -> Native:
    (loop,) = pack(loop, may_copy=False) if loop.stores[0].how == "product" else [loop]
    return _as_row(Sealed(loop), writes(loop))


def seal(instructions: Iterable[Instruction]) -> list[Native]:
    """Any product among them must need no copy."""
    return [one if isinstance(one, Native) else _sealed(one) for one in instructions]
