"""Writing one kernel's LLVM IR: its entry, counted loops, and expressions on one register's lanes at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from tensorlite.cpu.codegen.maths import FUNCTIONS
from tensorlite.cpu.runtime.kernels import LANES
from tensorlite.loops import Expr, View

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
Value = Any  # one of llvmlite's
LoopIndices = Sequence[Value | int]  # an index for each axis

COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
INSTRUCTIONS = {
    "f": {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "term": "fmul", "divide": "fdiv", "negative": "fneg"},
    "i": {
        "add": "add", "subtract": "sub", "multiply": "mul", "term": "mul", "negative": "neg", "invert": "not_",
        "bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor", "left_shift": "shl", "right_shift": "ashr",
    },
}  # fmt: skip
INTRINSICS = {"absolute": "fabs", "fma": "fmuladd"}  # the others have NumPy's names


def element(dtype: np.dtype) -> ir.Type:
    """The type in memory; in a register a boolean is one bit."""
    return {"f": ir.FloatType(), "d": ir.DoubleType()}.get(dtype.char) or ir.IntType(8 * dtype.itemsize)


def register(dtype: np.dtype) -> ir.Type:
    return ir.VectorType(I1 if dtype.kind == "b" else element(dtype), LANES)


class Argument(int):
    """A size or a stride that a kernel is given as its number `position`. As an int it is one of its kind."""

    position: int

    def __new__(cls, example: int, position: int) -> Self:
        (self := super().__new__(cls, example)).position = position
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Argument) and (int(self), self.position) == (int(other), other.position)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((int(self), self.position))

    def __repr__(self) -> str:
        return f"{int(self)}@{self.position}"


class Arguments(list[int]):
    """The numbers of one call."""

    def __init__(self) -> None:
        self._shared: dict[int, Argument] = {}

    def own(self, value: int, example: int = 2) -> Argument:
        self.append(value)
        return Argument(example, len(self) - 1)

    def __call__(self, value: int) -> int:
        """Equal values share an argument, but 0 and 1 shape the code."""
        if value not in self._shared and value not in (0, 1):
            self._shared[value] = self.own(value)
        return self._shared.get(value, value)


class IrWriter:
    """A kernel has the entry of all kernels. Its row of words holds so many `pointers`, and then its `numbers`."""

    def __init__(self, name: str, pointers: int, numbers: int) -> None:
        self.module = ir.Module(name)
        entry = ir.Function(self.module, ir.FunctionType(I32, [I64.as_pointer()] * 3), name)
        entry.attributes.add("nounwind")
        self.b = b = ir.IRBuilder(entry.append_basic_block())
        words = [b.load(b.gep(entry.args[2], [I32(i)])) for i in range(pointers + numbers)]
        self.pointers, self.numbers = [b.inttoptr(word, I8.as_pointer()) for word in words[:pointers]], words[pointers:]

    def finish(self) -> str:
        self.b.ret(I32(0))
        return str(self.module)

    # Loops and places

    def number(self, given: Value | int) -> Value | int:
        return self.numbers[given.position] if isinstance(given, Argument) else given

    @contextmanager
    def loop(self, stop: Value | int, step: Value | int = 1) -> Iterator[Value | int]:
        """Count from 0; there is always a first turn."""
        if isinstance(stop, int) and isinstance(step, int) and stop <= step:
            yield 0
            return
        b, before, start = self.b, self.b.block, self.b.append_basic_block()
        b.branch(start)
        b.position_at_end(start)
        index = b.phi(I64)
        yield index
        following, after = b.add(index, whole(step), flags=["nsw"]), b.append_basic_block()
        index.add_incoming(I64(0), before)
        index.add_incoming(following, b.block)
        b.cbranch(b.icmp_signed("<", following, whole(stop)), start, after)
        b.position_at_end(after)

    @contextmanager
    def loops(self, stops: Sequence[Value | int]) -> Iterator[list[Value | int]]:
        with ExitStack() as stack:
            yield [stack.enter_context(self.loop(stop)) for stop in stops]

    def if_short(self, end: Value | int, stop: Value | int) -> AbstractContextManager[Any]:
        """A block for a tail. Only the last part of a shared call has one."""
        return nullcontext() if isinstance(stop, int) else self.b.if_then(self.below(end, stop))

    def variable(self, start: Value) -> Value:
        """A place that LLVM will keep in a register."""
        place = cgutils.alloca_once(self.b, start.type)
        self.b.store(start, place)
        return place

    def room(self, kind: ir.Type, count: int) -> Value:
        """An array on the stack."""
        place = cgutils.alloca_once(self.b, kind, count)
        place.align = 64
        return place

    def offset(self, strides: LoopIndices, position: LoopIndices, start: int = 0) -> Value | int:
        terms = [self.times(index, self.number(stride)) for index, stride in zip(position, strides, strict=True)]
        fixed = start + sum(term for term in terms if isinstance(term, int))
        return self.plus(functools.reduce(self.plus, (term for term in terms if not isinstance(term, int)), 0), fixed)

    def times(self, a: Value | int, b: Value | int) -> Value | int:
        if isinstance(a, int):
            return a * b if isinstance(b, int) else self.times(b, a)
        return (0, a)[b] if isinstance(b, int) and b in (0, 1) else self.b.mul(a, whole(b), flags=["nsw"])

    def minus(self, a: Value | int, b: Value | int) -> Value | int:
        return self.plus(a, -b) if isinstance(b, int) else self.b.sub(whole(a), b, flags=["nsw"])

    def below(self, a: Value | int, b: Value | int) -> Value:
        return self.b.icmp_signed("<", whole(a), whole(b))

    def least(self, a: Value | int, b: Value | int) -> Value | int:
        known = isinstance(a, int) and isinstance(b, int)
        return min(a, b) if known else self.b.select(self.below(a, b), whole(a), whole(b))

    def plus(self, a: Value | int, b: Value | int) -> Value | int:
        if isinstance(a, int):
            return a + b if isinstance(b, int) else self.plus(b, a)
        return a if isinstance(b, int) and not b else self.b.add(a, whole(b), flags=["nsw"])

    def place(self, leaf: Expr, position: LoopIndices) -> Value:
        view: View = leaf.detail
        start = self.b.bitcast(self.pointers[view.memory], element(leaf.dtype).as_pointer())
        return self.after(start, self.offset(view.strides, position, view.offset))

    def after(self, place: Value, count: Value | int) -> Value:
        return place if isinstance(count, int) and not count else self.b.gep(place, [whole(count)])

    def all_zero(self, indices: LoopIndices) -> Value:
        result = I1(1)
        for index in indices:
            result = self.b.and_(result, self.b.icmp_signed("==", whole(index), I64(0)))
        return result

    # Registers

    def shuffle(self, a: Value, lanes: Sequence[int], b: Value | None = None) -> Value:
        """Pick lanes of `a`, and behind them those of `b`, or zeros."""
        order = ir.VectorType(I32, len(lanes))(list(lanes))
        return self.b.shuffle_vector(a, ir.Constant(a.type, None) if b is None else b, order)

    def splat(self, scalar: Value) -> Value:
        empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
        return self.shuffle(self.b.insert_element(empty, scalar, I32(0)), [0] * LANES)

    def read(self, place: Value, width: int = LANES, spare: int | None = None) -> Value:
        """`width` neighbours. The other lanes touch no memory: they repeat the lane `spare`, or are 0.

        What may be divided needs a `spare`: LLVM takes 0 / 0 for 0 there, and drops the mask that hides those lanes.
        """
        kind = ir.VectorType(place.type.pointee, width)
        values = self.b.load(self.b.bitcast(place, kind.as_pointer()), align=1)
        lanes = [*range(width), *[width if spare is None else spare] * (LANES - width)]
        return values if width == LANES else self.shuffle(values, lanes)

    def write(self, place: Value, values: Value, width: int = LANES, first: int = 0) -> None:
        """Store lanes `first` to `first + width`."""
        values = values if width == LANES else self.shuffle(values, range(first, first + width))
        self.b.store(values, self.b.bitcast(place, values.type.as_pointer()), align=1)

    def prefetch(self, place: Value) -> None:
        """Into the second cache. The place need not be valid."""
        signature = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(self.module, signature, "llvm.prefetch.p0")
        self.b.call(function, [self.b.bitcast(place, I8.as_pointer()), I32(0), I32(2), I32(1)])

    def transposed(self, rows: list[Value]) -> list[Value]:
        """A square of registers, turned by swapping every bit of a row's number with that of a lane's."""
        for bit in (1 << power for power in range(LANES.bit_length() - 1)):
            orders = [[i & ~bit | side | (LANES if i & bit else 0) for i in range(LANES)] for side in (0, bit)]
            rows = [self.shuffle(rows[i & ~bit], orders[bool(i & bit)], rows[i | bit]) for i in range(LANES)]
        return rows

    def intrinsic(self, name: str, *arguments: Value, result: ir.Type | None = None) -> Value:
        kinds = [*([result] if result else []), arguments[0].type]
        suffix = ".".join(f"v{kind.count}{kind.element.intrinsic_name}" for kind in kinds)
        signature = ir.FunctionType(kinds[0], [argument.type for argument in arguments])
        return self.b.call(cgutils.get_or_insert_function(self.module, signature, f"llvm.{name}.{suffix}"), arguments)

    def operate(self, op: str, dtype: np.dtype, *given: Value) -> Value:
        """One instruction on registers of `dtype`."""
        b, kind = self.b, dtype.kind
        if op in COMPARISONS:
            floats = b.fcmp_unordered if op == "not_equal" else b.fcmp_ordered
            return {"f": floats, "i": b.icmp_signed}.get(kind, b.icmp_unsigned)(COMPARISONS[op], *given)
        if name := INSTRUCTIONS["f" if kind == "f" else "i"].get(op):
            return getattr(b, "lshr" if (name, kind) == ("ashr", "u") else name)(*given)
        if kind != "f":
            return b.select(self.operate("less", dtype, *given, given[0].type(None)), b.neg(*given), *given)
        return self.intrinsic(INTRINSICS.get(op, op), *given)

    def cast(self, values: Value, old: np.dtype, new: np.dtype) -> Value:
        b, kind = self.b, register(new)
        if new.kind == "b":
            return self.operate("not_equal", old, values, values.type(None))
        if new.kind == "f":
            floats = b.fpext if new.itemsize > old.itemsize else b.fptrunc
            return {"f": floats, "i": b.sitofp}.get(old.kind, b.uitofp)(values, kind)
        if old.kind == "f":  # what does not fit is undefined in NumPy too, but it must be some number
            return self.intrinsic("fptosi.sat" if new.kind == "i" else "fptoui.sat", values, result=kind)
        grow = b.sext if old.kind == "i" else b.zext
        return (grow if old.kind == "b" or new.itemsize > old.itemsize else b.trunc)(values, kind)


class Lanes:
    """The values of expressions at `width` neighbouring points along a loop's last axis, from `position` on."""

    def __init__(self, writer: IrWriter, position: LoopIndices, width: int) -> None:
        self.writer, self.position, self.width = writer, position, width
        self.known: dict[Expr, Value] = {}

    def __getitem__(self, expr: Expr) -> Value:
        if expr not in self.known:
            self.known[expr] = self._compute(expr)
        return self.known[expr]

    def _compute(self, expr: Expr) -> Value:
        w, op, dtype = self.writer, expr.op, expr.dtype
        if op == "load":
            return self.load(expr)
        if op == "constant":
            return w.splat(register(dtype).element(expr.value.item()))
        if op == "number":
            return w.splat(
                w.b.bitcast(w.b.trunc(w.numbers[expr.detail], ir.IntType(8 * dtype.itemsize)), element(dtype))
            )
        if op in FUNCTIONS:
            return self[FUNCTIONS[op](*expr.arguments)]
        given, old = [self[argument] for argument in expr.arguments], expr.arguments[0].dtype
        special: dict[str, Callable[[], Value]] = {
            "where": lambda: w.b.select(*given),
            "view": lambda: w.b.bitcast(given[0], register(dtype)),
            "cast": lambda: w.cast(given[0], old, dtype),
        }
        return special[op]() if op in special else w.operate(op, old, *given)

    def combine(self, store_combine: str, total: Value, value: Expr) -> Value:
        """`total` with one more value."""
        self.known[held := Expr("held", value.dtype, (), object())] = total
        if value.op == "term" and value.dtype.kind == "f" and store_combine == "add":
            return self[Expr("fma", value.dtype, (*value.arguments, held))]
        return self[Expr(store_combine, value.dtype, (held, value))]

    def places(self, leaf: Expr) -> list[Value] | tuple[Value, int]:
        """The place of each lane; or, if they are evenly spaced, the first and the stride."""
        w, stride = self.writer, leaf.detail.strides[-1]
        first = w.place(leaf, self.position)
        if not leaf.arguments:
            return first, stride
        (index,) = leaf.arguments
        if not any(part.detail.strides[-1] for part in index.loads):
            return w.after(first, w.b.extract_element(self[index], I32(0))), stride
        offsets = (
            w.offset([1, stride], [w.b.extract_element(self[index], I32(lane)), lane]) for lane in range(self.width)
        )
        return [w.after(first, offset) for offset in offsets]

    def _each(self, places: list[Value] | tuple[Value, int]) -> list[Value]:
        if isinstance(places, list):
            return places
        return [self.writer.after(places[0], self.writer.offset(places[1:], [lane])) for lane in range(self.width)]

    def load(self, leaf: Expr) -> Value:
        w, view = self.writer, leaf.detail
        if view.memory is None:
            first = w.b.trunc(
                whole(w.plus(w.offset(view.strides, self.position), w.number(view.offset))), element(leaf.dtype)
            )
            return w.b.add(w.splat(first), register(leaf.dtype)([lane * view.strides[-1] for lane in range(LANES)]))
        places = self.places(leaf)
        if isinstance(places, tuple) and places[1] in (0, 1):
            values = w.read(places[0], self.width, spare=0) if places[1] else w.splat(w.b.load(places[0], align=1))
        else:
            first, *others = (w.b.load(place, align=1) for place in self._each(places))
            values = w.splat(first)
            for lane, scalar in enumerate(others, 1):
                values = w.b.insert_element(values, scalar, I32(lane))
        return w.b.icmp_unsigned("!=", values, values.type(None)) if leaf.dtype.kind == "b" else values

    def store(self, leaf: Expr, values: Value) -> None:
        w, places = self.writer, self.places(leaf)
        values = w.b.zext(values, ir.VectorType(I8, LANES)) if leaf.dtype.kind == "b" else values
        if isinstance(places, tuple) and places[1] == 1:
            w.write(places[0], values, self.width)
        else:
            for lane, place in enumerate(self._each(places)):
                w.b.store(w.b.extract_element(values, I32(lane)), place, align=1)

    def scatter(self, leaf: Expr, value: Expr) -> None:
        """Add to the targets. Lanes that may have the same one take turns."""
        w, places = self.writer, self.places(leaf)
        if isinstance(places, tuple) and places[1]:
            self.store(leaf, self.combine("add", self.load(leaf), value))
            return
        for lane, place in enumerate(self._each(places)):
            parts = w.b.load(place, align=1), w.b.extract_element(self[value], I32(lane))
            w.b.store(w.operate("add", leaf.dtype, *parts), place, align=1)


def whole(number: Value | int) -> Value:
    return I64(number) if isinstance(number, int) else number
