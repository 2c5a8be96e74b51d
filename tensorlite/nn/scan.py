"""A recurrence as one op, so that it is traced and compiled once however many time steps it has.

All its values are parts of one width, side by side. At each time the first parts of the state are multiplied by a
matrix, and a `Cell` makes the next state from that product, the state and the inputs, element by element. The gradient
of such a recurrence is another one, which runs the other way with the cell's derivative.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.differentiation import grad
from tensorlite.autograd.ops.joining import concatenate, split_at, stack
from tensorlite.autograd.ops.products import tensordot
from tensorlite.autograd.primitive import Joint
from tensorlite.autograd.tensor import Spec
from tensorlite.graph.capture import capture
from tensorlite.graph.template import Template

Parts = Sequence[Tensor]
VANISHED = 1e-30  # a smaller gradient counts as 0: further back in time it would be denormal, and many times slower


class Cell(NamedTuple):
    """The number of parts of each kind, of which the state's first are `fed` to the product."""

    function: Any  # (inputs, state, product) → the next state; or the Cell whose derivative this is
    inputs: int
    state: int
    product: int
    fed: int = 1

    def __call__(self, *parts: Tensor) -> Parts:
        inputs, state, product = _grouped(parts, self.inputs, self.state, self.product)
        if not isinstance(cell := self.function, Cell):
            return cell(inputs, state, product)
        given, before = _grouped(inputs, cell.state, self.inputs - cell.state)
        totals = [g + carried for g, carried in zip(given, state[cell.product :], strict=False)]
        totals[: cell.fed] = [total + through for total, through in zip(totals, product, strict=False)]
        found = grad(lambda own: sum(y * g for y, g in zip(cell(*own), totals, strict=True)))(before)
        of_inputs, of_state, of_product = _grouped(found, cell.inputs, cell.state, cell.product)
        return [*of_product, *of_state, *of_inputs]

    def derivative(self) -> "Cell":
        """It takes the cotangents and all that this one took. Its state has the gradients of those, product first."""
        taken = self.inputs + self.state + self.product
        return Cell(self, self.state + taken, taken, self.fed, self.product)


def _grouped(parts: Sequence[Any], *counts: int) -> list[Sequence[Any]]:
    return [parts[start:stop] for start, stop in itertools.pairwise([0, *itertools.accumulate(counts)])]


def advance(cell: Cell, state: Parts, weight: Tensor, inputs: Sequence[Tensor]) -> Parts:
    """One time step, in ordinary ops."""
    parts = [part for x in inputs for part in split_at(x, x.shape[-1] // state[0].shape[-1], -1)]
    return cell(*parts, *state, *split_at(state[0] @ weight.T, cell.product, -1))


def unrolled(cell: Cell, first: Parts, weight: Tensor, sequences: Sequence[Tensor], reverse: bool) -> Tensor:
    """What `scan` gives, in ordinary ops."""
    states, order = [first], -1 if reverse else 1
    for time in range(len(sequences[0]))[::order]:
        states.append(advance(cell, states[-1], weight, [x[time] for x in sequences]))
    return stack([concatenate(state, -1) for state in states[::order]])


@functools.cache
def _template(cell: Cell, dtype: np.dtype) -> Template:
    """It is made of ops on single numbers, and so serves any shape."""
    return capture(cell.__call__, *[Spec((), dtype)] * (cell.inputs + cell.state + cell.product))


def _step(cell: Cell, matrix: Any, state: Any, *inputs: Any) -> list[Any]:
    width = state.shape[1] // cell.state
    arrays = (*inputs, state, (state[:, : len(matrix)] @ matrix).copy())
    parts = [x[:, start : start + width] for x in arrays for start in range(0, x.shape[1], width)]
    results = _template(cell, state.dtype).forward(*parts)
    fading = isinstance(cell.function, Cell) and state.dtype == np.float32
    return [np.where(abs(x) < VANISHED, 0, x) for x in results] if fading else results


def _in_order(step: Callable[..., list[Any]], matrix: Any, sequences: Sequence[Any], targets: Sequence[Any]) -> None:
    """At each time, `step(matrix, *sequences)` gives the values of the targets. The compiler's symbols have a loop."""
    if not isinstance(matrix, np.ndarray):
        return matrix.tracer.recur(step, matrix, sequences, targets)
    for time in range(len(targets[0])):
        for target, values in zip(targets, step(matrix, *(x[time] for x in sequences)), strict=True):
            target[time] = values


def _forward(first: Any, weight: Any, *sequences: Any, cell: Cell, reverse: bool) -> Any:
    states, order = np.empty_like(first, shape=(len(sequences[0]) + 1, *first.shape)), -1 if reverse else 1
    timed = states[::order]
    timed[0] = first
    sources = [timed[:-1], *(x[::order] for x in sequences)]
    _in_order(functools.partial(_step, cell), weight.T, sources, np.split(timed[1:], cell.state, -1))
    return states


def _rule(
    g: Tensor, y: Tensor, first: Tensor, weight: Tensor, *sequences: Tensor, cell: Cell, reverse: bool
) -> list[Tensor]:
    earlier, later, start = (slice(1, None), slice(-1), -1) if reverse else (slice(-1), slice(1, None), 0)
    (made, fed), width, back = weight.shape, first.shape[1], cell.derivative()
    before, nothing = y[earlier], np.zeros((len(first), back.state * width // cell.state), y.dtype)
    taken = g[later], *sequences, before, tensordot(before[..., :fed], weight, (2, 1))
    found = scan(nothing, weight.T, *taken, cell=back, reverse=not reverse)[earlier]
    ends = [*itertools.accumulate([made, width, *(x.shape[2] for x in sequences)])]
    of_product, of_state, *of_sequences = split_at(found, ends[:-1], -1)
    direct = g[start] + of_state[start]
    of_first = concatenate([direct[:, :fed] + of_product[start] @ weight, direct[:, fed:]], 1)
    return [of_first, tensordot(of_product, before[..., :fed], ((0, 1), (0, 1))), *of_sequences]


# (the first state (N, S), weights (P, F), *inputs (T, N, ·)) → all states (T + 1, N, S), the first at its end of time
scan: Joint = Joint(
    "scan", _forward, _rule, shape=lambda first, weight, x, *others, **settings: (x[0] + 1, *first), mixes="time"
)
