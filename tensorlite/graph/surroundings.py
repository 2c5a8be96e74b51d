"""The Python state that a function reaches besides its arguments: counters, caches and random generators.

The trainer runs a model more often than it takes steps, and puts that state back after the extra runs. It is found
through closures, containers, and the globals and attributes that the function's code names. Whether a capture still
holds is not decided here, but by tracing again (`compiler/retracing.py`).
"""

import functools
import operator
import pickle
import random
import sys
import threading
import types
from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd import Op, Tensor
from tensorlite.errors import CaptureError
from tensorlite.random import stream

LONGEST = 1024  # items; a longer container is taken for data
PLAIN = (bool, int, float, str, bytes, np.number, np.bool_)
ENTROPY_SOURCES = {"default_rng", "RandomState", "SeedSequence", "SystemRandom", "Generator", "secrets"}
_ABSENT = object()
_seeding = threading.RLock()  # over the global generators

Snapshot = list[list[Any]]  # the contents of each holder


class Holder(NamedTuple):
    """A container, a short array, a closure's cell, or some attributes of an object."""

    owner: Any
    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], None]


class Surroundings:
    def __init__(self, *roots: Any) -> None:
        self._names, known = {"__call__", "__iter__", "__getitem__"}, 0
        while known < len(self._names):  # code that is found late names attributes of objects that were found early
            known = len(self._names)
            self._holders: list[Holder] = []
            self._generators: list[Any] = [random, np.random]
            self._arrays: list[Any] = []
            pending, seen = list(roots), {}
            while pending:
                if id(value := pending.pop()) not in seen:
                    seen[id(value)] = value
                    pending += self._inside(value)
        self._first = self.snapshot()

    def snapshot(self) -> Snapshot:
        return [holder.read() for holder in self._holders]

    def changes(self, since: Snapshot | None = None) -> Iterator[tuple[Holder, list[Any]]]:
        """The holders in which anything was replaced, added or removed, by default since the start; and what was."""
        for holder, before in zip(self._holders, self._first if since is None else since, strict=True):
            now = holder.read()
            if len(now) != len(before) or not (all(map(operator.is_, now, before)) or all(map(_same, now, before))):
                yield holder, before

    def changed(self, since: Snapshot | None = None) -> bool:
        return any(self.changes(since))

    def refuse_kept_results(self, since: Snapshot, but: Container[Tensor] = ()) -> None:
        """A placeholder that outlives its trace has no values."""
        if any(_holds_result(holder.read(), but) for holder, _ in self.changes(since)):
            raise CaptureError("a forward pass that keeps a result for later cannot be captured")

    def restore(self, snapshot: Snapshot) -> None:
        for holder, before in self.changes(snapshot):
            holder.write(before)

    @contextmanager
    def kept(self) -> Iterator[Snapshot]:
        """A block after which all is as it was, but for the generators. One that builds a layer is left as it ends."""
        snapshot = self.snapshot()
        try:
            yield snapshot
        finally:
            if not any(_layers(holder.read()) - _layers(before) for holder, before in self.changes(snapshot)):
                self.restore(snapshot)

    def array_contents(self) -> list[bytes]:
        """Of the long arrays and tensors, other than parameters and buffers. No snapshot holds these."""
        return [(x.array if isinstance(x, Tensor) else x).tobytes() for x in self._arrays]

    def generator_states(self) -> bytes:
        return pickle.dumps([_state(generator) for generator in self._generators])

    @contextmanager
    def noting_entropy(self) -> Iterator[list[bool]]:
        """The list gets an item if this thread makes a generator without a seed, which has no state to compare."""
        found: list[bool] = []

        def watch(frame: types.FrameType, event: str, argument: Any) -> None:
            if event == "call" and frame.f_code.co_qualname.startswith("SystemRandom."):
                found.append(True)

        watching = sys.getprofile() is None and not ENTROPY_SOURCES.isdisjoint(self._names)
        if watching:
            sys.setprofile(watch)
        try:
            yield found
        finally:
            if watching:
                sys.setprofile(None)

    @contextmanager
    def seeded(self, key: int, first_row: int) -> Iterator[None]:
        """A block in which the generators' draws depend on the position alone. After it they are as they were."""
        with _seeding:
            states = [_state(generator) for generator in self._generators]
            for number, generator in enumerate(self._generators):
                _seed(generator, stream(key, "draws", first_row, number))
            try:
                yield
            finally:
                for generator, state in zip(self._generators, states, strict=True):
                    _restore(generator, state)

    def _inside(self, value: Any) -> list[Any]:
        """Note what can change in a value, and return what it leads to."""
        match value:
            case np.ndarray() if value.size <= LONGEST and value.dtype.kind in "biuf":
                self._hold(value, lambda: [value.tobytes()], functools.partial(_overwrite, value))
                return []
            case Tensor() if not (value.role or value.abstract or value.requires_grad) and value.size <= LONGEST:
                self._hold(value, lambda: [value.array.tobytes()], lambda kept: _overwrite(value.array, kept))
                return []
            case np.ndarray() | Tensor() if not (getattr(value, "role", "") or getattr(value, "abstract", False)):
                self._arrays.append(value)
                return []
            case Tensor() | Op() | random.SystemRandom() | str() | float() | int() | None:
                return []
            case np.random.Generator():
                return [value.bit_generator]
            case np.random.BitGenerator() | np.random.RandomState() | random.Random():
                self._generators.append(value)
                return []
            case types.FunctionType():
                return self._inside_function(value)
            case types.MethodType():
                return [value.__func__, value.__self__]
            case functools.partial():
                return [value.func, *value.args, *value.keywords.values()]
            case property():
                return [value.fget]
            case staticmethod() | classmethod():
                return [value.__func__]
            case list() | tuple() | set() | deque() | dict() if len(value) > LONGEST:
                return []
            case tuple():
                return list(value)
            case list() | set() | deque():
                return self._hold(value, lambda: list(value), functools.partial(_refill, value))
            case dict():
                self._hold_items(value)
                return list(value.values())
            case types.CellType():
                return self._hold_attributes(value, ["cell_contents"])
            case types.ModuleType():
                return [] if _is_library(value.__name__) else self._hold_entries(vars(value), self._names)
            case type():
                names = sorted(self._names & vars(value).keys())
                if not _is_library(value.__module__):
                    self._hold_attributes(value, [name for name in names if isinstance(vars(value)[name], PLAIN)])
                return [*map(vars(value).get, names), *value.__bases__]
            case types.BuiltinMethodType():
                return [value.__self__]
        return self._inside_object(value)

    def _inside_object(self, value: Any) -> list[Any]:
        attributes, kind = getattr(value, "__dict__", {}), type(value)
        if _is_library(kind.__module__) and not callable(value):
            return self._hold_entries(attributes, self._names)
        slots = [name for name in self._names if isinstance(getattr(kind, name, None), types.MemberDescriptorType)]
        self._hold_items(attributes)
        named = [member for name, member in attributes.items() if name in self._names or callable(member)]
        return [kind, *named, *([] if _is_library(kind.__module__) else self._hold_attributes(value, sorted(slots)))]

    def _inside_function(self, function: types.FunctionType) -> list[Any]:
        names, cells = set(_names_in(function.__code__)), function.__closure__ or ()
        self._names |= names
        if _is_library(function.__globals__.get("__name__", "")):  # at most it wraps a function of the user's
            return [value for cell in cells if callable(value := _attribute(cell, "cell_contents"))]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return [*defaults, *cells, *self._hold_entries(function.__globals__, names)]

    def _hold(self, owner: Any, read: Callable[[], list[Any]], write: Callable[[list[Any]], None]) -> list[Any]:
        self._holders.append(Holder(owner, read, write))
        return read()

    def _hold_items(self, mapping: dict[Any, Any]) -> None:
        def write(items: list[Any]) -> None:
            before = dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))
            for key in mapping.keys() - before.keys():
                del mapping[key]
            for key, value in before.items():
                mapping[key] = value

        self._hold(mapping, lambda: [*mapping, *mapping.values()], write)

    def _hold_entries(self, namespace: dict[str, Any], names: set[str]) -> list[Any]:
        def write(values: list[Any]) -> None:
            namespace.update(zip(present, values, strict=True))

        present = sorted(names & namespace.keys())
        return self._hold(namespace, lambda: [*map(namespace.get, present)], write) if present else []

    def _hold_attributes(self, owner: Any, names: list[str]) -> list[Any]:
        def write(values: list[Any]) -> None:
            for name, value in zip(names, values, strict=True):
                if value is not _ABSENT:
                    setattr(owner, name, value)

        return self._hold(owner, lambda: [_attribute(owner, name) for name in names], write) if names else []


