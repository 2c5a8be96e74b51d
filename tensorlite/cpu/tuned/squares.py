"""Sums of squares in an order that no CPU changes.

Element k of each whole block goes to partial sum k mod BLOCK. The partial sums are folded in halves, and the elements
after the last whole block follow one by one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tensorlite.cpu.runtime.kernels import Doubles, Floats, helper, kernel, multiply_add

GROUP, BLOCK = 8, 32  # partial sums in one LLVM vector, whatever registers that takes, and in all


def _load(builder: Any, pointer: Any, at: Any) -> Any:
    group = ir.VectorType(pointer.type.pointee, GROUP)
    return builder.load(builder.bitcast(builder.gep(pointer, [at]), group.as_pointer()), align=4)


def _sum_blocks(builder: Any, scalar: Any, blocks: Any, group_at: Callable[[Any], Any]) -> Any:
    """The code of Σ x² over whole blocks, where `group_at(k)` gives the x from k on."""
    group, whole = ir.VectorType(scalar, GROUP), blocks.type
    name, signature = f"llvm.fmuladd.v{GROUP}{scalar.intrinsic_name}", ir.FunctionType(group, [group] * 3)
    fused = cgutils.get_or_insert_function(builder.module, signature, name)
    totals = [cgutils.alloca_once_value(builder, group(None)) for _ in range(BLOCK // GROUP)]
    with cgutils.for_range(builder, blocks) as loop:
        for number, total in enumerate(totals):
            x = group_at(builder.add(builder.mul(loop.index, whole(BLOCK)), whole(number * GROUP)))
            builder.store(builder.call(fused, [x, x, builder.load(total)]), total)

    def folded(parts: list[Any]) -> Any:
        half = len(parts) // 2
        return folded(list(map(builder.fadd, parts[:half], parts[half:]))) if half else parts[0]

    last = folded([builder.load(total) for total in totals])
    return folded([builder.extract_element(last, whole(lane)) for lane in range(GROUP)])


@intrinsic
def _distance_of_blocks(typing: Any, a: Any, b: Any, blocks: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        def difference(at: Any) -> Any:
            return builder.fsub(_load(builder, given[0], at), _load(builder, given[1], at))

        return _sum_blocks(builder, given[0].type.pointee, given[2], difference)

    return a.dtype(a, b, types.int64), emit


@intrinsic
def _length_of_blocks(typing: Any, values: Any, blocks: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        def widened(at: Any) -> Any:
            return builder.fpext(_load(builder, given[0], at), ir.VectorType(ir.DoubleType(), GROUP))

        return _sum_blocks(builder, ir.DoubleType(), given[1], widened)

    return types.float64(values, types.int64), emit


@helper
def squared_distance(a: Floats, b: Floats, size: int) -> Any:
    """Σ (a − b)², in the arrays' own precision."""
    total = _distance_of_blocks(a, b, size // BLOCK)
    for k in range(size - size % BLOCK, size):
        total = multiply_add(a[k] - b[k], a[k] - b[k], total)
    return total


@kernel
def squared_length(values: Floats, size: int, out: Doubles) -> None:
    """out[0] = Σ values², summed in float64 so that float32 cannot overflow it."""
    total = _length_of_blocks(values, size // BLOCK)
    for k in range(size - size % BLOCK, size):
        total += np.float64(values[k]) * np.float64(values[k])
    out[0] = total
