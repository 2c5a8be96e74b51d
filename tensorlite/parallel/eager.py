"""What the trainer does on the model's own tensors, one thread at a time.

That is tracing it, running a model which cannot be captured, and a loss which joins the outputs of several shards.
"""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor, no_grad
from tensorlite.autograd.engine import backpropagate, history
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.dtypes import identity
from tensorlite.autograd.storage import current
from tensorlite.autograd.tensor import Constant, Spec, values_of
from tensorlite.compiler.compiled import compile_function
from tensorlite.errors import CaptureError, ShapeError, UsageError
from tensorlite.graph.capture import Tape, without_draws
from tensorlite.graph.context import ShardContext, shard_context
from tensorlite.graph.surroundings import Snapshot, Surroundings
from tensorlite.nn import Module
from tensorlite.nn.module import in_mode
from tensorlite.parallel.flat_tensors import flatten, frozen_modules


class Eager:
    """Methods take the vectors `parameters`, `buffers` and `exact` in place of those of the same names here.

    A step may call the model several times, and a trace or a validation is no step. So that a counter in Python counts
    steps, each training pass begins from the state at `step_start`, and any other pass leaves no mark.
    """

    def __init__(
        self, model: Module, loss: Callable[[Tensor, Tensor], Tensor], own_loss: bool, frozen: Collection[str],
        lock: "threading.RLock", call: Callable[[Tensor], Tensor],
    ) -> None:  # fmt: skip
        self.model, self.loss, self.own_loss, self._lock = model, loss, own_loss, lock
        self.parameters, self.buffers, self.exact, self.frozen = self.flats = flatten(model, frozen)
        self.homes = {key: (number, at) for number, flat in enumerate(self.flats) for key, at in flat.offsets.items()}
        self._tensors = _tensors_of(model)
        self._frozen_modules = frozen_modules(model, frozen)
        self.frozen_buffers = {x for module in self._frozen_modules for x in module.buffers()}
        self.call, self.took_whole_loss = call, False
        self.outputs_and_loss = partial(_outputs_and_loss, call, loss)
        self.surroundings = Surroundings(model, loss)
        self.step_start: Snapshot | None = None  # None while no step changes the state
        self.unsteady = False  # whether the model has state that cannot be put back, such as an iterator
        self._compiled_loss = compile_function(loss)  # NumPy's exp and log depend on the CPU

    def weights(
        self, parameters: np.ndarray | None = None, buffers: np.ndarray | None = None, exact: np.ndarray | None = None
    ) -> list[np.ndarray]:
        return [self.parameters.checked(parameters), self.buffers.checked(buffers), self.exact.checked(exact)]

    def outdated(self) -> bool:
        """Whether a parameter or a buffer has been replaced, added, frozen or thawed."""
        return _tensors_of(self.model) != self._tensors

    def part_of(self, weights: list[np.ndarray], tensor: Tensor) -> np.ndarray:
        """A tensor's values in vectors like those of `weights`; or its own, if it is none of the model's."""
        if (home := self.homes.get(id(tensor))) is None:
            return tensor.array
        return self.flats[home[0]].view([*weights, self.frozen.vector][home[0]], tensor)

    def check_buffer(self, tensor: Tensor) -> None:
        if tensor.role == "parameter" or tensor.requires_grad:
            raise UsageError(
                "a forward pass that is trained by tl.fit cannot change a parameter in place; "
                "keep such state in a buffer, or change it in a callback"
            )
        if id(tensor) not in self.buffers.offsets and id(tensor) not in self.exact.offsets:
            raise UsageError("a training step updates a buffer that is not the model's; make its module a part of it")

    def tape(
        self, training: bool, *examples: np.ndarray | Spec, function: Callable[..., Any] | None = None,
        lasting: bool = False, may_draw: bool = True,
    ) -> Tape:  # fmt: skip
        """Trace the outputs and, given targets, the loss; or another function. If `lasting`, it counts as a step."""

        def run() -> Tape:
            with self.borrowing(training, self.weights(), lasting):
                before, tape = self.surroundings.snapshot(), Tape(function or self.outputs_and_loss, *examples)
                self.surroundings.refuse_kept_results(before)
                if not all(x.role or x.requires_grad for x in tape.updated):
                    raise CaptureError("a forward pass that changes a tensor which is no buffer cannot be captured")
                return tape

        if self.unsteady:
            raise CaptureError("a model that gives another graph each time that it is traced cannot be captured")
        return without_draws(run, self.surroundings) if may_draw else run()

    def whole_loss(
        self, outputs: np.ndarray, targets: np.ndarray, key: int, **vectors: np.ndarray
    ) -> tuple[float, np.ndarray, dict[Tensor, np.ndarray]]:
        """The loss, its gradient for the outputs, and its gradients for any parameters that it reads by itself."""
        self.took_whole_loss = True
        given, tensors = Tensor(outputs, requires_grad=True), self.parameters.tensors.values()
        with self.at(np.array([key, 0], np.int64), self.weights(**vectors), rewind=False):
            loss = _checked(self.loss(identity(given), Constant(targets)))
            gradients = _gradients(loss, np.ones_like(loss.array), {given, *tensors})
        cotangent = gradients.pop(given) if given in gradients else np.zeros_like(outputs)
        nothing_counted = np.isnan(loss.array).all() and not cotangent.any() and np.isfinite(outputs).all()  # 0 / 0
        return 0.0 if nothing_counted else loss.item(), cotangent, gradients

    def loss_of(self, outputs: np.ndarray, targets: np.ndarray, **vectors: np.ndarray) -> float:
        if self.own_loss:  # which may read parameters
            with self.borrowing(False, self.weights(**vectors)):
                return self.loss(Constant(outputs), Constant(targets)).item()
        with self._lock:
            return self._compiled_loss(Constant(outputs), Constant(targets)).item()

    def evaluate(self, *examples: np.ndarray, **vectors: np.ndarray) -> list[np.ndarray]:
        """The outputs in evaluation mode and, given targets, the loss."""
        with self.borrowing(False, self.weights(**vectors)), no_grad(), np.errstate(all="ignore"):
            return [values_of(result) for result in self.outputs_and_loss(*map(Constant, examples))]

    def gradient(
        self, inputs: np.ndarray, targets: np.ndarray, position: np.ndarray, weights: list[np.ndarray],
        rows: list[np.ndarray], cotangent: np.ndarray | None,
    ) -> tuple[list[np.ndarray], list[bool]]:  # fmt: skip
        """Fill the rows. Return the outputs and the loss, and for each parameter whether it got a gradient."""
        tensors, examples = self.parameters.tensors.values(), [inputs, targets] if cotangent is None else [inputs]
        with self.at(position, weights) as context:
            results = self.outputs_and_loss(*map(Constant, examples))
            seed = np.ones_like(results[-1].array) if cotangent is None else cotangent
            gradients = _gradients(results[-1], seed, set(tensors))
            for tensor in tensors:
                self.parameters.view(rows[0], tensor)[...] = gradients.get(tensor, 0)
            for buffer, value in context.changes().items():
                if buffer not in self.frozen_buffers:
                    self.check_buffer(buffer)
                    self.part_of(rows, buffer)[...] = value.array
        return [values_of(result) for result in results], [tensor in gradients for tensor in tensors]

    @contextmanager
    def at(
        self, position: np.ndarray, weights: list[np.ndarray], training: bool = True, lasting: bool = True,
        rewind: bool = True,
    ) -> Iterator[ShardContext]:  # fmt: skip
        """A block for a pass in eager mode, all of whose randomness comes from the position."""
        with (
            self.borrowing(training, weights, lasting, rewind),
            self.surroundings.seeded(*position.tolist()),
            mode.set("grad_enabled", True),
            np.errstate(all="ignore"),
            shard_context(position) as context,
        ):
            yield context

    @contextmanager
    def borrowing(
        self, training: bool, weights: list[np.ndarray], lasting: bool = False, rewind: bool = True
    ) -> Iterator[None]:
        """The model to ourselves, in a mode and with these parameters and buffers."""
        with self._lock, ExitStack() as stack:
            if not lasting:
                stack.enter_context(self.surroundings.kept())
            if training and rewind and self.step_start is not None:
                self.surroundings.restore(self.step_start)
            stack.enter_context(in_mode(self.model, training, self._frozen_modules))
            stack.enter_context(self.showing(weights))
            yield

    @contextmanager
    def showing(self, weights: list[np.ndarray]) -> Iterator[None]:
        with self._lock, ExitStack() as stack:
            for flat, vector in zip(self.flats, [*weights, self.frozen.vector], strict=True):
                stack.enter_context(flat.showing(vector))
            yield


def _outputs_and_loss(
    model: Callable[[Tensor], Tensor],
    loss: Callable[[Tensor, Tensor], Tensor],
    inputs: Tensor,
    targets: Tensor | None = None,
) -> tuple[Tensor, ...]:
    outputs = model(inputs)
    if not isinstance(outputs, Tensor):
        raise UsageError(f"the model must return one Tensor, not {type(outputs).__name__}")
    return (outputs,) if targets is None else (outputs, _checked(loss(outputs, targets)))


def _tensors_of(model: Module) -> list[tuple[Any, ...]]:
    return [(id(x), x._shape, x.requires_grad) for _, x in model._tensors()]


def _checked(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.size != 1:
        found = f"shape {loss.shape}" if isinstance(loss, Tensor) else type(loss).__name__
        raise ShapeError(f"the loss must be a Tensor of one number, such as the mean over the batch, not {found}")
    return loss


def _gradients(result: Tensor, cotangent: np.ndarray, sources: set[Tensor]) -> dict[Tensor, np.ndarray]:
    result = current(result)
    with no_grad():
        return {x: g.array for x, g in backpropagate(history([result]), {result: Constant(cotangent)}, sources).items()}
