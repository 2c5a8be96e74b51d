"""How a run ended, and how to go on from there."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from tensorlite.errors import UsageError
from tensorlite.nn import Module
from tensorlite.shell import command
from tensorlite.store.database import reading
from tensorlite.store.series import every_point, logged
from tensorlite.training.config import Config
from tensorlite.training.run import Run
from tensorlite.training.scoring import spelled

__all__ = ["Result"]


class Curve(NamedTuple):
    steps: np.ndarray
    values: np.ndarray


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
    checksum: str = ""  # of the weights
    caveats: tuple[str, ...] = ()  # why another CPU may give another checksum
    metrics: dict[str, float] = field(default_factory=dict)  # the caller's own, like `loss`
    stopped: str | None = None  # why a callback finished it
    out: Path = field(default=Path("runs"), repr=False)
    test_count: int | None = None  # the final weights on the test split, whichever `split` validated them
    test_accuracy: float | None = None
    test_loss: float | None = None

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        scores = {self.split: {"accuracy": self.accuracy, "loss": self.loss} | self.metrics}
        scores.setdefault("test", {"accuracy": self.test_accuracy, "loss": self.test_loss})
        rows: list[tuple[str, object]] = [("run", f"{self.run_id}, {self.status} after {self.step:,} steps")]
        for split, figures in scores.items():
            if known := {name: x for name, x in figures.items() if x is not None}:
                rows.append(("synthetic " * self.synthetic + split, spelled(known)))
        rows += [("state", self.state), ("best state", self.best_state), ("checksum", self.checksum)]
        return str(
            tabulate(
                [row for row in rows if row[1]], tablefmt="html", disable_numparse=True, colalign=("right", "left")
            )
        )

    @cached_property
    def history(self) -> dict[str, Curve]:
        """Every series, such as "train/loss", with any resumes. It is read from the database on first use."""
        history = {}
        with reading(self.out) as database:
            if self.run_id is None or not database["runs"].count_where("id = ?", [self.run_id]):
                raise UsageError(f"the history is kept in {self.out}, which does not have this run")
            for name, series in logged(database, self.run_id).items():
                points = [point[:2] for point in every_point(database, self.run_id, series) if point[0] <= self.step]
                if points:
                    history[name] = Curve(*map(np.array, zip(*points, strict=True)))
        return history


def next_command(run: Run, state: Path) -> str:
    """The command that resumes an interrupted run, or extends a finished one."""
    config, words = run.config, ["train", str(state)]
    if config.model.endswith(".py"):
        words += ["--model", config.model]
    return command(*words, *config.extension(run.position, run.progress))
