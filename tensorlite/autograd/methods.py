"""The Tensor's methods that are functions of `tl` by another name, and their forms that work in place."""

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorlite
from tensorlite.autograd import arrays, creation, draws, elementwise, shapes, spellings, updating
from tensorlite.autograd.creation import sizes
from tensorlite.autograd.engine import as_tensor, mode
from tensorlite.autograd.tensor import Operand, Tensor
from tensorlite.errors import UsageError

ALSO_IN_PLACE = """
    abs addcdiv addcmul ceil clamp clamp_max clamp_min clip cos erf exp expm1 floor lerp log log1p log2 log10
    masked_fill mul neg pow reciprocal relu round rsqrt scatter scatter_add sigmoid sign sin sqrt square tanh tril triu
"""
FUNCTIONS = """
    acos all amax amin any argmax argmin argsort asin atan atan2 bmm chunk clone cosh cumprod cumsum diag diagonal diff
    dot eq gather ge gt index_select isfinite isinf isnan le log_softmax logical_and logical_not logical_or logsumexp lt
    matmul max maximum mean min minimum mm movedim multinomial narrow ne norm numel outer prod ravel remainder
    repeat_interleave roll sinh softmax sort squeeze std sum t tan topk trace unbind unflatten unsqueeze var
"""
METHODS: dict[str, Any] = {"split": spellings.split_by_size, "transpose": spellings.transpose_method}


def method(function: Callable[..., Any]) -> Callable[..., Any]:
    METHODS[function.__name__] = function
    return function


def _forwarding(name: str) -> Callable[..., Any]:
    """Found when it is called, since a few, such as softmax, are declared with their layers."""
    return lambda *given, **options: getattr(tensorlite, name)(*given, **options)


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *given, **options: updating.change(x, lambda old: function(old, *given, **options))


# Shapes


@method
def view(x: Tensor, *shape: Any) -> Tensor:
    return shapes.reshape(x, sizes(shape))


@method
def permute(x: Tensor, *order: Any, dims: Any = None) -> Tensor:
    return shapes.transpose(x, sizes(order, dims))


@method
def expand(x: Tensor, *shape: Any) -> Tensor:
    wanted = sizes(shape)
    return shapes.broadcast_to(x, [x.shape[at] if n == -1 else n for at, n in enumerate(wanted, -len(wanted))])


@method
def contiguous(x: Tensor) -> Tensor:
    return elementwise.clone(x) if updating.is_view(x) else x


METHODS |= {
    "dim": lambda x: x.ndim,
    "nelement": spellings.numel,
    "repeat": lambda x, *counts: arrays.tile(x, sizes(counts)),
    "flip": lambda x, *axes, dims=None: arrays.flip(x, sizes(axes, dims)),
    "view_as": lambda x, other: x.reshape(other.shape),
    "expand_as": lambda x, other: shapes.broadcast_to(x, other.shape),
    "mT": property(lambda x: x.swapaxes(-1, -2)),
    "nonzero": lambda x, as_tuple=False: (
        tuple(map(Tensor, x.numpy().nonzero())) if as_tuple else Tensor(np.argwhere(x.numpy()))
    ),
}
METHODS |= {"reshape_as": METHODS["view_as"], "tile": METHODS["repeat"]}


# Dtypes and the device


@method
def to(x: Tensor, *given: Any, **named: Any) -> Tensor:
    x = x.astype(creation.dtype_among(*given, **named) or x.dtype)
    return elementwise.clone(x) if named.get("copy") else x


def _new(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *given, **options: factory(*given, **{"dtype": x.dtype} | options)


METHODS |= {
    name: lambda x, own=creation.DTYPES[name]: x.astype(own) for name in ("float", "double", "long", "int", "bool")
}
METHODS |= {f"new_{name}": _new(getattr(creation, name)) for name in ("zeros", "ones", "empty", "full", "tensor")}
METHODS |= {
    "new": lambda x, *given: creation.typed(x.dtype)(*(given[0] if given and isinstance(given[0], tuple) else given)),
    "type": to,
    "type_as": to,
    "cpu": lambda x: x,
    "cuda": lambda x, *given, **named: creation.device("cuda"),
    "device": creation.device(),
    "is_cuda": False,
    "is_floating_point": lambda x: x.dtype.kind == "f",
}


# In place


def add(x: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return x + (other if alpha == 1 else elementwise.multiply(other, alpha))


def sub(x: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return x - (other if alpha == 1 else elementwise.multiply(other, alpha))


def div(x: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode not in (None, "floor"):
        raise UsageError(f'the rounding mode is None or "floor", not {rounding_mode!r}')
    return x // other if rounding_mode else x / other


def copy(x: Tensor, src: Operand) -> Tensor:
    return elementwise.clone(shapes.broadcast_to(as_tensor(src).astype(x.dtype), x.shape))


def normal(x: Tensor, mean: float = 0, std: float = 1, **options: Any) -> Tensor:
    return draws.randn_like(x, **options) * std + mean


def uniform(x: Tensor, a: float = 0, b: float = 1, **options: Any) -> Tensor:
    return draws.rand_like(x, **options) * (b - a) + a


def bernoulli(x: Tensor, p: Operand = 0.5, **options: Any) -> Tensor:
    return draws.rand(x.shape, **options) < p


@method
def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    if x.requires_grad != requires_grad and not mode.tracer:
        if x.dtype.kind != "f" or x.inputs:
            raise UsageError("only a tensor of floats without a history can change requires_grad; detach() it first")
        x.requires_grad, x.op = requires_grad, None
    return x


@method
def unsqueeze_(x: Tensor, dim: int) -> Tensor:
    return updating.reshape_in_place(x, spellings.unsqueeze(x, dim))


@method
def squeeze_(x: Tensor, dim: int | None = None) -> Tensor:
    return updating.reshape_in_place(x, spellings.squeeze(x, dim))


METHODS |= {"add": add, "sub": sub, "div": div, "fill_": _in_place(copy)}
METHODS |= {name: _forwarding(name) for name in (FUNCTIONS + ALSO_IN_PLACE).split()}
METHODS |= {f"{name}_": _in_place(METHODS[name]) for name in ("add", "sub", "div", *ALSO_IN_PLACE.split())}
METHODS |= {f"{function.__name__}_": _in_place(function) for function in (copy, normal, uniform, bernoulli)}
METHODS["zero_"] = lambda x: x.fill_(0)

for _name, _method in METHODS.items():
    setattr(Tensor, _name, _method)


class Values(np.ndarray):
    """A parameter's `data`: an array that also has the tensor's methods, for `weight.data.normal_()`."""

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array if array is self else array.view(np.ndarray)

    def __getattr__(self, name: str) -> Any:
        if name not in METHODS and name not in ("detach", "numpy"):
            raise AttributeError(f"a parameter's data is a NumPy array, which has no {name!r}; use detach()")
        return getattr(Tensor(self), name)

    def __repr__(self) -> str:
        return repr(np.asarray(self))
