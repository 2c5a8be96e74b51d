"""A model and its loss, made ready for workers: flat weights, a plan for each shard size, an arena for each worker."""

import itertools
import operator
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.tensor import Constant, Spec, values_of
from tensorlite.compiler.executable import Timer
from tensorlite.compiler.frame import Frame
from tensorlite.compiler.functions import Generated, copy
from tensorlite.compiler.passes.hoisting import BEFOREHAND
from tensorlite.compiler.passes.placing import Ports
from tensorlite.compiler.plan import Plan, SlowOp, describe_slow
from tensorlite.compiler.retracing import GraphCache, Signature
from tensorlite.compiler.selecting import PlanOptions, sources
from tensorlite.compiler.steps import view
from tensorlite.cpu.runtime.arena import HEAD, TAIL, allocate
from tensorlite.cpu.runtime.callbacks import Callback, raise_fault
from tensorlite.cpu.runtime.kernels import Call, Program, address_of
from tensorlite.cpu.tuned.factors import Factored
from tensorlite.errors import CaptureError, ShapeError, UsageError
from tensorlite.graph.capture import Trace
from tensorlite.nn import Module, functional
from tensorlite.nn.normalization import BatchNorm
from tensorlite.parallel import cutting
from tensorlite.parallel.eager import Eager
from tensorlite.parallel.flat_tensors import refuse_overlaps
from tensorlite.parallel.guard import Guard, Unchanged
from tensorlite.recompute.budgets import BudgetError, parse_size

EVALUATION_ROWS = 64  # at a time: more would leave the cache, fewer would lay out the filters more often
LARGE_ARENA = 128 << 20
LOSS, ACCURACY = 0, 1  # the first columns of a report
_NOTHING, _ZERO = np.zeros(2, np.int64), np.zeros((), np.float32)
Found = TypeVar("Found")

# What a plan does: evaluate, or serve, which is that on weights that stay; or train, giving the gradient of the loss,
# the outputs alone, or a cotangent's gradient.
Pass = Literal["evaluate", "serve", "loss", "outputs", "cotangent"]


class Prepared(NamedTuple):
    """A plan whose inputs are the batch's arrays, the random key and the `free` tensors."""

    plan: Plan
    updated: dict[int, Tensor]  # the buffers whose new values are outputs, by position
    free: Sequence[Tensor] = ()
    hoisted: np.ndarray = _NOTHING  # only while it is in use, since many plans may be kept

    @property
    def trained(self) -> dict[int, Tensor]:
        """The parameters that get a gradient, by their position among the inputs."""
        return {at: self.free[at - len(self.plan.template.inputs)] for at in self.plan.ports.wanted}


