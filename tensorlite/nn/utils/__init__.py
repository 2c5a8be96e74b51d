"""Clipping gradients, and weight norm, as in `torch.nn.utils`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.modes import no_grad, plain_numpy
from tensorlite.autograd.ops.reductions import vector_norm
from tensorlite.autograd.pins import writable
from tensorlite.autograd.storage import current, note_write
from tensorlite.autograd.tensor import values_of, wrap
from tensorlite.cpu.lengths import norm
from tensorlite.errors import DivergedError, lacking_in
from tensorlite.nn.module import Module
from tensorlite.nn.parameter import Parameter
from tensorlite.nn.utils import rnn
from tensorlite.nn.utils.rnn import pad_sequence

__all__ = ["clip_grad_norm_", "clip_grad_value_", "pad_sequence", "rnn", "weight_norm"]
if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [p.grad for p in ([parameters] if isinstance(parameters, Tensor) else parameters) if p.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:  # fmt: skip
    """Scale the gradients so that, taken together, their norm is at most `max_norm`. Return the norm that they had."""
    gradients, order = _gradients(parameters), float(norm_type)
    if order == 2 and gradients:  # to the same bits on every CPU
        total = np.result_type(*(g.dtype for g in gradients)).type(norm([values_of(g) for g in gradients]))
    else:
        total = np.linalg.norm(
            [np.linalg.norm(values_of(g).ravel(), order) for g in gradients] or np.zeros(1, np.float32), order
        )
    if error_if_nonfinite and not np.isfinite(total):
        raise DivergedError(f"the norm of the gradients is {total}, so they cannot be clipped")
    if not (factor := max_norm / (total + 1e-6)) >= 1:
        for gradient in gradients:
            np.multiply(values := writable(current(gradient)), gradient.dtype.type(factor), out=values)
            note_write(gradient)
    return wrap(total)


@no_grad()
@plain_numpy()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    for gradient in _gradients(parameters):
        gradient.clamp_(-clip_value, clip_value)


def weight_norm(module: Module, name: str = "weight", dim: int = 0) -> Module:
    """Replace a weight by its length `weight_g` and its direction `weight_v`, from which it is computed when read."""
    weight = vars(module).pop(name)
    axes = [axis for axis in range(weight.ndim) if axis != dim % weight.ndim]

    def computed(owner: Module) -> Tensor:
        direction = getattr(owner, f"{name}_v")
        return direction * (getattr(owner, f"{name}_g") / vector_norm(direction, 2, axes, True))

    setattr(module, f"{name}_g", Parameter(np.sqrt(np.square(weight.numpy()).sum(tuple(axes), keepdims=True))))
    setattr(module, f"{name}_v", weight)
    module.__class__ = type(type(module).__name__, (type(module),), {name: property(computed)})
    return module
