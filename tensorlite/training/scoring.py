"""Running a network over many examples, and judging what it says."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor, no_grad
from tensorlite.cpu.runtime.pool import Pool
from tensorlite.errors import UsageError
from tensorlite.parallel.network import Network
from tensorlite.training.start.material import Examples

PIECE = 256  # rows; fixed, so that the outputs do not depend on the number of threads

Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Score:
    """`accuracy` and `confusion[actual, predicted]` are None where the targets are not classes."""

    count: int
    loss: float
    accuracy: float | None = None
    confusion: np.ndarray | None = None
    metrics: dict[str, float] = field(default_factory=dict, kw_only=True)  # the user's own

    def named(self) -> dict[str, float]:
        return ({} if self.accuracy is None else {"accuracy": self.accuracy}) | {"loss": self.loss} | self.metrics

    @property
    def merit(self) -> float:
        """Higher is better."""
        return -self.loss if self.accuracy is None else self.accuracy

    def __str__(self) -> str:
        return ", ".join(f"{name} {x:{'.2%' if name == 'accuracy' else '.4g'}}" for name, x in self.named().items())


def as_number(value: Any, name: str) -> float:
    """What a function of the user's gave."""
    array = np.asarray(value.data if isinstance(value, Tensor) else value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{name} must be one number, not {value!r:.60}")
    return float(array.item())


def outputs_of(network: Network, pool: Pool, examples: Examples, key: int = 0, **weights: np.ndarray) -> np.ndarray:
    """The model's outputs in evaluation mode, with its own weights or with the given `parameters` and `buffers`."""

    def forward(worker: int, rows: np.ndarray) -> np.ndarray:
        return network.forward(worker, examples.take(rows, key, int(rows[0]))[0], **weights)

    starts = range(PIECE, len(examples) + 1 - network.least_evaluated, PIECE)  # no row is left alone
    pieces = np.split(np.arange(len(examples)), starts)[::-1]  # the short one first: it needs a plan of its own
    return np.concatenate(pool.map(forward, pieces, "validating")[::-1])


def score(outputs: np.ndarray, examples: Examples, classes: int, loss: Loss | None = None) -> Score:
    """The mean loss, by default cross-entropy without label smoothing, and the accuracy."""
    targets = examples.targets if examples.rows is None else examples.targets[examples.rows]
    with np.errstate(all="ignore"), no_grad():
        if loss:
            mean_loss = loss(Tensor(outputs), Tensor(targets)).item()
        else:
            mean_loss = -log_probabilities(outputs)[np.arange(len(targets)), targets].mean(dtype=np.float64)
    if not classes:
        return Score(len(targets), float(mean_loss))
    confusion = np.bincount(targets * classes + outputs.argmax(axis=1), minlength=classes**2).reshape(classes, classes)
    return Score(len(targets), float(mean_loss), float(confusion.trace() / len(targets)), confusion)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
