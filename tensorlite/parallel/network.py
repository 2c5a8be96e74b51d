"""A model and its loss, made ready for workers: flat weights, a plan for each shard size, an arena for each worker."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd import Tensor, no_grad
from tensorlite.autograd.engine import backpropagate, history
from tensorlite.compiler.placing import Ports
from tensorlite.compiler.plan import Plan, Timer, raise_fault
from tensorlite.compiler.steps import laid_out, size_of, view
from tensorlite.cpu.runtime.arena import HEAD, allocate
from tensorlite.cpu.runtime.kernels import Call, Place, address_of
from tensorlite.cpu.tuned import matrices, pointwise
from tensorlite.cpu.tuned.factors import Factored
from tensorlite.errors import CaptureError, ShapeError, UsageError
from tensorlite.graph.capture import trace
from tensorlite.graph.context import shard_context
from tensorlite.nn import Module, functional
from tensorlite.nn.module import in_mode
from tensorlite.parallel.flat import Flat
from tensorlite.recompute.budgets import BudgetError, parse_size

EVALUATION_ROWS = 64  # at a time: more would leave the cache, fewer would lay out the filters more often
# The memories that a plan runs on. Any other tensors that the model reads follow them.
INPUTS, TARGETS, KEY, PARAMETERS, BUFFERS, FROZEN, GRADIENT, NEW_BUFFERS, OUTPUTS, LOSS, ONE, OTHERS = range(12)
_NOTHING = np.zeros(2, np.int64)


class Prepared(NamedTuple):
    plan: Plan
    constants: list[np.ndarray]  # the memories from ONE on
    unreached: list[Tensor]  # parameters that the loss does not read


class Network:
    """Any number of threads may call `gradient` and `forward` at once, each with its own `worker` number."""

    def __init__(
        self,
        model: Module,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        *,
        workers: int = 1,
        label_smoothing: float = 0.0,
        frozen: Iterable[str] = (),
        recompute: str | None = None,
        memory_budget: str | int | None = None,
        notify: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.model, self.loss = model, loss or partial(functional.cross_entropy, label_smoothing=label_smoothing)
        self._notify, self._recompute = notify, recompute
        self._budget = None if memory_budget is None else parse_size(memory_budget)
        named = dict(model.named_parameters())
        kept = _frozen_names(named, frozen)
        self._parameters = Flat({name: tensor for name, tensor in named.items() if name not in kept})
        self._frozen = Flat({name: named[name] for name in kept})
        self._buffers = Flat(dict(model.named_buffers()))
        self.parameters, self.parameter_views = self._parameters.vector, self._parameters.views
        self.buffers, self.buffer_views = self._buffers.vector, self._buffers.views
        self.least_shard = 2 if any(name.endswith("running_var") for name in self._buffers.tensors) else 1
        self.timers: list[Timer | None] = [None] * workers  # set to have a worker's ops timed
        self._arenas = [allocate(HEAD) for _ in range(workers)]
        self.arena_addresses = np.array([address_of(arena) for arena in self._arenas], np.int64)
        self._prepared: dict[Any, Prepared | None] = {}  # None: the model cannot be captured
        self._evaluation_rows = EVALUATION_ROWS
        self._lock = threading.RLock()  # over the model, whose mode and tensors all threads share

    def plan(self, inputs: np.ndarray, targets: np.ndarray) -> Plan:
        """The plan for training on a shard like this one. Nothing is compiled yet."""
        return self._capture(inputs, targets).plan

    def prepare(self, inputs: np.ndarray, targets: np.ndarray, factored: bool = False) -> None:
        """Plan and compile for training on shards up to this size, so that what is wrong shows before training."""
        self._ready(inputs, targets, factored)
        if self._budget:  # evaluation shares the arenas, so it must not take more rows than training
            self._evaluation_rows = min(EVALUATION_ROWS, len(inputs))
            self._ready(inputs[: self._evaluation_rows], None)

    def gradient(
        self,
        worker: int,
        inputs: np.ndarray,
        targets: np.ndarray,
        gradient_row: np.ndarray,
        buffer_row: np.ndarray,
        *,
        key: int,
        first_row: int,
        parameters: np.ndarray | None = None,
        buffers: np.ndarray | None = None,
        factored: bool = False,
    ) -> tuple[float, int]:
        """Fill the rows with a shard's gradient and its updated buffers. Return its mean loss and correct count.

        If `factored`, the gradient's row holds factors where `factors` says.
        """
        weights = self._parameters.checked(parameters), self._buffers.checked(buffers)
        rows = self._parameters.checked(gradient_row), self._buffers.checked(buffer_row)
        position = np.array([key, first_row], np.int64)
        if buffer_row.size:
            buffer_row[:] = weights[1]
        if prepared := self._ready(inputs, targets, factored):
            for tensor in prepared.unreached:
                self._parameters.view(gradient_row, tensor).fill(0)
            outputs, loss = self._run(worker, prepared, [laid_out(inputs), laid_out(targets), position], weights, rows)
        else:
            outputs, loss = self._eager_gradient(inputs, targets, position, weights, rows)
        correct = np.count_nonzero(outputs.argmax(axis=1) == targets) if _classifies(outputs.shape, targets) else 0
        return loss.item(), int(correct)

    def bind_gradient(
        self, inputs: np.ndarray, targets: np.ndarray, position: np.ndarray, gradient_row: np.ndarray,
        report: np.ndarray, factored: bool,
    ) -> list[Call] | None:  # fmt: skip
        """`gradient` as calls on these very arrays, for a worker's arena; None if any of it needs Python.

        `position` is (key, first row), and `report` gets the loss, the accuracy and then the buffers. The arrays are
        laid out as plans need them. `raise_faults` must follow the calls.
        """
        if not (prepared := self._ready(inputs, targets, factored)):
            return None
        plan, rows = prepared.plan, (self._parameters.checked(gradient_row), self._buffers.checked(report[2:]))
        outputs, loss = (plan.specs[value] for value in plan.template.outputs[:2])
        logits, weights = np.empty(outputs.shape, np.float32), (self.parameters, self.buffers, self._frozen.vector)
        call = plan.bind([inputs, targets, position, *weights, *rows, logits, report, *prepared.constants])
        if call is None or not outputs.dtype == loss.dtype == np.float32:
            return None
        for worker in range(len(self._arenas)):
            self._arena(worker, plan)
        unreached = (laid_out(self._parameters.view(gradient_row, tensor)) for tensor in prepared.unreached)
        calls = [pointwise.clear.bind(part, part.size) for part in unreached]
        calls += [matrices.copy_rows.bind(self.buffers, 0, 0, rows[1], 0, 0, 1, 1, self.buffers.size), call]
        if _classifies(outputs.shape, targets):
            calls.append(pointwise.accuracy.bind(logits, targets, report[1:], *outputs.shape))
        return calls

    def raise_faults(self) -> None:
        for arena in self._arenas:
            raise_fault(arena)

    def factors(self, inputs: np.ndarray, targets: np.ndarray) -> Factored:
        """Where a factored gradient of a shard like this one holds factors."""
        prepared = self._ready(inputs, targets, True)
        return tuple(sorted((place.offset // 4, f) for place, f in prepared.plan.factors.items())) if prepared else ()

    def forward(
        self,
        worker: int,
        inputs: np.ndarray,
        *,
        parameters: np.ndarray | None = None,
        buffers: np.ndarray | None = None,
    ) -> np.ndarray:
        """The model's outputs in evaluation mode, for one row or more."""
        weights, results = (self._parameters.checked(parameters), self._buffers.checked(buffers)), []
        for first in range(0, len(inputs), self._evaluation_rows):
            piece = inputs[first : first + self._evaluation_rows]
            if prepared := self._ready(piece, None):
                given = [laid_out(piece), _NOTHING, _NOTHING]
                results.append(self._run(worker, prepared, given, weights, (_NOTHING, _NOTHING))[0])
            else:
                with self._borrowing(False, weights), no_grad():
                    results.append(self.model(Tensor(piece)).data)
        return np.concatenate(results)

    def _run(
        self,
        worker: int,
        prepared: Prepared,
        given: list[np.ndarray],
        weights: Iterable[np.ndarray],
        rows: Iterable[np.ndarray],
    ) -> list[np.ndarray]:
        """The outputs and, in training, the loss."""
        plan = prepared.plan
        specs = [plan.specs[value] for value in plan.template.outputs[:2]]
        results = [np.empty(size_of(specs[0]), np.uint8), np.empty(8, np.uint8)]
        memories = [*given, *weights, self._frozen.vector, *rows, *results, *prepared.constants]
        plan.run(memories, self._arena(worker, plan), timer=self.timers[worker])
        return [view(memory, 0, spec) for memory, spec in zip(results, specs, strict=False)]

    def _arena(self, worker: int, plan: Plan) -> np.ndarray:
        if self._arenas[worker].size < plan.arena_bytes:
            self._arenas[worker] = plan.new_arena()
            self.arena_addresses[worker] = address_of(self._arenas[worker])
        return self._arenas[worker]

    def _ready(self, inputs: np.ndarray, targets: np.ndarray | None, factored: bool = False) -> Prepared | None:
        kind = inputs.shape, inputs.dtype, None if targets is None else (targets.shape, targets.dtype, factored)
        if kind not in self._prepared:
            with self._lock:
                if kind not in self._prepared:
                    self._prepared[kind] = self._compile(inputs, targets, factored)
        return self._prepared[kind]

    def _compile(self, inputs: np.ndarray, targets: np.ndarray | None, factored: bool) -> Prepared | None:
        try:
            prepared = self._capture(inputs, targets, factored)
        except CaptureError as error:
            if self._budget or self._recompute not in (None, "none"):
                raise UsageError(f"recomputing needs a model that can be captured, but {error}") from error
            if None not in self._prepared.values():
                self._notify(f"The model runs eagerly, which is slower and uses one core: {error}")
            return None
        prepared.plan.compile()
        return prepared

    def _outputs_and_loss(self, inputs: Tensor, targets: Tensor | None = None) -> tuple[Tensor, ...]:
        outputs = self.model(inputs)
        if not isinstance(outputs, Tensor):
            raise UsageError(f"the model must return one Tensor, not {type(outputs).__name__}")
        if targets is None:
            return (outputs,)
        loss = self.loss(outputs, targets)
        if not isinstance(loss, Tensor) or loss.size != 1:
            found = f"shape {loss.shape}" if isinstance(loss, Tensor) else type(loss).__name__
            raise ShapeError(f"the loss must be a Tensor of one number, the mean over the batch, not {found}")
        return outputs, loss

    def _capture(self, inputs: np.ndarray, targets: np.ndarray | None, factored: bool = False) -> Prepared:
        training = targets is not None
        with self._borrowing(training, (self.parameters, self.buffers)):
            traced = trace(self._outputs_and_loss, *([inputs, targets] if training else [inputs]))
        template, flats = traced.template, {PARAMETERS: self._parameters, BUFFERS: self._buffers, FROZEN: self._frozen}
        homes = {key: Place(memory, at) for memory, flat in flats.items() for key, at in flat.offsets.items()}
        others = [tensor for tensor in traced.free if id(tensor) not in homes]
        homes |= {id(tensor): Place(OTHERS + i) for i, tensor in enumerate(others)}
        places = [Place(INPUTS), *[Place(TARGETS)] * training, Place(KEY), *(homes[id(t)] for t in traced.free)]
        if not training:
            template = replace(template, outputs=template.outputs[:1])
        updated = [Place(NEW_BUFFERS, self._buffers.offsets[id(tensor)]) for tensor in traced.updated]
        ports = Ports(
            inputs=places,
            outputs=[Place(OUTPUTS), Place(LOSS), *updated][: len(template.outputs)],
            gradients={
                i: Place(GRADIENT, at) for i, (memory, at) in enumerate(places) if training and memory == PARAMETERS
            },
            cotangents={1: Place(ONE)} if training else {},
            memories=OTHERS + len(others),
            factored=factored,
        )
        share = self._budget and self._budget // len(self._arenas)
        try:
            plan = Plan(template, ports, self._recompute if training else None, share)
        except BudgetError as error:
            raise BudgetError(self._budget or 0, error.least * len(self._arenas), error.policy) from None
        one, reached = np.ones(1, template.specs[template.outputs[training]].dtype), set(map(id, traced.free))
        unreached = [tensor for tensor in self._parameters.tensors.values() if id(tensor) not in reached]
        return Prepared(plan, [one, *(laid_out(tensor.data) for tensor in others)], unreached)

    def _eager_gradient(
        self, inputs: np.ndarray, targets: np.ndarray, position: np.ndarray, weights: tuple[np.ndarray, np.ndarray],
        rows: tuple[np.ndarray, np.ndarray],
    ) -> list[np.ndarray]:  # fmt: skip
        tensors = list(self._parameters.tensors.values())
        with self._borrowing(True, weights), shard_context(Tensor(position)) as context, np.errstate(all="ignore"):
            outputs, loss = self._outputs_and_loss(Tensor(inputs), Tensor(targets))
            with no_grad():
                gradients = backpropagate(history([loss]), Tensor(np.ones_like(loss.data)), set(tensors))
            for tensor in tensors:
                self._parameters.view(rows[0], tensor)[...] = gradients[tensor].data if tensor in gradients else 0
            for buffer, value in context.updates.items():
                self._buffers.view(rows[1], buffer)[...] = value.data
        return [outputs.data, loss.data]

    @contextmanager
    def _borrowing(self, training: bool, weights: tuple[np.ndarray, np.ndarray]) -> Iterator[None]:
        """The model to ourselves, in a mode and with these parameters and buffers."""
        with self._lock, in_mode(self.model, training):
            self._parameters.point_at(weights[0])
            self._buffers.point_at(weights[1])
            try:
                yield
            finally:
                self._parameters.point_at(self.parameters)
                self._buffers.point_at(self.buffers)


def _classifies(outputs: tuple[int, ...], targets: np.ndarray) -> bool:
    return len(outputs) == 2 and targets.shape == outputs[:1] and targets.dtype.kind in "iu"


def _frozen_names(parameters: dict[str, Tensor], layers: Iterable[str]) -> list[str]:
    """The parameters of these layers, and those that ask for no gradient."""
    frozen = {name for name, tensor in parameters.items() if not tensor.requires_grad}
    for layer in layers:
        if not (found := {name for name in parameters if f"{name}.".startswith(f"{layer}.")}):
            known = dict.fromkeys(name.rpartition(".")[0] or name for name in parameters)
            raise UsageError(f"the model has no layer called {layer!r} to freeze; choose from {', '.join(known)}")
        frozen |= found
    return [name for name in parameters if name in frozen]
