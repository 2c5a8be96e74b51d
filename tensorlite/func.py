"""Transforms of functions, where `torch.func` has them."""

from typing import TYPE_CHECKING

from tensorlite.autograd.differentiation import grad, jvp
from tensorlite.errors import lacking_in
from tensorlite.graph.vectorizing import vmap

__all__ = ["grad", "jvp", "vmap"]
if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())
