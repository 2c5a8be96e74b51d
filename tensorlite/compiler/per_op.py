"""Eager ops on large arrays, each as a plan of its own: the same generated kernels, on all cores.

Nothing is kept between an op's forward and its backward, which computes again the little that it needs of the forward.
"""

import functools
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.autograd.engine import Op
from tensorlite.autograd.ops.dtypes import identity
from tensorlite.autograd.primitive import traits
from tensorlite.autograd.tensor import Fresh, Spec, Tensor
from tensorlite.compiler.frame import Frame
from tensorlite.compiler.passes.placing import Ports
from tensorlite.compiler.plan import Plan
from tensorlite.compiler.selecting import PlanOptions
from tensorlite.graph.template import Node, Template


def forward(op: Op, inputs: Sequence[Tensor], settings: dict[str, Any]) -> np.ndarray | None:
    """The op's result; None if it has no kernel, or is better off without."""
    if not op.built_in or op.view or op is identity or not (frame := _frame(op, inputs, settings, ())):
        return None
    frame.run()
    return frame.outputs[0]


def gradients(y: Tensor, cotangent: Tensor, positions: tuple[int, ...]) -> list[Tensor] | None:
    """The same for the gradients of a result's inputs at these positions."""
    op = traits(y.op)
    if op is not y.op or op.view or op.cheap_rules or not positions:
        return None
    if not (frame := _frame(op, y.inputs, y.settings, positions)):
        return None
    results = frame.differentiate([np.asarray(cotangent.array)])
    frame.run()
    return [*map(Fresh, results.values())]


def _frame(op: Op, inputs: Sequence[Tensor], settings: dict[str, Any], wanted: tuple[int, ...]) -> Frame | None:
    arrays = [np.asarray(x.array) for x in inputs]
    largest = max(arrays, key=lambda x: x.size * (x.ndim == 4))
    channels_last = traits(op).channels_last or largest.ndim != 4 or abs(largest.strides[1]) <= abs(largest.strides[3])
    specs = tuple([(x.shape, x.dtype) for x in arrays])
    plan = _plan(op, specs, pickle.dumps(settings) if settings else b"", wanted, channels_last)
    return Frame(plan, arrays) if plan else None


@functools.lru_cache(2048)
def _plan(op: Op, given: tuple, pickled: bytes, wanted: tuple[int, ...], channels_last: bool) -> Plan | None:
    settings, inputs = pickle.loads(pickled) if pickled else {}, tuple(range(count := len(given)))
    specs = [Spec(*spec) for spec in given]
    specs.append(op.infer(*specs, **settings))
    template = Template(dict(enumerate(specs)), inputs, (count,), {}, (Node(op, inputs, count, settings),))
    ports = Ports(wanted, seeds=(0,), outputs=False) if wanted else Ports()
    plan = Plan(template, ports, options=PlanOptions(exact=not wanted, channels_last=channels_last))
    return None if plan.slow_ops else plan
