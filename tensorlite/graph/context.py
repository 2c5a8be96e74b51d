"""What a forward pass needs beyond its inputs and gives beyond its outputs: a random key, and new buffer values.

Inside `shard_context` both are plain data, so that a shard is a pure function that any thread can run, and run again.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from tensorlite.autograd import Tensor
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.draws import KEY, next_draw
from tensorlite.autograd.storage import Scope, current
from tensorlite.autograd.tensor import Operand, as_tensor

__all__ = ["KEY", "ShardContext", "next_draw", "shard_context"]


class ShardContext(Scope):
    def __init__(self, key: Tensor) -> None:
        super().__init__()
        self.key, self.sites = key, itertools.count()
        self.assigned: dict[tuple[int, str], tuple[dict, str, Tensor]] = {}  # attributes that show a new value for now

    def changes(self) -> dict[Tensor, Tensor]:
        """The new value of each outside tensor that was changed in place, and of each buffer that was assigned to."""
        return super().changes() | {old: current(attributes[name]) for attributes, name, old in self.assigned.values()}


@contextmanager
def shard_context(key: Operand) -> Iterator[ShardContext]:
    """In this block, on this thread, randomness comes from `key` and changes to buffers are collected, not written."""
    context = ShardContext(as_tensor(key))
    try:
        with mode.set("scope", context), mode.set("draws", lambda: (context.key, next(context.sites))):
            yield context
    finally:
        for attributes, name, buffer in context.assigned.values():
            attributes[name] = buffer


def shown_for_now() -> set[Tensor]:
    """The new values that modules have in place of their buffers, until this pass ends."""
    assigned = mode.scope.assigned.values() if isinstance(mode.scope, ShardContext) else ()
    return {attributes[name] for attributes, name, _ in assigned}
