"""`tl.fit`: the command line's trainer, from Python."""

import errno
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np

from tensorlite import hooks
from tensorlite.errors import UsageError
from tensorlite.nn import Module
from tensorlite.optim.rules import Rule
from tensorlite.parallel.opening import failing_together
from tensorlite.training.config import read_recipe
from tensorlite.training.listeners.user_callbacks import StepReport
from tensorlite.training.result import Result
from tensorlite.training.run import UNREAD
from tensorlite.training.scoring import Loss
from tensorlite.training.start.fingerprints import name_of
from tensorlite.training.start.resuming import settle
from tensorlite.training.start.user_parts import UserParts
from tensorlite.training.trainer import train
from tensorlite.utils.data import DataLoader

__all__ = ["fit"]


def fit(
    model: Any = None,
    data: Any = None,
    *,
    loss: Loss | None = None,
    aggregator: Callable[[np.ndarray], np.ndarray] | str | None = None,
    attack: Callable[[np.ndarray], np.ndarray] | str | None = None,
    optimizer: Any = None,
    schedule: Callable[[int], float] | str | None = None,
    augment: Callable[..., Any] | str | EllipsisType | None = ...,
    metrics: Mapping[str, Callable[[Any, Any], Any]] | None = None,
    callbacks: Sequence[Callable[[StepReport], object]] | Callable[[StepReport], object] = (),
    resume: bool | int | str | Path | None = None,
    config: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result | None:
    """Train `model` in place, as `tensorlite train` would, and return how it ended (under MPI: on rank 0 alone).

    `model` is a Module, ours or PyTorch's, a built-in model's name or a model's file. `data` is a path, a name, a
    Dataset, a DataLoader or a training and a test one,
    `(inputs, targets)` or `((inputs, targets), (test_inputs, test_targets))`; uint8 images are normalised, and other
    inputs go in as they are. `loss(outputs, targets)` returns a batch's loss; the default is cross-entropy.
    `aggregator(gradients)` maps (shards, d) to (d,), and `attack(honest_gradients)` gives what the attackers send.
    `optimizer` is a name, a Rule, an optimizer, its class, or a function that makes one from the parameters.
    `schedule(step)` gives the rate, and `augment(inputs, targets, generator)` a shard's new inputs and targets.
    Each of `metrics` is called like the loss, at every validation, and each of `callbacks` with a report after
    each step.
    `partition` is a name, or an array that has each training sample's client.
    Inputs, targets and outputs may each be a tuple or a dict of several.
    `resume` is a state file, a run, or True for the newest. `config` is a recipe or a TOML file, and `settings` are
    the flags: `batch_size=128, adam=True`.
    """
    theirs, model = model if hooks.is_torch_module(model) else None, hooks.adopted(model)
    if theirs is not None:
        either, data = hooks.torch_modules().Either, hooks.torch_modules().as_data(data)
        loss = None if loss is None else either(loss)
        metrics = {name: either(metric) for name, metric in (metrics or {}).items()}
    if not isinstance(model, Module | str | os.PathLike | None):
        raise UsageError(f"the model must be a Module, a name or a file, not {model!r:.60}")
    model = getattr(model, "_orig_mod", model)  # of a compiled one
    loader = data[0] if isinstance(data, tuple | list) and data else data
    if isinstance(loader, DataLoader) and loader.batch_size and not resume:
        settings = {"batch_size": loader.batch_size} | settings
    parts = {
        "model": model,
        "data": data,
        "aggregator": aggregator,
        "attack": attack,
        "optimizer": optimizer,
        "schedule": schedule,
    }
    named = {name: part for name, part in parts.items() if isinstance(part, str | os.PathLike)}
    own: dict[str, Any] = {name: part for name, part in parts.items() if name not in named}
    named |= {name: name_of(part) for name, part in own.items() if name != "data" and part is not None}
    if callable(augment):
        own["augment"] = augment
    elif augment is not ...:  # None turns off that of a resumed run
        settings["augment"] = augment
    if not isinstance(settings.get("partition"), str | None):
        own["writers"], settings["partition"] = settings["partition"], "writer"
    own |= {"metrics": metrics or {}, "callbacks": [callbacks] if callable(callbacks) else list(callbacks)}
    with failing_together():
        parts_given = UserParts(loss=loss, **own)
        if own.get("optimizer") is not None:
            takes_rate = isinstance(optimizer, Rule | type)
            for name in sorted(
                settings.keys() & {"momentum", "weight_decay", *["lr", "learning_rate"] * (not takes_rate)}
            ):
                raise UsageError(f"{name}= would not reach your optimizer; give it to the optimizer itself")
        start = settle(resume or None, settings | named, read_recipe(config) if config else {})
    try:
        result = train(start, parts_given, quiet)
    finally:
        if theirs is not None:
            model.write_back()
    result = replace(result, model=theirs) if result and theirs is not None else result
    if result and result.signal == UNREAD:
        raise BrokenPipeError(errno.EPIPE, f"nobody reads stderr any more; the run is saved as {result.state}")
    if result and result.signal:  # the state is saved, so now the signal may do what it usually does
        try:
            signal.raise_signal(result.signal)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"Saved after step {result.step:,}. To go on, pass resume={str(result.state)!r}.")
            raise
    return result
