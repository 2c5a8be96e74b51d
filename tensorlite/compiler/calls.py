"""A graph whose forward runs now and whose backward may follow, as under `tl.compile` and for lazy ops."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tensorlite.compiler.frame import Frame
from tensorlite.compiler.passes.placing import Ports
from tensorlite.compiler.plan import Plan
from tensorlite.compiler.selecting import PlanOptions, sources
from tensorlite.graph.template import Template

Positions = tuple[int, ...]


class TwoPhase:
    """A template, with a plan for each choice of inputs that want a gradient and of outputs that get a cotangent."""

    def __init__(self, template: Template, policy: str | None = None, budget: int | None = None) -> None:
        self.template, self.policy, self.budget = template, policy, budget
        self.last_seeds: dict[Positions, Positions] = {}  # by the inputs wanted
        self._sources: dict[Positions, dict[int, set[int]]] = {}
        self._plans: dict[tuple[Positions, Positions], Plan] = {}
        self._needed: dict[Positions, set[int]] = {}

    def options(self, wanted: Positions) -> PlanOptions:
        raise NotImplementedError

    def sources(self, wanted: Positions) -> dict[int, set[int]]:
        """For each differentiable output, the inputs that get a gradient from it. All go by position."""
        if wanted not in self._sources:
            positions = {self.template.inputs[i]: i for i in wanted}
            found = enumerate(sources(self.template, positions, output) for output in self.template.outputs if wanted)
            self._sources[wanted] = {i: {positions[value] for value in values} for i, values in found if values}
        return self._sources[wanted]

    def needed(self, outputs: Positions) -> set[int]:
        """The inputs that these outputs are computed from."""
        if outputs not in self._needed:
            found = self.ancestors([self.template.outputs[at] for at in outputs])
            self._needed[outputs] = {at for at, value in enumerate(self.template.inputs) if value in found}
        return self._needed[outputs]

    def ancestors(self, values: Sequence[int]) -> set[int]:
        found = set(values)
        for node in reversed(self.template.nodes):
            found.update(node.inputs if node.output in found else ())
        return found

    def plan(self, wanted: Positions, seeds: Positions) -> Plan:
        if (wanted, seeds) not in self._plans:
            ports = Ports(tuple(sorted(set().union(*(self.sources(wanted)[i] for i in seeds)))), seeds)
            self._plans[wanted, seeds] = Plan(
                self.template, ports, self.policy, self.budget, True, self.options(wanted)
            )
        return self._plans[wanted, seeds]

    def likely_seeds(self, wanted: Positions) -> Positions:
        """The outputs that the backward will start from: as the last did, or at first the single numbers at the end."""
        if wanted not in self.last_seeds:
            outputs, values = self.sources(wanted), self.template.outputs
            numbers = [i for i in outputs if not self.template.specs[values[i]].shape] or outputs
            made_from = self.ancestors(
                [x for node in self.template.nodes if node.output in {values[i] for i in numbers} for x in node.inputs]
            )
            self.last_seeds[wanted] = tuple(i for i in numbers if values[i] not in made_from)
        return self.last_seeds[wanted]


class TwoPhaseCall:
    """One call. It holds an arena from its forward until its backward, or until it is dropped."""

    def __init__(self, graph: TwoPhase, wanted: Positions, arrays: Sequence[np.ndarray]) -> None:
        self.graph, self.wanted, self.is_first = graph, wanted if graph.sources(wanted) else (), True
        self.frame: Frame | None = Frame(graph.plan(self.wanted, graph.likely_seeds(self.wanted)), arrays)
        self.slow_ops = self.frame.plan.slow_ops

    def forward(self) -> list[np.ndarray]:
        """The arrays are the caller's alone: the backward reads none of them."""
        assert self.frame
        self.frame.run()
        outputs = self.frame.hand_over()
        if not self.wanted:
            self.release()
        return outputs

    def backward(
        self, cotangents: Mapping[int, np.ndarray], inputs: Callable[[], Sequence[np.ndarray]]
    ) -> dict[int, np.ndarray]:
        """If the forward ran for other outputs, or an earlier backward has used it up, it runs again on `inputs`."""
        seeds, frame, self.frame = tuple(cotangents), self.frame, None
        if self.is_first:
            self.graph.last_seeds[self.wanted], self.is_first = seeds, False
        if not frame or seeds != frame.plan.ports.seeds:
            del frame
            (frame := Frame(self.graph.plan(self.wanted, seeds), inputs())).run()
        gradients = frame.differentiate(cotangents.values())
        frame.run(phase=1)
        frame.release()
        return gradients

    def release(self) -> None:
        self.frame = None
