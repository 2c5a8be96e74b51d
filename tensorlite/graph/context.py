"""What a forward pass needs beyond its inputs and gives beyond its outputs: a random key, and new buffer values.

Inside `shard_context` both are plain data, so that a shard is a pure function that any thread can run, and run again.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tensorlite.autograd import Tensor, versions
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.draws import KEY, next_draw
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import CaptureError

__all__ = ["KEY", "current", "latest", "next_draw", "shard_context", "update_buffer"]


class ShardContext:
    def __init__(self, key: Tensor) -> None:
        self.key = key
        self.sites = itertools.count()
        self.updates: dict[Tensor, Tensor] = {}  # buffer → its new value
        self.assigned: dict[tuple[int, str], tuple[dict, str, Tensor]] = {}  # attributes that show a new value for now


current: ContextVar[ShardContext | None] = ContextVar("shard", default=None)


@contextmanager
def shard_context(key: Operand) -> Iterator[ShardContext]:
    """In this block, on this thread, randomness comes from `key` and buffer updates are collected, not written."""
    context = ShardContext(as_tensor(key))
    token = current.set(context)
    try:
        with mode.set("pure", True), mode.set("draws", lambda: (context.key, next(context.sites))):
            yield context
    finally:
        for attributes, name, buffer in context.assigned.values():
            attributes[name] = buffer
        current.reset(token)


def latest(buffer: Tensor) -> Tensor:
    """A buffer's value, with the updates of this forward pass so far."""
    context = current.get()
    return buffer if context is None else context.updates.get(buffer, buffer)


def update_buffer(buffer: Tensor, value: Tensor) -> None:
    if context := current.get():
        context.updates[buffer] = value
    elif mode.tracer:
        raise CaptureError("a template cannot update buffers; call .eval() on the model first, or use tl.compile")
    else:
        versions.assign(buffer, value.data)
