"""tensorlite: a small reverse-mode tensor library on NumPy and Numba kernels.

Its names are those of `api`, imported on first use. So the command line has Ctrl-C in hand before NumPy loads, and
`--help`, the commands that only read metrics and small scripts start without Numba.
"""

import functools
import importlib.util
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tensorlite import errors, hooks
from tensorlite.version import __version__ as __version__


@functools.cache
def _compiler() -> ModuleType:
    from tensorlite.compiler import lazy_graphs

    return lazy_graphs


hooks.kernels = _compiler

if TYPE_CHECKING:
    from tensorlite.api.compiled import *
    from tensorlite.api.eager import *
else:
    _PYTHONS_OWN = {"all", "any", "bool", "float", "int", "pow", "round"}  # which `import *` must not hide

    def _namespaces() -> Iterator[dict[str, Any]]:
        from tensorlite.api import eager

        yield vars(eager)
        from tensorlite.api import compiled

        yield vars(compiled)

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            public = {one: __getattr__(one) for one in __dir__() if one not in _PYTHONS_OWN}
            return [one for one, own in public.items() if one in ("nn", "optim") or not isinstance(own, ModuleType)]
        if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        if name.startswith("_"):
            raise AttributeError(f"module 'tensorlite' has no attribute {name!r}")
        for namespace in _namespaces():
            if name in namespace:
                return globals().setdefault(name, namespace[name])
        raise errors.lacking("module 'tensorlite'", name, __dir__())

    def __dir__() -> list[str]:
        return sorted(name for namespace in _namespaces() for name in namespace if not name.startswith("_"))
