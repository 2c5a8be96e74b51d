"""What a function reaches besides its arguments: layers, settings and random generators.

A template holds only while the layers and settings stay the same, and only if no generator was drawn from. They are
found from the names in the function's code, through closures, globals, attributes and containers.
"""

import functools
import pickle
import random
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tensorlite.autograd import Op, Tensor
from tensorlite.random import stream

LONGEST = 1024  # items; a longer container is taken for data
PLAIN = (bool, int, float, str, bytes, np.number, np.bool_)
ENTROPY_SOURCES = {"default_rng", "RandomState", "SeedSequence", "SystemRandom", "Generator", "secrets"}
_seeding = threading.RLock()  # over the global generators


class Surroundings:
    def __init__(self, *roots: Any, arrays: bool = False) -> None:
        """With `arrays`, the values in any arrays are watched too."""
        self._arrays = arrays
        self._names, known = {"__call__", "__iter__", "__getitem__"}, 0
        while known < len(self._names):  # code that is found late names attributes of objects that were found early
            known = len(self._names)
            self._watched: list[tuple[Callable[[], list[Any]], list[Any]]] = []
            self._generators: list[Any] = [random, np.random]
            pending, seen = list(roots), {}
            while pending:
                if id(value := pending.pop()) not in seen:
                    seen[id(value)] = value
                    pending += self._inside(value)

    def changed(self) -> bool:
        """Whether anything was replaced, added or set to another value since."""
        for read, before in self._watched:
            now = read()
            if len(now) != len(before):
                return True
            for new, old in zip(now, before, strict=True):
                if new is not old and not (type(new) is type(old) and isinstance(new, PLAIN) and new == old):
                    return True
        return False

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
        match value:
            case np.ndarray() | Tensor() if self._arrays:
                return self._watch(lambda: [(value.data if isinstance(value, Tensor) else value).tobytes()])
            case Tensor() | Op() | np.ndarray() | random.SystemRandom() | str() | float() | int() | None:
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
            case list() | tuple():
                return self._watch(lambda: list(value)) if len(value) <= LONGEST else []
            case dict():
                return self._watch(lambda: self._members(value)) if len(value) <= LONGEST else []
            case types.ModuleType():
                return [] if _is_library(value.__name__) else self._named(vars(value), self._names)
            case type():
                return [*self._named(vars(value), self._names, not _is_library(value.__module__)), *value.__bases__]
            case _ if isinstance(attributes := getattr(value, "__dict__", None), dict):
                foreign = _is_library(module := type(value).__module__) and not module.startswith("tensorlite.")
                if foreign and not callable(value):
                    return self._named(attributes, self._names)
                return [type(value), *self._watch(lambda: self._members(attributes))]
        return [value.__self__] if isinstance(value, types.BuiltinMethodType) else []

    def _inside_function(self, function: types.FunctionType) -> list[Any]:
        names = set(_names_in(function.__code__)) - {"_training"}  # a trace knows which modes it read
        self._names |= names
        enclosed = functools.partial(_contents, function.__closure__ or ())
        if _is_library(function.__globals__.get("__name__", "")):  # at most it wraps a function of the user's
            return [value for value in enclosed() if callable(value)]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return [*defaults, *self._watch(enclosed), *self._named(function.__globals__, names)]

    def _members(self, namespace: Mapping[Any, Any]) -> list[Any]:
        """What the code names, and the layers and parameters, which containers reach without naming them."""
        return [
            value
            for name, value in namespace.items()
            if name in self._names
            or callable(value)
            or not isinstance(name, str)
            or (isinstance(value, Tensor) and value.requires_grad and not value.inputs)
        ]

    def _named(self, namespace: Mapping[str, Any], names: set[str], watched: bool = True) -> list[Any]:
        present = sorted(names & namespace.keys())
        return self._watch(lambda: [*map(namespace.get, present)]) if watched else [namespace[n] for n in present]

    def _watch(self, read: Callable[[], list[Any]]) -> list[Any]:
        self._watched.append((read, values := read()))
        return values


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # a key of a dict, or an argument of getattr
            yield constant


def _contents(cells: tuple[types.CellType, ...]) -> list[Any]:
    values = []
    for cell in cells:
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values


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
