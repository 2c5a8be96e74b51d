"""Running a network over many examples, and judging what it says."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor, no_grad
from tensorlite.autograd.tensor import Constant, values_of
from tensorlite.cpu.runtime.pool import Pool
from tensorlite.errors import UsageError
from tensorlite.parallel import cutting
from tensorlite.parallel.network import Network
from tensorlite.training.start.examples import Examples

PIECE = 256  # rows; fixed, so that the outputs do not depend on the number of threads

Loss = Callable[[Tensor, Tensor], Tensor]
Parts = list[tuple[np.ndarray, np.ndarray]]  # outputs and their targets: all in one pair, if they can be joined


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
        return spelled(self.named())


def spelled(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {x:{'.2%' if name == 'accuracy' else '.4g'}}" for name, x in figures.items())


def as_number(value: Any, name: str) -> float:
    """What a function of the user's gave."""
    array = values_of(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{name} must be one number, not {value!r:.60}")
    return float(array.item())


def outputs_of(network: Network, pool: Pool, examples: Examples, key: int = 0, **weights: np.ndarray) -> np.ndarray:
    """The model's outputs in evaluation mode, with its own weights or with the given `parameters` and `buffers`."""

    def forward(worker: int, piece: slice) -> np.ndarray:
        return network.forward(worker, examples.take(rows[piece], key, piece.start)[0], **weights)

    network.follow_model()
    rows = np.arange(len(examples))
    pieces, join = network.pieces(examples.take(rows[:2])[0], len(rows), PIECE)
    if network.workers < pool.size:
        return join([forward(0, piece) for piece in pieces])
    return join(pool.map(forward, pieces[::-1], "validating")[::-1])  # the short one first: it needs a plan of its own


def score(outputs: np.ndarray, examples: Examples, classes: int, loss: Loss | None = None) -> Score:
    """The mean loss, by default cross-entropy without label smoothing, and the accuracy."""
    targets = examples.targets if examples.rows is None else examples.targets[examples.rows]
    with np.errstate(all="ignore"), no_grad():
        if loss:
            mean_loss = loss(Constant(outputs), Constant(targets)).item()
        else:
            mean_loss = -log_probabilities(outputs)[np.arange(len(targets)), targets].mean(dtype=np.float64)
    return _with_accuracy(float(mean_loss), outputs, targets, classes)


def score_by_batches(
    network: Network, examples: Examples, size: int, classes: int, key: int = 0, **weights: np.ndarray
) -> tuple[Score, Parts]:
    """The same as a plain loop would have it, for a loss that sets the samples of a batch against each other."""
    parts, losses = [], []
    for rows in np.split(np.arange(len(examples)), network.bounds(len(examples), size)[1:-1]):
        inputs, targets = examples.take(rows, key, int(rows[0]))
        outputs, loss = network.eager.evaluate(inputs, targets, **weights)
        parts.append((outputs, targets))
        losses.append(loss.item())
    counts = [len(targets) for _, targets in parts]
    mean_loss = float(np.average(losses, weights=counts))
    if not (layout := network.finding(cutting.layout, inputs)):
        return Score(len(examples), mean_loss), parts
    outputs, targets = layout.join([part[0] for part in parts], counts), np.concatenate([part[1] for part in parts])
    return _with_accuracy(mean_loss, outputs, targets, classes), [(outputs, targets)]


def measure(metric: Callable[..., Any], name: str, parts: Parts) -> float:
    """A metric of the user's; over several parts, its mean by their sizes."""
    with no_grad():
        values = [as_number(metric(*(Constant(x.copy()) for x in part)), f"the metric {name}") for part in parts]
    return values[0] if len(parts) == 1 else float(np.average(values, weights=[len(targets) for _, targets in parts]))


def _with_accuracy(mean_loss: float, outputs: np.ndarray, targets: np.ndarray, classes: int) -> Score:
    if not classes:
        return Score(len(targets), mean_loss)
    confusion = np.bincount(targets * classes + outputs.argmax(axis=1), minlength=classes**2).reshape(classes, classes)
    return Score(len(targets), mean_loss, float(confusion.trace() / len(targets)), confusion)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
