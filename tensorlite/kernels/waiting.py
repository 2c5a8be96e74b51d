"""Waiting for another thread without sleeping, since being woken takes longer than most waits within a step."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tensorlite.kernels.compiler import CODEGEN, Longs, kernel


@intrinsic
def _glance(typing: Any, counter: Any) -> Any:
    """Let a core's other thread have its turn, where the CPU has a way to say so, and read the counter afresh."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if CODEGEN.magic_tuple()[0].startswith("x86"):
            pause = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, pause, "llvm.x86.sse2.pause"), [])
        return builder.load_atomic(arguments[0], "acquire", 8)

    return types.int64(counter), emit


@kernel
def watch(counter: Longs, seen: Longs, glances: int) -> None:
    """Return once counter[0] is above seen[0], or after so many glances."""
    for _ in range(glances):
        if _glance(counter) > seen[0]:
            return
