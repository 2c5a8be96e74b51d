"""One of Dynamo's graphs, for inputs of one shape, as a plan behind a single node of PyTorch's autograd."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from tensorlite.autograd import Tensor
from tensorlite.autograd.modes import mode
from tensorlite.autograd.primitive import traits
from tensorlite.compiler.calls import Positions, TwoPhase, TwoPhaseCall
from tensorlite.compiler.selecting import PlanOptions
from tensorlite.errors import CaptureError
from tensorlite.graph.capture import Tape
from tensorlite.torch_backend.foreign import spec_of
from tensorlite.torch_backend.graphs import apply, aten_graph, changed_by, memory_of


class Compiled(TwoPhase):
    """The plan's inputs are the tensors among the arguments and a random key. It also gives the inputs that change."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self.positions = [at for at, x in enumerate(arguments) if isinstance(x, torch.Tensor)]
        examples = [arguments[at] for at in self.positions]

        def flat(*tensors: torch.Tensor) -> list[Any]:
            given = dict(enumerate(arguments)) | dict(zip(self.positions, tensors, strict=True))
            results, self.structure = pytree.tree_flatten(function(*given.values()))
            self.ends_with_grad = torch.is_grad_enabled()
            return results

        def ours(*inputs: Tensor) -> list[Any]:
            for x, example in zip(inputs, examples, strict=True):
                x.requires_grad = example.requires_grad
            with mode.set("grad_enabled", torch.is_grad_enabled()):
                return apply(graph, inputs)

        graph = aten_graph(flat, examples)
        self.inputs, (output,) = (graph.graph.find_nodes(op=kind) for kind in ("placeholder", "output"))
        self.results = pytree.tree_leaves(output.args)
        self.computed = _own_memories(self.inputs, self.results)
        output.args = (self.computed,)
        changed = {memory_of(x) for node in graph.graph.nodes for x in changed_by(node)}
        if any(count > 1 and memory in changed for memory, count in Counter(map(memory_of, self.inputs)).items()):
            raise CaptureError("it changes an input that shares its memory with another")
        tape = Tape(ours, *map(spec_of, examples), changing_arguments=True)
        super().__init__((traced := tape.trace()).template)
        self.changed = [[*map(id, tape.inputs)].index(id(x)) for x in tape.updated]
        self.with_history = [x in tape.with_gradient for x in tape.updated]
        self.draws = any(self.template.inputs[len(examples)] in node.inputs for node in self.template.nodes)
        self.free = [x.array for x in traced.free]
        self.wanted = tuple(at for at, x in enumerate(examples) if x.requires_grad and torch.is_grad_enabled())
        self.are_parameters = all(isinstance(examples[at], torch.nn.Parameter) for at in self.wanted)
        self.plan(self.wanted if self.sources(self.wanted) else (), self.likely_seeds(self.wanted))

    def options(self, wanted: Positions) -> PlanOptions:
        has_images = any(traits(node.op).channels_last for node in self.template.nodes)
        return PlanOptions(exact=not (wanted and self.are_parameters), channels_last=has_images)

    def __call__(self, *arguments: Any) -> Any:
        tensors = [arguments[at] for at in self.positions]
        given = list(tensors)
        for at in self.changed:  # the backward needs it as it was
            given[at] = given[at].clone()
        outputs = _Call.apply(self, *given)
        for at, values, with_history in zip(
            self.changed, outputs[len(self.computed) :], self.with_history, strict=True
        ):
            (tensors[at] if with_history else tensors[at].detach()).copy_(values if with_history else values.detach())
        known = dict(zip(self.inputs, tensors, strict=True)) | dict(zip(self.computed, outputs, strict=False))
        results = [_replayed(y, known) for y in self.results]
        torch.set_grad_enabled(self.ends_with_grad)
        return pytree.tree_unflatten(results, self.structure)


def _own_memories(inputs: list[Node], results: list[Any]) -> list[Node]:
    """What the plan must give. A result that shares memory with an input or another is a view for PyTorch to take."""
    nodes = list(dict.fromkeys(y for y in results if isinstance(y, Node)))
    sharers, found = Counter(map(memory_of, [*inputs, *(y for y in nodes if y not in inputs)])), []
    for y in nodes:
        while y not in inputs and sharers[memory_of(y)] > 1 and (parent := _viewed(y)) is not None:
            y = parent
        found += [y] * (y not in inputs)
    return list(dict.fromkeys(found))


def _viewed(node: Node) -> Node | None:
    parent = node.args[0] if node.args else None
    if node.target is operator.getitem and isinstance(parent, Node):
        parent = parent.args[0]
    return parent if isinstance(parent, Node) and memory_of(parent) == memory_of(node) else None


def _replayed(y: Any, known: dict[Node, Any]) -> Any:
    if isinstance(y, Node) and y not in known:
        if changed_by(y):  # which the plan has done
            return _replayed(y.args[0], known)
        given, options = torch.fx.node.map_arg((y.args, y.kwargs), lambda x: _replayed(x, known))
        known[y] = y.target(*given, **options)
    return known[y] if isinstance(y, Node) else y


def _laid_out(array: np.ndarray, example: torch.Tensor) -> torch.Tensor:
    """With the strides that PyTorch would give it, since the caller may go on to `view` it."""
    y = torch.from_numpy(array)
    if all(size == 1 or a == b for size, a, b in zip(y.shape, y.stride(), example.stride(), strict=True)):
        return y
    order = sorted(range(y.ndim), key=lambda axis: -example.stride(axis))
    return torch.empty_permuted(y.shape, order, dtype=y.dtype).copy_(y)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Compiled, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.key = np.array([int(torch.randint(2**62, ())) if graph.draws else 0, 0], np.int64)
        ctx.call = TwoPhaseCall(graph, graph.wanted, [*(x.numpy(force=True) for x in tensors), ctx.key, *graph.free])
        arrays, count = ctx.call.forward(), len(graph.computed)
        outputs = [
            *map(_laid_out, arrays, (node.meta["val"] for node in graph.computed)),
            *map(torch.from_numpy, arrays[count:]),
        ]
        differentiable = graph.sources(graph.wanted)
        ctx.mark_non_differentiable(*(y for at, y in enumerate(outputs) if at not in differentiable))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "a model that is compiled by tensorlite has first derivatives only; "
                "for create_graph=True, call the model that was given to torch.compile"
            )
        tensors, graph = ctx.saved_tensors, ctx.call.graph  # refused if one was changed in place since
        given = {at: g.numpy(force=True) for at, g in enumerate(cotangents) if g is not None}
        found = (
            ctx.call.backward(given, lambda: [*(x.numpy(force=True) for x in tensors), ctx.key, *graph.free])
            if given
            else {}
        )
        return None, *(torch.from_numpy(found[at]) if at in found else None for at in range(len(tensors)))
