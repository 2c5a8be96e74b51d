"""When a batch may be cut into parts, and when the parts' outputs may be joined: what the model's graph shows.

Functions take a few `inputs` and `targets`, as examples of their kind. A model or a loss that fails at the sizes tried
here proves nothing. If that is a real fault, it shows again when a step is taken.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.primitive import traits
from tensorlite.autograd.tensor import Constant, Spec
from tensorlite.errors import CaptureError
from tensorlite.graph.capture import record, spec_of
from tensorlite.graph.separable import BY_SIZE, NORMS, SUMMARIES, Kind, Mixed, Rows, Whole, kinds, spread
from tensorlite.parallel.eager import Eager

SIZES = 6, 10  # of the batches that are traced, where no others are at hand
FEW_WEIGHTS = 1 << 22  # in all rows together
UNCAPTURED = Mixed("the step runs eagerly")


def why_whole(eager: Eager, inputs: np.ndarray, targets: np.ndarray, part: int, whole: int) -> str | None:
    """Why a step on so many samples is not the mean of steps on parts of this size; None if it is."""
    _, loss, *buffers = _kinds(eager, True, [inputs, targets], (part, whole))
    for kind in (loss, *buffers):
        if not isinstance(kind, Whole):
            return kind.reason if isinstance(kind, Mixed) else BY_SIZE.reason
    return None


def worthwhile(eager: Eager, inputs: np.ndarray, targets: np.ndarray, count: int, size: int) -> int:
    """How many of so many shards repay their rows of gradients, which each must write and the update read.

    Few weights cost nothing. With more, a shard must compute at least as many values as it has weights.
    """
    weights = eager.parameters.vector.size
    if count * weights <= FEW_WEIGHTS:
        return count
    if why_whole(eager, inputs, targets, max(2, size // count), max(3, size)):
        return 1
    computed = eager.tape(True, spec_for(inputs, size), spec_for(targets, size)).computed
    return min(count, max(1, sum(y.size for y in computed if not traits(y.op).view) // weights))


def is_mean(eager: Eager, inputs: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the loss is a mean over the samples' outputs, however the model comes by those."""
    if not eager.own_loss or isinstance(_kinds(eager, True, [inputs, targets], pooling=NORMS)[1], Whole):
        return True
    probe = _probe(eager, True, inputs, targets)
    return not probe.reads_more and isinstance(probe.loss(eager, targets), Whole)


def coupled_outputs(
    eager: Eager, inputs: np.ndarray, targets: np.ndarray, notify: Callable[[str], None]
) -> Spec | None:
    """For independent workers: the outputs of one sample, if theirs are to be joined for the loss.

    That is needed unless the loss is a mean over samples, and right only if no output then meets another's target.
    """
    if is_mean(eager, inputs, targets):
        return None
    probe = _probe(eager, True, inputs, targets)
    rows, proved = probe.rows, _kinds(eager, True, [inputs], pooling=SUMMARIES)[0]
    in_order = proved == rows or isinstance(probe.loss(eager, targets, SUMMARIES), Whole)
    if probe.reads_more:
        obstacle = "reads more of the forward pass than its outputs"
    elif not probe.repeatable:
        obstacle = "needs a forward pass repeated, but the model draws from a generator without a seed"
    elif isinstance(rows, Rows) and rows.axis == 0 and in_order:
        notify(
            "The loss is not a plain mean over samples, so a step runs the forward pass twice. "
            "NumPy computes that loss, so another CPU may reach other weights."
        )
        return Spec((rows.run, *probe.outputs[0].shape[1:]), probe.outputs[0].dtype)
    else:
        obstacle = "gets outputs that are not seen to lie sample after sample"
    notify(f"The loss {obstacle}, so each shard has a loss of its own. For the whole batch's, give --shards 1.")
    return None


