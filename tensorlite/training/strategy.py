"""What the training loop and a way of taking steps know of each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from tensorlite.parallel.network import Network
    from tensorlite.parallel.team import Team
    from tensorlite.training.config import Config


class Inputs(Protocol):
    def __call__(
        self, rows: np.ndarray, step: int, first_row: int, inner_step: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """A shard's (inputs, targets), augmented. `first_row` is the shard's position in the whole batch."""


@dataclass(frozen=True)
class Job:
    """All that a strategy is built from. Every MPI rank makes the same one."""

    config: Config
    network: Network
    team: Team
    inputs: Inputs
    train_count: int  # rows are numbered from 0 to this
    horizon: int | None  # the steps that the rate schedule spans; None for a run without an end
    classes: int = 0  # 0 where the targets are not classes
    aggregator: Callable[..., np.ndarray] | None = None  # the caller's own, in place of the one that config names
    attack: Callable[..., np.ndarray] | None = None
    notify: Callable[[str], None] = print


@dataclass(slots=True)
class StepResult:
    loss: float
    accuracy: float
    lr: float
    rows: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by table; the loop adds run_id and step
    next_batch_size: int | None = None


class Strategy(Protocol):
    """Changes `job.network.parameters` and `.buffers` in place, a batch at a time."""

    @property
    def gradient(self) -> np.ndarray:
        """The last step's gradient, flat."""

    @property
    def least_batch(self) -> int:
        """An epoch's last batch is dropped if it is shorter than this."""

    def step(self, rows: np.ndarray, step: int) -> StepResult:
        """Train on these rows; `step` counts from 0. Raise DivergedError with nothing changed, if it comes to that."""

    def state(self) -> dict[str, np.ndarray]:
        """Whatever an exact resume needs, under names such as "optimizer/velocity/c1.weight". The caller copies."""

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Take back what `state` gave. Settings may have changed: what is missing or misshapen starts afresh."""