class Network:
    """Any number of threads may call `gradient` and `forward` at once, each with its own `worker` number.

    They take `parameters`, `buffers` and `exact` (see `flatten`) in place of the network's own vectors.

    A shard's report is a row of `report_width` floats: its LOSS, its ACCURACY, its `new_buffers`, and in `reached` a
    number for each parameter, which is 0 if that got no gradient.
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
        call: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self._call = model if call is None else call  # how the model is run on one array of inputs
        self.ran_eagerly, self.generation = False, 0  # what was bound in an earlier generation is void
        self.graph_changes = 0  # those generations in which more than values changed
        self.model, self.loss = (
            model,
            loss or partial(functional.cross_entropy, ignore_index=None, label_smoothing=label_smoothing),
        )
        self._notify, self._recompute = notify, recompute
        self._budget = None if memory_budget is None else parse_size(memory_budget)
        self._frozen_layers, self._own_loss, self._holding = list(frozen), loss is not None, False
        self._lock = threading.RLock()  # over the model, whose mode and tensors all threads share
        self._lay_out()
        self.timer: Timer | None = None  # set to have the ops timed
        self.slow_ops: list[SlowOp] = []  # of the plans so far
        self._arenas = [allocate(HEAD) for _ in range(workers)]
        self.arena_addresses = np.array([address_of(arena) for arena in self._arenas], np.int64)
        self._evaluation_rows, self._followed = EVALUATION_ROWS, cast(Unchanged | None, None)

    @property
    def workers(self) -> int:
        """How many have an arena, counting from worker 0."""
        return len(self._arenas)

    def share_budget(self, workers: int) -> None:
        """Divide a memory budget among these workers alone. The others can still take parts of their calls."""
        if self._budget and (workers := min(workers, len(self.arena_addresses))) != self.workers:
            self._arenas, self._plans = [allocate(HEAD) for _ in range(workers)], GraphCache[Prepared]()
            self.arena_addresses[:workers] = [address_of(arena) for arena in self._arenas]
            self._void(new_graph=False)

    def _lay_out(self) -> None:
        self.eager = Eager(self.model, self.loss, self._own_loss, self._frozen_layers, self._lock, self._call)
        self.guard = Guard(self.eager, self._void)
        self._parameters, self._buffers, self.exact, self._frozen = self.eager.flats
        self.parameters, self.parameter_views = self._parameters.vector, self._parameters.views
        self.buffers, self.buffer_views = self._buffers.vector, self._buffers.views
        self.new_buffers = slice(2, 2 + self.buffers.size)
        self.reached = slice(self.new_buffers.stop, self.new_buffers.stop + len(self._parameters.tensors))
        self.report_width = self.reached.stop
        tracked = any(name.endswith("running_var") for name, _ in self.model.named_buffers())
        untracked = any(isinstance(m, BatchNorm) and m.running_var is None for m in self.model.modules())
        self.least_shard, self.least_evaluated = 1 + (tracked or untracked), 1 + untracked
        self._prepared: dict[Any, Prepared | None] = {}  # None: the model cannot be captured
        self._plans, self._findings = GraphCache[Prepared](), dict[Any, Any]()

    def hold(self) -> None:
        """Make the model's tensors views of our vectors, for training. Until then, `forward` follows the model."""
        if any(x.dtype == np.float64 for x in self.model.parameters()):
            self._notify("The trainer works in float32, so the model's float64 parameters are converted.")
        refuse_overlaps(dict(self.model.named_parameters()))
        self._holding = True
        for flat in self.eager.flats:
            flat.hold()

    def begin_step(self, step: int, *examples: Spec) -> None:
        """See `Guard.begin_step`."""
        self.guard.begin_step(step, *examples)
        if not self.guard.settled:
            self.review_evaluation()

    def review_evaluation(self) -> None:
        """Have the next evaluation trace the model again, and compare."""
        self._prepared = {name: prepared for name, prepared in self._prepared.items() if name[0] != "evaluate"}

    def _void(self, new_graph: bool) -> None:
        self._prepared, self.generation = {}, self.generation + 1
        if new_graph:
            self._findings, self.graph_changes = {}, self.graph_changes + 1

    def finding(self, question: Callable[..., Found], *given: Any) -> Found:
        """The answer to one of the questions in `cutting`. It is kept while the graph stays the same."""
        key = question, *((x.shape[1:], x.dtype) if isinstance(x, np.ndarray) else x for x in given)
        with self._lock:
            if key not in self._findings:
                self._findings[key] = question(self.eager, *given)
            answer: Found = self._findings[key]
        return answer

    def plan(self, inputs: np.ndarray, targets: np.ndarray) -> Plan:
        """The plan for training on a shard like this one. Nothing is compiled yet."""
        return self._capture("loss", inputs, targets).plan

    def prepare(self, inputs: np.ndarray, targets: np.ndarray, factored: bool = False, whole: bool = False) -> None:
        """Plan and compile for training on shards up to this size, so that what is wrong shows before training."""
        if whole:
            self._ready("cotangent", inputs)
        else:
            self._ready("loss", inputs, targets, factored)
        if self._budget or self._arenas[0].size > LARGE_ARENA:  # evaluation must then not take more rows than training
            self._evaluation_rows = min(EVALUATION_ROWS, len(inputs))
        if self._budget:
            self._ready("evaluate", inputs[: self._evaluation_rows])

    def bind_gradient(
        self, inputs: np.ndarray, targets: np.ndarray, position: np.ndarray, gradient_row: np.ndarray,
        report: np.ndarray, exact_row: np.ndarray, *, cotangent: np.ndarray | None = None, factored: bool = False,
        **vectors: np.ndarray,
    ) -> list[Call]:  # fmt: skip
        """Calls that fill the rows from a shard, on these very arrays and a worker's arena. `raise_faults` must follow.

        `position` is (key, first row). If `factored`, the gradient's row holds factors where `factors` says, and
        `bind_beforehand` must have run. A `cotangent` of the outputs takes the place of the loss, which is given as 0.
        """
        weights = self.eager.weights(**vectors)
        rows = self.eager.weights(gradient_row, report[self.new_buffers], exact_row)
        calls = [copy.bind([old], [new]) for old, new in zip(weights[1:], rows[1:], strict=True) if old.size]
        by_loss = cotangent is None
        if not (
            prepared := self._ready("loss", inputs, targets, factored) if by_loss else self._ready("cotangent", inputs)
        ):

            def run_eagerly() -> None:
                (outputs, *loss), reached = self.eager.gradient(inputs, targets, position, weights, rows, cotangent)
                report[LOSS], report[ACCURACY] = loss[0].item() if loss else 0, _accuracy(outputs, targets)
                report[self.reached] = reached

            return [*calls, Callback(run_eagerly).bind()]
        trained, tensors = prepared.trained, self._parameters.tensors.values()
        reached = set(trained.values())
        calls += [copy.bind([_ZERO], [self._parameters.view(gradient_row, x)]) for x in tensors if x not in reached]
        calls.append(copy.bind([np.array([x in reached for x in tensors], np.float32)], [report[self.reached]]))
        new_values = {at: self.eager.part_of(rows, buffer) for at, buffer in prepared.updated.items()}
        frame = self._frame(
            prepared, [inputs, targets, position] if by_loss else [inputs, position], weights, new_values
        )
        outputs, loss = frame.outputs[0], frame.outputs[1] if by_loss else _ZERO
        if cotangent is not None:
            _check_alike(outputs, cotangent)
        gradients = {at: self._parameters.view(gradient_row, x) for at, x in trained.items()}
        frame.differentiate([np.ones_like(loss) if cotangent is None else cotangent], gradients)
        scoring = _report.bind([outputs, targets, loss], [report[LOSS, ...], report[ACCURACY, ...]])
        return [*calls, *frame.calls(timer=self.timer), scoring]

    def bind_beforehand(self, inputs: np.ndarray, targets: np.ndarray) -> list[Call]:
        """What must run once, after the parameters have changed, before any `factored` gradient of such a shard."""
        if not (prepared := self._ready("loss", inputs, targets, True)) or prepared.plan.hoisted_bytes <= TAIL:
            return []
        return self._frame(prepared, [inputs, targets, _NOTHING], self.eager.weights()).calls(BEFOREHAND, self.timer)

    def bind_outputs(
        self, inputs: np.ndarray, position: np.ndarray, out: np.ndarray, **vectors: np.ndarray
    ) -> list[Call]:
        """The same for the outputs alone, as the gradient's pass will compute them at this position."""
        weights = self.eager.weights(**vectors)
        if not (prepared := self._ready("outputs", inputs)):

            def run_eagerly() -> None:
                with self.eager.at(position, weights):
                    out[...] = values_of(self._call(Constant(inputs)))

            return [Callback(run_eagerly).bind()]
        frame = self._frame(prepared, [inputs, position], weights)
        _check_alike(frame.outputs[0], out)
        return [*frame.calls(timer=self.timer), copy.bind(frame.outputs, [out])]

    def run(self, worker: int, calls: list[Call]) -> None:
        arena = self._arenas[worker]
        Program(calls)(arena=address_of(arena))
        raise_fault(arena)

    def gradient(
        self, worker: int, inputs: np.ndarray, targets: np.ndarray, gradient_row: np.ndarray,
        *, key: int, first_row: int, exact_row: np.ndarray | None = None, **options: Any,
    ) -> np.ndarray:  # fmt: skip
        """`bind_gradient`, run at once. Return the shard's report."""
        report, position = np.zeros(self.report_width, np.float32), np.array([key, first_row], np.int64)
        exact_row = np.empty_like(self.exact.vector) if exact_row is None else exact_row
        self.run(worker, self.bind_gradient(inputs, targets, position, gradient_row, report, exact_row, **options))
        return report

    def idle(self, report: np.ndarray) -> list[int]:
        """The positions of the parameters that got no gradient, not even zero. Nothing may move them."""
        return [at for at, reached in enumerate(report[self.reached].tolist()) if not reached]

    def raise_faults(self) -> None:
        raise_fault(*self._arenas)

    def factors(self, inputs: np.ndarray, targets: np.ndarray) -> Factored:
        """Where a factored gradient of a shard like this one holds factors."""
        if not (prepared := self._ready("loss", inputs, targets, True)):
            return ()
        offsets, trained = self._parameters.offsets, prepared.trained
        return tuple(sorted((offsets[id(trained[at])] // 4, own) for at, own in prepared.plan.factors.items()))

    def follow_model(self) -> None:
        """Outside training the model is the caller's, who may have changed anything since the last evaluation."""
        with self._lock:
            if self._holding or (self._followed and self._followed.holds()):
                return
            if self.eager.outdated():
                self._lay_out()
            for flat in self.eager.flats:
                flat.refresh()
            self._void(new_graph=True)
            self._followed = Unchanged(self.eager)

    def bounds(self, count: int, size: int) -> list[int]:
        """Where so many rows are cut to be evaluated `size` at a time. No row is left alone that needs others."""
        return [*range(0, max(1, count + 1 - self.least_evaluated), size), count]

    def pieces(self, inputs: np.ndarray, count: int, size: int) -> tuple[list[slice], Callable[..., np.ndarray]]:
        """How `count` rows like these are evaluated, `size` at a time if they can be; and what joins the outputs."""
        bounds = self.bounds(count, size)
        if len(bounds) == 2 or not (rows := self.finding(cutting.layout, inputs)):
            return [slice(0, count)], operator.itemgetter(0)
        return [*itertools.starmap(slice, itertools.pairwise(bounds))], partial(
            rows.join, counts=np.diff(bounds).tolist()
        )

    def forward(self, worker: int, inputs: np.ndarray, **vectors: np.ndarray) -> np.ndarray:
        """The model's outputs in evaluation mode, for one row or more."""
        weights, results = self.eager.weights(**vectors), []
        pieces, join = self.pieces(inputs, len(inputs), self._evaluation_rows)
        for piece in map(inputs.__getitem__, pieces):
            if prepared := self._ready("evaluate", piece):
                frame = self._frame(prepared, [piece, _NOTHING], weights)
                self.run(worker, frame.calls(timer=self.timer))
                results += frame.outputs
            else:
                results += self.eager.evaluate(piece, **vectors)
        return join(results)

    def frozen_frame(self, inputs: np.ndarray) -> Frame | None:
        """One that evaluates its own array like `inputs`, with the weights packed. It holds for one `generation`."""
        with self._lock:
            if not (prepared := self._compile("serve", inputs, None, False)):
                return None
            frame = self._frame(
                prepared,
                [view(allocate(inputs.nbytes), 0, Spec(inputs.shape, inputs.dtype)), _NOTHING],
                self.eager.weights(),
            )
        frame.run(BEFOREHAND)
        return frame

    def _frame(
        self, prepared: Prepared, given: list[np.ndarray], weights: list[np.ndarray],
        outputs: Mapping[int, np.ndarray] | None = None,
    ) -> Frame:  # fmt: skip
        free = [self.eager.part_of(weights, x) for x in prepared.free]
        return Frame(prepared.plan, [*given, *free], outputs, prepared.hoisted)

    def _make_room(self, plan: Plan) -> None:
        """A worker may be running on its old arena, which `run` keeps alive."""
        for worker, arena in enumerate(self._arenas):
            if arena.size < plan.arena_bytes:
                self._arenas[worker] = allocate(plan.arena_bytes)
                self.arena_addresses[worker] = address_of(self._arenas[worker])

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
            if not self.ran_eagerly:
                self.ran_eagerly = True
                self._notify(f"The model runs eagerly, which is slower and uses one core: {error}")
            return None
        if unreported := [op for op in prepared.plan.slow_ops if op not in self.slow_ops]:
            self.slow_ops += unreported
            self._notify(describe_slow(unreported))
        prepared.plan.compile()
        self._make_room(prepared.plan)
        return prepared

    def _capture(self, kind: Pass, inputs: np.ndarray, targets: np.ndarray | None, factored: bool = False) -> Prepared:
        examples, homes = [inputs] if targets is None else [inputs, targets], self.eager.homes
        with self.eager.showing(self.eager.weights()):  # which are float32, whatever the model's own are
            signature = Signature(self.eager.tape(kind not in ("evaluate", "serve"), *examples))
            key = kind, factored, *(homes.get(id(x)) for x in signature.leaves)
            prepared, free = self._plans.get(signature, partial(self._plan, kind, len(examples), factored), key)
        return prepared._replace(free=free, hoisted=allocate(prepared.plan.hoisted_bytes))

    def _plan(self, kind: Pass, arguments: int, factored: bool, traced: Trace) -> Prepared:
        template, backward, free = (
            traced.template,
            kind in ("loss", "cotangent"),
            dict(enumerate(traced.free, arguments + 1)),
        )
        updated = dict(enumerate(traced.updated if backward else (), arguments))
        updated = {at: buffer for at, buffer in updated.items() if buffer not in self.eager.frozen_buffers}
        for buffer in updated.values():
            self.eager.check_buffer(buffer)
        template = replace(template, outputs=tuple(template.outputs[at] for at in (*range(arguments), *updated)))
        trained = {template.inputs[at]: at for at, x in free.items() if backward and id(x) in self._parameters.offsets}
        reached = sorted(map(trained.__getitem__, sources(template, trained, template.outputs[arguments - 1])))
        steady = [at for at, x in free.items() if id(x) in self._parameters.offsets or id(x) in self._frozen.offsets]
        hoists = kind == "serve" or (factored and not (self._budget or self._recompute))
        steady = list(free) if kind == "serve" else steady
        ports = Ports(tuple(reached), (arguments - 1,) * backward, steady=tuple(steady) if hoists else ())
        share = self._budget and self._budget // self.workers
        options = PlanOptions(factored and not self._budget)  # factors may take room that `plan` has not counted
        try:
            plan = Plan(template, ports, self._recompute if backward else None, share, options=options)
        except BudgetError as error:
            raise BudgetError(self._budget or 0, error.least * self.workers, error.policy) from None
        return Prepared(plan, dict(enumerate(updated.values(), arguments)))


def _accuracy(outputs: Any, targets: Any) -> Any:
    classifies = outputs.ndim == 2 and targets.shape == outputs.shape[:1] and targets.dtype.kind in "iu"
    return (outputs.argmax(axis=1) == targets.astype(np.int64)).mean() if classifies else 0


_report = Generated(lambda outputs, targets, loss: [loss.reshape(()), _accuracy(outputs, targets)])


def _check_alike(outputs: np.ndarray, expected: np.ndarray) -> None:
    if (found := Spec(outputs.shape, outputs.dtype)) != (expected.shape, expected.dtype):
        raise ShapeError(f"the model gives {found} for a shard, which is not the same for every sample")
