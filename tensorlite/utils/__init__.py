"""Helpers for a hand-written training loop, as in `torch.utils`."""

from tensorlite.utils import data

__all__ = ["data"]
