"""`tl.compile`, of a function or of a module."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.differentiation import leaves_of, map_nested
from tensorlite.compiler.compiled import compile_function
from tensorlite.errors import CaptureError
from tensorlite.graph.context import shown_for_now
from tensorlite.graph.surroundings import PLAIN, Surroundings
from tensorlite.nn import Module


def compile(
    function: Any = None, *, recompute: str | None = None, memory_budget: str | int | None = None,
    backend: Any = None, mode: Any = None, fullgraph: bool = False, dynamic: Any = None, options: Any = None,
    disable: bool = False,
) -> Any:  # fmt: skip
    """What gives the same results and first derivatives as a function or a module, at the trainer's speed.

    `memory_budget` bounds the arena of one call. A module that cannot be captured runs eagerly, unless `fullgraph` is
    asked for or memory is to be saved. PyTorch's other choices of implementation change nothing.
    """
    if function is None:  # as a decorator with arguments
        return functools.partial(
            compile, recompute=recompute, memory_budget=memory_budget, fullgraph=fullgraph, disable=disable
        )
    if disable:
        return function
    if isinstance(function, Module):
        return CompiledModule(function, fullgraph or bool(recompute or memory_budget), recompute, memory_budget)
    return compile_function(function, recompute=recompute, memory_budget=memory_budget)


class CompiledModule(Module):
    """Stands for a module: it has that one's attributes, parameters and names, and takes and returns what it does."""

    def __init__(self, module: Module, strict: bool, recompute: str | None, memory_budget: str | int | None) -> None:
        compiled = compile_function(_on_tensors, recompute=recompute, memory_budget=memory_budget)
        vars(self).update(
            _orig_mod=module,
            _compiled=compiled,
            _surroundings=Surroundings(module),
            _options=(strict, recompute, memory_budget),
        )

    training = property(lambda self: self._orig_mod.training)

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        module, returned = self._orig_mod, list[Any]()
        if self._compiled is None:
            return module(*inputs, **keywords)
        if self._surroundings.changed():  # as by a new hook, which leads to more
            vars(self)["_surroundings"] = Surroundings(module)
        before = self._surroundings.snapshot()

        def call(tensors: tuple[Tensor, ...]) -> list[Tensor]:
            given, named = _filled((inputs, keywords), tensors)
            returned.append(module(*given, **named))
            self._surroundings.refuse_kept_results(before, but=shown_for_now())
            if not all(x is None or isinstance(x, (Tensor, np.ndarray, *PLAIN)) for x in leaves_of(returned)):
                raise CaptureError("it returns something else than tensors in tuples, lists and dicts")
            return _tensors_in(returned)

        try:
            return _filled(results=self._compiled(*_tensors_in((inputs, keywords)), call=call), nest=returned[0])
        except CaptureError as error:
            self._surroundings.restore(before)
            if self._options[0]:
                raise
            warnings.warn(f"{type(module).__name__} runs eagerly, since {error}", stacklevel=3)
        vars(self)["_compiled"] = None
        return module(*inputs, **keywords)

    def _members(self) -> Any:
        return self._orig_mod._members()

    def train(self, mode: bool = True) -> Any:
        self._orig_mod.train(mode)
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "_orig_mod":  # it is still being made
            raise AttributeError(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_orig_mod" in vars(self):
            setattr(self._orig_mod, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledModule, (self._orig_mod, *self._options)


def _on_tensors(*tensors: Tensor, call: Callable[..., Any]) -> Any:
    return call(tensors)


def _tensors_in(nest: Any) -> list[Any]:
    return [x for x in leaves_of(nest) if isinstance(x, (Tensor, np.ndarray))]


def _filled(nest: Any, results: Any) -> Any:
    remaining = iter(results)
    return map_nested(lambda x: next(remaining) if isinstance(x, (Tensor, np.ndarray)) else x, nest)
