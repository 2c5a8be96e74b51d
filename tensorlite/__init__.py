"""tensorlite: a small reverse-mode tensor library on NumPy and Numba kernels.

The names below are imported on first use, so that `tensorlite --help` and the commands that only read metrics start
without Numba.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tensorlite import autograd, moved  # noqa: F401
from tensorlite.autograd import *  # noqa: F403
from tensorlite.errors import TensorliteError
from tensorlite.random import manual_seed

if TYPE_CHECKING:
    from tensorlite import nn, optim
    from tensorlite.compiler.compiled import compile
    from tensorlite.graph.capture import capture, cut, record
    from tensorlite.graph.template import Template
    from tensorlite.robust.aggregation import aggregate
    from tensorlite.training.fit import fit
    from tensorlite.training.predictor import Predictor, load
    from tensorlite.training.result import Result

__version__ = "0.1.0"
__all__ = [
    "Predictor", "Result", "Template", "TensorliteError", "aggregate", "capture", "compile", "cut", "fit", "load",
    "manual_seed", "nn", "optim", "record",
]  # fmt: skip
__all__ += autograd.__all__

_HOMES = {
    **dict.fromkeys(["capture", "cut", "record"], "graph.capture"),
    **dict.fromkeys(["Predictor", "load"], "training.predictor"),
    "Result": "training.result",
    "Template": "graph.template",
    "aggregate": "robust.aggregation",
    "compile": "compiler.compiled",
    "fit": "training.fit",
}


def __getattr__(name: str) -> Any:
    if name in ("nn", "optim"):
        return importlib.import_module(f"tensorlite.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorlite' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tensorlite.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
