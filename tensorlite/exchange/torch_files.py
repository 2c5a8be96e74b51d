"""PyTorch's `.pt` and `.pth` files, without PyTorch: a pickle, whose tensors name storages that lie beside it.

Reading one never imports a module, and calls nothing but the few constructors that are listed here.
"""

import codecs
import collections
import dataclasses
import io
import pathlib
import pickle
import struct
import sys
import types
import zipfile
from collections.abc import Callable
from typing import IO, Any, ClassVar

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.dtypes import TYPE_NAMES, device
from tensorlite.autograd.primitive import primitive
from tensorlite.autograd.tensor import values_of
from tensorlite.axes import Size
from tensorlite.errors import StateError, UsageError
from tensorlite.nn import Buffer, Module, Parameter, functional

ZIP, LEGACY_MAGIC = b"PK\x03\x04", 0x1950A86A20F9469CFC6C
LEGACY_OPENING = pickle.dumps(LEGACY_MAGIC, 2)[2:-1]
STORAGES = {f"{name}Storage": code for code, name in TYPE_NAMES.items()} | {
    "HalfStorage": "f2",
    "BFloat16Storage": "u2",
}
WHOLE_MODEL = "holds a whole PyTorch model, which only PyTorch can rebuild; save its state_dict() instead"
DTYPES = ("float32", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")


def is_torch_file(opening: bytes) -> bool:
    return opening.startswith(ZIP) or (opening[:1] == pickle.PROTO and LEGACY_OPENING in opening[:32])


def dumps(value: Any) -> bytes:
    """A file that PyTorch reads too, unless it holds modules."""
    pickler = _Pickler(pickled := io.BytesIO(), 2)
    try:
        pickler.dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UsageError(f"this cannot be saved: {error}; save state_dict()s and plain values") from error
    records = {"data.pkl": pickled.getvalue(), "byteorder": sys.byteorder.encode(), "version": b"3\n"}
    records |= {f"data/{key}": array.tobytes() for key, array in enumerate(pickler.arrays)}
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, record in records.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), record)
    return content.getvalue()


def load(file: IO[bytes], name: object) -> Any:
    """Tensors of 16-bit floats become float32."""
    start, opening = file.tell(), file.read(32)
    if not is_torch_file(opening):
        raise StateError(f"{name} was not written by torch.save or tl.save")
    file.seek(start)
    try:
        return _from_zip(file) if opening.startswith(ZIP) else _from_legacy(file)
    except StateError as error:
        raise StateError(f"{name} {error}") from None
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        EOFError,
        LookupError,
        struct.error,
        TypeError,
        ValueError,
        AttributeError,
    ) as error:
        raise StateError(f"{name} is damaged, or no file of tensors ({error}); use another copy") from error


def _from_zip(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        records = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "constants.pkl" in records:
            raise StateError("is TorchScript, which only PyTorch runs; save the model's state_dict() instead")
        if "byteorder" in records and archive.read(records["byteorder"]).decode() != sys.byteorder:
            raise StateError("was written on a machine with the other byte order; save it again with PyTorch")
        return _Unpickler(
            io.BytesIO(archive.read(records["data.pkl"])), lambda key: archive.read(records[f"data/{key}"])
        ).load()


def _from_legacy(file: IO[bytes]) -> Any:
    """Before version 1.6 the storages followed the pickle, so that is read twice: first for their dtypes."""
    for _ in ("magic number", "version", "system"):
        _Unpickler(file, None).load()
    start, first = file.tell(), _Unpickler(file, None)
    first.load()
    contents = {}
    for key in _Unpickler(file, None).load():
        contents[key] = file.read(struct.unpack("<q", file.read(8))[0] * np.dtype(first.codes[key]).itemsize)
    end, _ = file.tell(), file.seek(start)
    value = _Unpickler(file, contents.__getitem__).load()
    file.seek(end)
    return value


class _Named:
    """A name of PyTorch's, to be written into a pickle."""

    def __init__(self, module: str, name: str) -> None:
        self.line = f"{module}\n{name}\n".encode()

    def __call__(self) -> None:
        """The pickler takes only callables."""


class _Pickler(pickle._Pickler):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.arrays: list[np.ndarray] = []

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, _Storage):
            return None
        self.arrays.append(array := value.array)
        kind = next((name for name, code in STORAGES.items() if array.dtype == code and code != "u2"), None)
        if kind is None:
            raise TypeError(f"PyTorch's files have no tensors of {array.dtype}")
        return "storage", _Named("torch", kind), str(len(self.arrays) - 1), "cpu", array.size

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        if isinstance(value, _Named):
            self.write(pickle.GLOBAL + value.line)  # type: ignore[attr-defined]
        else:
            super().save(value, save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Parameter):
            return _Named("torch._utils", "_rebuild_parameter"), (
                value.detach(),
                value.requires_grad,
                collections.OrderedDict(),
            )
        if isinstance(value, Buffer):
            return Buffer, (value.detach(),), {"persistent": value.persistent}
        if isinstance(value, Tensor):
            array = values_of(value)
            strides = tuple(int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim))
            rebuilt: Any = _Storage(array), 0, array.shape, strides, value.requires_grad, collections.OrderedDict()
            return _Named("torch._utils", "_rebuild_tensor_v2"), rebuilt
        if isinstance(value, Size):
            return _Named("torch", "Size"), (tuple(value),)
        return (_Named("torch", "device"), (str(value),)) if isinstance(value, device) else NotImplemented


@dataclasses.dataclass
class _Storage:
    array: np.ndarray


