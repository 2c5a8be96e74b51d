"""Kernels for a plain NumPy function of arrays, outside any plan: an optimizer's update, an average, a count."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite import loops
from tensorlite.compiler.code import Code, Constant, Name, renamed
from tensorlite.compiler.merging import Row
from tensorlite.compiler.plan import bind_row, optimised
from tensorlite.compiler.symbols import Symbol, Tracer
from tensorlite.cpu.runtime.arena import Buffer, aligned
from tensorlite.cpu.runtime.kernels import Call, Place, Program, address_of


class Generated:
    """`function` maps arrays to a sequence of arrays. It is lowered once for each combination of shapes and strides.

    An output may be the very same array as an input, but may overlap no other. All are computed before any is stored.
    """

    def __init__(self, function: Callable[..., Sequence[Any]]) -> None:
        self.function = function
        self._programs: dict[Any, tuple[Program, int]] = {}

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Call:
        arrays = [*inputs, *outputs]
        numbers = [next(i for i, other in enumerate(arrays) if other is array) for array in arrays]
        if (key := (*numbers, *((x.shape, x.strides, x.dtype) for x in arrays))) not in self._programs:
            self._programs[key] = self._lower(arrays, numbers, len(inputs))
        program, scratch_bytes = self._programs[key]
        return program.bind(*arrays, np.empty(scratch_bytes, np.uint8))

    def __call__(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        Program([self.bind(inputs, outputs)])()

    def _lower(self, arrays: list[np.ndarray], numbers: list[int], inputs: int) -> tuple[Program, int]:
        tracer, symbols = Tracer(code := Code([], "")), []
        for array, number in zip(arrays, numbers, strict=True):
            strides = (
                stride // array.itemsize for size, stride in zip(array.shape, array.strides, strict=True) if size != 1
            )
            axes = tracer.array(None, array.shape, array.dtype, range(array.ndim)).axes
            symbols.append(Symbol(tracer, axes, loops.load(Name("x", number), array.dtype, strides)))
        pairs = zip(symbols[inputs:], self.function(*symbols[:inputs]), strict=True)
        results = [(target, tracer.symbol(result, target.dtype).detached()) for target, result in pairs if target.size]
        tracer.read.clear()
        for target, result in results:
            target.assign(result)
        buffers: dict[Any, Buffer] = {Name("x", i): Buffer(x.nbytes, home=Place(i)) for i, x in enumerate(arrays)}
        buffers |= {Name("scratch", i): Buffer(size) for i, size in enumerate(code.scratch_sizes)}

        def buffer(memory: Any) -> Buffer:
            return Buffer(memory.array.nbytes, home=memory.array) if isinstance(memory, Constant) else buffers[memory]

        rows, end = optimised([Row(renamed(one, buffer), 0, ()) for one in code.instructions]), 0
        for scratch in {buffer for row in rows for buffer in row.writes if buffer.home is None}:
            scratch.home, end = Place(len(arrays), end), end + aligned(scratch.size)
        return Program(map(bind_row, rows)), end


def repoint(call: Call, position: int, array: np.ndarray) -> None:
    """Have a bound function take another array that lies alike. The caller keeps it alive."""
    call.arguments[2][1 + position] = address_of(array)


copy = Generated(lambda source: [source])
