"""PyTorch's spellings of the array functions.

A call that only PyTorch takes has PyTorch's meaning. One that NumPy takes too has NumPy's, and warns if they differ.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorlite.autograd.tensor import Tensor, as_tensor

KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "diagonal": "k", "shifts": "shift", "input": "x"}


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def spelled(function: Any, **own: str) -> Callable[..., Tensor]:
    """A function that also takes PyTorch's names for its keywords, and a `dtype` to compute in."""
    names = KEYWORDS | own

    @functools.wraps(function)
    def either(*given: Any, dtype: Any = None, **options: Any) -> Tensor:
        renamed = {names.get(name, name): value for name, value in options.items()}
        if len(renamed) < len(options):
            raise TypeError(f"{function.__name__} was given one argument under two names: {', '.join(options)}")
        return function(*(given if dtype is None else (as_tensor(given[0]).astype(dtype), *given[1:])), **renamed)

    return either


def warn_of_meaning(call: str, here: str, theirs: str) -> None:
    """Warn at the line that called our caller, unless that is ours too. Python shows that once."""
    frame, level = sys._getframe(1), 2
    while frame.f_back and frame.f_globals is sys._getframe(1).f_globals:
        frame, level = frame.f_back, level + 1
    if not frame.f_globals.get("__name__", "").startswith("tensorlite."):
        warnings.warn(f"{call} has NumPy's meaning, not PyTorch's; write {here} for it, or {theirs}", stacklevel=level)
