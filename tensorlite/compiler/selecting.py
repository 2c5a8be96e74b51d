"""From a template's nodes to a plan's steps: which nodes go together, and how their values lie in memory.

The steps' numbers are released, since custom schedules name them. So a chain stays as it is, whatever merges later.
"""

import pickle
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd.primitive import traits
from tensorlite.autograd.tensor import Spec
from tensorlite.axes import Shape
from tensorlite.compiler.chains import Chain, Wiring, name_of
from tensorlite.compiler.lowering import Lowering
from tensorlite.compiler.patterns import extend, write_tuned
from tensorlite.compiler.steps import Body, Step, StepOperand, usual_order
from tensorlite.graph.template import Node, Template


class PlanOptions(NamedTuple):
    factored: bool = False  # whether dense layers may leave their gradients as factors; see `Plan.factors`
    exact: bool = False  # whether convolutions must keep exact ties and the reach of a NaN; see `winograd.cheapest`
    lean: bool = False  # whether memory counts for more than speed; it changes no bit
    channels_last: bool = True  # how the caller's 4-dimensional values lie; False only if no op on images meets them

    def outer_order(self, spec: Spec) -> Shape:
        return usual_order(len(spec.shape)) if self.channels_last else tuple(range(len(spec.shape)))


class Selection:
    """Steps that compute the outputs, and the gradients of `seeds` for the `wanted` inputs.

    `specs` and `orders` describe the values, those that steps save too. `in_numpy` lists the nodes that are callbacks.
    """

    def __init__(
        self, template: Template, wanted: Collection[int], seeds: Collection[int], options: PlanOptions
    ) -> None:
        self.template, self.options = template, options
        self.specs = specs = [template.specs[value] for value in range(len(template.specs))]
        self.external = {*template.inputs, *template.constants}
        nodes = _pool_before_relu(template, specs)
        images = [value for node in nodes if traits(node.op).channels_last for value in (*node.inputs, node.output)]
        self.orders = {value: usual_order(len(specs[value].shape)) for value in images}
        self.orders |= {value: options.outer_order(specs[value]) for value in self.external}
        wiring = Wiring(nodes, specs, self.external, template.outputs)
        flows = _gradient_flows(nodes, specs, wanted, seeds)
        self.factorable = {v for v in wanted if options.factored and len(wiring.readers[v]) == 1} - {*template.outputs}
        self.steps: list[Step] = []
        self.in_numpy: list[tuple[Node, str]] = []
        self._bodies: dict[Any, Body] = {}
        taken: set[int] = set()
        for node in nodes:
            if node.output not in taken:
                extend(chain := Chain(node, wiring, flows))
                self.steps.append(self._step(chain))
                wiring.ready.update(self.steps[-1].outputs)
                taken.update(member.output for member in chain.nodes)

    def _step(self, chain: Chain) -> Step:
        outputs, body = [chain.output, *chain.side_outputs], self._body(chain)
        for operand in body.outputs[len(outputs) :]:
            outputs.append(len(self.specs))
            self.specs.append(operand.spec)
        self.orders |= {value: operand.order or () for value, operand in zip(outputs, body.outputs, strict=True)}
        self.in_numpy += [(chain.nodes[member], reason) for member, reason in body.in_numpy.items()]
        name = "+".join(member.op.name for member in chain.nodes if member.output not in chain.side_outputs)
        return Step(name.replace("add_bias", "bias"), tuple(chain.inputs), tuple(outputs), body)

    def _body(self, chain: Chain) -> Body:
        inputs, outputs = (
            [*map(self._operand, values)] for values in (chain.inputs, [chain.output, *chain.side_outputs])
        )
        if traits(chain.nodes[0].op).channels_last:
            outputs[0] = outputs[0]._replace(order=usual_order(len(outputs[0].spec.shape)))
        may_factor, differentiated = not self.factorable.isdisjoint(chain.inputs[1:2]), chain.differentiated()
        ours = [(node.op, pickle.dumps(node.settings) if node.op.built_in else node.output) for node in chain.nodes]
        if (key := (*ours, *inputs, *outputs, may_factor, *differentiated)) not in self._bodies:
            body = self._bodies[key] = Body(inputs, outputs, differentiated)
            if not write_tuned(chain, body, may_factor, self.options.exact, self.options.lean):
                Lowering(chain, body).write()
        return self._bodies[key]

    def _operand(self, value: int) -> StepOperand:
        constant = self.template.constants.get(value, np.empty(0))
        number = constant.tobytes() if constant.size == 1 else None
        return StepOperand(self.specs[value], self.orders.get(value), value in self.external, number)


def _pool_before_relu(template: Template, specs: list[Spec]) -> list[Node]:
    """ReLU and max-pooling commute. Pooling first is less work, and can join the convolution before it."""
    wiring = Wiring(template.nodes, specs, (), template.outputs)
    nodes = {node.output: node for node in template.nodes}
    for relu in template.nodes:
        pool = wiring.only_reader(relu.output, "max_pool2d") if name_of(relu) == "relu" else None
        if pool and nodes[relu.output] is relu:
            nodes[relu.output] = Node(pool.op, relu.inputs, relu.output, pool.settings)
            nodes[pool.output] = Node(relu.op, (relu.output,), pool.output, relu.settings)
            specs[relu.output] = specs[pool.output]
    return list(nodes.values())


def sources(template: Template, wanted: Collection[int], output: int) -> set[int]:
    """Those of the `wanted` values that get a gradient from an output. For the others there is none, not even zero."""
    flows = _gradient_flows(template.nodes, template.specs, wanted, [output])
    return {output, *(node.inputs[i] for node in template.nodes for i in flows[node.output])}.intersection(wanted)


def _passing(node: Node, varies: set[int]) -> list[int]:
    return [i for i, value in enumerate(node.inputs) if value in varies and node.op.rule(i)]


def _gradient_flows(
    nodes: Sequence[Node], specs: Sequence[Spec] | Mapping[int, Spec], wanted: Collection[int], seeds: Collection[int]
) -> dict[int, list[int]]:
    """For each node's output, the positions of the node's inputs that lie on a path from `wanted` to `seeds`."""
    varies, matters, flows = set(wanted), set(seeds), {}
    for node in nodes:
        if specs[node.output].dtype.kind == "f" and _passing(node, varies):
            varies.add(node.output)
    for node in reversed(nodes):
        on_a_path = node.output in matters and node.output in varies
        flows[node.output] = _passing(node, varies) if on_a_path else []
        matters.update(node.inputs[i] for i in flows[node.output])
    return flows
