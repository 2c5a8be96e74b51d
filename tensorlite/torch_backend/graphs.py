"""PyTorch code as a graph of ATen ops, and that graph applied to our tensors.

It is traced before dispatch, so attention, linear layers, norms and recurrent layers stay whole. Views and changes in
place stay too, as our tensors have PyTorch's rules for them.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._guards import tracing
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from tensorlite.autograd import Tensor
from tensorlite.autograd.modes import mode
from tensorlite.autograd.tensor import Constant
from tensorlite.errors import CaptureError
from tensorlite.torch_backend.aten import function_for
from tensorlite.torch_backend.foreign import OURS, Pending, note

UNHEEDED = ("device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit")


def aten_graph(function: Callable[..., Sequence[Any]], examples: Sequence[torch.Tensor]) -> torch.fx.GraphModule:
    """For tensors like these, whose values are not read. Code with a backward of its own is refused."""

    def checked(*given: torch.Tensor) -> list[Any]:
        results = list(function(*given))
        if own := _own_backward([x for x in results if isinstance(x, torch.Tensor)]):
            raise CaptureError(f"it has a backward of its own, {own}")
        return results

    with tracing(None), unset_fake_temporarily(), torch.set_grad_enabled(torch.is_grad_enabled()):
        return make_fx(checked, tracing_mode="fake", pre_dispatch=True, _allow_non_fake_inputs=True)(*examples)


def _own_backward(results: list[torch.Tensor]) -> str:
    pending, seen = [x.grad_fn for x in results], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                return type(node).__name__
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return ""


def memory_of(node: Any) -> int | None:
    """What is the same for all views of one tensor."""
    example = node.meta.get("val") if isinstance(node, Node) else None
    return example.untyped_storage()._cdata if isinstance(example, torch.Tensor) else None


def changed_by(node: Node) -> list[Any]:
    """The arguments that it changes in place."""
    formal = node.target._schema.arguments if isinstance(node.target, torch._ops.OpOverload) else ()
    given = dict(zip((one.name for one in formal), node.args, strict=False)) | node.kwargs
    return [given[one.name] for one in formal if one.alias_info and one.alias_info.is_write and one.name in given]


def apply(graph: torch.fx.GraphModule, inputs: Sequence[Tensor]) -> list[Any]:
    """The graph's outputs, computed by our ops."""
    values: dict[Node, Any] = {}
    given, with_grad = iter(inputs), mode.grad_enabled
    changed = {memory_of(x) for node in graph.graph.nodes for x in changed_by(node)}
    with mode.set("grad_enabled", with_grad):
        for node in graph.graph.nodes:
            arguments, options = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "placeholder":
                values[node] = next(given)
            elif node.op == "get_attr":
                values[node] = _constant(operator.attrgetter(node.target)(graph))
            elif node.op == "output":
                outputs = list(pytree.tree_leaves(arguments))
            elif node.target is torch._C._set_grad_enabled:
                mode.grad_enabled = with_grad and arguments[0]
            else:
                values[node] = _result(node, arguments, dict(options), memory_of(node) in changed)
    if any(isinstance(y, Pending) for y in outputs):
        raise CaptureError("it returns a dtype that tensorlite lacks")
    return outputs


def _constant(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.requires_grad:
        raise CaptureError("it uses a trainable tensor that is none of its parameters")
    return Constant(value.numpy(force=True)) if value.dtype in OURS else Pending(lambda: value, ((), {}))


def _result(node: Node, given: Any, options: dict[str, Any], is_changed: bool) -> Any:
    if node.target is operator.getitem:
        return given[0][given[1]]
    wanted, name = node.meta.get("val"), getattr(getattr(node.target, "overloadpacket", node.target), "__name__", "")
    if name == "_exit_autocast" or (name == "_enter_autocast" and not node.args[2]):  # one that is switched off
        return None
    if name.startswith(("_assert", "_record_function", "sym_constrain", "_log_api")):
        return None
    examples = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    if not isinstance(node.target, torch._ops.OpOverload) or not all(map(_is_fixed, examples)):
        raise CaptureError(f"what {name} gives depends on values")
    if torch.Tag.inplace_view in node.target.tags and name not in vars(Tensor):
        raise CaptureError(f"{name} changes how a tensor lies")
    reason = "a dtype that tensorlite lacks"
    if all(x.dtype in OURS for x in examples) and not any(
        isinstance(x, Pending) for x in pytree.tree_leaves((given, options))
    ):
        try:
            return _ours(name, given, options, wanted)
        except Exception as error:  # PyTorch took these arguments, so it is we who lack something
            reason = str(error).splitlines()[0] if str(error) else type(error).__name__
    note(str(node.target), reason)
    return _theirs(node, given, options, is_changed)


def _is_fixed(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and all(type(size) is int for size in example.shape)


def _ours(name: str, given: Any, options: dict[str, Any], wanted: Any) -> Any:
    if not (function := function_for(name, given[0] if given else None)):
        raise NotImplementedError("tensorlite has no such op")
    options = {key: value for key, value in options.items() if key not in UNHEEDED}
    given, options = torch.fx.node.map_aggregate(
        (given, options), lambda x: OURS.get(x, x) if isinstance(x, torch.dtype) else x
    )
    found = function(*given, **options)
    if isinstance(wanted, torch.Tensor):
        return _like(found, wanted)
    return [_like(y, example) for y, example in zip(found, wanted, strict=True)]


def _like(y: Any, example: torch.Tensor) -> Tensor:
    if not isinstance(y, Tensor) or y._shape != example.shape:
        raise NotImplementedError("tensorlite's op of this name gives something else")
    return y.astype(OURS[example.dtype])


def _theirs(node: Node, given: Any, options: dict[str, Any], is_changed: bool) -> Any:
    """An op in place is given a copy, which then replaces its first argument."""
    op: Any = node.target
    wanted, written = node.meta["val"], changed_by(node)
    in_place = (
        bool(written)
        and written == [node.args[0]]
        and isinstance(given[0], Tensor)
        and memory_of(node) == memory_of(written[0])
    )
    is_view = any(one.alias_info for one in op._schema.returns) and not written
    if (written and not in_place) or (is_view and is_changed and memory_of(node) == memory_of(node.args[0])):
        raise CaptureError(f"{op} shares memory with what is changed in place")

    def call(*arguments: Any, **named: Any) -> Any:
        return op(arguments[0].clone(), *arguments[1:], **named) if in_place else op(*arguments, **named)

    def result(pending: Pending, example: torch.Tensor) -> Any:
        return pending.result(str(op), example) if example.dtype in OURS else pending

    whole = Pending(call, (given, options), torch.Tag.nondeterministic_seeded in op.tags)
    if isinstance(wanted, torch.Tensor):
        return given[0].copy_(result(whole, wanted)) if in_place else result(whole, wanted)
    return [result(Pending(operator.getitem, ((whole, at), {})), example) for at, example in enumerate(wanted)]
