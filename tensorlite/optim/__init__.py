"""Optimizers for a hand-written training loop, as in `torch.optim`."""

from typing import TYPE_CHECKING

from tensorlite.errors import lacking_in
from tensorlite.optim import lr_scheduler as lr_scheduler
from tensorlite.optim.algorithms import *
from tensorlite.optim.optimizer import Optimizer as Optimizer

if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())
