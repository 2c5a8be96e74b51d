"""Where the engine finds the compiler, which is built on it. The package's root puts it here."""

from collections.abc import Callable
from typing import Any

kernels: Callable[[], Any]  # loads and returns `compiler.lazy_graphs`, when the first lazy graph runs
