"""Explicit vectors for kernels.

A `Vector` is a row of one or more native registers of float32; one wide LLVM vector would be taken apart across
loop iterations and run several times slower.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from tensorlite.cpu.runtime.kernels import LANES

I8, I32, I64 = (ir.IntType(bits) for bits in (8, 32, 64))
REGISTER, WHOLES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(I32, LANES)
Emit = Callable[..., Any]


class Vector(types.Type):
    def __init__(self, registers: int) -> None:
        self.registers = registers
        super().__init__(f"f32x{registers * LANES}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(REGISTER, vector.registers))


def _splat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined), scalar, I32(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(I32, lanes), None))


def _llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments)


def _by_lane(emit: Emit, *operands: Any) -> Any:
    """The typing and the code of `emit(builder, *registers)` over vectors, scalars standing for all lanes."""
    result = next(operand for operand in operands if isinstance(operand, Vector))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = [
            cgutils.unpack_tuple(builder, value) if kind == result else [_splat(builder, value)] * result.registers
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return cgutils.pack_array(builder, [emit(builder, *registers) for registers in zip(*rows, strict=True)])

    return result(*(kind if kind == result else types.float32 for kind in operands)), generate


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _llvm(builder, f"fmuladd.v{LANES}f32", REGISTER, a, b, c)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, in one instruction where the CPU has it."""
    return _by_lane(_fma, a, b, c)


@intrinsic
def if_greater(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` where a > b, else `no` (so also where either is NaN)."""
    return _by_lane(lambda builder, x, y, p, q: builder.select(builder.fcmp_ordered(">", x, y), p, q), a, b, yes, no)


@intrinsic
def if_beats(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` where a > b or a is NaN, else `no`: the test of a maximum that keeps the first of a tie, and NaN."""

    def emit(builder: Any, x: Any, y: Any, p: Any, q: Any) -> Any:
        return builder.select(builder.or_(builder.fcmp_ordered(">", x, y), builder.fcmp_unordered("uno", x, x)), p, q)

    return _by_lane(emit, a, b, yes, no)


@intrinsic(prefer_literal=True)
def zeros(typing: Any, registers: Any) -> Any:
    """A vector of `registers` × LANES zeros; `registers` is a constant."""
    vector = Vector(registers.literal_value)
    return vector(registers), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


def _places(builder: Any, array: Any, index: Any, registers: int, register: Any = REGISTER) -> list[Any]:
    first = builder.gep(array, [index])
    return [builder.bitcast(builder.gep(first, [I32(r * LANES)]), register.as_pointer()) for r in range(registers)]


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, registers: Any) -> Any:
    """`registers` × LANES floats from array[index] on; `registers` is a constant."""
    vector = Vector(registers.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = _places(builder, arguments[0], arguments[1], vector.registers)
        return cgutils.pack_array(builder, [builder.load(place, align=4) for place in places])

    return vector(array, types.int64, registers), emit


@intrinsic(prefer_literal=True)
def load_rows(typing: Any, array: Any, index: Any, stride: Any, rows: Any, registers: Any) -> Any:
    """As `load`, from each of `rows` places that lie `stride` apart; `rows` is a constant too."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts = [builder.add(arguments[1], builder.mul(arguments[2], I64(row))) for row in range(rows.literal_value)]
        places = [place for start in starts for place in _places(builder, arguments[0], start, registers.literal_value)]
        return cgutils.pack_array(builder, [builder.load(place, align=4) for place in places])

    return Vector(rows.literal_value * registers.literal_value)(array, types.int64, types.int64, rows, registers), emit


def _load_first(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    places, count = _places(builder, arguments[0], arguments[1], signature.return_type.registers), arguments[2]
    result = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))
    with builder.if_else(builder.icmp_signed(">=", count, I64(len(places) * LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(cgutils.pack_array(builder, [builder.load(place, align=4) for place in places]), result)
        with part:
            limit, registers = _splat(builder, builder.trunc(count, I32)), []
            for r, place in enumerate(places):
                mask = builder.icmp_signed("<", WHOLES(list(range(r * LANES, (r + 1) * LANES))), limit)
                name = f"masked.load.v{LANES}f32.p0"
                registers.append(_llvm(builder, name, REGISTER, place, I32(4), mask, REGISTER(None)))
            builder.store(cgutils.pack_array(builder, registers), result)
    return builder.load(result)


@intrinsic
def load_like(typing: Any, array: Any, index: Any, count: Any, like: Any) -> Any:
    """As wide as the vector `like`, but only the first `count` lanes touch memory; the others are 0."""
    return like(array, types.int64, types.int64, like), _load_first


@intrinsic
def store_first(typing: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """Store the first `count` floats of a vector, which may be all or none of it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        places = _places(builder, arguments[0], arguments[1], vector.registers)
        registers, count = cgutils.unpack_tuple(builder, arguments[2]), arguments[3]
        with builder.if_else(builder.icmp_signed(">=", count, I64(len(places) * LANES)), likely=True) as (whole, part):
            with whole:
                for place, register in zip(places, registers, strict=True):
                    builder.store(register, place, align=4)
            with part:
                for r, (place, register) in enumerate(zip(places, registers, strict=True)):
                    _store_part(builder, place, register, builder.sub(count, I64(r * LANES)))

    return types.none(array, types.int64, vector, types.int64), emit


def _store_part(builder: Any, place: Any, register: Any, count: Any) -> None:
    """Store by halves, quarters and so on, as the bits of `count` say: a masked store is slow on some CPUs."""
    count = _llvm(builder, "smin.i64", I64, _llvm(builder, "smax.i64", I64, count, I64(0)), I64(LANES))
    place, width = builder.bitcast(place, ir.FloatType().as_pointer()), LANES
    while width:
        taken = builder.and_(count, I64(width))
        wanted = builder.icmp_signed("!=", taken, I64(0))
        with builder.if_then(wanted):
            piece = builder.shuffle_vector(register, register, ir.VectorType(I32, width)(list(range(width))))
            builder.store(piece, builder.bitcast(place, piece.type.as_pointer()), align=4)
        rest = builder.shuffle_vector(register, register, WHOLES([(lane + width) % LANES for lane in range(LANES)]))
        register, place, width = builder.select(wanted, rest, register), builder.gep(place, [taken]), width // 2


@intrinsic
def store_bytes(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store whole numbers from 0 to 255 as bytes; the array must have room for them all."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        places = _places(builder, arguments[0], arguments[1], vector.registers, ir.VectorType(I8, LANES))
        for place, register in zip(places, cgutils.unpack_tuple(builder, arguments[2]), strict=True):
            builder.store(builder.trunc(builder.fptosi(register, WHOLES), ir.VectorType(I8, LANES)), place, align=1)

    return types.none(array, types.int64, vector), emit


@intrinsic
def equal_bytes(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """A word whose bit i says whether array[index + i] == value, for 64 bytes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (place,) = _places(builder, arguments[0], arguments[1], 1, ir.VectorType(I8, 64))
        equal = builder.icmp_unsigned("==", builder.load(place, align=1), _splat(builder, arguments[2], 64))
        return builder.bitcast(equal, I64)

    return types.int64(array, types.int64, types.uint8), emit


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest 1 in a word that is not 0."""
    return word(word), lambda context, builder, signature, given: builder.cttz(given[0], cgutils.true_bit)
