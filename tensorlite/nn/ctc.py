"""Connectionist temporal classification (Graves et al., 2006): the loss of a text whose timing is not known.

A path has a class or a blank at each time, and spells the text that is left when repeats are merged and blanks
dropped. Its states are the text's labels with a blank before, between and after them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.primitive import Primitive
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import ShapeError, UsageError
from tensorlite.nn.function_layer import FunctionLayer
from tensorlite.nn.losses import reduced

Lengths = Operand | Sequence[int]


def _states(shape: tuple[int, ...], targets: np.ndarray, times: np.ndarray, lengths: np.ndarray, blank: int) -> Any:
    """The class of each state, (N, 2 × the longest text + 1), from padded or concatenated targets."""
    if (times < 0).any() or (times > shape[0]).any():
        raise ShapeError(f"ctc_loss needs input lengths from 0 to {shape[0]}, not {times.tolist()!s:.80}")
    fits = lengths.sum() == len(targets) if targets.ndim == 1 else (lengths <= targets.shape[1]).all()
    if (lengths < 0).any() or not fits:
        raise ShapeError(f"ctc_loss has targets of shape {targets.shape}, which lengths {lengths.tolist()!s:.80} miss")
    used = np.arange(lengths.max(initial=0)) < lengths[:, None]
    labels = targets if targets.ndim == 1 else targets[:, : used.shape[1]][used]
    if (wrong := labels[(labels < 0) | (labels >= shape[2])]).size:
        raise ShapeError(f"ctc_loss needs labels from 0 to {shape[2] - 1}, not {wrong[0]}")
    states = np.full((len(lengths), 2 * used.shape[1] + 1), blank)
    states[:, 1::2][used] = labels
    return states


def _arrivals(emitted: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The log-probability of entering each state at each time and after the last: (T, N, S) → (T + 1, N, S)."""
    arrivals = np.full((len(emitted) + 1, *states.shape), -np.inf)
    arrivals[0, :, :2] = 0
    skips = np.where(states[:, 3::2] != states[:, 1:-2:2], 0, -np.inf)  # the blank between unlike labels is optional
    for time, now in enumerate(emitted):
        here, then = arrivals[time] + now, arrivals[time + 1]
        then[:, 0] = here[:, 0]
        np.logaddexp(here[:, 1:], here[:, :-1], out=then[:, 1:])
        np.logaddexp(then[:, 3::2], here[:, 1:-2:2] + skips, out=then[:, 3::2])
    return arrivals


def _lattice(log_probs: Any, targets: Any, times: Any, lengths: Any, blank: int) -> tuple[np.ndarray, ...]:
    """The states, what they emit, their arrivals, and each text's log-probability."""
    states = _states(log_probs.shape, np.asarray(targets), np.asarray(times), np.asarray(lengths), blank)
    emitted = np.take_along_axis(np.asarray(log_probs), states[None], 2).astype(np.float64)
    with np.errstate(invalid="ignore"):
        arrivals = _arrivals(emitted, states)
    return states, emitted, arrivals, arrivals[times, np.arange(len(states)), 2 * lengths]


def _forward(log_probs: Any, targets: Any, times: Any, lengths: Any, blank: int, zero_infinity: bool) -> Any:
    return -_lattice(log_probs, targets, times, lengths, blank)[-1].astype(log_probs.dtype)


def _slopes(log_probs: Any, targets: Any, times: Any, lengths: Any, blank: int, zero_infinity: bool) -> Any:
    """Each class's probability, less the share of the right paths that take it. Departures are arrivals, reversed."""
    states, emitted, arrivals, total = _lattice(log_probs, targets, times, lengths, blank)
    steps, samples, places = np.ogrid[: len(emitted), : len(states), : states.shape[1]]
    earlier, mirrored = times[:, None] - 1 - steps, 2 * lengths[:, None] - places
    reverse = earlier.clip(0), samples, mirrored.clip(0)
    with np.errstate(invalid="ignore", over="ignore"):
        departures = _arrivals(emitted[reverse], states[reverse[1:]][0])[reverse]
        shares = np.where(mirrored >= 0, np.exp(arrivals[:-1] + emitted + departures - total[:, None]), 0)
        cells = np.ravel_multi_index((steps, samples, states), log_probs.shape)
        taken = np.bincount(cells.ravel(), shares.ravel(), log_probs.size).reshape(log_probs.shape)
        slopes = np.exp(log_probs, dtype=np.float64) - taken
    slopes[:, np.isneginf(total)] = 0 if zero_infinity else np.nan
    return np.where(earlier >= 0, slopes, 0).astype(log_probs.dtype)


def _no_second_derivative(*given: Tensor, **settings: Any) -> Tensor:
    raise UsageError("ctc_loss has no second derivative, as in PyTorch")


_ctc_backward = Primitive("ctc_loss_backward", _slopes, _no_second_derivative, shape=lambda x, *others, **settings: x)
_ctc = Primitive(
    "ctc_loss",
    _forward,
    lambda g, y, *inputs, **settings: g[:, None] * _ctc_backward(*inputs, **settings),
    shape=lambda x, *others, **settings: x[1:2],
)


def ctc_loss(
    log_probs: Operand,
    targets: Operand,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """−log of the sum over the paths that spell each target. "mean" first divides each by its target's length.

    `log_probs` is (T, N, C) or (T, C), and `targets` is (N, S) or all of them end to end. As in PyTorch, the gradient
    has exp(log_probs) added to it, which the `log_softmax` that made them takes out again.
    """
    x, texts = as_tensor(log_probs), as_tensor(targets)
    times, lengths = (as_tensor(each).reshape(-1) for each in (input_lengths, target_lengths))
    batch = x[:, None] if x.ndim == 2 else x
    if batch.ndim != 3 or x.dtype.kind != "f" or not x.numel() or not 0 <= blank < x.shape[-1]:
        raise ShapeError(f"ctc_loss needs floats (T, N, C) with the blank, {blank}, among C; not {x.dtype} {x.shape}")
    count = batch.shape[1]
    if not len(times) == len(lengths) == count or not (texts.ndim == 1 or texts.shape[:-1] == (count,)):
        shapes = f"{texts.shape}, {times.shape} and {lengths.shape}"
        raise ShapeError(f"ctc_loss needs a target and two lengths for each of {count} samples, not {shapes}")
    if "f" in (times.dtype.kind, lengths.dtype.kind):
        raise UsageError(f"ctc_loss needs whole numbers as lengths, not {times.dtype} and {lengths.dtype}")
    losses = _ctc(batch, texts.long(), times.long(), lengths.long(), blank=blank, zero_infinity=bool(zero_infinity))
    losses = where(losses == np.inf, 0, losses) if zero_infinity else losses
    losses = losses / lengths.clamp(min=1).astype(x.dtype) if reduction == "mean" else losses
    return reduced(losses[0] if x.ndim == 2 else losses, reduction)


class CTCLoss(FunctionLayer, function=ctc_loss, inputs=4):
    pass
