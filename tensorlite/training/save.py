"""`tl.save`: weights and checkpoints from a loop of one's own."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensorlite.atomic import write_atomically
from tensorlite.autograd import Tensor
from tensorlite.autograd.tensor import values_of
from tensorlite.errors import DivergedError, UsageError
from tensorlite.exchange import torch_files
from tensorlite.nn import Module
from tensorlite.store.keeping import protect
from tensorlite.store.state import State, save_state
from tensorlite.training.start.fingerprints import name_of
from tensorlite.training.start.saved_data import AS_GIVEN

__all__ = ["save"]
PICKLES = (".pt", ".pth", ".pkl", ".ckpt", ".tar")


def save(
    model: Any, path: str | Path | IO[bytes], *, classes: Sequence[Any] = (), input_shape: Sequence[int] = ()
) -> Any:
    """Write tensors, a checkpoint or a model to a path or an open file, for `tl.load`. Return the path.

    A model or its `state_dict()` becomes a safetensors file if the name says so, or with `input_shape`, that of one
    sample, by which a Predictor checks its inputs, or with `classes`, in whose names it answers. So does a model whose
    file is not named as PyTorch's are. All else is written as `torch.save` writes it.
    """
    if not isinstance(path, str | os.PathLike) and not hasattr(path, "write"):
        raise UsageError(f"tl.save takes what to save, and then a path or a file; not {path!r:.60}")
    if not isinstance(path, str | os.PathLike):
        if len(classes) or len(input_shape):
            raise UsageError("to save classes or an input_shape, give tl.save a path")
        path.write(torch_files.dumps(model))
        return path
    protect(path := Path(path).expanduser())
    suffix, model = path.suffix.lower(), getattr(model, "_orig_mod", model)
    if (
        len(classes)
        or len(input_shape)
        or suffix == ".safetensors"
        or (isinstance(model, Module) and suffix not in PICKLES)
    ):
        _save_weights(model, path, classes, input_shape)
    else:
        write_atomically(path, torch_files.dumps(model))
    return path


def _save_weights(model: Any, path: Path, classes: Sequence[Any], input_shape: Sequence[int]) -> None:
    if not isinstance(model, Module | Mapping):
        raise UsageError(f"a safetensors file takes a Module or its state_dict, not {model!r:.60}; name it .pt")
    weights = model.state_dict() if isinstance(model, Module) else model
    for name, value in weights.items():
        if not isinstance(value, Tensor | np.ndarray | np.generic) or not isinstance(name, str) or "/" in name:
            raise UsageError(f"safetensors are tensors under names without a slash, unlike {name!r}; name the file .pt")
    if not weights or not all(size > 0 for size in input_shape):
        raise UsageError(f"input_shape cannot be {input_shape}" if weights else "the model has no weights to save")
    for name, parameter in model.named_parameters() if isinstance(model, Module) else ():
        if not np.isfinite(parameter.array).all():
            raise DivergedError(f"{name} is not finite, so {path} was not written; try a lower learning rate")
    arrays = {name: values_of(value) for name, value in weights.items()}
    kind, shape = name_of(model) if isinstance(model, Module) else "", tuple(map(int, input_shape))
    save_state(path, State(arrays, {}, kind, shape, tuple(map(str, classes)), AS_GIVEN))
