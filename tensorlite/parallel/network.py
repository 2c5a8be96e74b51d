"""A model and its loss, made ready for workers: flat weights, a plan for each shard size, an arena for each worker."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorlite.autograd import Tensor, no_grad
from tensorlite.autograd.engine import Spec
from tensorlite.compiler.placing import Ports
from tensorlite.compiler.plan import Plan, Timer, raise_fault
from tensorlite.compiler.steps import laid_out, size_of, view
from tensorlite.cpu.runtime.arena import HEAD, allocate
from tensorlite.cpu.runtime.kernels import Call, Place, address_of
from tensorlite.cpu.tuned import matrices, pointwise
from tensorlite.cpu.tuned.factors import Factored
from tensorlite.errors import CaptureError, ShapeError, UsageError
from tensorlite.graph.capture import trace
from tensorlite.nn import Module, functional
from tensorlite.nn.normalization import BatchNorm
from tensorlite.parallel.eager import Eager, outputs_and_loss
from tensorlite.recompute.budgets import BudgetError, parse_size

EVALUATION_ROWS = 64  # at a time: more would leave the cache, fewer would lay out the filters more often
# The memories that a plan runs on. Any other tensors that the model reads follow them.
INPUTS, TARGETS, KEY, PARAMETERS, BUFFERS, EXACT, FROZEN = range(7)
GRADIENT, NEW_BUFFERS, NEW_EXACT, OUTPUTS, LOSS, COTANGENT, OTHERS = range(7, 14)
_NOTHING = np.zeros(2, np.int64)


# What a plan does: evaluate; or train, giving the gradient of the loss, the outputs alone, or a cotangent's gradient.
Pass = Literal["evaluate", "loss", "outputs", "cotangent"]


class Prepared(NamedTuple):
    plan: Plan
    one: np.ndarray  # the loss's cotangent
    others: list[Tensor]  # the memories from OTHERS on
    unreached: list[Tensor]  # parameters that the loss does not read

    def last_memories(self, cotangent: np.ndarray | None = None) -> list[np.ndarray]:
        return [self.one if cotangent is None else laid_out(cotangent), *(laid_out(x.data) for x in self.others)]


class Network:
    """Any number of threads may call `gradient` and `forward` at once, each with its own `worker` number.

    They take `parameters`, `buffers` and `exact` (see `flatten`) in place of the network's own vectors.
    """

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
        self._frozen_layers, self._own_loss, self._holding = list(frozen), loss is not None, False
        self._lock = threading.RLock()  # over the model, whose mode and tensors all threads share
        self._lay_out()
        self.timers: list[Timer | None] = [None] * workers  # set to have a worker's ops timed
        self._arenas = [allocate(HEAD) for _ in range(workers)]
        self.arena_addresses = np.array([address_of(arena) for arena in self._arenas], np.int64)
        self._evaluation_rows = EVALUATION_ROWS

    def _lay_out(self) -> None:
        self.eager = Eager(self.model, self.loss, self._own_loss, self._frozen_layers, self._lock, self._notify)
        self._parameters, self._buffers, self.exact, self._frozen = self.eager.flats
        self.parameters, self.parameter_views = self._parameters.vector, self._parameters.views
        self.buffers, self.buffer_views = self._buffers.vector, self._buffers.views
        tracked = any(name.endswith("running_var") for name, _ in self.model.named_buffers())
        untracked = any(isinstance(m, BatchNorm) and m.running_var is None for m in self.model.modules())
        self.least_shard, self.least_evaluated = 1 + (tracked or untracked), 1 + untracked
        self._prepared: dict[Any, Prepared | None] = {}  # None: the model cannot be captured

    def hold(self) -> None:
        """Make the model's tensors views of our vectors, for training. Until then, `forward` follows the model."""
        if any(x.dtype == np.float64 for x in self.model.parameters()):
            self._notify("The trainer works in float32, so the model's float64 parameters are converted.")
        self._holding = True
        for flat in self.eager.flats:
            flat.hold()

    def plan(self, inputs: np.ndarray, targets: np.ndarray) -> Plan:
        """The plan for training on a shard like this one. Nothing is compiled yet."""
        return self._capture("loss", inputs, targets).plan

    def prepare(self, inputs: np.ndarray, targets: np.ndarray, factored: bool = False, whole: bool = False) -> None:
        """Plan and compile for training on shards up to this size, so that what is wrong shows before training."""
        if whole:
            self._ready("cotangent", inputs)
        else:
            self._ready("loss", inputs, targets, factored)
        if self._budget:  # evaluation shares the arenas, so it must not take more rows than training
            self._evaluation_rows = min(EVALUATION_ROWS, len(inputs))
            self._ready("evaluate", inputs[: self._evaluation_rows])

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
        exact_row: np.ndarray | None = None,
        cotangent: np.ndarray | None = None,
        factored: bool = False,
        **vectors: np.ndarray,
    ) -> tuple[float, int]:
        """Fill the rows with a shard's gradient and its updated buffers. Return its loss and correct count.

        If `factored`, the gradient's row holds factors where `factors` says. A `cotangent` of the outputs takes the
        place of the loss, which is then given as 0.
        """
        weights, position = self.eager.weights(**vectors), np.array([key, first_row], np.int64)
        exact_row = np.empty_like(weights[2]) if exact_row is None else exact_row
        rows = self.eager.weights(gradient_row, buffer_row, exact_row)
        buffer_row[:], exact_row[:] = weights[1:]
        by_loss = cotangent is None
        if prepared := self._ready("loss", inputs, targets, factored) if by_loss else self._ready("cotangent", inputs):
            for tensor in prepared.unreached:
                self._parameters.view(gradient_row, tensor).fill(0)
            given = [laid_out(inputs), laid_out(targets), position]
            results = self._run(worker, prepared, given, weights, rows, cotangent)
        else:
            results = self.eager.gradient(inputs, targets, position, weights, rows, cotangent)
        outputs = results[0]
        correct = np.count_nonzero(outputs.argmax(axis=1) == targets) if _classifies(outputs.shape, targets) else 0
        return results[1].item() if by_loss else 0.0, int(correct)

    def bind_gradient(
        self, inputs: np.ndarray, targets: np.ndarray, position: np.ndarray, gradient_row: np.ndarray,
        report: np.ndarray, exact_row: np.ndarray, factored: bool,
    ) -> list[Call] | None:  # fmt: skip
        """`gradient` as calls on these very arrays, for a worker's arena; None if any of it needs Python.

        `position` is (key, first row), and `report` gets the loss, the accuracy and then the buffers. The arrays are
        laid out as plans need them. `raise_faults` must follow the calls.
        """
        if not (prepared := self._ready("loss", inputs, targets, factored)):
            return None
        plan, rows = prepared.plan, self.eager.weights(gradient_row, report[2:], exact_row)
        outputs, loss = (plan.specs[value] for value in plan.template.outputs[:2])
        logits, weights = np.empty(outputs.shape, np.float32), [flat.vector for flat in self.eager.flats]
        call = plan.bind([inputs, targets, position, *weights, *rows, logits, report, *prepared.last_memories()])
        if call is None or not outputs.dtype == loss.dtype == np.float32:
            return None
        for worker in range(len(self._arenas)):
            self._arena(worker, plan)
        unreached = (laid_out(self._parameters.view(gradient_row, tensor)) for tensor in prepared.unreached)
        calls = [pointwise.clear.bind(part, part.size) for part in unreached]
        for old, new in zip(weights[1:3], rows[1:], strict=True):
            if size := old.nbytes // 4:
                calls.append(
                    matrices.copy_rows.bind(old.view(np.float32), 0, 0, new.view(np.float32), 0, 0, 1, 1, size)
                )
        calls.append(call)
        if _classifies(outputs.shape, targets):
            calls.append(pointwise.accuracy.bind(logits, targets, report[1:], *outputs.shape))
        return calls

    def raise_faults(self) -> None:
        for arena in self._arenas:
            raise_fault(arena)

    def factors(self, inputs: np.ndarray, targets: np.ndarray) -> Factored:
        """Where a factored gradient of a shard like this one holds factors."""
        prepared = self._ready("loss", inputs, targets, True)
        return tuple(sorted((place.offset // 4, f) for place, f in prepared.plan.factors.items())) if prepared else ()

    def forward(self, worker: int, inputs: np.ndarray, **vectors: np.ndarray) -> np.ndarray:
        """The model's outputs in evaluation mode, for one row or more."""
        if not self._holding:
            with self._lock:
                if self.eager.surroundings.changed():
                    self._lay_out()
                for flat in self.eager.flats:
                    flat.refresh()
        weights, results = self.eager.weights(**vectors), []
        starts = range(0, max(1, len(inputs) + 1 - self.least_evaluated), self._evaluation_rows)  # no row is left alone
        for piece in np.split(inputs, starts[1:]):
            if prepared := self._ready("evaluate", piece):
                given = [laid_out(piece), _NOTHING, _NOTHING]
                results.append(self._run(worker, prepared, given, weights, [_NOTHING] * 3)[0])
            else:
                with self.eager.borrowing(False, weights), no_grad():
                    results.append(self.model(Tensor(piece)).data)
        return np.concatenate(results)

    def training_outputs(
        self, worker: int, inputs: np.ndarray, *, key: int, first_row: int, **vectors: np.ndarray
    ) -> np.ndarray:
        """The outputs that `gradient` will compute at this position."""
        weights, position = self.eager.weights(**vectors), np.array([key, first_row], np.int64)
        if prepared := self._ready("outputs", inputs):
            return self._run(worker, prepared, [laid_out(inputs), _NOTHING, position], weights, [_NOTHING] * 3)[0]
        with self.eager.training_at(position, weights):
            return self.model(Tensor(inputs)).data

    def _run(
        self,
        worker: int,
        prepared: Prepared,
        given: list[np.ndarray],
        weights: list[np.ndarray],
        rows: list[np.ndarray],
        cotangent: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """The outputs and, if the plan has one, the loss."""
        plan = prepared.plan
        ports = zip(plan.template.outputs, plan.ports.outputs, strict=True)
        specs = [plan.specs[value] for value, place in ports if place.memory in (OUTPUTS, LOSS)]
        if cotangent is not None and Spec(cotangent.shape, cotangent.dtype) != specs[0]:
            raise ShapeError(f"the model gives {specs[0]} for a shard, which is not the same for every sample")
        results = [np.empty(size_of(specs[0]), np.uint8), np.empty(8, np.uint8)]
        memories = [*given, *weights, self._frozen.vector, *rows, *results, *prepared.last_memories(cotangent)]
        plan.run(memories, self._arena(worker, plan), timer=self.timers[worker])
        return [view(memory, 0, spec) for memory, spec in zip(results, specs, strict=False)]

    def _arena(self, worker: int, plan: Plan) -> np.ndarray:
        if self._arenas[worker].size < plan.arena_bytes:
            self._arenas[worker] = plan.new_arena()
            self.arena_addresses[worker] = address_of(self._arenas[worker])
        return self._arenas[worker]

    def _ready(
        self, kind: Pass, inputs: np.ndarray, targets: np.ndarray | None = None, factored: bool = False
    ) -> Prepared | None:
        name = kind, inputs.shape, inputs.dtype, None if targets is None else (targets.shape, targets.dtype, factored)
        if name not in (known := self._prepared):
            with self._lock:
                if name not in known:
                    known[name] = self._compile(kind, inputs, targets, factored)
        return known[name]

    def _compile(self, kind: Pass, inputs: np.ndarray, targets: np.ndarray | None, factored: bool) -> Prepared | None:
        try:
            prepared = self._capture(kind, inputs, targets, factored)
        except CaptureError as error:
            if self._budget or self._recompute not in (None, "none"):
                raise UsageError(f"recomputing needs a model that can be captured, but {error}") from error
            if None not in self._prepared.values():
                self._notify(f"The model runs eagerly, which is slower and uses one core: {error}")
            return None
        prepared.plan.compile()
        return prepared

    def _capture(self, kind: Pass, inputs: np.ndarray, targets: np.ndarray | None, factored: bool = False) -> Prepared:
        examples, backward = [inputs] if targets is None else [inputs, targets], kind in ("loss", "cotangent")
        with self.eager.borrowing(kind != "evaluate", self.eager.weights()):
            traced = trace(partial(outputs_and_loss, self.model, self.loss), *examples)
        template, flats = traced.template, enumerate(self.eager.flats, PARAMETERS)
        homes = {key: Place(memory, at) for memory, flat in flats for key, at in flat.offsets.items()}
        others = [tensor for tensor in traced.free if id(tensor) not in homes]
        homes |= {id(tensor): Place(OTHERS + i) for i, tensor in enumerate(others)}
        places = [*map(Place, (INPUTS, TARGETS)[: len(examples)]), Place(KEY), *(homes[id(t)] for t in traced.free)]
        outputs = [*map(Place, (OUTPUTS, LOSS)[: len(examples)])]
        if backward:
            outputs += [self._new_value(tensor) for tensor in traced.updated]
        template = replace(template, outputs=template.outputs[: len(outputs)])
        ports = Ports(
            inputs=places,
            outputs=outputs,
            gradients={
                i: Place(GRADIENT, at) for i, (memory, at) in enumerate(places) if backward and memory == PARAMETERS
            },
            cotangents={len(examples) - 1: Place(COTANGENT)} if backward else {},
            memories=OTHERS + len(others),
            factored=factored,
        )
        share = self._budget and self._budget // len(self._arenas)
        try:
            plan = Plan(template, ports, self._recompute if backward else None, share)
        except BudgetError as error:
            raise BudgetError(self._budget or 0, error.least * len(self._arenas), error.policy) from None
        one, reached = np.ones(1, template.specs[template.outputs[len(examples) - 1]].dtype), set(map(id, traced.free))
        unreached = [tensor for tensor in self._parameters.tensors.values() if id(tensor) not in reached]
        return Prepared(plan, one, others, unreached)

    def _new_value(self, buffer: Tensor) -> Place:
        flat = self.eager.home(buffer)
        return Place(NEW_EXACT if flat is self.exact else NEW_BUFFERS, flat.offsets[id(buffer)])


def _classifies(outputs: tuple[int, ...], targets: np.ndarray) -> bool:
    return len(outputs) == 2 and targets.shape == outputs[:1] and targets.dtype.kind in "iu"
