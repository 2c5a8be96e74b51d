"""The nest of loops around a loop's stores. The last axis goes by a register at a time, and no lane is masked.

A sum along that axis is kept in 16 lanes whatever the CPU's registers hold, so its order is the same everywhere.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import numpy as np

from tensorlite.axes import Shape
from tensorlite.cpu.codegen.llvm_ir import I1, Arguments, IrWriter, Lanes, LoopIndices, Value, element, register, whole
from tensorlite.cpu.runtime.kernels import LANES
from tensorlite.loops import ON_FLOAT32, Axis, Expr, Loop, Store, constant

LOGICAL_LANES = 16
STRIP = 1024  # columns that are summed at a time
Piece = tuple[Value | int, int, int]  # where a register's points start, how many they are, and its first logical lane


def arranged(loop: Loop) -> Loop:
    """The loop with the axis last that is cheapest to vectorise, unless the order of its axes decides a sum's."""
    if not loop.shape:
        return loop.moved([Axis(1, None)])
    if loop.pinned():
        return loop
    loop = loop.tidy()
    views = [view for view in loop.views() if view.memory is not None]

    def cost(axis: int) -> float:
        registers = -(-loop.shape[axis] // LANES)
        apart = sum(view.strides[axis] not in (0, 1) for view in views)
        return (registers * (2 + len(views)) + apart * loop.shape[axis] + 2) / loop.shape[axis]

    last = len(loop.shape) - 1
    best = last if loop.shape[last] >= LANES else min(reversed(range(len(loop.shape))), key=cost)
    order = [axis for axis in range(len(loop.shape)) if axis != best] + [best]
    return loop.moved([Axis(loop.shape[axis], axis) for axis in order])


def write_nest(w: IrWriter, loop: Loop) -> None:
    """Its sizes are as `general_shape` gives them."""
    stops = [*map(w.number, loop.shape)]
    reductions, last = [store for store in loop.stores if store.how == "reduce"], len(loop.shape) - 1
    if not reductions and (across := _transposed_axis(loop)) is not None:
        _transpose(w, loop, across, stops)
    elif not reductions:
        scatters = (
            loop.stores[0].how == "scatter" and not loop.block
        )  # taps may overlap, so all 16 lanes take each in turn
        size = 1 if scatters else loop.block or len(loop.stores)
        with w.loops(stops[:-1]) as outer:
            for pieces in _turns(w, loop, stops[-1], LANES if _is_costly(loop) and not scatters else LOGICAL_LANES):
                registers = [Lanes(w, [*outer, start], width) for start, width, _ in pieces]
                for first, lanes in itertools.product(range(0, len(loop.stores), size), registers):
                    _store(lanes, loop.stores[first : first + size])
                    lanes.known = lanes.known if scatters else {}
    elif loop.pinned() == [last]:
        with w.loops(stops[:-1]) as outer:
            _reduce_row(w, loop, reductions, outer, stops[-1])
    else:
        (inner,) = loop.pinned()
        with w.loops([1 if axis == inner else stop for axis, stop in enumerate(stops[:-1])]) as outer:
            _reduce_columns(w, loop, reductions, outer, stops)


def general_shape(loop: Loop, arguments: Arguments) -> Shape:
    """The first size as the first argument, and the others as further ones. Only a register's tail shapes the code."""
    across, last = None if loop.pinned() else _transposed_axis(loop), len(loop.shape) - 1

    def general(axis: int, size: int) -> int:
        if axis in (across, last):
            return (
                size
                if axis and size < LOGICAL_LANES
                else arguments.own(size, min(size, LOGICAL_LANES + size % LOGICAL_LANES))
            )
        return arguments(size) if axis else arguments.own(size)

    return tuple(itertools.starmap(general, enumerate(loop.shape)))


def unit(loop: Loop) -> int:
    """So many points of the first axis can run by themselves, to the same result as in one run; 0 if none can."""
    for target, _, how, _ in loop.stores:
        first, *others = map(abs, target.detail.strides)
        span = sum((size - 1) * stride for size, stride in zip(loop.shape[1:], others, strict=True))
        reach = max(abs(store.target.detail.offset - target.detail.offset) for store in loop.stores)
        if not first or target.arguments or (how == "scatter" and span + reach >= first):
            return 0
    return LOGICAL_LANES if len(loop.shape) == 1 or (not loop.pinned() and _transposed_axis(loop) == 0) else 1


def operations(loop: Loop) -> int:
    """Roughly how many instructions a register of points takes."""
    pending, seen = [store.value for store in loop.stores], set()
    while pending:
        seen.add(expr := pending.pop())
        pending += [argument for argument in expr.arguments if argument not in seen]
    return len(loop.stores) + sum(40 if expr.op in ON_FLOAT32 else 1 for expr in seen)


def _is_costly(loop: Loop) -> bool:
    """Whether a turn is so long that a second register in it would only take longer to compile."""
    return operations(loop) > 40


def _turns(w: IrWriter, loop: Loop, stop: Value | int, step: int, may_be_empty: bool = False) -> Iterator[list[Piece]]:
    """The registers of a turn along the last axis, given within their loop; and then those of the tail."""
    tail = loop.shape[-1] % step
    end = stop - tail if isinstance(stop, int) else w.b.and_(stop, whole(-step))
    if loop.shape[-1] >= step:
        with w.if_short(0, end) if may_be_empty else nullcontext(), w.loop(end, step) as start:
            yield [(w.plus(start, lane), LANES, lane) for lane in range(0, step, LANES)]
    if tail:
        with w.if_short(end, stop):
            yield [(w.plus(end, lane), min(LANES, tail - lane), lane) for lane in range(0, tail, LANES)]


def _store(lanes: Lanes, stores: Sequence[Store]) -> None:
    for target, values in [(store.target, lanes[store.value]) for store in stores if store.how == "set"]:
        lanes.store(target, values)
    for store in stores:
        if store.how == "scatter":
            lanes.scatter(store.target, store.value)


def _neutral(store: Store) -> Expr:
    dtype = store.value.dtype
    least, most = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return constant({"add": 0, "multiply": 1, "maximum": least, "minimum": most}[str(store.combine)], dtype)


def _merge(lanes: Lanes, store: Store, a: Value, b: Value) -> Value:
    lanes.known[held := Expr("held", store.value.dtype, (), object())] = b
    return lanes.combine(str(store.combine), a, held)


def _deliver(lanes: Lanes, loop: Loop, store: Store, total: Value) -> None:
    """Store a partial result, combined with those before it unless it is its target's first."""
    earlier = [axis for axis, stride in enumerate(store.target.detail.strides) if not stride][:-1]
    if earlier:
        first = lanes.writer.all_zero([lanes.position[axis] for axis in earlier])
        before = lanes.writer.b.select(first, lanes[_neutral(store)], lanes.load(store.target))
        total = _merge(lanes, store, before, total)
    lanes.store(store.target, total)


def _reduce_columns(w: IrWriter, loop: Loop, reductions: list[Store], outer: LoopIndices, stops: LoopIndices) -> None:
    """Each column takes its values in order. Rows are read as they lie, so the sums wait on the stack."""
    (inner,), is_short = loop.pinned(), isinstance(stops[-1], int) and stops[-1] < LOGICAL_LANES
    rooms = [w.room(element(store.value.dtype), STRIP + LANES) for store in reductions]
    with w.loop(stops[-1], STRIP) as first:
        span = w.least(STRIP, w.minus(stops[-1], first))

        def registers(row: LoopIndices) -> Iterator[tuple[Lanes, list[tuple[Store, Value]]]]:
            for ((start, width, _),) in _turns(w, loop, span, LANES, may_be_empty=not is_short):
                totals = [w.after(room, start) for room in rooms]
                yield Lanes(w, [*row, w.plus(first, start)], width), [*zip(reductions, totals, strict=True)]

        for lanes, totals in registers(outer):
            for store, total in totals:
                w.write(total, lanes[_neutral(store)])
        with w.loop(stops[inner]) as index:
            for lanes, totals in registers([*outer[:inner], index, *outer[inner + 1 :]]):
                for store, total in totals:
                    w.write(total, lanes.combine(str(store.combine), w.read(total), store.value))
                _store(lanes, loop.stores)
        for lanes, totals in registers(outer):
            for store, total in totals:
                _deliver(lanes, loop, store, w.read(total))


def _reduce_row(w: IrWriter, loop: Loop, reductions: list[Store], outer: LoopIndices, stop: Value | int) -> None:
    """Point i goes to logical lane i mod 16. Then the upper half of the lanes joins the lower, four times over."""
    end = Lanes(w, [*outer, 0], 1)
    totals = [[w.variable(end[_neutral(store)]) for _ in range(LOGICAL_LANES // LANES)] for store in reductions]
    for pieces in _turns(w, loop, stop, LOGICAL_LANES):
        for start, width, lane in pieces:
            lanes, used = (
                Lanes(w, [*outer, start], width),
                register(np.dtype(bool))([I1(i < width) for i in range(LANES)]),
            )
            for store, own in zip(reductions, totals, strict=True):
                before = w.b.load(own[lane // LANES])
                w.b.store(
                    w.b.select(used, lanes.combine(str(store.combine), before, store.value), before), own[lane // LANES]
                )
            _store(lanes, loop.stores)
    for store, own in zip(reductions, totals, strict=True):
        parts = [w.b.load(total) for total in own]
        while half := len(parts) // 2:
            parts = [_merge(end, store, a, b) for a, b in zip(parts[:half], parts[half:], strict=True)]
        (total,) = parts
        for half in (LANES >> shift for shift in range(1, LANES.bit_length())):
            total = _merge(end, store, total, w.shuffle(total, [lane ^ half for lane in range(LANES)]))
        _deliver(end, loop, store, total)


def _transposed_axis(loop: Loop) -> int | None:
    """If the loop only copies floats, from a source that runs along another axis than the last: that axis."""
    target, source, how, _ = loop.stores[0]
    if len(loop.stores) > 1 or how != "set" or source.op != "load" or source.arguments or target.arguments:
        return None
    strides = source.detail.strides
    suits = source.dtype == np.float32 and target.detail.strides[-1] == 1 and strides[-1] > 1 and 1 in strides
    return strides.index(1) if suits and loop.shape[strides.index(1)] >= 4 else None


def _transpose(w: IrWriter, loop: Loop, across: int, stops: list[Value | int]) -> None:
    """By squares of a register's size."""
    (target, source, _, _), turned = loop.stores[0], loop._replace(shape=(loop.shape[across],))
    with w.loops([1 if axis == across else stop for axis, stop in enumerate(stops[:-1])]) as outer:
        for ((row, height, _),) in _turns(w, turned, stops[across], LANES):
            for ((column, width, _),) in _turns(w, loop, stops[-1], LANES):
                corner = [*outer[:across], row, *outer[across + 1 :], column]
                reading, writing = w.place(source, corner), w.place(target, corner)
                down, over = source.detail.strides[-1], target.detail.strides[across]
                rows = [w.read(w.after(reading, w.offset([down], [i])), height) for i in range(width)]
                for i, values in enumerate(w.transposed(rows + rows[:1] * (LANES - width))[:height]):
                    w.write(w.after(writing, w.offset([over], [i])), values, width)
