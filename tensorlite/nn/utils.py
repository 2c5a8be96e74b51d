"""Clipping gradients, weight norm and padding sequences, as in `torch.nn.utils`."""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.modes import mode
from tensorlite.autograd.numpy_protocol import Values
from tensorlite.autograd.ops.joining import pad, stack
from tensorlite.autograd.ops.reductions import vector_norm
from tensorlite.errors import DivergedError
from tensorlite.nn.module import Module, Parameter

__all__ = ["clip_grad_norm_", "clip_grad_value_", "pad_sequence", "rnn", "weight_norm"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[np.ndarray]:
    return [p.grad.data for p in ([parameters] if isinstance(parameters, Tensor) else parameters) if p.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale the gradients so that, taken together, their norm is at most `max_norm`. Return the norm that they had."""
    gradients, order = _gradients(parameters), float(norm_type)
    total = np.linalg.norm([np.linalg.norm(g.ravel(), order) for g in gradients or [np.zeros(1)]], order)
    if error_if_nonfinite and not np.isfinite(total):
        raise DivergedError(f"the norm of the gradients is {total}, so they cannot be clipped")
    for gradient in gradients:
        gradient *= np.minimum(max_norm / (total + 1e-6), 1)
    return Tensor(total)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    for gradient in _gradients(parameters):
        gradient.clip(-clip_value, clip_value, out=gradient)


def weight_norm(module: Module, name: str = "weight", dim: int = 0) -> Module:
    """Replace a weight by its length `weight_g` and its direction `weight_v`, from which it is computed when read."""
    weight = vars(module).pop(name)
    axes = [axis for axis in range(weight.ndim) if axis != dim % weight.ndim]

    def computed(owner: Module) -> Tensor:
        direction = getattr(owner, f"{name}_v")
        weight = direction * (getattr(owner, f"{name}_g") / vector_norm(direction, 2, axes, True))
        if not mode.tracer:  # for `weight.data.normal_()`, which has no lasting effect in PyTorch either
            weight.data = weight.data.view(Values)
        return weight

    setattr(module, f"{name}_g", Parameter(np.sqrt(np.square(weight.numpy()).sum(tuple(axes), keepdims=True))))
    setattr(module, f"{name}_v", weight)
    module.__class__ = type(type(module).__name__, (type(module),), {name: property(computed)})
    return module


def pad_sequence(sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0) -> Tensor:
    """Tensors (length, ...) → (longest, N, ...), or with `batch_first` (N, longest, ...)."""
    longest = max(map(len, sequences))
    padded = [pad(x, [(0, longest - len(x))] + [(0, 0)] * (x.ndim - 1), "constant", padding_value) for x in sequences]
    return stack(padded, 0 if batch_first else 1)


rnn = SimpleNamespace(pad_sequence=pad_sequence)
