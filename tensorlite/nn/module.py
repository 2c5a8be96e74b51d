"""Module: a function with named parameters and buffers, and modules inside it."""

import copy
import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
from tabulate import tabulate

from tensorlite.autograd import Tensor, no_grad, storage
from tensorlite.autograd.gradients import Handle
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.dtypes import dtype_among
from tensorlite.autograd.promotion import KINDS
from tensorlite.autograd.tensor import NUMBERS, Operand, as_tensor, values_of
from tensorlite.errors import CaptureError, ShapeError, StateError, UsageError
from tensorlite.graph.capture import Placeholder, folded
from tensorlite.graph.context import ShardContext
from tensorlite.nn.parameter import Buffer, Parameter, snapshot


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _placing(initialise: Callable[..., None]) -> Callable[..., None]:
    """Give a layer's constructor PyTorch's `device=` and `dtype=`."""

    @functools.wraps(initialise)
    def placed(module: "Module", *given: Any, device: Any = None, dtype: Any = None, **options: Any) -> None:
        dtype = dtype_among(device=device, dtype=dtype)
        initialise(module, *given, **options)
        if dtype is not None:
            module.to(dtype)

    return placed


class Module:
    """The base of layers and models: keep parameters and modules in attributes, and define `forward`.

    They are found in lists, tuples and dicts too. Names follow PyTorch's: `blocks.0.conv.weight`.
    """

    _training: bool
    _made_at: tuple[str, int]  # file and line: inside a Sequential, no traceback shows which layer is the wrong one
    _forward_pre_hooks: Sequence[Callable[..., Any]] = ()
    _forward_hooks: Sequence[Callable[..., Any]] = ()

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("tensorlite.nn.") and "__init__" in vars(cls):
            cls.__init__ = _placing(cls.__init__)  # type: ignore[method-assign]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        module, caller = super().__new__(cls), sys._getframe(1)
        module._made_at, module._training = (caller.f_code.co_filename, caller.f_lineno), True
        return module

    def __init__(self) -> None:
        """There is nothing to set up, so a subclass need not call this."""

    @property
    def training(self) -> bool:
        return self._training

    @training.setter
    def training(self, mode: bool) -> None:
        vars(self)["_training"] = mode

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        inputs = tuple([as_tensor(x) if isinstance(x, np.ndarray) else x for x in inputs])
        for hook in tuple(self._forward_pre_hooks):
            inputs, keywords = hook(self, inputs, keywords)
        output = self.forward(*inputs, **keywords)
        for hook in tuple(self._forward_hooks):
            output = hook(self, inputs, keywords, output)
        return output

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """`hook(module, inputs)` is called before each forward, and may return other inputs."""
        return self._add_hook("_forward_pre_hooks", functools.partial(_before, hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """`hook(module, inputs, output)` is called after each forward, and may return another output."""
        return self._add_hook("_forward_hooks", functools.partial(_after, hook, with_kwargs), prepend)

    def _add_hook(self, name: str, hook: Callable[..., Any], prepend: bool) -> Handle:
        hooks = vars(self).setdefault(name, [])
        hooks.insert(0 if prepend else len(hooks), hook)
        return Handle(hooks, hook)

    def __setattr__(self, name: str, value: Any) -> None:
        old, shard = vars(self).get(name), mode.scope if isinstance(mode.scope, ShardContext) else None
        if shard and (id(self), name) in shard.assigned:
            old = shard.assigned[id(self), name][2]
        if isinstance(old, Buffer) and isinstance(value, (Tensor, np.ndarray, *NUMBERS)) and not _is_own(value):
            if shard:
                new = as_tensor(value).detach()
                if new.shape != old.shape or KINDS[new.dtype.kind] > KINDS[old.dtype.kind]:
                    raise ShapeError(
                        f"the buffer {name} has {old.dtype} of shape {old.shape}, "
                        f"and cannot be given {new.dtype} {new.shape}"
                    )
                shard.assigned[id(self), name] = vars(self), name, old
                vars(self)[name] = new.astype(old.dtype)  # until the pass ends
                return
            value = Buffer(
                value if isinstance(value, Tensor) else np.array(value, old.dtype), persistent=old.persistent
            )
        if isinstance(value, Placeholder) and (value := folded(value)) is None:
            raise CaptureError(f"a forward pass that keeps a result in self.{name} cannot be captured")
        if isinstance(old, Parameter) and isinstance(value, (Tensor, np.ndarray)) and not _is_own(value):
            warnings.warn(
                f"{type(self).__name__}.{name} is no longer a parameter, so it will be neither trained nor saved; "
                "assign an nn.Parameter, or update it in place under tl.no_grad()",
                stacklevel=2,
            )
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Operand | None, persistent: bool = True) -> None:
        """Keep `tensor` as the attribute `name` and, if it is `persistent`, in the state dict."""
        vars(self)[name] = None if tensor is None else Buffer(tensor, persistent=persistent)

    def add_module(self, name: str, module: Any) -> None:
        setattr(self, name, module)

    register_module = register_parameter = add_module

    # What is inside

    def _members(self) -> Iterator[tuple[str, Any]]:
        """The modules and tensors among its attributes, also within lists, tuples and dicts."""
        return _named_parts(vars(self).items(), "")

    @property
    def _modules(self) -> Mapping[str, "Module"]:
        return MappingProxyType({name: value for name, value in vars(self).items() if isinstance(value, Module)})

    def get_submodule(self, target: str) -> "Module":
        return dict(self._walk(""))[target]

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        return _distinct(self._children())

    def _children(self) -> Iterator[tuple[str, "Module"]]:
        return ((name, value) for name, value in self._members() if isinstance(value, Module))

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """This module, named "", and all those inside it. One that is used in several places is listed once."""
        return _distinct(self._walk(prefix))

    def _walk(self, path: str) -> Iterator[tuple[str, "Module"]]:
        yield path, self
        for name, child in self._children():
            yield from child._walk(_join(path, name))

    def _own_tensors(self) -> list[tuple[str, Tensor]]:
        """Parameters and buffers. A plain tensor that was made with requires_grad=True counts as a parameter."""
        return [(name, x) for name, x in self._members() if _is_own(x)]

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        return ((_join(path, name), x) for path, module in self._walk("") for name, x in module._own_tensors())

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        found = self._tensors() if recurse else self._own_tensors()
        return _distinct((_join(prefix, name), x) for name, x in found if not isinstance(x, Buffer))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        found = self._tensors() if recurse else self._own_tensors()
        return _distinct((_join(prefix, name), x) for name, x in found if isinstance(x, Buffer))

    def children(self) -> Iterator["Module"]:
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator["Module"]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        return (x for _, x in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (x for _, x in self.named_buffers(recurse=recurse))

    # Changing all of it at once

    def train(self, mode: bool = True) -> Self:
        """Switch dropout on, and batch norm to the statistics of each batch."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def apply(self, fn: Callable[["Module"], Any]) -> Self:
        """Call `fn` on every module inside this one, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else parameter.grad.zero_()

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def to(self, *given: Any, **named: Any) -> Self:
        """Convert the floating-point parameters and buffers to float32 or float64. A device must be the CPU."""
        if (dtype := dtype_among(*given, **named)) is None:
            return self
        if dtype not in (np.float32, np.float64):
            raise UsageError(f"a module lives on the CPU and converts to float32 or float64, not to {dtype}")
        for _, x in self._tensors():
            if x.dtype.kind == "f" and x.dtype != dtype:
                x.data, x.grad = x.data.astype(dtype), None if x.grad is None else x.grad.astype(dtype)
        return self

    def double(self) -> Self:
        return self.to(np.float64)

    def float(self) -> Self:
        return self.to(np.float32)

    def cpu(self) -> Self:
        return self

    def cuda(self, device: Any = None) -> Self:
        return self.to("cuda")

    # Saving and loading

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """A copy of every parameter and buffer, by name, which cannot be changed; with `keep_vars`, they themselves."""
        return {prefix + name: x if keep_vars else snapshot(x) for name, x in self._tensors() if _is_saved(x)}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copy values in place: all of them or, on an error, none. Return the names that are missing and extra.

        With `strict=False` only a wrong shape is an error. PyTorch's `num_batches_tracked` is ignored.
        """
        if not isinstance(state_dict, Mapping):
            raise UsageError(f"load_state_dict takes a dict of tensors, not a {type(state_dict).__name__}")
        own = dict(self._tensors())
        given = {name: values_of(value) for name, value in state_dict.items()}
        loaded = {x for name, x in own.items() if name in given or not _is_saved(x)}
        missing = [name for name, x in own.items() if x not in loaded]  # a tensor with two names needs only one
        extra = [name for name in given if name not in own and not name.endswith("num_batches_tracked")]
        shared = [name for name in own if name in given]
        problems = [f"missing: {', '.join(missing)}"] if strict and missing else []
        problems += [f"extra: {', '.join(extra)}"] if strict and extra else []
        for name in shared:
            if given[name].shape != own[name].shape:
                problems.append(f"{name} has shape {given[name].shape}, but the model's has {own[name].shape}")
            elif not np.can_cast(given[name].dtype, own[name].dtype, "same_kind"):
                problems.append(f"{name} holds {given[name].dtype}, but the model's holds {own[name].dtype}")
        if problems:
            raise StateError(f"these weights do not fit {type(self).__name__}; {'; '.join(problems)}")
        for name in shared:
            storage.assign(own[name], given[name])
        return IncompatibleKeys(missing, extra)

    # Describing

    def extra_repr(self) -> str:
        """The settings that a summary shows beside the class's name."""
        return ""

    def summary(self, *examples: Operand) -> str:
        """A table of the layers, their weights' shapes and their sizes; given example inputs, their outputs' too."""
        outputs = self._output_shapes(examples) if examples else {}
        rows = [("layer", "kind", "output" if examples else "", "weights", "parameters")]
        for path, module in self.named_modules():
            own = [x for _, x in module._own_tensors() if not isinstance(x, Buffer)]
            kind = type(module).__name__ + (f"({settings})" if (settings := module.extra_repr()) else "")
            weights = ", ".join("×".join(map(str, x.shape)) or "1" for x in own)
            rows.append((path, kind, outputs.get(path, ""), weights, f"{sum(x.size for x in own):,}" if own else ""))
        rows.append(("total", "", "", "", f"{sum(x.size for x in self.parameters()):,}"))
        *left, counts = (column for column in zip(*rows, strict=True) if any(column))
        sides = ["left"] * len(left) + ["right"]
        return tabulate(zip(*left, counts, strict=True), tablefmt="plain", disable_numparse=True, colalign=sides)

    def _output_shapes(self, examples: Iterable[Operand]) -> dict[str, str]:
        shapes: dict[str, str] = {}

        def watch(path: str, forward: Any) -> Any:
            def watched(*inputs: Any, **keywords: Any) -> Any:
                result = forward(*inputs, **keywords)
                results = result if isinstance(result, (tuple, list)) else [result]
                shapes[path] = ", ".join("×".join(map(str, y.shape)) for y in results if isinstance(y, Tensor))
                return result

            return watched

        twin = copy.deepcopy(self).eval()
        for path, module in twin.named_modules():
            vars(module)["forward"] = watch(path, module.forward)
        with no_grad():
            twin(*examples)
        return shapes

    def __repr__(self) -> str:
        return self.summary()


@contextmanager
def in_mode(model: Module, training: bool, evaluating: Iterable[Module] = ()) -> Iterator[None]:
    """A block in which the model trains or evaluates. After it, each module is back in its own mode.

    A part that was put in evaluation mode stays in it, unless the whole model is in that mode. So do `evaluating`.
    """
    modes = [(module, module.training) for module in model.modules()]
    chosen = [module for module, trains in modes if not trains] if any(trains for _, trains in modes) else []
    model.train(training)
    for module in (*chosen, *evaluating):
        module.training = False
    try:
        yield
    finally:
        for module, before in modes:
            module.training = before


def _named_parts(items: Iterable[tuple[Any, Any]], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in items:
        if isinstance(value, (Module, Tensor)):
            yield f"{prefix}{name}", value
        elif isinstance(value, (list, tuple, dict)) and name != "_made_at":
            yield from _named_parts(value.items() if isinstance(value, dict) else enumerate(value), f"{prefix}{name}.")


def _is_own(x: Any) -> bool:
    return isinstance(x, (Parameter, Buffer)) or (isinstance(x, Tensor) and x.requires_grad and not x.inputs)


def _is_saved(x: Tensor) -> bool:
    return not isinstance(x, Buffer) or x.persistent


def _before(hook: Callable[..., Any], with_kwargs: bool, module: Module, inputs: Any, keywords: Any) -> Any:
    if with_kwargs:
        return hook(module, inputs, keywords) or (inputs, keywords)
    new = hook(module, inputs)
    return inputs if new is None else new if isinstance(new, tuple) else (new,), keywords


def _after(hook: Callable[..., Any], with_kwargs: bool, module: Module, inputs: Any, keywords: Any, output: Any) -> Any:
    new = hook(module, inputs, keywords, output) if with_kwargs else hook(module, inputs, output)
    return output if new is None else new


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, value in named:
        first.setdefault(id(value), (name, value))
    return iter(first.values())
