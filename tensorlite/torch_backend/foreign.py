"""An ATen op that we lack, as an op of ours that calls PyTorch from within a plan."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tensorlite.autograd import Op, Tensor
from tensorlite.autograd.ops.draws import next_draw
from tensorlite.autograd.tensor import DTYPES, Spec

OURS = {getattr(torch, dtype.name): dtype for dtype in DTYPES}
_left: dict[str, None] = {}
_seeding = threading.Lock()


def fallbacks() -> list[str]:
    """What has run in PyTorch so far, since tensorlite lacks it, each with the reason."""
    return list(_left)


def note(what: str, reason: str) -> None:
    _left[f"{what}: {reason}"] = None


def spec_of(example: Any) -> Spec:
    return Spec(tuple(example.shape), OURS[example.dtype])


def to_torch(array: np.ndarray) -> torch.Tensor:
    """On the same memory, if PyTorch can have it."""
    fits = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if fits else array.copy())


class Pending:
    """A result of PyTorch's that is yet to be computed. One of a dtype that we lack stays so until it is converted."""

    def __init__(self, function: Callable[..., Any], arguments: Any, draws: bool = False) -> None:
        self.function, (self.leaves, self.structure) = function, pytree.tree_flatten(arguments)
        self.key = next_draw() if draws else None
        # What is changed in place later must count as it is now.
        self.leaves = [x.clone() if isinstance(x, Tensor) else x for x in self.leaves]

    def tensors(self) -> list[Tensor]:
        found = [[x] if isinstance(x, Tensor) else x.tensors() for x in self.leaves if isinstance(x, Tensor | Pending)]
        return [*(self.key[:1] if self.key else ()), *(x for own in found for x in own)]

    def form(self) -> Callable[[Iterator[torch.Tensor]], Any]:
        """A function of the values of its `tensors`, which keeps none of those."""
        parts = [
            next if isinstance(x, Tensor) else x.form() if isinstance(x, Pending) else (lambda _, x=x: x)
            for x in self.leaves
        ]
        function, structure, site = self.function, self.structure, self.key[1] if self.key else None

        def compute(values: Iterator[torch.Tensor]) -> Any:
            seed = None if site is None else hash((*next(values).tolist(), site)) % 2**63
            given, options = pytree.tree_unflatten([part(values) for part in parts], structure)
            with _seeded(seed):
                return function(*given, **options)

        return compute

    def result(self, name: str, example: torch.Tensor) -> Tensor:
        return _Foreign(name, self.form(), spec_of(example))(*self.tensors())


@contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    """The backward runs the op again, and must draw the same."""
    if seed is None:
        yield
        return
    with _seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class _Foreign(Op):
    rules_may_write = False

    def __init__(self, name: str, compute: Callable[[Iterator[torch.Tensor]], Any], spec: Spec) -> None:
        super().__init__(name, self._forward)
        self.compute, self.spec = compute, spec

    def _forward(self, *arrays: np.ndarray) -> np.ndarray:
        return self.compute(iter([to_torch(np.asarray(x)) for x in arrays])).detach().numpy(force=True)

    def rule(self, position: int) -> Callable[..., Tensor]:
        def of_input(g: Tensor, y: Tensor, *inputs: Tensor) -> Tensor:
            gradient = functools.partial(self._gradient, position)
            return _Foreign(f"{self.name} backward", gradient, Spec(inputs[position]._shape, inputs[position].dtype))(
                g, *inputs
            )

        return of_input

    def _gradient(self, position: int, values: Iterator[torch.Tensor]) -> torch.Tensor:
        cotangent, *inputs = values
        with torch.enable_grad():
            y = self.compute(iter([x.requires_grad_() if at == position else x for at, x in enumerate(inputs)]))
            if not y.requires_grad:
                return torch.zeros_like(inputs[position])
            return torch.autograd.grad(y, inputs[position], cotangent, materialize_grads=True)[0]

    def infer(self, *inputs: Spec, **settings: Any) -> Spec:
        return self.spec
