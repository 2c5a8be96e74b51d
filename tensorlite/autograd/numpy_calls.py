"""NumPy's functions, called on tensors: each is differentiated or refused, and never drops a gradient silently."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite import autograd
from tensorlite.autograd.differentiation import map_nested
from tensorlite.autograd.engine import Op, mode
from tensorlite.autograd.tensor import Tensor

SYNONYMS = {"absolute": "abs", "amax": "max", "amin": "min", "fabs": "abs", "copy": "clone"}
WITHOUT_GRADIENT = {  # what these return has no gradient to lose
    *(np.allclose, np.isclose, np.array_equal, np.isfinite, np.isinf, np.isnan, np.all, np.any, np.argsort),
    *(np.count_nonzero, np.nonzero, np.shape, np.ndim, np.size, np.result_type, np.zeros_like, np.ones_like),
}


def _composed(function: Callable[..., Any], name: str) -> Any:
    for ours, numpys in ((autograd.arrays, np), (autograd.linalg, np.linalg)):
        if name in ours.__all__ and getattr(numpys, function.__name__, None) is function:
            return getattr(ours, name)
    return autograd.shorthands.SHORTHANDS.get(function)


def dispatch(function: Callable[..., Any], arguments: tuple, keywords: dict[str, Any]) -> Any:
    """Call our function of the same name. Failing that, call NumPy's on the values if no gradient is at stake."""
    name = SYNONYMS.get(function.__name__, function.__name__)
    if name in autograd.__all__ and getattr(np, function.__name__, None) is function and "out" not in keywords:
        ours = getattr(autograd, name)
        keywords = {key.removeprefix("a_"): value for key, value in keywords.items()}  # clip's a_min and a_max
        if not (isinstance(ours, Op) and (keywords or (name == "where" and len(arguments) == 1))):
            return ours(*arguments, **keywords)

    if (composed := _composed(function, name)) and "out" not in keywords:
        wanted: list[bool] = []
        map_nested(lambda x: wanted.append(isinstance(x, Tensor) and x.requires_grad), (arguments, keywords))
        at_stake = mode.tracer or (mode.grad_enabled and any(wanted) and function not in WITHOUT_GRADIENT)
        if at_stake and not (keywords and isinstance(composed, Op)):  # otherwise these give an array, as the rest do
            return composed(*arguments, **keywords)

    def values(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if x.requires_grad and mode.grad_enabled and function not in WITHOUT_GRADIENT:
            raise TypeError(
                f"this call of NumPy's {function.__name__} cannot be differentiated; "
                "write it in tensorlite's ops, or pass tensor.numpy() if no gradient is wanted"
            )
        return x.numpy()

    return function(*map_nested(values, arguments), **map_nested(values, keywords))
