"""Optimizers for a hand-written training loop, as in `torch.optim`."""

from tensorlite.optim import lr_scheduler
from tensorlite.optim.optimizers import SGD, Adadelta, Adagrad, Adam, AdamW, Muon, Optimizer, RMSprop

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Muon", "Optimizer", "RMSprop", "lr_scheduler"]
