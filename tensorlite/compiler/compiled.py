"""A function that runs on plans, for loops written by hand."""

import functools
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.autograd import Op, Tensor
from tensorlite.autograd.inplace import update
from tensorlite.autograd.modes import mode
from tensorlite.autograd.storage import current
from tensorlite.autograd.tensor import NUMBERS, Fresh, Operand, as_of, as_tensor, read, wrap
from tensorlite.compiler.calls import Positions, TwoPhase, TwoPhaseCall
from tensorlite.compiler.plan import SlowOp, describe_slow
from tensorlite.compiler.retracing import GraphCache, Signature
from tensorlite.compiler.selecting import PlanOptions
from tensorlite.errors import UsageError
from tensorlite.graph import context
from tensorlite.graph.capture import Tape, Trace
from tensorlite.recompute.budgets import parse_size
from tensorlite.recompute.policies import parse_policy

RESTLESS = 8  # new graphs in a row, after which one is planned only when it comes again
_NO_VALUE = np.zeros((), np.float32)


def compile_function(
    function: Callable[..., Any], *, recompute: str | None = None, memory_budget: str | int | None = None
) -> Callable[..., Any]:
    """A function that gives what `function` gives, and the same first derivatives, at the trainer's speed.

    `function` takes tensors or arrays, returns a tensor or a tuple of them, and may use models' parameters, buffers
    and dropout. At each call its Python runs on placeholders, and the graph that this gives runs on a plan, which is
    made once for each graph. `memory_budget` bounds the arena of one call.
    """
    policy = recompute and parse_policy(recompute)
    budget = None if memory_budget is None else parse_size(memory_budget)
    graphs, lock = GraphCache[_Graph](), threading.Lock()
    reported: set[SlowOp] = set()
    new_in_a_row = 0

    @functools.wraps(function, updated=())
    def compiled(*operands: Operand, **keywords: Any) -> Any:
        nonlocal new_in_a_row
        if mode.tracer:  # inside another capture, it is part of that graph
            return function(*operands, **keywords)
        if any(isinstance(value, Tensor | np.ndarray | list | dict) for value in keywords.values()):
            raise UsageError("a compiled function takes tensors by position, and only constants by keyword")
        arguments = [as_tensor(operand) for operand in operands]
        examples = [given if isinstance(given, NUMBERS) else x for given, x in zip(operands, arguments, strict=True)]
        signature = Signature(tape := Tape(functools.partial(function, **keywords), *examples, changing_arguments=True))
        with lock:
            new_in_a_row = 0 if graphs.meet(signature) else new_in_a_row + 1
            graph, free = graphs.get(signature, functools.partial(_Graph, policy=policy, budget=budget))
        inputs = [*map(current, arguments), graph.key(), *map(current, free)]
        given = dict(zip(tape.inputs, arguments, strict=False))
        updated = [given.get(x, x) for x in tape.updated]
        if new_in_a_row > RESTLESS and not (budget or policy):
            outputs = list(graph.template(*inputs))
        else:
            call = _Call(graph, inputs, overwritten=updated)
            if unreported := [op for op in call.call.slow_ops if op not in reported]:
                reported.update(unreported)
                warnings.warn(describe_slow(unreported), stacklevel=2)
            outputs = call.outputs()
        results = outputs[: len(outputs) - len(tape.updated)]
        for traced, x, values in zip(tape.updated, updated, outputs[len(results) :], strict=True):
            if traced in tape.with_gradient:
                x.copy_(values)
            else:
                update(x, values)
        return tuple(results) if tape.returns_tuple else results[0]

    return compiled


class _Graph(TwoPhase):
    def __init__(self, traced: Trace, policy: str | None, budget: int | None) -> None:
        super().__init__(template := traced.template, policy, budget)
        self.first_free = len(template.inputs) - len(traced.free)
        self.draws = any(template.inputs[self.first_free - 1] in node.inputs for node in template.nodes)

    def key(self) -> Tensor:
        """A fresh random key; but a function that draws nothing leaves the generator alone."""
        if isinstance(mode.scope, context.ShardContext):
            return mode.scope.key
        return context.next_draw()[0] if self.draws else wrap(np.zeros(*context.KEY))

    def options(self, wanted: Positions) -> PlanOptions:
        trains_alone = bool(wanted) and wanted[0] >= self.first_free  # parameters' gradients do not depend on a tie
        return PlanOptions(exact=not trains_alone)


def _refuse(*given: Any) -> Tensor:
    raise UsageError("a compiled function has first derivatives only; differentiate the plain function twice instead")


def _result(name: str, values: np.ndarray, rules: Sequence[Any], inputs: Sequence[Tensor]) -> Tensor:
    op = Op(name, lambda *arrays: values, *rules)
    op.rules_may_write = False
    return op(*inputs)


class _Call:
    """One call, as a part of its results' history.

    In the history, each output comes from hubs, and each hub from the inputs that reach the same outputs. A backward
    walk meets the outputs first, which only note their cotangents, and then the hubs, of which the first runs the plan.
    So an output that the walk does not meet sends nothing back, and an input that only it reaches gets no gradient.
    """

    def __init__(self, graph: _Graph, inputs: list[Tensor], overwritten: Sequence[Tensor]) -> None:
        self.graph, self.inputs, buffers = graph, inputs, set(map(current, overwritten))
        self.wanted = tuple(i for i, x in enumerate(inputs) if mode.grad_enabled and x.requires_grad)
        self.read = [x for x in inputs if x not in buffers]
        # The backward needs a buffer as it was before the call.
        self.arrays = [x.array.copy("K") if x in buffers else x.array for x in inputs]
        self.cotangents: dict[int, Tensor] = {}  # of the walk that is under way
        self.last: tuple[list[Tensor], dict[int, np.ndarray]] = [], {}  # cotangents, and the gradients for them
        self.call = TwoPhaseCall(graph, self.wanted, self.arrays)

    def outputs(self) -> list[Tensor]:
        values, reaching = self.call.forward(), self.graph.sources(self.wanted)
        groups = defaultdict(list)
        for position in self.wanted:
            groups[frozenset(i for i, own in reaching.items() if position in own)].append(position)
        hubs = {outputs: self._hub(positions) for outputs, positions in groups.items() if outputs}
        tensors = list(map(wrap, values))
        for i in reaching:
            own = [hub for outputs, hub in hubs.items() if i in outputs]
            tensors[i] = _result("compiled", values[i], [functools.partial(self._note, i)] * len(own), own)
        return tensors

    def _hub(self, positions: list[int]) -> Tensor:
        rules = [functools.partial(self._gradient, position) for position in positions]
        return _result("compiled", _NO_VALUE, rules, [self.inputs[position] for position in positions])

    def _note(self, output: int, g: Tensor, y: Tensor, *hubs: Tensor) -> Tensor:
        self.cotangents[output] = g
        return wrap(_NO_VALUE)

    def _gradient(self, position: int, g: Tensor, hub: Tensor, *inputs: Tensor) -> Tensor:
        if self.cotangents:
            cotangents, self.cotangents = dict(sorted(self.cotangents.items())), {}
            for x in self.read:
                _ = as_of(hub.serial, x).array  # refused if it was overwritten since the forward
            arrays = {at: read(g) for at, g in cotangents.items()}
            self.last = list(cotangents.values()), self.call.backward(arrays, lambda: self.arrays)
        gradient = self.last[1][position]
        if not (mode.grad_enabled or mode.recordings):
            return Fresh(gradient)
        sources = [hub, *self.last[0]]
        return _result("compiled_gradient", gradient, [_refuse] * len(sources), sources)
