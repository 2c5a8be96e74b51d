"""Waiting for another thread without sleeping, since being woken takes longer than most waits within a step."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tensorlite.kernels.compiler import Longs, kernel


@intrinsic
def _glance(typing: Any, counter: Any) -> Any:
    """Offer the core to any thread that wants it, where the system has a way to, and read the counter afresh."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if hasattr(os, "sched_yield"):
            kind = ir.FunctionType(ir.IntType(32), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])
        return builder.load_atomic(arguments[0], "acquire", 8)

    return types.int64(counter), emit


@kernel
def watch(counter: Longs, seen: Longs, glances: int) -> None:
    """Return once counter[0] is above seen[0], or after so many glances."""
    for _ in range(glances):
        if _glance(counter) > seen[0]:
            return
