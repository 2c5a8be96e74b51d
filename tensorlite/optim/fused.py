"""An `Optimizer`'s step as one table of kernel calls, which is bound once and only told where the new gradients lie."""

import weakref
from typing import Any

import numpy as np

from tensorlite.compiler import per_op
from tensorlite.compiler.functions import repoint
from tensorlite.cpu.runtime.kernels import Call, Program
from tensorlite.optim.flat import update_kernel
from tensorlite.optim.rules import Rule

_updates: "weakref.WeakKeyDictionary[Any, Updates]" = weakref.WeakKeyDictionary()  # so an optimizer still pickles


def updates_of(optimizer: Any) -> "Updates":
    updates = _updates.get(optimizer) or _updates.setdefault(optimizer, Updates())
    updates.pending.clear()
    return updates


class Updates:
    def __init__(self) -> None:
        self.pending: dict[Any, tuple[Call, np.ndarray, np.ndarray]] = {}  # a call, its scalars and its gradient
        self._bound: dict[Any, tuple[Call, np.ndarray]] = {}
        self._program = Program([])

    def add(
        self, state: dict[str, Any], rule: Rule, scalars: list[float], weights: np.ndarray, gradient: np.ndarray
    ) -> bool:
        """Take on one parameter's update, in place, unless it is no case for a kernel."""
        alike = weights.dtype == gradient.dtype == np.float32 and weights.shape == gradient.shape
        if not alike or not weights.size or not weights.flags.writeable:
            return False
        for name in (names := [name for name in rule.slots() if name]):
            if name not in state or state[name].dtype != np.float32:
                state[name] = np.full_like(weights, state.get(name, rule.initial(name)), subok=False)
        kernel = update_kernel(rule.form(), tuple(map(bool, rule.slots())), scalars[:3] != [1, 0, 0], False, False)
        changed = [weights, *(state[name] for name in names)]
        if (key := (kernel, gradient.strides, *map(id, changed))) in self._bound:
            call, numbers = self._bound[key]
            repoint(call, 1, gradient)
        else:
            numbers = np.empty(len(scalars), np.float32)
            call = kernel.bind([numbers, gradient, *changed], changed)
        numbers[:], self.pending[key] = scalars, (call, numbers, gradient)
        return True

    def run(self) -> None:
        if list(self.pending) != list(self._bound):
            self._bound = {key: (call, numbers) for key, (call, numbers, _) in self.pending.items()}
            self._program = Program(call for call, _ in self._bound.values())
        per_op.run(self._program)
        self.pending.clear()
