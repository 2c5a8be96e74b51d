"""`tl.save`: the weights of a model that was trained in a loop of one's own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.errors import DivergedError, UsageError
from tensorlite.nn import Module
from tensorlite.store.keeping import protect
from tensorlite.store.state import State, save_state
from tensorlite.training.start.fingerprints import name_of
from tensorlite.training.start.saved_data import AS_GIVEN

__all__ = ["save"]


def save(
    model: Module | Mapping[str, Any], path: str | Path, *, classes: Sequence[Any] = (), input_shape: Sequence[int] = ()
) -> Path:
    """Write a model, or its `state_dict()`, as a safetensors file that `tl.load(path, model)` and PyTorch read.

    With `input_shape`, that of one sample, a Predictor checks its inputs; with `classes`, it answers in their names.
    """
    if not isinstance(model, Module | Mapping):
        raise UsageError(f"tl.save takes a Module or its state_dict, and then a path; not {model!r:.60}")
    weights = model.state_dict() if isinstance(model, Module) else model
    for name, value in weights.items():
        if not isinstance(value, Tensor | np.ndarray | np.generic) or not isinstance(name, str) or "/" in name:
            raise UsageError(f"tl.save writes tensors under names without a slash, unlike {name!r}; give it the model")
    if not weights or not all(size > 0 for size in input_shape):
        raise UsageError(f"input_shape cannot be {input_shape}" if weights else "the model has no weights to save")
    for name, parameter in model.named_parameters() if isinstance(model, Module) else ():
        if not np.isfinite(parameter.data).all():
            raise DivergedError(f"{name} is not finite, so {path} was not written; try a lower learning rate")
    protect(path := Path(path).expanduser())
    arrays = {name: np.asarray(value) for name, value in weights.items()}
    kind, shape = name_of(model) if isinstance(model, Module) else "", tuple(map(int, input_shape))
    save_state(path, State(arrays, {}, kind, shape, tuple(map(str, classes)), AS_GIVEN))
    return path
