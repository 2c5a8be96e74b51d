"""How a function's results depend on the samples of a batch, and so whether the batch may be cut.

This is proved, never guessed from values. The function is traced at two batch sizes. The two graphs must be the same
but for one axis of each value, which grows with the batch, and no op may act along that axis. What is not proved counts
as mixed, and is computed on the whole batch: that is always right, and at worst slower.
"""

import math
import pickle
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.arithmetic import divide, multiply
from tensorlite.autograd.ops.indexing import gather_op
from tensorlite.autograd.ops.shapes import broadcast_op
from tensorlite.autograd.primitive import Primitive, traits
from tensorlite.axes import Shape
from tensorlite.graph.capture import Placeholder, Tape

NORMS, SUMMARIES = ("batch",), ("batch", "reduced")  # for `pooling`: values of `Primitive.mixes`


class Whole(Enum):
    FIXED = auto()  # does not depend on the batch
    MEAN = auto()  # a mean over the samples, scaled and shifted by what is fixed


class Rows(NamedTuple):
    """Each element depends on one sample. Along `axis` the samples take turns, with `run` elements each."""

    axis: int = 0
    run: int = 1

    def join(self, parts: Sequence[np.ndarray], counts: Sequence[int]) -> np.ndarray:
        """The value for all samples, from its values for so many at a time."""
        if len(parts) == 1:
            return parts[0]
        before, after = parts[0].shape[: self.axis], parts[0].shape[self.axis + 1 :]
        turns = parts[0].shape[self.axis] // (counts[0] * self.run)
        opened = [part.reshape(*before, turns, n * self.run, *after) for part, n in zip(parts, counts, strict=True)]
        return np.concatenate(opened, self.axis + 1).reshape(*before, turns * sum(counts) * self.run, *after)


class Mixed(NamedTuple):
    reason: str


Kind = Whole | Rows | Mixed
BY_SIZE = Mixed("what is computed depends on the size of the batch")


def spread(shape: Shape, other: Shape, sizes: Sequence[int]) -> Kind:
    """What a value's shapes for two sizes of batch show by themselves, if its samples lie one after another."""
    if shape == other:
        return Whole.FIXED
    axes = [axis for axis, pair in enumerate(zip(shape, other, strict=False)) if pair[0] != pair[1]]
    if len(shape) != len(other) or len(axes) > 1:
        return BY_SIZE
    run = shape[axes[0]] // sizes[0]
    return Rows(axes[0], run) if (shape[axes[0]], other[axes[0]]) == (run * sizes[0], run * sizes[1]) else BY_SIZE


def kinds(tapes: Sequence[Tape], sizes: Sequence[int], pooling: Collection[str] = ()) -> list[Kind]:
    """The kind of each output of a function that was traced on two batches, whose arguments are batch-major.

    What ops of the kinds in `pooling` sum up over all samples, such as batch norm's statistics, passes for fixed.
    """
    first, second = tapes
    if [y.op and y.op.name for y in first.computed] != [y.op and y.op.name for y in second.computed]:
        return [BY_SIZE] * len(first.outputs)
    flow = _Flow(sizes, pooling)
    for x, twin in zip(first.inputs, second.inputs, strict=True):
        flow.known[x] = twin, spread(x.shape, twin.shape, sizes)
    for y, twin in zip(first.computed, second.computed, strict=True):
        flow.known[y] = twin, flow.result(y, twin)
    return list(map(flow.kind, first.outputs, second.outputs))


