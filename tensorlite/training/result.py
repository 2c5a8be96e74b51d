"""How a run ended, and how to go on from there."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from tensorlite.nn import Module
from tensorlite.training.run import Run
from tensorlite.training.start.config import Config

__all__ = ["Result"]


@dataclass(frozen=True)
class Result:
    """How a run ended. `accuracy` and `loss` are those of the final weights, on all `count` rows of `split`."""

    run_id: int | None
    status: str  # "finished" or "interrupted"
    step: int
    state: Path
    best_state: Path | None
    split: str
    count: int
    accuracy: float | None
    loss: float | None
    synthetic: bool
    model: Module = field(repr=False)
    config: Config = field(repr=False)
    signal: int = field(repr=False)  # the one that interrupted it
    next_command: str = field(repr=False)  # resumes or extends it


def next_command(run: Run, state: Path) -> str:
    """The command that resumes an interrupted run, or extends a finished one."""
    config, words = run.config, ["tensorlite", "train", str(state)]
    if config.model.endswith(".py"):
        words += ["--model", config.model]
    if 0 < (config.steps or 0) <= run.position.step:
        words += ["--steps", str(2 * run.position.step)]
    elif 0 < config.epochs <= run.position.epoch:
        words += ["--epochs", str(run.position.epoch + 1)]
    if run.out_of_patience:
        words += ["--patience", str(2 * run.progress.stale_epochs)]
    return shlex.join(words)
