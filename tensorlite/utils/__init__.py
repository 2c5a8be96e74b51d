"""Helpers for a hand-written training loop, as in `torch.utils`. `utils.tensorboard` must be imported by name."""

from typing import TYPE_CHECKING

from tensorlite.errors import lacking_in
from tensorlite.utils import data

__all__ = ["data"]
if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())
