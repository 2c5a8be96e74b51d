"""Named tensors laid end to end in one float32 vector."""

import itertools
from collections.abc import Mapping

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.compiler.steps import view
from tensorlite.cpu.runtime.arena import floats
from tensorlite.graph.template import Spec


class Flat:
    """Moves the tensors into `vector`, in the order that plans read them, and leaves each a view of its part."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors = dict(tensors)
        starts = [0, *itertools.accumulate(4 * tensor.size for tensor in tensors.values())]
        self.offsets = {id(tensor): start for tensor, start in zip(tensors.values(), starts, strict=False)}  # bytes
        self.vector = floats(starts[-1] // 4)
        for name, part in self.views(self.vector).items():
            part[...] = tensors[name].data
        self.point_at(self.vector)

    def view(self, vector: np.ndarray, tensor: Tensor) -> np.ndarray:
        return view(vector, self.offsets[id(tensor)], Spec(tensor.shape, np.dtype(np.float32)))

    def views(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """The parts of any such vector by name, each in its tensor's shape."""
        return {name: self.view(vector, tensor) for name, tensor in self.tensors.items()}

    def point_at(self, vector: np.ndarray) -> None:
        for tensor in self.tensors.values():
            tensor.data = self.view(vector, tensor)

    def checked(self, vector: np.ndarray | None) -> np.ndarray:
        """`vector`, or our own for None, if it is safe to hand to kernels."""
        if vector is None:
            return self.vector
        if vector.shape != self.vector.shape or vector.dtype != np.float32 or not vector.flags.c_contiguous:
            raise TypeError(
                f"expected a contiguous float32 vector of {self.vector.size}, not {vector.dtype}{vector.shape}"
            )
        return vector
