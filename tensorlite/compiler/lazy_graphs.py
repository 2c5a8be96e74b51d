"""From the steps of a lazy graph to its plan, which is found again by those steps."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from tensorlite.autograd.lazy import Step
from tensorlite.autograd.ops.dtypes import detach_op
from tensorlite.autograd.primitive import traits
from tensorlite.compiler.calls import Positions, TwoPhase, TwoPhaseCall
from tensorlite.compiler.selecting import PlanOptions
from tensorlite.graph.template import Node, Template

MOST_GRAPHS = 128  # that keep their plans


def call_of(
    steps: tuple[Step, ...], outputs: Positions, arrays: Sequence[np.ndarray], differentiable: bool = True
) -> TwoPhaseCall:
    graph = _graph(steps, outputs)
    return TwoPhaseCall(graph, graph.wanted if differentiable else (), arrays)


class _Graph(TwoPhase):
    """Only what the outputs need, with a `detach` wherever a gradient must stop."""

    def __init__(self, steps: tuple[Step, ...], outputs: Positions) -> None:
        specs, needed = {value: kind.spec for value, (kind, _) in enumerate(steps)}, set(outputs)
        for value in reversed(specs):
            needed.update(steps[value][1] if value in needed else ())
        results = [(value, kind, inputs) for value, (kind, inputs) in enumerate(steps) if kind.op and value in needed]
        varying = {x for _, kind, inputs in results for x in itertools.compress(inputs, kind.passing)}
        varying, nodes = varying | {value for value, kind, _ in results if kind.passing}, []
        for value, kind, inputs in results:
            taken = list(inputs)
            for at, x in enumerate(inputs):
                if x in varying and kind.op.rule(at) and not (kind.passing and kind.passing[at]):
                    nodes.append(Node(detach_op, (x,), len(specs), {}))
                    taken[at], specs[len(specs)] = len(specs), specs[x]
            nodes.append(Node(kind.op, tuple(taken), value, kind.settings))
        given = tuple(value for value, (kind, _) in enumerate(steps) if not kind.op)
        super().__init__(Template(specs, given, outputs, {}, tuple(nodes)))
        self.wanted = tuple(at for at, value in enumerate(given) if value in varying)

    def options(self, wanted: Positions) -> PlanOptions:
        """Ties matter unless only parameters want gradients."""
        images = {node.inputs[0] for node in self.template.nodes if traits(node.op).channels_last}
        exact = not wanted or any(self.template.inputs[at] in images for at in wanted)
        return PlanOptions(exact=exact, channels_last=bool(images))


_graph = functools.lru_cache(MOST_GRAPHS)(_Graph)
