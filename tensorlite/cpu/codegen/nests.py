"""The nest of loops around a loop's stores. The last axis goes by a register at a time, and no lane is masked.

A sum along that axis is kept in 16 lanes whatever the CPU's registers hold, so its order is the same everywhere.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from tensorlite.cpu.codegen.llvm_ir import I1, IrWriter, Lanes, LoopIndices, Value, register, whole
from tensorlite.cpu.runtime.kernels import LANES
from tensorlite.loops import ON_FLOAT32, Axis, Expr, Loop, Store, constant

LOGICAL_LANES = 16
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
    """The first axis has as many points as the kernel's first number says, but for a tail within 16."""
    stops: list[Value | int] = [w.numbers[0], *loop.shape[1:]]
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
            for pieces in _turns(w, loop, stops[-1], LOGICAL_LANES * (2 if _light(loop) else 1)):
                _reduce_columns(w, loop, reductions, outer, inner, stops[inner], pieces)


def fixed_shape(loop: Loop) -> tuple[int, ...]:
    """What `write_nest` uses of the shape. Loops that agree in this share a kernel, whatever their batch size."""
    first, *others = loop.shape
    if others and (loop.pinned() or _transposed_axis(loop) != 0):
        return (2, *others)
    return (min(first, LOGICAL_LANES + first % LOGICAL_LANES), *others)


def unit(loop: Loop) -> int:
    """So many points of the first axis can run by themselves, to the same result as in one run; 0 if none can."""
    for target, _, how, _ in loop.stores:
        first, *others = map(abs, target.detail.strides)
        span = sum((size - 1) * stride for size, stride in zip(loop.shape[1:], others, strict=True))
        reach = max(abs(store.target.detail.offset - target.detail.offset) for store in loop.stores)
        if not first or target.arguments or (how == "scatter" and span + reach >= first):
            return 0
    if any(view.memory is None and view.strides[0] for view in loop.views()):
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


def _light(loop: Loop) -> bool:
    """Whether a single sum is all that it does, and would wait for its own additions."""
    return len(loop.stores) == 1 and not _is_costly(loop)


def _turns(w: IrWriter, loop: Loop, stop: Value | int, step: int) -> Iterator[list[Piece]]:
    """The registers of a turn along the last axis, given within their loop; and then those of the tail."""
    tail = loop.shape[-1] % step
    end = stop - tail if isinstance(stop, int) else w.b.and_(stop, whole(-step))
    if loop.shape[-1] >= step:
        with w.loop(end, step) as start:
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


def _reduce_columns(
    w: IrWriter,
    loop: Loop,
    reductions: list[Store],
    outer: LoopIndices,
    inner: int,
    stop: Value | int,
    pieces: list[Piece],
) -> None:
    """Each lane has its own target, and takes the values along the axis `inner` in order."""
    ends = [Lanes(w, [*outer, start], width) for start, width, _ in pieces]
    totals = [[w.variable(end[_neutral(store)]) for store in reductions] for end in ends]
    with w.loop(stop) as index:
        for (start, width, _), own in zip(pieces, totals, strict=True):
            lanes = Lanes(w, [*outer[:inner], index, *outer[inner + 1 :], start], width)
            for store, total in zip(reductions, own, strict=True):
                w.b.store(lanes.combine(str(store.combine), w.b.load(total), store.value), total)
            _store(lanes, loop.stores)
    for end, own in zip(ends, totals, strict=True):
        for store, total in zip(reductions, own, strict=True):
            _deliver(end, loop, store, w.b.load(total))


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
    """Squares of a register's size, each turned by swapping every bit of a row's number with that of a lane's."""
    (target, source, _, _), turned = loop.stores[0], loop._replace(shape=(loop.shape[across],))
    with w.loops([1 if axis == across else stop for axis, stop in enumerate(stops[:-1])]) as outer:
        for ((row, height, _),) in _turns(w, turned, stops[across], LANES):
            for ((column, width, _),) in _turns(w, loop, stops[-1], LANES):
                corner = [*outer[:across], row, *outer[across + 1 :], column]
                reading, writing = w.place(source, corner), w.place(target, corner)
                rows = [w.read(w.after(reading, i * source.detail.strides[-1]), height) for i in range(width)]
                rows += [rows[0]] * (LANES - width)
                for bit in (1 << power for power in range(LANES.bit_length() - 1)):
                    orders = [[i & ~bit | side | (LANES if i & bit else 0) for i in range(LANES)] for side in (0, bit)]
                    rows = [w.shuffle(rows[i & ~bit], orders[bool(i & bit)], rows[i | bit]) for i in range(LANES)]
                for i in range(height):
                    w.write(w.after(writing, i * target.detail.strides[across]), rows[i], width)
