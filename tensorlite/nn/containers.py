"""Modules that hold other modules."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from tensorlite.errors import UsageError
from tensorlite.nn.module import Module


class ModuleList(Module):
    """Modules named 0, 1, 2, ..."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> Self:
        return self._add(str(len(self)), module)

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
        found = list(self)[index]
        if isinstance(found, Module):
            return found
        return Sequential(*found) if isinstance(self, Sequential) else ModuleList(found)


class Sequential(ModuleList):
    """Modules applied one after another. Pass them one by one, or as a single dict to name them."""

    def __init__(self, *modules: Any) -> None:
        named = modules[0].items() if len(modules) == 1 and isinstance(modules[0], Mapping) else enumerate(modules)
        for name, module in named:
            self._add(str(name), module)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
