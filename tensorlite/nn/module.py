"""Module: a function with named parameters and buffers, and modules inside it."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from tabulate import tabulate

from tensorlite import random
from tensorlite.autograd import Tensor, no_grad, versions
from tensorlite.autograd.modes import mode
from tensorlite.autograd.numpy_protocol import Values
from tensorlite.autograd.ops.dtypes import dtype_among
from tensorlite.autograd.tensor import Operand, as_tensor, values_of
from tensorlite.axes import Shape
from tensorlite.errors import CaptureError, ShapeError, StateError, UsageError
from tensorlite.graph import context
from tensorlite.graph.capture import Placeholder, folded


class Parameter(Tensor):
    """A tensor that a module trains. It owns a copy of its values."""

    __slots__ = ()
    role = "parameter"

    def __init__(self, data: Operand, requires_grad: bool = True, dtype: DTypeLike | None = None) -> None:
        if isinstance(data, Tensor) and requires_grad and dtype is None and not data.ndim and data.dtype.kind == "i":
            data = np.zeros(int(data), np.float32)  # PyTorch's Parameter(Tensor(size))
        super().__init__(np.array(data.numpy() if isinstance(data, Tensor) else data, dtype), requires_grad)
        self.data = self.data.view(Values)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value.numpy().view(Values) if name == "data" and isinstance(value, Tensor) else value)


class Buffer(Tensor):
    """A tensor that a module saves but does not train."""

    __slots__ = ()
    role = "buffer"


class UnsavedBuffer(Buffer):
    """One that the state dict leaves out."""

    __slots__ = ()


def uniform_parameter(shape: Shape, fan_in: int) -> Parameter:
    """A float32 parameter drawn uniformly within ±1/√fan_in."""
    if min(*shape, fan_in) < 1:
        raise ShapeError(f"a layer's sizes must be 1 or more, and this one would have weights of shape {shape}")
    return Parameter(random.default_generator().uniform(-1, 1, shape) / np.sqrt(fan_in), dtype=np.float32)


class Module:
    """The base of layers and models: keep parameters and modules in attributes, and define `forward`.

    They are found in lists, tuples and dicts too. Names follow PyTorch's: `blocks.0.conv.weight`.
    """

    _training: bool
    _made_at: tuple[str, int]  # file and line: inside a Sequential, no traceback shows which layer is the wrong one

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
        if mode.updating:  # `h = self.bias; h += x` must mean in evaluation what it means in training
            with mode.set("updating", False):
                return Module.__call__(self, *inputs, **keywords)
        return self.forward(*[as_tensor(x) if isinstance(x, np.ndarray) else x for x in inputs], **keywords)

    def __setattr__(self, name: str, value: Any) -> None:
        old, shard = vars(self).get(name), context.current.get()
        if shard and (id(self), name) in shard.assigned:
            old = shard.assigned[id(self), name][2]
        if isinstance(old, Buffer) and value is not None and value is not old:
            if shard:
                new = as_tensor(value).detach().astype(old.dtype)
                if new.shape != old.shape:
                    raise ShapeError(f"the buffer {name} has shape {old.shape}, and cannot be given {new.shape}")
                shard.assigned[id(self), name] = vars(self), name, old
                shard.updates[old] = vars(self)[name] = new  # until the pass ends
                return
            value = type(old)(np.array(values_of(value), old.dtype))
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
        """Keep a copy of `tensor` as the attribute `name` and, if it is `persistent`, in the state dict."""
        kind = Buffer if persistent else UnsavedBuffer
        vars(self)[name] = None if tensor is None else kind(np.array(values_of(tensor)))

    def add_module(self, name: str, module: Any) -> None:
        setattr(self, name, module)

    register_module = register_parameter = add_module

    # What is inside

    def _members(self) -> Iterator[tuple[str, Any]]:
        def walk(items: Iterable[tuple[Any, Any]], prefix: str) -> Iterator[tuple[str, Any]]:
            for name, value in items:
                if isinstance(value, (list, tuple, dict)):
                    yield from walk(value.items() if isinstance(value, dict) else enumerate(value), f"{prefix}{name}.")
                else:
                    yield f"{prefix}{name}", value

        return walk(vars(self).items(), "")

    @property
    def _modules(self) -> dict[str, "Module"]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Module)}

    def get_submodule(self, target: str) -> "Module":
        return dict(self._walk(""))[target]

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        return ((name, value) for name, value in self._members() if isinstance(value, Module))

    def named_modules(self) -> Iterator[tuple[str, "Module"]]:
        """This module, named "", and all those inside it. One that is used in several places is listed once."""
        return _distinct(self._walk(""))

    def _walk(self, path: str) -> Iterator[tuple[str, "Module"]]:
        yield path, self
        for name, child in self.named_children():
            yield from child._walk(_join(path, name))

    def _own_tensors(self) -> list[tuple[str, Tensor]]:
        """Parameters and buffers. A plain tensor that was made with requires_grad=True counts as a parameter."""
        return [(name, x) for name, x in self._members() if _is_own(x)]

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        return ((_join(path, name), x) for path, module in self._walk("") for name, x in module._own_tensors())

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        found = self._tensors() if recurse else self._own_tensors()
        return _distinct((_join(prefix, name), x) for name, x in found if not isinstance(x, Buffer))

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        return _distinct((name, x) for name, x in self._tensors() if isinstance(x, Buffer))

    def children(self) -> Iterator["Module"]:
        return (module for _, module in self.named_children())

    def modules(self) -> Iterator["Module"]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        return (x for _, x in self.named_parameters(recurse=recurse))

    def buffers(self) -> Iterator[Tensor]:
        return (x for _, x in self.named_buffers())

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
            if x.dtype.kind == "f":
                x.data, x.grad = x.data.astype(dtype, copy=False), None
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

    def state_dict(self) -> dict[str, np.ndarray]:
        """A contiguous copy of every parameter and buffer, by name."""
        return {name: np.array(x.data, order="C") for name, x in self._tensors() if not isinstance(x, UnsavedBuffer)}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> tuple[list[str], list[str]]:
        """Copy values in place: all of them or, on an error, none. Return the names that are missing and extra.

        With `strict=False` only a wrong shape is an error. PyTorch's `num_batches_tracked` is ignored.
        """
        own = dict(self._tensors())
        given = {name: values_of(value) for name, value in state_dict.items()}
        loaded = {x for name, x in own.items() if name in given or isinstance(x, UnsavedBuffer)}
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
            versions.assign(own[name], given[name])
        return missing, extra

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


def _is_own(x: Any) -> bool:
    return isinstance(x, (Parameter, Buffer)) or (isinstance(x, Tensor) and x.requires_grad and not x.inputs)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, value in named:
        first.setdefault(id(value), (name, value))
    return iter(first.values())
