"""A loop over time: one step is compiled, and its table runs again and again on memories that move on."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tensorlite.compiler.functions import Form, Generated
from tensorlite.compiler.tracing.code import Native
from tensorlite.compiler.tracing.symbols import Symbol, Tracer
from tensorlite.cpu.runtime.kernels import Call, Place, Program
from tensorlite.loops import BOOL

LEAST_ROWS, MOST_GROUPS = 8, 16  # samples in a group, which one worker takes through all of time
MOST_HELD = 1 << 18  # elements of a matrix that stays in a core's cache; workers share the columns of a larger one


class Recurrence:
    """Binds as a kernel does. Its memories move on by so many bytes `each_time`, and by `each_group`."""

    def __init__(self, step: Any, times: int, each_time: list[int], groups: int, each_group: list[int]) -> None:
        self.step, self.times, self.each_time, self.groups, self.each_group = step, times, each_time, groups, each_group

    @cached_property
    def _group(self) -> Program:
        return Program(
            [self.step.program().bind_in_order(self.times, self.each_time, *map(Place, range(len(self.each_time))))]
        )

    def bind(self, *starts: Place | int) -> Call:
        if self.groups == 1:
            return self._group.bind_within(*starts)
        return self._group.bind_turns(self.groups, self.each_group, *starts)


def recur(
    tracer: Tracer,
    step: Callable[..., list[Any]],
    matrix: Symbol,
    sequences: Sequence[Symbol],
    targets: Sequence[Symbol],
) -> None:
    """At each time, `step(matrix, *sequences)` gives the targets. These are (time, sample, ·), and may overlap."""
    (times, samples, _), dense = targets[0].shape, tracer.empty(matrix.shape, matrix.dtype)
    (dense := tracer.array(dense.expr.detail.memory, matrix.shape, matrix.dtype, (0, 1))).assign(matrix)
    counts = range(1, min(MOST_GROUPS, samples // LEAST_ROWS) + 1) if matrix.size <= MOST_HELD else ()
    groups = max([count for count in counts if samples % count == 0 and count % 2 == 0], default=1)
    arrays = [dense[None], *(x.stored().joined() for x in sequences), *targets]
    steps = [[x.dtype.itemsize * stride for stride in x.steps()] for x in arrays]
    shapes = [matrix.shape, *((samples // groups, x.shape[2]) for x in arrays[1:])]
    forms = tuple(Form(at, shapes[at], tuple(steps[at][1:]), x.dtype) for at, x in enumerate(arrays))
    compiled, scratch_bytes = Generated(step).lowered(forms, len(arrays) - len(targets))
    each_group = [0, *(own[1] * (samples // groups) for own in steps[1:]), scratch_bytes]
    places = [Place(x.expr.detail.memory, x.expr.detail.offset * x.dtype.itemsize) for x in arrays]
    loop = Recurrence(compiled, times, [*(own[0] for own in steps), 0], groups, each_group)
    written = tuple(range(len(arrays) - len(targets), len(arrays) + 1))
    tracer.code.instructions.append(
        Native(loop, (*places, tracer.code.scratch(groups * scratch_bytes + 1, BOOL)), written)
    )
    tracer.code.multiply_adds += times * samples * matrix.size