class _Flow:
    """Follows the samples through a graph. Each tensor has a twin in the graph for the other size."""

    def __init__(self, sizes: Sequence[int], pooling: Collection[str]) -> None:
        self.sizes, self.pooling = sizes, pooling
        self.known: dict[Tensor, tuple[Tensor, Kind]] = {}

    def kind(self, x: Tensor, twin: Tensor) -> Kind:
        if x in self.known:
            return self.known[x][1] if self.known[x][0] is twin else BY_SIZE
        if x is twin:
            return Whole.FIXED
        kind = spread(x.shape, twin.shape, self.sizes)
        if isinstance(kind, Mixed) or x.requires_grad or isinstance(twin, Placeholder) or isinstance(x, Placeholder):
            return BY_SIZE
        one = x.array.take([0], kind.axis) if isinstance(kind, Rows) else x.array  # such as a first state of zeros
        alike = all(np.array_equal(y.array, np.broadcast_to(one, y.shape), equal_nan=True) for y in (x, twin))
        return kind if alike else BY_SIZE

    def result(self, y: Tensor, twin: Tensor) -> Kind:
        assert y.op
        op, shown = traits(y.op), spread(y.shape, twin.shape, self.sizes)
        if len(y.inputs) != len(twin.inputs):
            return BY_SIZE
        given = list(map(self.kind, y.inputs, twin.inputs))
        if op is gather_op:
            given = self._by_position(y, twin, given)
        if mixed := next((kind for kind in given if isinstance(kind, Mixed)), None):
            return mixed
        where = f"{y.op.name}{f' at {y.line}' if isinstance(y, Placeholder) and y.line else ''}"
        if not y.op.built_in:
            return Mixed(f"samples may meet in your own op {where}")
        if _settings(y) != _settings(twin):
            return Mixed(f"{where} depends on the size of the batch")
        if op.draws and not self.pooling and shown != Rows():
            return Mixed(f"{where} draws for something else than a row a sample")  # a draw goes by its row in the batch
        return self._passed(op, y, given, shown) or Mixed(f"samples meet in {where}")

    def _passed(self, op: Primitive, y: Tensor, given: list[Kind], shown: Kind) -> Kind | None:
        rows = [kind for kind in given if isinstance(kind, Rows)]
        if Whole.MEAN in given:
            scaled = (op is multiply and Whole.FIXED in given) or (op is divide and given[1] is Whole.FIXED)
            return Whole.MEAN if not rows and y.dtype.kind == "f" and (scaled or op.linear) else None
        if not rows:
            return shown if shown is Whole.FIXED or op is broadcast_op or op.draws else None
        if shown is Whole.FIXED and op.mixes in self.pooling:
            return shown
        if shown is Whole.FIXED and op.name == "mean":
            return Whole.MEAN
        if not isinstance(shown, Rows) or len({kind.run for kind in rows}) > 1:
            return None
        if op.name == "reshape":
            behind = rows[0].run * math.prod(y.inputs[0].shape[rows[0].axis + 1 :])
            run, rest = divmod(behind, math.prod(y.shape[shown.axis + 1 :]) or 1)
            return Rows(shown.axis, run) if run and not rest and not shown.run % run else None
        return Rows(shown.axis, rows[0].run) if self._keeps_rows(op, y, given, shown) else None

    def _keeps_rows(self, op: Primitive, y: Tensor, given: list[Kind], shown: Rows) -> bool:
        first = given[0]
        if op.mixes in ("resized", "reduced"):  # which the shapes would show
            return True
        if op.mixes == "axis":
            axes, pairs = np.array(y.settings["axis"], ndmin=1), zip(given, y.inputs, strict=True)
            return not any(isinstance(kind, Rows) and kind.axis in axes % x.ndim for kind, x in pairs)
        if op.mixes == "time":
            pairs = zip(given, y.inputs, strict=True)
            return given[1] is Whole.FIXED and all(
                kind.axis == x.ndim - 2 for kind, x in pairs if isinstance(kind, Rows)
            )
        if op.mixes == "features" or op.mixes in self.pooling:
            return isinstance(first, Rows) and first.axis == shown.axis == 0 and set(given[1:]) <= {Whole.FIXED}
        if op is gather_op:
            return not isinstance(first, Rows) or _part(y.settings["key"], y.inputs[0].ndim, first.axis)[0] is None
        if op.mixes == "key" and set(given[len(op.rules) :]) <= {Whole.FIXED}:
            return _part(y.settings["key"], y.ndim, shown.axis)[0] is None
        return False

    def _by_position(self, y: Tensor, twin: Tensor, given: list[Kind]) -> list[Kind]:
        """`x[arange(len(x)), labels]` takes from each sample its own, as a look-up in a fixed table would."""
        first = given[0]
        if not isinstance(first, Rows) or y.inputs[0].shape[first.axis] != self.sizes[0]:
            return given
        part, arrays_before = _part(y.settings["key"], y.inputs[0].ndim, first.axis)
        if not isinstance(part, str):
            return given
        pair = zip((y.inputs[at := 1 + arrays_before], twin.inputs[at]), self.sizes, strict=True)
        if all(not isinstance(x, Placeholder) and np.array_equal(x.array, np.arange(size)) for x, size in pair):
            return [Whole.FIXED, *given[1:at], Rows(), *given[at + 1 :]]
        return given


def _settings(y: Tensor) -> bytes:
    """Those that the result's shape does not tell."""
    return pickle.dumps({name: value for name, value in y.settings.items() if name != "shape"})


def _part(key: tuple[Any, ...], ndim: int, axis: int) -> tuple[Any, int]:
    """The part of an index that applies to an axis, or None if it takes all; and how many index arrays come before."""
    spans = [0 if part is None or part is ... else part.ndim if isinstance(part, np.ndarray) else 1 for part in key]
    end = arrays = 0
    for part, span in zip(key, spans, strict=True):
        if (end := end + (ndim - sum(spans) if part is ... else span)) > axis:
            return None if part is ... or (isinstance(part, slice) and part == slice(None)) else part, arrays
        arrays += isinstance(part, str)
    return None, arrays
