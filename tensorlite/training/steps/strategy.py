"""What the training loop and a way of taking steps know of each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from tensorlite.datasets.partitions import Partition
    from tensorlite.parallel.network import Network
    from tensorlite.parallel.team import Team
    from tensorlite.training.config import Config
    from tensorlite.training.steps.feeding import Feed
    from tensorlite.training.steps.shards import Shards


@dataclass(frozen=True)
class Job:
    """All that a strategy is built from. Every MPI rank makes the same one."""

    config: Config
    network: Network
    team: Team
    feed: Feed
    horizon: int | None  # the steps that the rate schedule spans; None for a run without an end
    classes: int = 0  # 0 where the targets are not classes
    aggregator: Callable[..., np.ndarray] | None = None  # the caller's own, in place of the one that config names
    attack: Callable[..., np.ndarray] | None = None
    notify: Callable[[str], None] = print
    optimizer: Any = None  # a Rule, or an object with `step`
    schedule: Callable[[int], float] | None = None
    partition: Partition | None = None  # of the rows among clients, in a federated run

    @property
    def train_count(self) -> int:
        """Rows are numbered from 0 to this."""
        return len(self.feed)


@dataclass(slots=True)
class StepResult:
    loss: float
    accuracy: float
    lr: float
    rows: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by table; the loop adds run_id and step
    next_batch_size: int | None = None
    samples: int | None = None  # if the step chose its own rows


class Strategy(Protocol):
    """Changes `job.network.parameters` and `.buffers` in place, a batch at a time."""

    @property
    def shards(self) -> Shards:
        """What computes its gradients."""

    @property
    def gradient(self) -> np.ndarray:
        """The last step's gradient, flat."""

    @property
    def least_batch(self) -> int:
        """An epoch's last batch is dropped if it is shorter than this."""

    def prepare(self, batch_size: int) -> None:
        """Plan and compile for batches up to this size, so that what is wrong shows before training."""

    def step(self, rows: np.ndarray, step: int) -> StepResult:
        """Train on these rows; `step` counts from 0. A DivergedError ends the run, with the weights unchanged."""

    def state(self) -> dict[str, np.ndarray]:
        """Whatever an exact resume needs, under names such as "optimizer/velocity/c1.weight". The caller copies."""

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Take back what `state` gave. Settings may have changed: what is missing or misshapen starts afresh."""