def _tensor(
    storage: np.ndarray | None, offset: int, shape: Any, strides: Any, requires_grad: bool = False, *hooks: Any
) -> Tensor:
    if storage is None:
        return Tensor()
    steps = [step * storage.itemsize for step in strides]
    array = np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, steps)  # which checks the bounds
    return Tensor(array.copy(), bool(requires_grad))


def _numpy_dtype(code: str, *flags: Any) -> np.dtype:
    if (dtype := np.dtype(code)).kind not in "biuf":
        raise StateError(f"holds an array of {dtype}, which is never loaded; save numbers, or lists of text")
    return dtype


def _numpy_scalar(dtype: np.dtype, raw: bytes) -> Any:
    return np.frombuffer(raw, dtype)[0]


CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda data, requires_grad, hooks: Parameter(data, requires_grad),
    "torch._utils._rebuild_parameter_with_state": lambda data, requires_grad, *others: Parameter(data, requires_grad),
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, given, state: _tensor(*given),
    "torch.Size": lambda sizes: Size(sizes),
    "torch.device": lambda *given: device(*given),
    "torch.torch_version.TorchVersion": str,
    "_codecs.encode": lambda text, encoding: codecs.latin_1_encode(text)[0],
    "numpy.dtype": _numpy_dtype,
    **{f"numpy.{core}.multiarray._reconstruct": lambda *given: np.empty(0) for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _numpy_scalar for core in ("core", "_core")},
    **{f"pathlib.{name}": pathlib.Path for name in ("PosixPath", "WindowsPath")},
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, set, frozenset, int, float, complex, slice, range)},
    **{f"collections.{name}": vars(collections)[name] for name in ("OrderedDict", "defaultdict", "Counter", "deque")},
    **{f"{own.__module__}.{own.__name__}": own for own in (Buffer, primitive, types.SimpleNamespace)},
}  # fmt: skip
VALUES: dict[str, Any] = {
    **{f"torch.{name}": code for name, code in STORAGES.items()},
    **{f"torch.{name}": np.dtype(name) for name in DTYPES},
    **dict.fromkeys(("numpy.ndarray", "torch.Tensor")),  # named, but not needed
    "argparse.Namespace": types.SimpleNamespace,
}


class _Unpickler(pickle._Unpickler):
    """It calls only CONSTRUCTORS. A module or a dataclass of the program's own is given its attributes, and no more."""

    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, file: IO[bytes], read: Callable[[str], bytes] | None) -> None:
        super().__init__(file, encoding="latin1")
        self._content, self.codes, self._storages = read, dict[str, str](), dict[str, np.ndarray]()

    def persistent_load(self, named: Any) -> np.ndarray | None:
        if named[0] != "storage":
            raise StateError(WHOLE_MODEL)
        code, key = named[1:3]
        self.codes[key] = code
        if self._content and key not in self._storages:
            array = np.frombuffer(self._content(key), {code: code for code in STORAGES.values()}[code])
            array = (array.astype(np.uint32) << 16).view(np.float32) if code == "u2" else array
            self._storages[key] = array.astype(np.float32) if code == "f2" else array
        return self._storages.get(key)

    def find_class(self, module: str, name: str) -> Any:
        name = {"xrange": "range", "long": "int"}.get(name, name) if module == "__builtin__" else name
        if (full := f"{module.replace('__builtin__', 'builtins')}.{name}") in CONSTRUCTORS or full in VALUES:
            return CONSTRUCTORS.get(full, VALUES.get(full))
        if module.startswith("torch.nn."):
            raise StateError(WHOLE_MODEL)
        found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        is_activation = isinstance(found, types.FunctionType) and found in vars(functional).values()
        if not is_activation and not _is_restorable(found):
            raise StateError(
                f"needs {full}, but loading never runs code. It restores tensors, plain values, and the modules and "
                "dataclasses that the program has already defined or imported"
            )
        return found

    def _call(self) -> None:
        given, function = self.stack.pop(), self.stack.pop()
        if not any(function is own for own in CONSTRUCTORS.values()):
            raise StateError(f"would call {function!r}, but loading never runs code")
        self.stack.append(function(*given))

    def _new(self) -> None:
        if _is_restorable(kind := self.stack[-2]):
            self.stack[-2:] = [object.__new__(kind)]
        else:
            self._call()

    def _build(self) -> None:
        state, value = self.stack.pop(), self.stack[-1]
        if isinstance(value, np.ndarray) and not value.size and value.base is None:
            value.__setstate__(state)
        elif isinstance(value, np.dtype):
            if state[1] == ">":
                raise StateError("holds a big-endian array; save it again in the machine's own byte order")
        elif _is_restorable(type(value)) or isinstance(value, (Buffer, types.SimpleNamespace, collections.OrderedDict)):
            vars(value).update(state)
        else:
            raise StateError(f"would change {value!r}, but loading never runs code")

    def _refuse(self) -> None:
        raise StateError("would call a class, but loading never runs code")

    dispatch |= {pickle.REDUCE[0]: _call, pickle.NEWOBJ[0]: _new, pickle.BUILD[0]: _build}
    dispatch |= dict.fromkeys(
        pickle.INST + pickle.OBJ + pickle.NEWOBJ_EX + pickle.EXT1 + pickle.EXT2 + pickle.EXT4, _refuse
    )


def _is_restorable(kind: Any) -> bool:
    return isinstance(kind, type) and (issubclass(kind, Module) or dataclasses.is_dataclass(kind))
