"""ByzFL, an oracle for the tests and a peer for `bin/bench aggregation`.

Its dependencies would replace PyTorch, so it goes in a folder of its own:

    pip install --no-deps --target /tmp/byzfl byzfl scipy && export PYTHONPATH=/tmp/byzfl
"""

import importlib
import importlib.util
import inspect
import sys
from types import SimpleNamespace


def byzfl_aggregators(power_steps=1):
    """Its aggregators and pre-aggregators, or None. Its root package, which needs torchvision, is not run.

    Its CAF takes one step of power iteration from a random vector; with more `power_steps` it has one answer.
    """
    if not (spec := importlib.util.find_spec("byzfl")):
        return None
    sys.modules.setdefault("byzfl", importlib.util.module_from_spec(spec))
    theirs = importlib.import_module("byzfl.aggregators")
    names = vars(theirs) | vars(theirs.aggregators)
    exec(inspect.getsource(theirs.CAF).replace("max_iters=1", f"max_iters={power_steps}"), names)
    return SimpleNamespace(**names)
