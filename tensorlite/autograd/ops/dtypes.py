"""Dtypes and the one device, as in PyTorch, and the ops that leave the values as they are."""

import builtins
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from tensorlite.autograd.onnx import UNCHANGED
from tensorlite.autograd.primitive import Elementwise, method, set_method
from tensorlite.autograd.tensor import Tensor
from tensorlite.errors import UsageError

__all__ = [
    "bool",
    "clone",
    "device",
    "double",
    "dtype",
    "finfo",
    "float",
    "float32",
    "float64",
    "iinfo",
    "inf",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_tensor",
    "long",
    "nan",
    "pi",
    "short",
    "uint8",
]  # fmt: skip


identity = Elementwise("identity", lambda x: x, lambda g, y, x: g, onnx=UNCHANGED, linear=True, cheap_rules=True)
detach = Elementwise("detach", lambda x: x, method=True, onnx=UNCHANGED, linear=True, view=True)
clone = Elementwise("clone", lambda x: x.copy(), lambda g, y, x: g, method=True, onnx=UNCHANGED, linear=True)
_astype = Elementwise(
    "astype",
    lambda x, dtype: x.astype(dtype),
    lambda g, y, x, dtype: g,
    onnx=UNCHANGED._replace(overflows=True),
    linear=True,
)


@method()
def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    return x if x.dtype == dtype else _astype(x, dtype=np.dtype(dtype))


@dataclass(frozen=True, init=False)
class device:
    """The CPU, which is the only device."""

    type: ClassVar[str] = "cpu"

    def __init__(self, type: Any = "cpu") -> None:
        if str(type).partition(":")[0] != "cpu":
            raise UsageError(f'tensorlite runs on the CPU alone, not on {type!r}; use the device "cpu"')

    def __str__(self) -> str:
        return "cpu"


def dtype_among(*given: Any, **named: Any) -> np.dtype | None:
    """The dtype that the arguments of `to` ask for, if any. A device must be the CPU."""
    found = None
    for one in (*given, named.get("device"), named.get("dtype")):
        if isinstance(one, device) or (isinstance(one, str) and one not in np.sctypeDict):
            device(one)
        elif one is not None and not isinstance(one, builtins.bool):
            found = one.dtype if isinstance(one, Tensor) else np.dtype(one)
    return found


@method("to type type_as")
def to(x: Tensor, *given: Any, **named: Any) -> Tensor:
    x = astype(x, dtype_among(*given, **named) or x.dtype)
    return clone(x) if named.get("copy") else x


def is_tensor(obj: Any) -> builtins.bool:
    return isinstance(obj, Tensor)


dtype, finfo, iinfo, inf, nan, pi = np.dtype, np.finfo, np.iinfo, np.inf, np.nan, np.pi
float32, float64, int64, int32, int16, int8, uint8, bool = map(
    np.dtype, ("f4", "f8", "i8", "i4", "i2", "i1", "u1", "?")
)
float, double, long, int, short = float32, float64, int64, int32, int16

for _name, _dtype in {"float": float, "double": double, "long": long, "int": int, "bool": bool}.items():
    set_method(_name, lambda x, own=_dtype: astype(x, own))
set_method("cpu", lambda x: x)
set_method("cuda", lambda x, *given, **named: device("cuda"))
set_method("device", device())
set_method("is_cuda", False)
set_method("is_floating_point", lambda x: x.dtype.kind == "f")
