"""Kernels for a plain NumPy function of arrays, outside any plan: an optimizer's update, an average, a count."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite import loops
from tensorlite.axes import Shape
from tensorlite.compiler.executable import Executable
from tensorlite.compiler.passes.blocking import Block
from tensorlite.compiler.passes.fusion import Row
from tensorlite.compiler.passes.pipeline import optimised
from tensorlite.compiler.tracing.code import Code, ConstantArray, MemoryName, renamed
from tensorlite.compiler.tracing.symbols import Symbol, Tracer
from tensorlite.cpu.runtime.arena import Allocation, aligned
from tensorlite.cpu.runtime.kernels import Call, Place, Program

MOST_FORMS = 1024  # that a function keeps


class Form(NamedTuple):
    """How an array lies. Those with one `number` are the same array."""

    number: int
    shape: Shape
    strides: Shape  # in bytes
    dtype: np.dtype


class Generated:
    """`function` maps arrays to a sequence of arrays. It is lowered once for each combination of shapes and strides.

    An output may be the very same array as an input, but may overlap no other. All are computed before any is stored.
    """

    def __init__(self, function: Callable[..., Sequence[Any]]) -> None:
        self.function, self.lowered = function, functools.lru_cache(MOST_FORMS)(self._lower)

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], at: Sequence[Place] = ()) -> Call:
        """With places `at` which an enclosing table has the inputs, the arrays are only examples."""
        arrays = [*inputs, *outputs]
        numbers = [next(i for i, other in enumerate(arrays) if other is array) for array in arrays]
        forms = tuple([Form(number, x.shape, x.strides, x.dtype) for number, x in zip(numbers, arrays, strict=True)])
        executable, scratch_bytes = self.lowered(forms, len(inputs))
        return executable.bind(
            [
                *(at[number] if at else x for number, x in zip(numbers, arrays, strict=True)),
                np.empty(scratch_bytes, np.uint8),
            ]
        )

    def __call__(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        Program([self.bind(inputs, outputs)])()

    def _lower(self, forms: tuple[Form, ...], inputs: int) -> tuple[Executable, int]:
        tracer, symbols = Tracer(code := Code([], "")), []
        for number, shape, steps, dtype in forms:
            strides = (step // dtype.itemsize for size, step in zip(shape, steps, strict=True) if size != 1)
            axes = tracer.array(None, shape, dtype, range(len(shape))).axes
            symbols.append(Symbol(tracer, axes, loops.load(MemoryName("x", number), dtype, strides)))
        pairs = zip(symbols[inputs:], self.function(*symbols[:inputs]), strict=True)
        results = [(target, tracer.symbol(result, target.dtype).detached()) for target, result in pairs if target.size]
        tracer.read.clear()
        for target, result in results:
            target.assign(result)
        buffers: dict[Any, Allocation] = {
            MemoryName("x", i): Allocation(x.size * x.dtype.itemsize, home=Place(i)) for i, x in enumerate(symbols)
        }
        buffers |= {MemoryName("scratch", i): Allocation(size) for i, size in enumerate(code.scratch_sizes)}

        def buffer(memory: Any) -> Allocation:
            return (
                Allocation(memory.array.nbytes, home=memory.array)
                if isinstance(memory, ConstantArray)
                else buffers[memory]
            )

        rows, end = optimised([Row(renamed(one, buffer), 0, ()) for one in code.instructions]), 0
        for scratch in {buffer for row in rows for buffer in row.writes if buffer.home is None}:
            scratch.home, end = Place(len(forms), end), end + aligned(scratch.size)
        return Executable([Block([row]) for row in rows]), end


copy = Generated(lambda source: [source])
