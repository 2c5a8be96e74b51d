"""The errors that tensorlite raises on purpose. Each message names the cause and the cure."""

import difflib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from tensorlite.shell import worded

__all__ = [
    "CaptureError", "DataError", "DivergedError", "RunError", "ScheduleError", "ShapeError", "StateError",
    "TensorliteError", "UsageError",
]  # fmt: skip


KEEPING_INTEGERS = (
    "Tensor(values) gives floats, and tensor(values) keeps integers"  # for where floats came in their place
)

CAPTURING = "tensorlite.graph.capture"


class TensorliteError(Exception):
    """The base of them all. The command line prints the message and exits with `exit_code`."""

    exit_code = 2

    def __str__(self) -> str:
        return worded(super().__str__())


class UsageError(TensorliteError, ValueError):
    """A setting or an argument that cannot be honoured."""


class ShapeError(UsageError):
    """Arrays whose shapes or dtypes do not fit the operation."""


class CaptureError(TensorliteError):
    """Code that cannot be turned into a template."""


class ScheduleError(UsageError):
    """An invalid recomputation schedule, or a memory budget that cannot be met."""


class DataError(TensorliteError):
    """A data set or an image that is missing, damaged or ambiguous."""


class StateError(TensorliteError):
    """A state file that is damaged, too new, or made for another model."""


class MissingFile(StateError, FileNotFoundError):
    """Scripts catch the second, to start afresh."""


class RunError(TensorliteError):
    """A run that started and could not go on. `record` has its run_id, status, step and state, if it has any."""

    exit_code = 1
    record: Mapping[str, object] = {}


class DivergedError(RunError):
    """A loss or an update that is not finite."""


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """A block of imports that only work with one of the package's extras installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(f'{purpose} needs {error.name}; in a clone of tensorlite: pip install ".[{extra}]"') from None


def lacking(owner: str, name: str, known: Iterable[str]) -> AttributeError:
    """The error for a name that is not here, with the nearest that are."""
    if name.startswith("_"):
        return AttributeError(f"{owner} has no attribute {name!r}")
    nearest = difflib.get_close_matches(name, [one for one in known if not one.startswith("_")], cutoff=0.5)
    return AttributeError(
        f"{owner} has no attribute {name!r}{'; nearest: ' * bool(nearest)}{', '.join(nearest)}. tensorlite has the "
        "common part of PyTorch, which docs/api.md lists; for the rest, keep PyTorch and use "
        'torch.compile(model, backend="tensorlite")'
    )


def lacking_in(namespace: Mapping[str, Any]) -> Callable[[str], NoReturn]:
    """The `__getattr__` of a module that stands for one of PyTorch's."""

    def missing(name: str) -> NoReturn:
        raise lacking(f"module {namespace['__name__']!r}", name, namespace.get("__all__", namespace))

    return missing


@functools.cache
def _is_inner(module: str | None) -> bool:
    """Whether a module's code lies between the user's and an op. That which captures lies outside both."""
    package = (module or "").split(".")
    return package[0] in ("tensorlite", "contextlib") and package[1:2] != ["models"] and module != CAPTURING


def users_line() -> str:
    """The innermost line of the running code that is not ours; none, if what is captured is all our own layers."""
    frame = sys._getframe(1)
    while frame.f_globals.get("__name__") == CAPTURING and frame.f_back:  # our own caller
        frame = frame.f_back
    while _is_inner(module := frame.f_globals.get("__name__")) and frame.f_back:
        frame = frame.f_back
    return "" if module == CAPTURING else f"{frame.f_code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno}"
