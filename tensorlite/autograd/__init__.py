"""Tensors, ops and reverse-mode differentiation, in NumPy alone. Read `tensor`, `engine`, then any file in `ops`."""

from tensorlite.autograd import inplace, numpy_protocol, ops  # noqa: F401  (they give Tensor its methods)
from tensorlite.autograd.differentiation import grad, gradcheck, value_and_grad
from tensorlite.autograd.engine import Op
from tensorlite.autograd.modes import no_grad
from tensorlite.autograd.tensor import Tensor

__all__ = ["Op", "Tensor", "Variable", "grad", "gradcheck", "no_grad", "value_and_grad"]


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """What older PyTorch code wraps its tensors in."""
    return data.detach().requires_grad_() if requires_grad else data
