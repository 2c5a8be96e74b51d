"""Tracing a long stretch of our own ops, such as a recurrent layer's time steps, by copying what it gave before.

Compiled code is traced at every call, and running such a loop in Python would take longer than its kernels do.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

from tensorlite.autograd import Tensor, storage
from tensorlite.autograd.modes import mode
from tensorlite.graph.capture import Placeholder, record, spec_of, users_line


@lru_cache(256)
def _stretch(name: Hashable) -> list[Any]:
    """Empty at first; then what is known of each result, and the numbers of the outputs."""
    return []


def replayed(key: Any, function: Callable[[], Sequence[Tensor]], inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """`function()`, which reads no tensor but `inputs`, and whose ops depend only on their kinds and on `key`."""
    if not mode.tracer or len(set(inputs)) < len(inputs):
        return function()
    inputs = [*map(storage.current, inputs)]
    stretch = _stretch((key, mode.grad_enabled, *((x.shape, x.dtype, x.requires_grad) for x in inputs)))
    if not stretch:
        with record() as computed:
            outputs = function()
        numbers = {x: number for number, x in enumerate([*inputs, *computed])}
        nodes = [
            (spec_of(y), y.requires_grad, y.op, y.settings, y.pickled, [numbers[x] for x in y.inputs]) for y in computed
        ]
        stretch[:] = nodes, [numbers[y] for y in outputs]
        return outputs
    values, line = list(inputs), users_line()
    for spec, requires_grad, op, settings, pickled, operands in stretch[0]:
        values.append(y := Placeholder(spec, requires_grad, line, pickled))
        y.op, y.settings, y.inputs, y.serial = (
            op,
            settings,
            tuple([values[at] for at in operands]),
            next(storage.clock),
        )
    for recording in mode.recordings:
        recording += values[len(inputs) :]
    return [values[at] for at in stretch[1]]
