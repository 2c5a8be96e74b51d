"""A PyTorch module as one of ours, for the trainer and the predictor. Its tensors keep their names."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tensorlite import nn
from tensorlite.autograd import Tensor
from tensorlite.errors import CaptureError, TensorliteError, UsageError
from tensorlite.graph.surroundings import PLAIN
from tensorlite.torch_backend.foreign import OURS, to_torch
from tensorlite.torch_backend.graphs import apply, aten_graph
from tensorlite.utils.data import DataLoader

MOST_GRAPHS = 64
THEIRS = {dtype: name for name, dtype in OURS.items()}


class Traced:
    """PyTorch code that takes our tensors. It has slots, so that the trainer does not take its graphs for state."""

    __slots__ = ("function", "graphs")

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.graphs = function, dict[Hashable, Any]()

    def apply(self, given: Any, settings: Hashable = None) -> Any:
        """`function(*given)`, which is traced for each kind of arguments and each value of `settings`."""
        leaves, structure = pytree.tree_flatten(given)
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        key = settings, structure, *[(x._shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves]
        if key not in self.graphs:
            self.graphs = dict(list(self.graphs.items())[-MOST_GRAPHS:]) | {key: self._trace(leaves, structure)}
        graph, returned = self.graphs[key]
        try:
            return pytree.tree_unflatten(apply(graph, tensors), returned)
        except CaptureError as error:
            raise _refusal(error) from error

    def _trace(self, leaves: list[Any], structure: Any) -> Any:
        def flat(*tensors: torch.Tensor) -> list[Any]:
            remaining = iter(tensors)
            result = self.function(
                *pytree.tree_unflatten([next(remaining) if isinstance(x, Tensor) else x for x in leaves], structure)
            )
            results, form = pytree.tree_flatten(dict(result) if isinstance(result, Mapping) else result)
            returned.append(form)
            return results

        returned: list[Any] = []
        examples = [
            torch.empty(x._shape, dtype=THEIRS[x.dtype], requires_grad=x.role == "parameter" and x.dtype.kind == "f")
            for x in leaves
            if isinstance(x, Tensor)
        ]
        try:
            with torch.enable_grad():
                return aten_graph(flat, examples), returned[0]
        except Exception as error:
            raise _refusal(error) from error


def _refusal(error: Exception) -> TensorliteError:
    reason = str(error).strip().partition("\n")[0]
    cure = 'If it trains in PyTorch, use your own loop with torch.compile(model, backend="tensorlite")'
    return UsageError(f"this PyTorch code cannot be traced as one graph: {reason}. {cure}")


class Part(nn.Module):
    """Has the tensors and the children of a PyTorch module, on the same memory. What is tied stays tied."""

    def __init__(self, module: torch.nn.Module, made: dict[int, Any]) -> None:
        self.kind, self.training = f"{type(module).__name__}({module.extra_repr()})", module.training
        for name, x in (module._parameters | module._buffers).items():
            if x is not None and id(x) not in made:
                if x.dtype not in OURS or x.device.type != "cpu":
                    raise UsageError(f"{name} has {x.dtype} on {x.device}; call .float().cpu() on the model")
                values, kept = Tensor(x.detach().numpy(), False), name not in module._non_persistent_buffers_set
                is_parameter = isinstance(x, torch.nn.Parameter)
                made[id(x)] = (
                    nn.Parameter(values, x.requires_grad) if is_parameter else nn.Buffer(values, persistent=kept)
                )
            vars(self)[name] = made.get(id(x))
        for name, child in module._modules.items():
            if child is not None:
                vars(self)[name] = made[id(child)] = made.get(id(child)) or Part(child, made)

    def extra_repr(self) -> str:
        return self.kind


class TorchModule(Part):
    """PyTorch's module has the weights again after `write_back`."""

    def __init__(self, module: torch.nn.Module) -> None:
        module = getattr(module, "_orig_mod", module)
        super().__init__(module, made := dict[int, Any]())
        self._traced = Traced(functools.partial(_call, module))
        self._pairs = _Pairs(
            [(x, made[id(x)]) for x in (*module.parameters(), *module.buffers())],
            [(part, made.get(id(part), self)) for part in module.modules()],
        )

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        modes = [theirs.training for theirs, _ in self._pairs.modules]
        try:
            for theirs, ours in self._pairs.modules:
                theirs.training = ours.training
            settings = tuple(
                x for theirs, _ in self._pairs.modules for x in vars(theirs).values() if isinstance(x, PLAIN)
            )
            return self._traced.apply(([ours for _, ours in self._pairs.tensors], inputs, keywords), settings)
        finally:
            for (theirs, _), before in zip(self._pairs.modules, modes, strict=True):
                theirs.training = before

    def write_back(self) -> None:
        with torch.no_grad():
            for theirs, ours in self._pairs.tensors:
                theirs.copy_(to_torch(ours.numpy()))


class _Pairs:
    """PyTorch's and ours."""

    __slots__ = ("modules", "tensors")

    def __init__(self, tensors: list[Any], modules: list[Any]) -> None:
        self.tensors, self.modules = tensors, modules


def _call(module: torch.nn.Module, tensors: list[torch.Tensor], inputs: Any, keywords: Any) -> Any:
    """A buffer that the forward assigns to is changed in place."""
    names = [name for name, _ in (*module.named_parameters(), *module.named_buffers())]
    result = torch.func.functional_call(module, given := dict(zip(names, tensors, strict=True)), inputs, keywords)
    with torch.no_grad():
        for old, new in zip(tensors, given.values(), strict=True):
            if new is not old:
                old.copy_(new)
    return result


class Either:
    """A loss or a metric that may be written for either library."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self._traced = function, Traced(function)
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    def __call__(self, *given: Any) -> Any:
        if not self._traced.graphs:
            try:
                return self.function(*given)
            except (TypeError, AttributeError):  # PyTorch takes no tensor of ours
                pass
        return self._traced.apply(given)


def as_data(data: Any) -> Any:
    """PyTorch's loaders as ours."""
    if type(data) in (tuple, list):
        return tuple(map(as_data, data))
    if not isinstance(data, torch.utils.data.DataLoader):
        return data
    usual = torch.utils.data.SequentialSampler, torch.utils.data.RandomSampler
    is_usual = type(data.sampler) in usual and len(data.sampler) == len(data.dataset)
    sampler, collate = None if is_usual else data.sampler, data.collate_fn
    return DataLoader(
        data.dataset,
        data.batch_size,
        sampler=sampler,
        collate_fn=None if collate is torch.utils.data.default_collate else collate,
    )
