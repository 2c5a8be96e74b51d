"""Modules that hold other modules."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from tensorlite.errors import UsageError
from tensorlite.nn.module import Module
from tensorlite.nn.parameter import Parameter


class _Numbered(Module):
    """Modules in order, named 0, 1, 2, ... unless they are given names."""

    def append(self, module: Module) -> Self:
        return self._add(str(len(self)), module)

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    __iadd__ = extend

    def insert(self, index: int, module: Module) -> Self:
        """The modules are numbered anew."""
        modules = list(self)
        modules.insert(index, module)
        return self._refill(modules)

    def __delitem__(self, index: int | slice) -> None:
        del (modules := list(self))[index]
        self._refill(modules)

    def _refill(self, modules: list[Module]) -> Self:
        for name in self._modules:
            delattr(self, name)
        return self.extend(modules)

    def __setitem__(self, index: int, module: Module) -> None:
        self._add(list(self._modules)[index], module)

    def _add(self, name: str, module: Module) -> Self:
        if not isinstance(module, Module):
            raise UsageError(f"{type(self).__name__} holds modules, such as nn.ReLU(), and item {name} is {module!r}")
        setattr(self, name, module)
        return self

    def __iter__(self) -> Iterator[Module]:
        return iter([value for value in vars(self).values() if isinstance(value, Module)])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        found = dict(list(self._modules.items())[index])
        return Sequential(found) if isinstance(self, Sequential) else ModuleList(found.values())


class ModuleList(_Numbered):
    def __init__(self, modules: Iterable[Module] | None = ()) -> None:
        self.extend(modules or ())


class Sequential(_Numbered):
    """Modules applied one after another. Pass them one by one, or as a single dict to name them."""

    def __init__(self, *modules: Any) -> None:
        named = modules[0].items() if len(modules) == 1 and isinstance(modules[0], Mapping) else enumerate(modules)
        for name, module in named:
            self._add(str(name), module)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


class ModuleDict(Module):
    """Modules by name."""

    def __init__(self, modules: Any = None) -> None:
        self.update(modules or {})

    def update(self, modules: Any) -> None:
        vars(self).update(modules)

    def __setitem__(self, name: str, module: Module) -> None:
        vars(self)[name] = module

    def __getitem__(self, name: str) -> Any:
        return self._modules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)

    def keys(self) -> Iterable[str]:
        return self._modules.keys()

    def values(self) -> Iterable[Module]:
        return self._modules.values()

    def items(self) -> Iterable[tuple[str, Module]]:
        return self._modules.items()


class ParameterList(Module):
    """Parameters named 0, 1, 2, ..."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        for value in values or ():
            self.append(value)

    def append(self, value: Any) -> Self:
        setattr(self, str(len(self)), value if isinstance(value, Parameter) else Parameter(value))
        return self

    def __len__(self) -> int:
        return len(self._own_tensors())

    def __getitem__(self, index: Any) -> Any:
        return [x for _, x in self._own_tensors()][index]
