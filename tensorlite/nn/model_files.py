"""Building a model from its name or its file, and reporting a mistake in a user's file at the user's own line."""

import importlib
import inspect
import linecache
import pkgutil
import sys
import traceback
import types
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorlite import hooks
from tensorlite.autograd import Tensor, no_grad
from tensorlite.autograd.tensor import Constant
from tensorlite.errors import CaptureError, RunError, TensorliteError, UsageError
from tensorlite.graph.capture import trace
from tensorlite.graph.context import shard_context
from tensorlite.nn.ensemble import Ensemble, members_in
from tensorlite.nn.module import Module

BUILT_IN = "tensorlite.models"
SIGNATURE = "build(image_shape, classes, dropout)"
_user_files: set[str] = set()


def built_in_models() -> list[str]:
    modules = pkgutil.iter_modules(importlib.import_module(BUILT_IN).__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


class Pretrained(NamedTuple):
    """A built-in model's `PRETRAINED`. Its module has `features(images)`, on which its last layer works."""

    repository: str  # on the Hugging Face hub
    rate: float  # AdamW's, to fine-tune it
    shape: tuple[int, int, int] = (3, 224, 224)
    crop: float = 1.0  # the share of a picture's shorter side that it sees


def pretrained(model: str) -> Pretrained | None:
    return getattr(_import(model), "PRETRAINED", None) if model in built_in_models() else None


def build_model(
    model: str | Path, image_shape: Sequence[int], classes: int, dropout: bool = False, *, ensemble: int = 1
) -> Module:
    """Call `build(image_shape, classes, dropout)` of a built-in model or of a Python file, and try what it returns.

    An `ensemble` above 1 calls it so many times, and gives one module that averages the results.
    """
    shape = tuple(map(int, image_shape))
    with blame():
        source = _import(str(model))
        if not callable(build := getattr(source, "build", None)):
            raise UsageError(f"{model} must define {SIGNATURE}, which returns an nn.Module")
        if (code := getattr(build, "__code__", None)) and not _takes_three(build):
            raise UsageError(f"{model}, line {code.co_firstlineno}: the function must be {SIGNATURE}")
        module = hooks.adopted(build(shape, classes, dropout))
        if not isinstance(module, Module):
            raise UsageError(
                f"build() in {model} must return an nn.Module, ours or PyTorch's, not {type(module).__name__}"
            )
        if ensemble > 1:
            module = Ensemble([module, *(hooks.adopted(build(shape, classes, dropout)) for _ in range(ensemble - 1))])
    _try_on_images(module, str(model), (2, *shape), classes)
    return module


def build_for(
    weights: Iterable[str], model: str | Path, image_shape: Sequence[int], classes: int, dropout: bool = False
) -> Module:
    """The same, as the weights of these names need it."""
    return build_model(model, image_shape, classes, dropout, ensemble=members_in(weights))


def _takes_three(function: types.FunctionType) -> bool:
    try:
        return bool(inspect.signature(function).bind(1, 2, 3))
    except TypeError:
        return False


def _import(model: str) -> types.ModuleType:
    if model in built_in_models():
        return importlib.import_module(f"{BUILT_IN}.{model}")
    path = Path(model).expanduser()
    if path.suffix != ".py":
        raise UsageError(
            f"there is no model called {model!r}; choose from {', '.join(built_in_models())}, or a .py file"
        )
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the model file {path}: {error.strerror}") from None
    _user_files.add(str(path))
    linecache.checkcache(str(path))
    module = types.ModuleType(f"tensorlite_model_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # as for a script, the files beside it can be imported
    exec(compile(source, str(path), "exec"), vars(module))
    return module


def _try_on_images(module: Module, name: str, shape: tuple[int, ...], classes: int) -> None:
    """Run one forward pass that changes nothing: without values, unless the model reads them."""

    def check(images: Tensor) -> Tensor:
        logits = module(images)
        if not isinstance(logits, Tensor) or logits.shape != (shape[0], classes):
            found = f"shape {logits.shape}" if isinstance(logits, Tensor) else type(logits).__name__
            raise UsageError(f"it must return logits of shape {(shape[0], classes)}, not {found}")
        return logits

    images = Constant(np.random.default_rng(0).standard_normal(shape, np.float32))
    with blame(f"the model {name} fails on images of shape {shape}"):
        try:
            trace(check, images)
        except CaptureError:
            with no_grad(), shard_context([0, 0]):
                check(images)


@contextmanager
def blame(situation: str = "") -> Iterator[None]:
    """Turn an exception that passed through a model file into a UsageError that quotes the file's innermost line.

    Other exceptions pass unchanged, unless there is a `situation` to put in front of their message.
    """
    try:
        yield
    except (RunError, MemoryError):
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, TensorliteError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename in _user_files:
            raise UsageError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
        if places := _user_lines(error):
            quoted = "".join(f"\n{line:5} | {linecache.getline(file, line).strip()}" for file, line in places)
            raise UsageError(f"{places[0][0]}, line {places[0][1]}: {reason}{quoted}") from error
        if situation:
            raise UsageError(f"{situation}: {reason}") from error
        raise


def _user_lines(error: Exception) -> list[tuple[str, int]]:
    """The innermost line of a model file that was running, and the line that made the layer which then failed."""
    running, layer = None, None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename in _user_files:
            running, layer = (frame.f_code.co_filename, line), None
        elif isinstance(module := frame.f_locals.get("self"), Module) and module._made_at[0] in _user_files:
            layer = module._made_at
    return [place for place in dict.fromkeys([running, layer]) if place]
