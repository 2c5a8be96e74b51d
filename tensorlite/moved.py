"""The released import paths of modules that now live elsewhere. Each old name gives the very same module."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _moved(old: str, new: str, names: str) -> dict[str, str]:
    return {f"tensorlite.{old}.{name}": f"tensorlite.{new}.{name}" for name in names.split()}


HOMES = {
    **_moved("graph", "recompute", "budgets chen kusumoto nesting orders policies segments simulator"),
    **_moved("graph", "compiler", "chains compiled convolutions patterns plan steps"),
    **_moved("graph", "cpu.runtime", "arena"),
    **_moved("kernels", "cpu.runtime", "cache dispatch"),
    **_moved("kernels", "cpu.tuned", "draws factors images sparse strokes vectors"),
    **_moved("parallel", "robust", "aggregation attacks matrix"),
    **_moved("training", "training.start", "config material resuming"),
    **_moved("training", "training.steps", "batch_growth data_parallel feeding genetic rate_search shards strategy"),
    **_moved("training", "training.listeners", "display profiling"),
    **_moved("reading", "datasets", "cropping ink marks"),
    "tensorlite.reading.layout": "tensorlite.datasets.lines",
    "tensorlite.graph.fusion": "tensorlite.compiler.selecting",
    "tensorlite.graph.layout": "tensorlite.compiler.placing",
    "tensorlite.parallel.threads": "tensorlite.cpu.runtime.pool",
    "tensorlite.kernels": "tensorlite.cpu.tuned",
    "tensorlite.kernels.aggregation": "tensorlite.cpu.tuned.rows",
    "tensorlite.kernels.compiler": "tensorlite.cpu.runtime.kernels",
}


class Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in HOMES else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(HOMES[module.__name__])


sys.meta_path.insert(0, Forwarder())
