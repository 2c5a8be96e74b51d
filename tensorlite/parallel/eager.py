"""What the trainer does on the model's own tensors, one thread at a time.

That is a model which cannot be captured, and a loss which must see the whole batch.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor, no_grad
from tensorlite.autograd.elementwise import identity
from tensorlite.autograd.engine import Spec, backpropagate, history, mode
from tensorlite.compiler.compiled import compile
from tensorlite.errors import ShapeError, UsageError
from tensorlite.graph.capture import record
from tensorlite.graph.context import ShardContext, shard_context
from tensorlite.graph.separable import is_mean_over_samples
from tensorlite.graph.surroundings import Surroundings
from tensorlite.nn import Module
from tensorlite.nn.module import in_mode
from tensorlite.parallel.flat import Flat, flatten


class Eager:
    """Methods take the vectors `parameters`, `buffers` and `exact` in place of those of the same names here."""

    def __init__(
        self, model: Module, loss: Callable[[Tensor, Tensor], Tensor], own_loss: bool, frozen: Iterable[str],
        lock: "threading.RLock", notify: Callable[[str], None], call: Callable[[Tensor], Tensor],
    ) -> None:  # fmt: skip
        self.model, self.loss, self._own_loss, self._lock, self._notify = model, loss, own_loss, lock, notify
        self.parameters, self.buffers, self.exact, self.frozen = self.flats = flatten(model, frozen)
        self.call, self.took_whole_loss = call, False
        self.surroundings = Surroundings(model, loss)
        self._compiled_loss = compile(loss)  # NumPy's exp and log depend on the CPU

    def weights(
        self, parameters: np.ndarray | None = None, buffers: np.ndarray | None = None, exact: np.ndarray | None = None
    ) -> list[np.ndarray]:
        return [self.parameters.checked(parameters), self.buffers.checked(buffers), self.exact.checked(exact)]

    def home(self, buffer: Tensor) -> Flat:
        for flat in (self.buffers, self.exact):
            if id(buffer) in flat.offsets:
                return flat
        raise UsageError("a training step updates a tensor that is no buffer of the model; use register_buffer")

    def coupled_outputs(self, inputs: np.ndarray, targets: np.ndarray) -> Spec | None:
        """If the loss must see the whole batch, the outputs of one sample. It is tried on these few."""
        if not self._own_loss:
            return None
        with self.training_at(np.zeros(2, np.int64), self.weights()), self.surroundings.noting_entropy() as unseeded:
            with record() as forward:
                outputs = outputs_and_loss(self.call, self.loss, Tensor(inputs))[0]
            repeatable = not unseeded
            with record() as in_loss, suppress(Exception):  # it may need more rows; a real fault shows in the step
                self.loss(outputs, Tensor(targets))
        kept = set(forward).intersection(x for y in in_loss for x in y.inputs if x is not outputs)
        if kept or not outputs.ndim or len(outputs) % len(inputs):
            obstacle = "reads more of the forward pass than a row of outputs for each sample"
        else:
            sample = Spec((len(outputs) // len(inputs), *outputs.shape[1:]), outputs.dtype)
            with self.borrowing(True, self.weights()):
                if is_mean_over_samples(self.loss, sample, Spec((1, *targets.shape[1:]), targets.dtype)):
                    return None
            if repeatable:
                self._notify(
                    "The loss is not a plain mean over samples, so a step runs the forward pass twice. "
                    "NumPy computes that loss, so another CPU may reach other weights."
                )
                return sample
            obstacle = "needs a forward pass repeated, but the model draws from a generator without a seed"
        self._notify(
            f"The loss {obstacle}, so it is computed on each shard and averaged. "
            "Unless it is a mean over samples, that is not the whole batch's loss: give --shards 1."
        )
        return None

    def whole_loss(
        self, outputs: np.ndarray, targets: np.ndarray, key: int, **vectors: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray | None]:
        """The loss, its gradient for the outputs, and its flat gradient for any parameters that it reads by itself."""
        self.took_whole_loss = True
        given, tensors = Tensor(outputs, requires_grad=True), self.parameters.tensors.values()
        with self.training_at(np.array([key, 0], np.int64), self.weights(**vectors)):
            loss = _checked(self.loss(identity(given), Tensor(targets)))
            gradients = _gradients(loss, np.ones_like(loss.data), {given, *tensors})
        cotangent = gradients.pop(given) if given in gradients else np.zeros_like(outputs)
        direct = np.zeros_like(self.parameters.vector) if gradients else None
        for tensor, gradient in gradients.items():
            self.parameters.view(direct, tensor)[...] = gradient  # type: ignore[arg-type]
        nothing_counted = np.isnan(loss.data).all() and not cotangent.any() and np.isfinite(outputs).all()  # 0 / 0
        return 0.0 if nothing_counted else loss.item(), cotangent, direct

    def loss_of(self, outputs: np.ndarray, targets: np.ndarray, **vectors: np.ndarray) -> float:
        if self._own_loss:  # which may read parameters
            with self.borrowing(False, self.weights(**vectors)):
                return self.loss(Tensor(outputs), Tensor(targets)).item()
        with self._lock:
            return self._compiled_loss(Tensor(outputs), Tensor(targets)).item()

    def gradient(
        self, inputs: np.ndarray, targets: np.ndarray, position: np.ndarray, weights: list[np.ndarray],
        rows: list[np.ndarray], cotangent: np.ndarray | None,
    ) -> list[np.ndarray]:  # fmt: skip
        tensors, examples = self.parameters.tensors.values(), [inputs, targets] if cotangent is None else [inputs]
        with self.training_at(position, weights) as context:
            results = outputs_and_loss(self.call, self.loss, *map(Tensor, examples))
            seed = np.ones_like(results[-1].data) if cotangent is None else cotangent
            gradients = _gradients(results[-1], seed, set(tensors))
            for tensor in tensors:
                self.parameters.view(rows[0], tensor)[...] = gradients.get(tensor, 0)
            for buffer, value in context.updates.items():
                plain = self.home(buffer) is self.buffers
                (self.buffers.view(rows[1], buffer) if plain else self.exact.view(rows[2], buffer))[...] = value.data
        return [result.data for result in results]

    @contextmanager
    def training_at(self, position: np.ndarray, weights: list[np.ndarray]) -> Iterator[ShardContext]:
        """A block for a training pass in eager mode, all of whose randomness comes from the position."""
        with (
            self.borrowing(True, weights),
            self.surroundings.seeded(*position.tolist()),
            mode.set("grad_enabled", True),
            np.errstate(all="ignore"),
            shard_context(Tensor(position)) as context,
        ):
            yield context

    @contextmanager
    def borrowing(self, training: bool, weights: list[np.ndarray]) -> Iterator[None]:
        """The model to ourselves, in a mode and with these parameters and buffers."""
        with self._lock, in_mode(self.model, training), ExitStack() as stack:
            for flat, vector in zip(self.flats, [*weights, self.frozen.vector], strict=True):
                stack.enter_context(flat.showing(vector))
            yield


def outputs_and_loss(
    model: Callable[[Tensor], Tensor],
    loss: Callable[[Tensor, Tensor], Tensor],
    inputs: Tensor,
    targets: Tensor | None = None,
) -> tuple[Tensor, ...]:
    outputs = model(inputs)
    if not isinstance(outputs, Tensor):
        raise UsageError(f"the model must return one Tensor, not {type(outputs).__name__}")
    return (outputs,) if targets is None else (outputs, _checked(loss(outputs, targets)))


def _checked(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.size != 1:
        found = f"shape {loss.shape}" if isinstance(loss, Tensor) else type(loss).__name__
        raise ShapeError(f"the loss must be a Tensor of one number, such as the mean over the batch, not {found}")
    return loss


def _gradients(result: Tensor, cotangent: np.ndarray, sources: set[Tensor]) -> dict[Tensor, np.ndarray]:
    with no_grad():
        return {x: g.data for x, g in backpropagate(history([result]), Tensor(cotangent), sources).items()}
