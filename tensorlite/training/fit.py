"""`tl.fit`: the command line's trainer, from Python."""

import errno
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite.errors import UsageError
from tensorlite.nn import Module
from tensorlite.parallel.team import failing_together
from tensorlite.training.result import Result
from tensorlite.training.run import UNREAD
from tensorlite.training.scoring import Loss
from tensorlite.training.start.config import read_recipe
from tensorlite.training.start.fingerprints import name_of
from tensorlite.training.start.resuming import settle
from tensorlite.training.trainer import OwnParts, train

__all__ = ["fit"]


def fit(
    model: Module | str | Path | None = None,
    data: Any = None,
    *,
    loss: Loss | None = None,
    aggregator: Callable[[np.ndarray], np.ndarray] | str | None = None,
    attack: Callable[[np.ndarray], np.ndarray] | str | None = None,
    resume: str | Path | None = None,
    config: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result | None:
    """Train `model` in place, as `tensorlite train` would, and return how it ended (under MPI: on rank 0 alone).

    `model` is a Module, a built-in model's name or a model's file. `data` is a path, a name, a Dataset,
    `(inputs, targets)` or `((inputs, targets), (test_inputs, test_targets))`; uint8 images are normalised, and other
    inputs go in as they are. `loss(outputs, targets)` returns a batch's loss; the default is cross-entropy.
    `aggregator(gradients)` maps (shards, d) to (d,), and `attack(honest_gradients)` gives what the attackers send.
    `resume` is a state file, `config` a TOML file, and `settings` are the flags: `batch_size=128, adam=True`.
    """
    if not isinstance(model, Module | str | os.PathLike | None):
        raise UsageError(f"the model must be a tensorlite Module, a name or a file, not {model!r:.60}")
    parts = {"model": model, "data": data, "aggregator": aggregator, "attack": attack}
    named = {name: part for name, part in parts.items() if isinstance(part, str | os.PathLike)}
    own: dict[str, Any] = {name: part for name, part in parts.items() if name not in named}
    named |= {name: name_of(part) for name, part in own.items() if name != "data" and part is not None}
    with failing_together():
        start = settle(resume, read_recipe(config) if config else {}, settings | named)
    result = train(start, OwnParts(loss=loss, **own), quiet)
    if result and result.signal == UNREAD:
        raise BrokenPipeError(errno.EPIPE, f"nobody reads stderr any more; the run is saved as {result.state}")
    if result and result.signal:  # the state is saved, so now the signal may do what it usually does
        signal.raise_signal(result.signal)
    return result
