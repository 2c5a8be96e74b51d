"""A model's tensors laid end to end in vectors.

The tensors own their values. A vector is a copy of them, until the trainer, which alone writes to it, `hold`s them.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from tensorlite.autograd import Tensor, storage
from tensorlite.autograd.tensor import Spec, read
from tensorlite.compiler.steps import size_of, view
from tensorlite.cpu.runtime.arena import floats
from tensorlite.errors import UsageError
from tensorlite.nn import Module


class Flat:
    """`vector` has the tensors as plans read them: in float32, or if `exact` as the bytes of their own dtypes."""

    def __init__(self, tensors: Mapping[str, Tensor], exact: bool = False) -> None:
        self.tensors = dict(tensors)
        self.specs = {id(x): Spec(x.shape, x.dtype if exact else np.dtype(np.float32)) for x in tensors.values()}
        sizes = [size + -size % 8 * exact for size in map(size_of, self.specs.values())]
        starts = [0, *itertools.accumulate(sizes)]
        self.offsets = dict(zip(self.specs, starts, strict=False))  # bytes
        self.vector = np.zeros(starts[-1], np.uint8) if exact else floats(starts[-1] // 4)
        self._parts = [(tensor, self.view(self.vector, tensor)) for tensor in tensors.values()]
        self.refresh()

    def refresh(self) -> None:
        for tensor, part in self._parts:
            if read(tensor) is not part:
                part[...] = read(tensor)

    def hold(self) -> None:
        """Leave each tensor a view of its part of `vector`, with the values that it has."""
        for tensor, part in self._parts:
            if tensor.array is not part:
                part[...], tensor.array = tensor.array, part
            storage.note_write(tensor)

    def view(self, vector: np.ndarray, tensor: Tensor) -> np.ndarray:
        return view(vector, self.offsets[id(tensor)], self.specs[id(tensor)])

    def views(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """The parts of any such vector by name, each in its tensor's shape."""
        return {name: self.view(vector, tensor) for name, tensor in self.tensors.items()}

    def at(self, vector: np.ndarray, positions: Iterable[int]) -> list[np.ndarray]:
        """The same for the tensors at these positions."""
        return [self.view(vector, self._parts[position][0]) for position in positions]

    @contextmanager
    def showing(self, vector: np.ndarray) -> Iterator[None]:
        """A block in which the tensors have the values in `vector`."""
        before = [(x, x._values) for x, part in self._parts if vector is not self.vector or read(x) is not part]
        for tensor, _ in before:
            tensor.array = self.view(vector, tensor)
        try:
            yield
        finally:
            for tensor, data in before:
                tensor._values = data

    def checked(self, vector: np.ndarray | None) -> np.ndarray:
        """`vector`, or our own for None, if it is safe to hand to kernels."""
        own = self.vector
        if vector is None:
            return own
        if vector.shape != own.shape or vector.dtype != own.dtype or not vector.flags.c_contiguous:
            raise TypeError(f"expected a contiguous {own.dtype} vector of {own.size}, not {vector.dtype}{vector.shape}")
        return vector

    def merged(self, rows: np.ndarray, sizes: list[int], median: bool = False) -> np.ndarray:
        """One vector from those of shards: where they differ, the mean of floats and the lower median of the rest."""
        result = rows[0].copy()
        for tensor in self.tensors.values() if (rows != result).any() else ():
            parts = np.stack([self.view(row, tensor) for row in rows])
            if parts.dtype.kind == "f" and not median:
                with np.errstate(invalid="ignore"):
                    middle = np.average(parts, axis=0, weights=sizes)
            else:
                middle = np.sort(parts, axis=0)[(len(rows) - 1) // 2]
            np.copyto(self.view(result, tensor), middle, where=(parts != parts[0]).any(axis=0))
        return result


def flatten(model: Module, frozen: Iterable[str]) -> list[Flat]:
    """The parameters to train; the finite float32 buffers; the others, such as masks; and the frozen parameters."""
    parameters, buffers = dict(model.named_parameters()), dict(model.named_buffers())
    kept = _frozen_names(parameters, buffers, frozen)
    plain = {name: x for name, x in buffers.items() if x.dtype == np.float32 and not np.isinf(x.array).any()}
    return [
        Flat({name: x for name, x in parameters.items() if name not in kept}),
        Flat(plain),
        Flat({name: x for name, x in buffers.items() if name not in plain}, exact=True),
        Flat({name: parameters[name] for name in kept if parameters[name].dtype.kind == "f"}),
    ]


def refuse_overlaps(parameters: Mapping[str, Tensor]) -> None:
    """In the vectors each has a place of its own, which would untie them."""
    sharing: dict[int, list[str]] = defaultdict(list)
    for name, x in parameters.items():
        for other in sharing[id(x.storage or x)]:
            if np.shares_memory(x.array, parameters[other].array):
                raise UsageError(
                    f"the parameters {other} and {name} share memory. To tie them, use one Parameter in both places; "
                    "to part them, make each from a clone()"
                )
        sharing[id(x.storage or x)].append(name)


def frozen_modules(model: Module, layers: Collection[str]) -> list[Module]:
    """The modules in these layers that keep statistics or other buffers. They run as in evaluation."""
    found = [module for path, module in model.named_modules() if any(_within(path, layer) for layer in layers)]
    return [module for module in found if any("." not in name for name, _ in module.named_buffers())]


def _within(name: str, layer: str) -> bool:
    return f"{name}.".startswith(f"{layer}.")


def _frozen_names(parameters: dict[str, Tensor], buffers: Iterable[str], layers: Iterable[str]) -> list[str]:
    """The parameters of these layers, and those that ask for no gradient."""
    frozen, names = {name for name, tensor in parameters.items() if not tensor.requires_grad}, [*parameters, *buffers]
    for layer in layers:
        if not (found := {name for name in names if _within(name, layer)}):
            known = dict.fromkeys(name.rpartition(".")[0] or name for name in names)
            raise UsageError(f"the model has no layer called {layer!r} to freeze; choose from {', '.join(known)}")
        frozen |= found
    return [name for name in parameters if name in frozen]
