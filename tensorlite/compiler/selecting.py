"""From a template's nodes to a plan's steps. What matches a pattern runs on kernels, and the rest in NumPy."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from tensorlite.compiler.chains import Chain, Wiring, name_of, suits_kernels
from tensorlite.compiler.patterns import PATTERNS
from tensorlite.compiler.steps import Step, Stored
from tensorlite.graph.capture import rule_template
from tensorlite.graph.template import Node, Spec, Template


def fuse(
    template: Template, specs: list[Spec], wanted: Collection[int], seeds: Collection[int], factored: bool
) -> list[Step]:
    """Steps that compute the outputs, and the gradients of `seeds` for the `wanted` inputs. `specs` may grow."""
    external = {*template.inputs, *template.constants}
    nodes = _pool_before_relu(template, specs)
    wiring, flows = Wiring(nodes, specs, external, template.outputs), _gradient_flows(nodes, specs, wanted, seeds)
    factorable = {value for value in wanted if factored and len(wiring.readers[value]) == 1} - {*template.outputs}
    steps = []
    fused: set[int] = set()
    for node in nodes:
        if node.output in fused:
            continue
        chain = Chain(node, wiring, differentiated=bool(flows[node.output]))
        pattern = PATTERNS.get(name_of(node)) if _suits_kernels(node, specs) else None
        write = (pattern and pattern(chain)) or partial(_in_numpy, node)
        # A later node's first input comes from within the chain; its others are the step's.
        places = [(member, i) for member in chain.nodes for i in range(member is not node, len(member.inputs))]
        differentiated = [at for at, (member, i) in enumerate(places) if i in flows[member.output]]
        name = "+".join(member.op.name for member in chain.nodes if member.output not in chain.side_outputs)
        step = Step(name.replace("add_bias", "bias"), chain.inputs, chain.output, specs, differentiated, external)
        step.outputs += chain.side_outputs
        step.may_factor = not factorable.isdisjoint(step.inputs[1:2])
        write(step)
        steps.append(step)
        wiring.ready.update(step.outputs)
        fused.update(member.output for member in chain.nodes)
    return steps


def _suits_kernels(node: Node, specs: list[Spec]) -> bool:
    """Whether all is float32, but for the labels of a loss and the key of a dropout."""
    given = [specs[value] for value in (*node.inputs, node.output)]
    whole = {1} if node.op.name in ("cross_entropy", "dropout") else set()
    types = all(spec.dtype == (np.int64 if i in whole else np.float32) for i, spec in enumerate(given))
    return types and all(map(suits_kernels, given))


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


def varying(nodes: Sequence[Node], specs: Sequence[Spec] | Mapping[int, Spec], wanted: Iterable[int]) -> set[int]:
    """The values that have a derivative with respect to any of the `wanted` ones."""
    varies = set(wanted)
    for node in nodes:
        if specs[node.output].dtype.kind == "f" and _passing(node, varies):
            varies.add(node.output)
    return varies


def _passing(node: Node, varies: set[int]) -> list[int]:
    return [i for i, value in enumerate(node.inputs) if value in varies and node.op.rule(i)]


def _gradient_flows(
    nodes: Sequence[Node], specs: list[Spec], wanted: Collection[int], seeds: Collection[int]
) -> dict[int, list[int]]:
    """For each node's output, the positions of the node's inputs that lie on a path from `wanted` to `seeds`."""
    varies, matters, flows = varying(nodes, specs, wanted), set(seeds), {}
    for node in reversed(nodes):
        on_a_path = node.output in matters and node.output in varies
        flows[node.output] = _passing(node, varies) if on_a_path else []
        matters.update(node.inputs[i] for i in flows[node.output])
    return flows


def _in_numpy(node: Node, step: Step) -> None:
    """The general step: the op's own forward, and the template of its own gradient rule."""
    y, *x = (Stored(place, step.specs[place.memory]) for place in (step.y, *step.x))
    step.forward(lambda out, *arrays: np.copyto(out, node.op.forward(*arrays, **node.settings)), y, *x)
    if not step.differentiated:
        return
    rule = rule_template(node, step.specs, tuple(dx is not None for dx in step.dx))
    read = {*rule.outputs, *(value for inner in rule.nodes for value in inner.inputs)}
    given = {
        value: at for value, at in zip(rule.inputs, (Stored(step.dy, y.spec), y, *x), strict=True) if value in read
    }

    def backward(*arrays: np.ndarray) -> None:
        values = dict(zip(given, arrays, strict=False)) | dict(rule.constants)
        for inner in rule.nodes:
            values[inner.output] = inner.op.forward(*(values[value] for value in inner.inputs), **inner.settings)
        for target, value in zip(arrays[len(given) :], rule.outputs, strict=True):
            np.copyto(target, values[value])

    step.backward(backward, *given.values(), *(Stored(dx, x[i].spec) for i, dx in enumerate(step.dx) if dx))
