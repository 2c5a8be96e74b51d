"""What `torch.compile` calls. Dynamo's guards say when a graph holds, and each shape of its inputs gets a plan."""

import operator
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
import torch._dynamo
from torch.fx import GraphModule, Node
from torch.fx.passes.split_module import split_module
from torch.utils import _pytree as pytree

from tensorlite.cpu.runtime.cores import limit_threads
from tensorlite.torch_backend.compiled import Compiled
from tensorlite.torch_backend.foreign import OURS, note

MOST_SHAPES = 128  # that a graph keeps plans for
torch._dynamo.config.allow_rnn = True  # or else a recurrent layer ends a graph, and stays in PyTorch


def compile_graph(graph: GraphModule, examples: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """The entry point. What cannot be a part of a plan, such as a Function of the user's, divides the graph."""
    parts, part, theirs = {}, 0, dict[Node, bool]()
    for node in (node for node in graph.graph.nodes if node.op not in ("placeholder", "get_attr", "output")):
        theirs[node] = bool(reason := _why_theirs(node)) or (
            node.target is operator.getitem and not _is_tensor(node.args[0]) and theirs.get(node.args[0], False)
        )
        if reason:
            note(getattr(node.target, "__name__", str(node.target)), reason)
        part = parts[node] = part + (part % 2 != theirs[node])  # the even ones are ours
    if not any(theirs.values()):
        return torch.compiler.disable(_ByShape(graph))
    divided = split_module(graph, graph, parts.__getitem__, keep_original_order=True)
    for name, child in list(divided.named_children()):
        if name.startswith("submod_") and int(name.removeprefix("submod_")) % 2 == 0:
            setattr(divided, name, _ByShape(child))
    return torch.compiler.disable(divided)


def _is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("example_value"), torch.Tensor)


def _why_theirs(node: Node) -> str:
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return "it has graphs of its own"
    if getattr(node.target, "__name__", "") in ("_enter_autocast", "_exit_autocast"):
        return "autocast is PyTorch's"
    examples = pytree.tree_leaves([one.meta.get("example_value") for one in (node, *node.all_input_nodes)])
    for x in (x for x in examples if isinstance(x, torch.Tensor)):
        if x.dtype not in OURS or x.layout != torch.strided or x.device.type != "cpu":
            return f"tensorlite lacks {x.dtype if x.dtype not in OURS else 'such a tensor'}"
    return ""


class _ByShape(torch.nn.Module):
    """Stands for a graph. One that cannot be compiled for some inputs runs as it is."""

    def __init__(self, graph: GraphModule) -> None:
        super().__init__()
        self.graph, self.compiled = graph, OrderedDict[Hashable, Callable[..., Any]]()
        inputs = graph.graph.find_nodes(op="placeholder")
        # Dynamo passes a float that may change as a tensor, of which the graph takes the item.
        self.floats = [
            at for at, node in enumerate(inputs) if node.users and all(user.target == "item" for user in node.users)
        ]

    def forward(self, *given: Any) -> Any:
        inputs = list(given)
        for at in self.floats:
            inputs[at] = _Number(inputs[at].item())
        key = (
            torch.is_grad_enabled(),
            *[(x.shape, x.dtype, x.requires_grad) if isinstance(x, torch.Tensor) else repr(x) for x in inputs],
        )
        if (compiled := self.compiled.pop(key, None)) is None:
            compiled = self._compile(inputs)
        self.compiled[key] = compiled
        if len(self.compiled) > MOST_SHAPES:
            self.compiled.popitem(last=False)
        limit_threads(torch.get_num_threads())
        return compiled(*inputs)

    def _compile(self, inputs: list[Any]) -> Callable[..., Any]:
        try:
            return Compiled(self.graph, inputs)
        except Exception as error:  # a real fault shows again, and as itself, when PyTorch runs the graph
            note("a whole graph", str(error).strip().partition("\n")[0] or type(error).__name__)
            return self.graph


class _Number:
    def __init__(self, value: Any) -> None:
        self.value = value

    def item(self) -> Any:
        return self.value

    def __repr__(self) -> str:
        return repr(self.value)
