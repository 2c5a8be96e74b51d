"""How the current thread applies ops: with a history or without, on kernels or in NumPy, for real or traced."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from tensorlite.autograd.storage import Scope


class Mode(threading.local):
    """How the current thread applies ops."""

    grad_enabled = True
    kernels = True  # whether ops may be lazy, and so run on generated kernels
    graph: Any = None  # the LazyGraph that they join
    fusing = True  # whether attention and recurrent layers are single ops. ONNX and vmap want their parts
    following = True  # whether a tensor follows changes in place. A backward walk wants each as it was read
    scope: Scope | None = None  # in a captured pass or a shard's, which leaves all that is outside it as it is
    tracer: Callable[..., Any] | None = None  # given (op, inputs, settings), it stands in for every forward
    draws: Callable[[], tuple[Any, int]] | None = None  # in a shard, gives a random op its key and its site
    recordings: tuple[list[Any], ...] = ()  # each is given every result, in order

    @contextmanager
    def set(self, name: str, value: Any) -> Iterator[None]:
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)


mode = Mode()


class _GradMode:
    """A block, or a decorator of a function or a generator."""

    enabled: bool

    def __new__(cls, *given: Any, **named: Any) -> Self:
        block = super().__new__(cls)
        return block(given[0]) if given and callable(given[0]) else block  # as `@no_grad`, without parentheses

    def __enter__(self) -> None:
        vars(self).setdefault("_before", []).append(mode.grad_enabled)
        mode.grad_enabled = self.enabled

    def __exit__(self, *error: object) -> None:
        mode.grad_enabled = vars(self)["_before"].pop()

    def __call__(self, function: Callable[..., Any]) -> Any:
        def within(call: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
            with mode.set("grad_enabled", self.enabled):
                return call(*given, **named)

        def plain(*given: Any, **named: Any) -> Any:
            return within(function, *given, **named)

        def generating(*given: Any, **named: Any) -> Generator[Any, Any, Any]:
            generator, sent = function(*given, **named), None
            try:
                while True:
                    sent = yield within(generator.send, sent)
            except StopIteration as stop:
                return stop.value
            finally:
                within(generator.close)

        return functools.wraps(function)(generating if inspect.isgeneratorfunction(function) else plain)


class no_grad(_GradMode):
    """This thread's ops keep no history, and a parameter may be changed in place."""

    enabled = False


class enable_grad(_GradMode):
    enabled = True


class inference_mode(no_grad):
    def __init__(self, mode: bool = True) -> None:
        self.enabled = not mode


class set_grad_enabled(_GradMode):
    """Takes effect at once. Used as a block, it ends with the block."""

    def __init__(self, mode: bool) -> None:
        self.enabled = bool(mode)
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Callable[..., Any]) -> Any:
        self.__exit__()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    return mode.grad_enabled


@contextmanager
def plain_numpy() -> Iterator[None]:
    """A block in which this thread's ops and optimizer steps run in NumPy, at once."""
    with mode.set("kernels", False):
        yield
