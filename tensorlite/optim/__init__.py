"""Optimizers for a hand-written training loop, as in `torch.optim`."""

from tensorlite.optim import lr_scheduler as lr_scheduler
from tensorlite.optim.algorithms import *
from tensorlite.optim.optimizer import Optimizer as Optimizer
