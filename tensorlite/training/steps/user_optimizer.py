"""An optimizer in PyTorch's manner, whose `step` the trainer calls with the whole batch's gradient in `.grad`."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tensorlite.autograd import no_grad
from tensorlite.autograd.tensor import wrap
from tensorlite.optim.penalties import Penalties
from tensorlite.parallel.flat_tensors import Flat


class UserOptimizer:
    def __init__(self, optimizer: Any, parameters: Flat, penalties: Penalties) -> None:
        self.optimizer, self.parameters, self.penalties = optimizer, parameters, penalties

    @property
    def rate(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def update(self, gradient: np.ndarray, rate: float, idle: Collection[int]) -> bool:
        """Step with the first group at `rate` and the others in proportion. Weights that are not finite are undone."""
        flat, groups, base = self.parameters, self.optimizer.param_groups, self.rate
        before, rates = flat.vector.copy(), [group["lr"] for group in groups]
        active = {x: at for at, x in enumerate(flat.tensors.values()) if at not in idle}
        penalised = (flat.at(vector, active.values()) if idle else [vector] for vector in (before, gradient))
        scale, l1, pull = factors = self.penalties.factors(*penalised)
        gradient = gradient.copy() if factors == (1, 0, 0) else scale * gradient + l1 * np.sign(before) + pull * before
        for group in groups:
            for parameter in group["params"]:
                parameter.grad = wrap(flat.view(gradient, parameter)) if parameter in active else None
            if rate != base:
                group["lr"] = rate * (group["lr"] / base) if base else rate
        try:
            with no_grad(), np.errstate(all="ignore"):
                self.optimizer.step()
        finally:
            for group, own in zip(groups, rates, strict=True) if rate != base else ():
                group["lr"] = own
        flat.hold()
        if not (finite := bool(np.isfinite(flat.vector).all())):
            flat.vector[:] = before
        return finite