def layout(eager: Eager, inputs: np.ndarray) -> Rows | None:
    """How the outputs of parts are joined in evaluation; None if they cannot be. A row a sample needs no proof."""
    if isinstance(kind := _kinds(eager, False, [inputs])[0], Rows):
        return kind
    return Rows() if _probe(eager, False, inputs, None).rows == Rows() else None


def scores_at_once(eager: Eager, inputs: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the loss of all validation outputs together has a meaning that does not depend on the batch's size."""
    if not eager.own_loss:
        return True
    if not isinstance(_kinds(eager, False, [inputs])[0], Rows) or _probe(eager, False, inputs, targets).reads_more:
        return False
    loss = _kinds(eager, False, [inputs, targets], pooling=SUMMARIES)[1]
    return isinstance(loss, Whole) or loss is UNCAPTURED


def _kinds(
    eager: Eager, training: bool, examples: Sequence[np.ndarray], sizes: Sequence[int] = SIZES,
    pooling: Collection[str] = (),
) -> list[Kind]:  # fmt: skip
    """Of the outputs, the loss if there are targets, and the buffers' new values."""
    try:
        tapes = [eager.tape(training, *(spec_for(x, size) for x in examples)) for size in sizes]
    except Exception as error:
        return [UNCAPTURED if isinstance(error, CaptureError) else BY_SIZE] * len(examples)
    found = kinds(tapes, sizes, pooling)
    buffers = zip(tapes[0].updated, found[len(examples) :], strict=False)
    return found[: len(examples)] + [kind for buffer, kind in buffers if buffer not in eager.frozen_buffers]


def spec_for(example: np.ndarray, size: int) -> Spec:
    return Spec((size, *example.shape[1:]), example.dtype)


class _Probe(NamedTuple):
    """What is seen of any model, even one that cannot be captured, by running it at the two sizes."""

    outputs: list[Spec]
    reads_more: bool  # whether the loss reads results of the forward pass besides the outputs
    repeatable: bool

    @property
    def rows(self) -> Kind:
        """What the shapes show."""
        return spread(self.outputs[0].shape, self.outputs[1].shape, SIZES) if self.outputs else BY_SIZE

    def loss(self, eager: Eager, targets: np.ndarray, pooling: Collection[str] = ()) -> Kind:
        """The kind of the loss by itself, on outputs that lie sample after sample."""
        try:
            pairs = zip(self.outputs, SIZES, strict=True)
            tapes = [eager.tape(True, outputs, spec_for(targets, size), function=eager.loss) for outputs, size in pairs]
        except Exception:
            return UNCAPTURED
        return kinds(tapes, SIZES, pooling)[0]


def _probe(eager: Eager, training: bool, inputs: np.ndarray, targets: np.ndarray | None) -> _Probe:
    def look(inputs: Tensor, targets: Tensor | None = None) -> Any:
        with record() as forward:
            (outputs,) = eager.outputs_and_loss(inputs)
        with record() as in_loss, suppress(Exception):
            if targets is not None:
                eager.loss(outputs, targets)
        kept = set(forward).intersection(x for y in in_loss for x in y.inputs if x is not outputs)
        seen[len(inputs)] = spec_of(outputs), bool(kept)
        return outputs

    seen: dict[int, tuple[Spec, bool]] = {}
    examples, unseeded = [x for x in (inputs, targets) if x is not None], list[bool]()
    for size in SIZES:
        with suppress(Exception):
            try:
                eager.tape(training, *(spec_for(x, size) for x in examples), function=look)
            except CaptureError:
                passing = eager.at(np.zeros(2, np.int64), eager.weights(), training, lasting=False)
                with passing, eager.surroundings.noting_entropy() as unseeded:
                    look(*(Constant(x[np.arange(size) % len(x)]) for x in examples))
    outputs = [spec for spec, _ in seen.values()] if len(seen) == len(SIZES) else []
    return _Probe(outputs, any(kept for _, kept in seen.values()), not unseeded)