def _holds_result(value: Any, but: Container[Tensor], depth: int = 3) -> bool:
    if isinstance(value, list | tuple | dict) and depth:
        return any(
            _holds_result(item, but, depth - 1) for item in (value.values() if isinstance(value, dict) else value)
        )
    return isinstance(value, Tensor) and value.abstract and value not in but


def _same(new: Any, old: Any) -> bool:
    return new is old or (type(new) is type(old) and isinstance(new, PLAIN) and bool(new == old))


def _layers(values: list[Any]) -> set[int]:
    return {id(x) for x in values if hasattr(x, "named_parameters") or getattr(x, "role", "") == "parameter"}


def _attribute(owner: Any, name: str) -> Any:
    with suppress(AttributeError, ValueError):  # a slot or a cell that is not assigned yet
        return getattr(owner, name)
    return _ABSENT


def _overwrite(array: np.ndarray, contents: list[bytes]) -> None:
    array[...] = np.frombuffer(contents[0], array.dtype).reshape(array.shape)


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    (container.update if isinstance(container, set) else container.extend)(items)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # a key of a dict, or an argument of getattr
            yield constant


def _is_library(module: str) -> bool:
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None) or ""
    return package == "tensorlite" or package in sys.stdlib_module_names or "-packages" in file


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.getstate()


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    else:
        (generator.set_state if hasattr(generator, "set_state") else generator.setstate)(state)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(seed).state
    else:
        generator.seed(seed % 2**32)
