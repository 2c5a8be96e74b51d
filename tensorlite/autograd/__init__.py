"""Tensors, ops and reverse-mode differentiation, in NumPy alone. Read `tensor`, `engine`, then any file in `ops`.

Its names are those of `torch.autograd`.
"""

from typing import TYPE_CHECKING

from tensorlite.autograd import inplace, numpy_protocol, ops  # noqa: F401  (they give Tensor its methods)
from tensorlite.autograd.differentiation import gradcheck
from tensorlite.autograd.engine import Op
from tensorlite.autograd.function import Function
from tensorlite.autograd.gradients import backward, grad
from tensorlite.autograd.modes import no_grad
from tensorlite.autograd.tensor import Tensor
from tensorlite.errors import lacking_in

__all__ = ["Function", "Op", "Tensor", "Variable", "backward", "grad", "gradcheck", "no_grad"]
if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())


def Variable(data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
    """What older PyTorch code wraps its tensors in."""
    return data.detach().requires_grad_(requires_grad)
