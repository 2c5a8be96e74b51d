"""tensorlite: a small reverse-mode tensor library on NumPy and Numba kernels.

The names below are imported on first use, so that `tensorlite --help` and the commands that only read metrics start
without Numba, and so that the command line has Ctrl-C in hand before NumPy loads.
"""

import functools
import importlib
from typing import TYPE_CHECKING, Any

from tensorlite import moved  # noqa: F401
from tensorlite.errors import TensorliteError, lacking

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
    from tensorlite.training.save import save

__version__ = "0.2.0"
__all__ = [
    "Predictor", "Result", "Template", "TensorliteError", "aggregate", "capture", "compile", "cut", "fit", "load",
    "manual_seed", "nn", "optim", "record", "save",
]  # fmt: skip
if TYPE_CHECKING:
    __all__ += autograd.__all__  # type: ignore[has-type]
else:
    _NAMES = globals().pop("__all__")  # the whole list needs the engine

_HOMES = {
    **dict.fromkeys(["capture", "cut", "record"], "graph.capture"),
    **dict.fromkeys(["Predictor", "load"], "training.predictor"),
    **dict.fromkeys(["erf", "log_softmax", "relu", "sigmoid", "softmax"], "nn.activations"),
    "Result": "training.result",
    "Template": "graph.template",
    "aggregate": "robust.aggregation",
    "compile": "compiler.compiled",
    "fit": "training.fit",
    "manual_seed": "random",
    "save": "training.save",
}


_PACKAGES = {
    **{name: name for name in ("autograd", "cuda", "nn", "optim", "random", "utils")},
    "linalg": "autograd.linalg",
}
_UNLISTED = ("all", "any", "bool", "float", "int", "pow", "round")  # `import *` must not hide Python's own


@functools.cache
def _functions() -> dict[str, Any]:
    """The array functions. Where NumPy and PyTorch share a name, the one that takes both spellings wins."""
    import numpy as np

    parts = ["", *(f".{name}" for name in ("arrays", "creation", "draws", "spellings", "engine"))]
    *homes, engine = (importlib.import_module(f"tensorlite.autograd{part}") for part in parts)
    creation, spellings = homes[2], homes[4]
    found = {name: getattr(home, name) for home in homes for name in home.__all__}
    found |= {name: found[other] for name, other in spellings.SYNONYMS.items()}
    found |= {name: np.dtype(dtype) for name, dtype in creation.DTYPES.items()}
    found |= {name: getattr(np, name) for name in ("dtype", "finfo", "iinfo", "inf", "nan", "pi")}
    found |= {name: getattr(engine, name) for name in ("enable_grad", "plain_numpy", "set_grad_enabled")}
    return found | {
        "all": spellings.all,
        "any": spellings.any,
        "as_tensor": creation.converted,
        "inference_mode": engine.no_grad,
    }


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"tensorlite.{_PACKAGES[name]}")
    if name == "__all__":
        return sorted({*globals()["_NAMES"], *_HOMES, *_functions()}.difference(_UNLISTED))
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(f"tensorlite.{_HOMES[name]}"), name)
    elif name in _functions():
        globals()[name] = _functions()[name]
    else:
        raise lacking("module 'tensorlite'", name, __dir__())
    return globals()[name]


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), *_UNLISTED, *_PACKAGES]
