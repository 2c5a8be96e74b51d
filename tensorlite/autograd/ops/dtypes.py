"""Dtypes and the one device, as in PyTorch, and the ops that leave the values as they are."""

import builtins
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import DTypeLike

from tensorlite.autograd.engine import ViewRules
from tensorlite.autograd.lazy import is_pending
from tensorlite.autograd.modes import mode
from tensorlite.autograd.onnx import UNCHANGED
from tensorlite.autograd.primitive import Elementwise, method, set_method
from tensorlite.autograd.storage import View, current, hold, lineage, storage_of
from tensorlite.autograd.tensor import DTYPES, Operand, Tensor, as_tensor, defaults, values_of
from tensorlite.errors import UsageError

__all__ = [
    "bfloat16", "bool", "channels_last", "clone", "contiguous_format", "detach", "device", "double", "dtype", "e",
    "finfo", "float", "float16", "float32", "float64", "get_default_device", "get_default_dtype", "half", "iinfo",
    "inf", "int", "int8", "int16", "int32", "int64", "is_floating_point", "is_tensor", "long", "nan", "pi",
    "preserve_format", "set_default_device", "set_default_dtype", "set_default_tensor_type", "short", "uint8",
]  # fmt: skip

TYPE_NAMES = {
    "f4": "Float",
    "f8": "Double",
    "i8": "Long",
    "i4": "Int",
    "i2": "Short",
    "i1": "Char",
    "u1": "Byte",
    "?": "Bool",
}
DEVICES = ("cpu", "cuda", "mps", "xpu", "meta")
TYPES = {f"torch.{name}Tensor": np.dtype(code) for code, name in TYPE_NAMES.items()}

identity = Elementwise(
    "identity", lambda x: x, lambda g, y, x: g, onnx=UNCHANGED, linear=True, cheap_rules=True, may_alias=True
)
overwrite = Elementwise(  # new values on an old history, as after a change under no_grad
    "overwrite",
    lambda x, values: values.copy(),
    lambda g, y, x, values: g,
    onnx=lambda w, x, values: values,
    cheap_rules=True,
)


def _keeping_history(detached: Tensor, values: Tensor) -> Tensor:
    """What was detached may since have got a history of its own."""
    with mode.set("grad_enabled", True):
        return overwrite(detached, values) if detached.requires_grad else values


detach_op = Elementwise(
    "detach",
    lambda x: x,
    onnx=UNCHANGED,
    linear=True,
    view=ViewRules(lambda x, values: values, renewed=_keeping_history),
)
clone = Elementwise("clone", lambda x: x.copy(), lambda g, y, x: g, onnx=UNCHANGED, linear=True)
method("clone copy")(lambda x, memory_format=None: clone(x))
_astype = Elementwise(
    "astype",
    lambda x, dtype: x.astype(dtype),
    lambda g, y, x, dtype: g,
    onnx=UNCHANGED._replace(overflows=True),
    linear=True,
)


@method()
def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    return x if x.dtype == dtype else _astype(x, dtype=supported(dtype))


def supported(dtype: Any) -> np.dtype:
    if dtype is bfloat16 or np.dtype(dtype) not in DTYPES:
        raise UsageError(f"a tensor holds float32, float64, integers or booleans, not {dtype}")
    return np.dtype(dtype)


@method()
def detach(input: Operand) -> Tensor:
    """The same values, in the same storage, without a history. It does not keep the history of `input` alive."""
    if mode.scope or mode.recordings or not mode.following:
        return detach_op(input)
    twin = None
    for x in reversed(lineage(current(as_tensor(input)))):
        parent, twin = twin, object.__new__(Tensor)
        hold(twin, x._values if is_pending(x) else x.array)
        twin.op, twin.storage, twin.writes = detach_op, storage_of(x), x.writes
        if parent is not None:
            twin.base = View(parent, x.base.op, x.base.settings)
            twin.base.shape = x.base.shape
        elif x.storage.borrowed:  # from here on its memory must stay where it is
            x.array = twin.array = x.array.copy("K")
            x.storage.borrowed = False
        x.storage.exposed = True
    return cast(Tensor, twin)


