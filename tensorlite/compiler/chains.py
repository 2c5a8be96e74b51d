"""What a pattern sees of a graph: a chain of nodes that it may extend."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from tensorlite.autograd.primitive import traits
from tensorlite.autograd.tensor import Spec
from tensorlite.graph.template import Node

LARGEST = 2**30  # elements; the kernels' tables hold 32-bit offsets


def suits_kernels(spec: Spec) -> bool:
    return spec.dtype == np.float32 and 0 < math.prod(spec.shape) < LARGEST


def name_of(node: Node) -> str:
    """The name that patterns know a node by. An op of the user's own has none, whatever they call it."""
    return traits(node.op).name


class Wiring:
    """Who reads each value, and which values exist at the point that selection has reached."""

    def __init__(
        self, nodes: Sequence[Node], specs: list[Spec], given: Iterable[int], outputs: Collection[int]
    ) -> None:
        self.specs, self.outputs, self.ready = specs, outputs, set(given)
        self.readers: dict[int, list[Node]] = defaultdict(list)
        for node in nodes:
            for value in node.inputs:
                self.readers[value].append(node)

    def only_reader(self, value: int, name: str) -> Node | None:
        """The node of this name that takes `value` first, if nothing else needs the value."""
        readers = self.readers[value]
        alone = len(readers) == 1 and value not in self.outputs
        return readers[0] if alone and name_of(readers[0]) == name and readers[0].inputs[0] == value else None


class Chain:
    """Nodes that will be one step. `settings`, `shapes` (of the inputs) and `shape` describe the first of them."""

    def __init__(self, node: Node, wiring: Wiring, flows: Mapping[int, list[int]]) -> None:
        """`flows` gives, for each node's output, the positions of the node's inputs that get a gradient."""
        self.wiring, self.specs, self.flows = wiring, wiring.specs, flows
        self.nodes, self.inputs, self.output = [node], list(node.inputs), node.output
        self.side_outputs: list[int] = []
        self.settings = node.settings
        self.shapes, self.shape = [wiring.specs[value].shape for value in node.inputs], wiring.specs[node.output].shape

    def then(self, name: str, **settings: object) -> Node | None:
        """Take in the node that alone reads the chain's output, if it has this name and these settings."""
        node = self.wiring.only_reader(self.output, name)
        if node is None or any(node.settings[key] != value for key, value in settings.items()) or not self._take(node):
            return None
        self.output = node.output
        return node

    def beside(self, name: str) -> Node | None:
        """Take in a node of this name, without a gradient, that reads the chain's first input too."""
        for node in self.wiring.readers[self.inputs[0]]:
            if name_of(node) == name and node.inputs[0] == self.inputs[0] and self._take(node):
                self.side_outputs.append(node.output)
                return node
        return None

    def slots(self) -> list[list[int | None]]:
        """For each node, which of the step's inputs each of its own is; None for the result of the node before."""
        numbers = iter(range(len(self.inputs)))
        first: list[int | None] = [next(numbers) for _ in self.nodes[0].inputs]
        return [first] + [
            [0 if node.output in self.side_outputs else None, *(next(numbers) for _ in node.inputs[1:])]
            for node in self.nodes[1:]
        ]

    def differentiated(self) -> list[int]:
        """The positions of the step's inputs that get a gradient."""
        pairs = zip(self.nodes, self.slots(), strict=True)
        return [slot for node, slots in pairs for i in self.flows[node.output] if (slot := slots[i]) is not None]

    def _take(self, node: Node) -> bool:
        wiring, further = self.wiring, node.inputs[1:]
        floats = all(wiring.specs[value].dtype == np.float32 for value in (*further, node.output))
        if floats and wiring.ready.issuperset(further) and node.output not in wiring.ready:
            self.nodes.append(node)
            self.inputs += further
            return True
        return False
