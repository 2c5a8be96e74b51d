"""tensorlite: a small reverse-mode tensor library on NumPy and Numba kernels.

The names below are imported on first use, so that `tensorlite --help` and the commands that only read metrics start
without Numba, and so that the command line has Ctrl-C in hand before NumPy loads.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tensorlite import moved  # noqa: F401
from tensorlite.errors import TensorliteError

if TYPE_CHECKING:
    from tensorlite import autograd, nn, optim
    from tensorlite.autograd import *  # noqa: F403
    from tensorlite.compiler.compiled import compile
    from tensorlite.graph.capture import capture, cut, record
    from tensorlite.graph.template import Template
    from tensorlite.random import manual_seed
    from tensorlite.robust.aggregation import aggregate
    from tensorlite.training.fit import fit
    from tensorlite.training.predictor import Predictor, load
    from tensorlite.training.result import Result

__version__ = "0.1.0"
__all__ = [
    "Predictor", "Result", "Template", "TensorliteError", "aggregate", "capture", "compile", "cut", "fit", "load",
    "manual_seed", "nn", "optim", "record",
]  # fmt: skip
if TYPE_CHECKING:
    __all__ += autograd.__all__  # type: ignore[has-type]
else:
    _NAMES = globals().pop("__all__")  # the whole list needs the engine

_HOMES = {
    **dict.fromkeys(["capture", "cut", "record"], "graph.capture"),
    **dict.fromkeys(["Predictor", "load"], "training.predictor"),
    "Result": "training.result",
    "Template": "graph.template",
    "aggregate": "robust.aggregation",
    "compile": "compiler.compiled",
    "fit": "training.fit",
    "manual_seed": "random",
}


def __getattr__(name: str) -> Any:
    if name in ("autograd", "nn", "optim", "random"):
        return importlib.import_module(f"tensorlite.{name}")
    if name == "__all__":
        return [*globals()["_NAMES"], *__getattr__("autograd").__all__]
    if name not in __getattr__("__all__"):
        raise AttributeError(f"module 'tensorlite' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"tensorlite.{_HOMES.get(name, 'autograd')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __getattr__("__all__")
