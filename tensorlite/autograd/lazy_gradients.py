"""The part of a backward walk that lies within a lazy graph, which that graph's plan does at once."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from tensorlite.autograd import storage
from tensorlite.autograd.lazy import LazyGraph, is_pending
from tensorlite.autograd.tensor import Fresh, Tensor, as_of, read


class Crossing:
    """A walk's way through one graph: it notes the `cotangents` of the graph's outputs, and then asks for `shares`."""

    def __init__(self, graph: LazyGraph, members: list[Tensor]) -> None:
        self.graph, self.cotangents = graph, dict[int, Tensor]()
        self.first, self.outputs = members[0], {y: y.origin[1] for y in members if y.origin[1] in graph.outputs}
        self.inputs = {
            value: x for y in members for value, x in zip(graph.steps[y.origin[1]][1], y.inputs, strict=True)
            if value in graph.inputs
        }  # fmt: skip

    def shares(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The gradients of the graph's inputs."""
        graph = self.graph
        if self.cotangents:
            cotangents = {graph.outputs.index(value): read(g) for value, g in sorted(self.cotangents.items())}
            with graph.lock:
                needed, inputs = graph.call.graph.needed(tuple(cotangents)), enumerate(graph.inputs.values())
                found = graph.call.backward(cotangents, lambda: [one.values(at in needed) for at, one in inputs])
            values = list(graph.inputs)
            yield from ((self.inputs[values[at]], Fresh(x)) for at, x in found.items() if values[at] in self.inputs)


def crossings(order: list[Tensor], sources: Collection[Tensor]) -> tuple[list[Tensor], dict[Tensor, Crossing]]:
    """The order with each graph's results side by side, and the crossing of each output and each first result.

    A graph is walked op by op if anyone looks into it, or if what it read has changed since.
    """
    for graph in {y._values.graph: None for y in order if y.requires_grad and is_pending(y)}:
        graph.run(order)
    members, found, moments = defaultdict(list), dict[Tensor, Crossing](), dict[Tensor, int]()
    for y in order:
        if y.origin:
            members[y.origin[0]].append(y)
    for graph, own in members.items():
        crossing = Crossing(graph, own)
        intact = all(graph.inputs[value].is_intact(x) for value, x in crossing.inputs.items())
        if intact and not _is_watched(own, sources) and not _is_overwritten(own):
            found |= dict.fromkeys([crossing.first, *crossing.outputs], crossing)
            moments |= dict.fromkeys(own, graph.ran_at)
    return sorted(order, key=lambda y: moments.get(y, y.serial)) if moments else order, found


def _is_watched(members: list[Tensor], sources: Collection[Tensor]) -> bool:
    watched = {y for y in members if y.hooks or y in sources}
    return bool(watched) and any(x in watched for y in members for x in y.inputs)


def _is_overwritten(members: list[Tensor]) -> bool:
    written = storage.last_write > members[0].serial
    return written and any(x.writes and as_of(y.serial, x) is not x for y in members for x in (y, *y.inputs))


def release_inputs(order: Sequence[Tensor], stand_ins: dict[Tensor, Tensor]) -> None:
    """After a last walk, its graphs keep only the inputs that other results need. So a step copies no parameter."""
    graphs: dict[LazyGraph, None] = {}
    for graph, value in (y.origin for y in order if y.origin):
        graph.walked.add(value)
        graphs[graph] = None
    for graph in graphs:
        with graph.lock:
            graph.call.release()
            others = (at for at, value in enumerate(graph.outputs) if value not in graph.walked)
            needed = graph.call.graph.needed(tuple(at for at in others if graph.steps[graph.outputs[at]][0].passing))
            for at, one in enumerate(graph.inputs.values()):
                if at not in needed:
                    one.release()
                    one.tensor = stand_ins.get(one.tensor, one.tensor)
