"""How the current thread applies ops: with a history or without, on kernels or in NumPy, for real or traced."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any


class Mode(threading.local):
    """How the current thread applies ops."""

    grad_enabled = True
    updating = False  # whether `+=` works in place: in a `no_grad` block, but not in a forward pass that it calls
    kernels = True  # whether ops on large arrays run on generated kernels
    pure = False  # whether this is a shard's forward pass, which must change nothing
    tracer: Callable[..., Any] | None = None  # given (op, inputs, settings), it stands in for every forward
    draws: Callable[[], tuple[Any, int]] | None = None  # in a shard, gives a random op its key and its site
    recordings: tuple[list[Any], ...] = ()  # each is given every result

    @contextmanager
    def set(self, name: str, value: Any) -> Iterator[None]:
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)


mode = Mode()


@contextmanager
def no_grad() -> Iterator[None]:
    """A block (or a decorator) in which this thread's ops keep no history, and `p -= ...` updates `p` in place."""
    before = mode.grad_enabled, mode.updating
    mode.grad_enabled, mode.updating = False, True
    try:
        yield
    finally:
        mode.grad_enabled, mode.updating = before


inference_mode = no_grad


def set_grad_enabled(enabled: bool) -> AbstractContextManager[None]:
    """Takes effect at once. Used as a block, it ends with the block."""
    (stack := ExitStack()).callback(setattr, mode, "grad_enabled", mode.grad_enabled)
    mode.grad_enabled = enabled
    return stack  # type: ignore[return-value]


def enable_grad() -> AbstractContextManager[None]:
    return mode.set("grad_enabled", True)


@contextmanager
def plain_numpy() -> Iterator[None]:
    """A block in which this thread's ops and optimizer steps run in NumPy, however large their arrays."""
    with mode.set("kernels", False):
        yield
