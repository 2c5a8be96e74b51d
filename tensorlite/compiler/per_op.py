"""Eager ops on large arrays, each as a plan of its own: the same generated kernels, on all cores.

Nothing is kept between an op's forward and its backward, which computes again the little that it needs of the forward.
"""

import functools
import pickle
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.autograd import Op, Tensor
from tensorlite.autograd.ops.dtypes import identity
from tensorlite.autograd.primitive import traits
from tensorlite.autograd.tensor import Fresh, Spec
from tensorlite.compiler.functions import copy
from tensorlite.compiler.placing import Ports
from tensorlite.compiler.plan import Plan
from tensorlite.compiler.selecting import Options
from tensorlite.compiler.steps import lies_as_usual, size_of, view
from tensorlite.cpu.runtime import helpers
from tensorlite.cpu.runtime.arena import HEAD, allocate
from tensorlite.cpu.runtime.kernels import Place, Program
from tensorlite.graph.template import Node, Template

_thread = threading.local()


def forward(op: Op, inputs: Sequence[Tensor], settings: dict[str, Any]) -> np.ndarray | None:
    """The op's result; None if it has no kernel, or is better off without."""
    if not op.built_in or op.view or op is identity:
        return None
    results = _run(op, [x.data for x in inputs], settings, (), [])
    return results[0] if results else None


def gradients(y: Tensor, cotangent: Tensor, positions: tuple[int, ...]) -> list[Tensor] | None:
    """The same for the gradients of a result's inputs at these positions."""
    if not (y.op and y.op.built_in and positions) or y.op.view or traits(y.op).cheap_rules:
        return None
    results = _run(y.op, [x.data for x in y.inputs], y.settings, positions, [cotangent.data])
    return [*map(Fresh, results)] if results else None


def _run(
    op: Op, inputs: Sequence[np.ndarray], settings: dict[str, Any], positions: tuple[int, ...], more: list[np.ndarray]
) -> list[np.ndarray] | None:
    largest = max(inputs, key=lambda x: x.size * (x.ndim == 4))
    channels_last = traits(op).channels_last or largest.ndim != 4 or abs(largest.strides[1]) <= abs(largest.strides[3])
    inputs = [np.asarray(x) for x in inputs]
    specs = tuple([(x.shape, x.dtype) for x in inputs])
    if not (plan := _plan(op, specs, pickle.dumps(settings) if settings else b"", positions, channels_last)):
        return None
    wanted = [plan.specs[value] for value in positions or plan.template.outputs]
    results = [empty(spec, channels_last) for spec in wanted]
    memories = [*(lying(x, channels_last) for x in (*inputs, *more)), *results]
    plan.run(memories, _arena(plan.arena_bytes))
    return results


@functools.lru_cache(2048)
def _plan(op: Op, given: tuple, pickled: bytes, positions: tuple[int, ...], channels_last: bool) -> Plan | None:
    """Its memories are the inputs, and then the result; or the inputs, the cotangent and the gradients."""
    settings, inputs = pickle.loads(pickled) if pickled else {}, tuple(range(count := len(given)))
    specs = [Spec(*spec) for spec in given]
    specs.append(op.infer(*specs, **settings))
    template = Template(dict(enumerate(specs)), inputs, (count,), {}, (Node(op, inputs, count, settings),))
    ports = Ports(
        inputs=[*map(Place, inputs)],
        outputs=[None if positions else Place(count)],
        gradients={position: Place(number) for number, position in enumerate(positions, count + 1)},
        cotangents={0: Place(count)} if positions else {},
        memories=count + 1 + len(positions),
    )
    plan = Plan(template, ports, options=Options(exact=not positions, channels_last=channels_last))
    return None if plan.slow_ops else plan


def empty(spec: Spec, channels_last: bool = True) -> np.ndarray:
    memory = helpers.empty(size_of(spec))
    return view(memory, 0, spec) if channels_last else np.ndarray(spec.shape, spec.dtype, memory)


def lying(array: np.ndarray, channels_last: bool = True) -> np.ndarray:
    """The array as a plan takes it: itself if it lies so, or else a copy."""
    if lies_as_usual(array) if channels_last else array.flags.c_contiguous:
        return array
    result = empty(Spec(array.shape, array.dtype), channels_last)
    if array.nbytes < helpers.LEAST_RECYCLED or not array.flags.aligned:
        result[...] = array
    else:
        run(Program([copy.bind([array], [result])]))
    return result


def run(program: Program) -> None:
    """Run calls that need no arena, on all cores."""
    helpers.run(program, (), _arena(HEAD))


def _arena(size: int) -> np.ndarray:
    if getattr(_thread, "arena", np.empty(0)).size < size:
        _thread.arena = allocate(size)
    return _thread.arena
