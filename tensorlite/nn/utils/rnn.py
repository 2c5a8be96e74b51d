"""Sequences of unequal lengths, as in `torch.nn.utils.rnn`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.joining import pad, stack
from tensorlite.errors import lacking_in

__all__ = ["pad_sequence"]
if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())


def pad_sequence(sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0) -> Tensor:
    """Tensors (length, ...) → (longest, N, ...), or with `batch_first` (N, longest, ...)."""
    longest = max(map(len, sequences))
    padded = [pad(x, [(0, longest - len(x))] + [(0, 0)] * (x.ndim - 1), "constant", padding_value) for x in sequences]
    return stack(padded, 0 if batch_first else 1)