@dataclass(frozen=True, init=False)
class device:
    """Any device can be named, but tensors live on the CPU alone."""

    type: str
    index: builtins.int | None

    def __init__(self, type: Any = "cpu", index: builtins.int | None = None) -> None:
        name, _, number = (f"cuda:{type}" if isinstance(type, builtins.int) else str(type)).partition(":")
        if name not in DEVICES or not (number or "0").isdigit():
            raise UsageError(f'there is no device {type!r}; tensorlite runs on "cpu"')
        vars(self).update(type=name, index=builtins.int(number) if number else index)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{f', index={self.index}' * (self.index is not None)})"

    def __enter__(self) -> Self:
        return on_cpu(self)

    def __exit__(self, *error: object) -> None:
        pass


def on_cpu(given: Any) -> Any:
    if given is not None and device(given).type != "cpu":
        raise UsageError(f'tensorlite runs on the CPU alone, not on {str(given)!r}; use the device "cpu"')
    return given


def dtype_among(*given: Any, **named: Any) -> np.dtype | None:
    """The dtype that the arguments of `to` ask for, if any. A device must be the CPU."""
    found = None
    on_cpu(named.get("device"))
    for one in (*given, named.get("dtype")):
        if isinstance(one, str) and (one in TYPES or one == bfloat16):
            found = supported(TYPES.get(one, bfloat16))
        elif (
            isinstance(one, device) or type(one) is builtins.int or (isinstance(one, str) and one not in np.sctypeDict)
        ):
            on_cpu(one)
        elif one is not None and not isinstance(one, builtins.bool):
            found = one.dtype if isinstance(one, Tensor) else float32 if one is Tensor else supported(one)
    return found


@method("to type_as")
def to(x: Tensor, *given: Any, **named: Any) -> Tensor:
    x = astype(x, dtype_among(*given, **named) or x.dtype)
    return clone(x) if named.get("copy") else x


@method("type")
def _type(x: Tensor, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
    return next(name for name, own in TYPES.items() if own == x.dtype) if dtype is None else to(x, dtype)


@method()
def is_floating_point(input: Tensor) -> builtins.bool:
    return input.dtype.kind == "f"


def set_default_dtype(d: Any) -> None:
    if (wanted := supported(d)).kind != "f":
        raise UsageError(f"the default dtype is float32 or float64, not {wanted}")
    defaults.float = wanted


def set_default_tensor_type(t: Any) -> None:
    set_default_dtype(dtype_among(t))


def get_default_dtype() -> np.dtype:
    return defaults.float


def set_default_device(device: Any) -> None:
    on_cpu(device)


def get_default_device() -> device:
    return device()


def is_tensor(obj: Any) -> builtins.bool:
    return isinstance(obj, Tensor)


dtype, finfo, iinfo, inf, nan, pi, e = np.dtype, np.finfo, np.iinfo, np.inf, np.nan, np.pi, np.e
float32, float64, int64, int32, int16, int8, uint8, bool = map(np.dtype, TYPE_NAMES)
float, double, long, int, short = float32, float64, int64, int32, int16
float16 = half = np.dtype(np.float16)  # scripts name these two, though no tensor can have them
bfloat16 = "bfloat16"
preserve_format, contiguous_format, channels_last = "preserve", "contiguous", "channels last"  # kernels choose anyway

_BY_METHOD = {"float": float, "double": double, "long": long, "int": int, "short": short, "byte": uint8, "bool": bool}
for _name, _dtype in (_BY_METHOD | {"half": half}).items():
    set_method(_name, lambda x, own=_dtype: astype(x, own))
for _name in DEVICES:
    set_method(f"is_{_name}", _name == "cpu")
method("cpu __pos__")(lambda x: x)
set_method("pin_memory", lambda x: x)
set_method("cuda", lambda x, *given, **named: on_cpu("cuda"))
set_method("device", device())
set_method("get_device", lambda x: -1)
set_method("is_sparse", False)
set_method("element_size", lambda x: x.dtype.itemsize)
set_method("nbytes", property(lambda x: x.size * x.dtype.itemsize))
set_method("tobytes", lambda x: values_of(x).tobytes())
