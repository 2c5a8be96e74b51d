"""Where the lower packages find two that are built on them: the compiler, which the root puts here, and PyTorch's."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

kernels: Callable[[], Any]  # loads and returns `compiler.lazy_graphs`, when the first lazy graph runs


def torch_modules() -> Any:
    """Only when something of PyTorch's is met."""
    return importlib.import_module("tensorlite.torch_backend.modules")


def is_torch_module(given: Any) -> bool:
    return isinstance(given, getattr(sys.modules.get("torch.nn"), "Module", ()))


def adopted(model: Any) -> Any:
    """A PyTorch module as one of ours; anything else as it is."""
    return torch_modules().TorchModule(model) if is_torch_module(model) else model
