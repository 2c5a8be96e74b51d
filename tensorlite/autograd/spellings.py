"""PyTorch's spellings of the array functions.

A call that PyTorch takes has PyTorch's meaning. Only NumPy's own spellings, such as `axis=`, have NumPy's.
"""

import functools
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
        if isinstance(dims := options.get("dim"), (tuple, list)) and not dims:  # in PyTorch, none stands for all
            renamed["axis"] = None
        if len(renamed) < len(options):
            raise TypeError(f"{function.__name__} was given one argument under two names: {', '.join(options)}")
        return function(*(given if dtype is None else (as_tensor(given[0]).astype(dtype), *given[1:])), **renamed)

    return either
