"""What an op's declaration says of its ONNX form. `exchange.onnx` writes the file."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensorlite.axes import Shape


class Graph(Protocol):
    """The graph that a form adds to. Values go by name, and what is listed has an entry for each traced batch size."""

    dtype: np.dtype  # that the op computes in; its inputs have it already
    shapes: dict[str, list[Shape]]  # of its inputs
    result_shapes: list[Shape]

    def add(self, kind: str, *inputs: str | float, **attributes: Any) -> str: ...
    def second_output(self) -> str: ...
    def constant(self, values: Any, name: str | None = None, dtype: Any = None) -> str: ...
    def sizes(self, captured: Sequence[Sequence[int]]) -> str: ...
    def reshape(self, x: str, shapes: Sequence[Sequence[int]]) -> str: ...
    def pick(self, x: str, *arrays: str) -> str: ...
    def place(self, x: str, values: str, *arrays: str, reduction: str) -> str: ...


class Onnx(NamedTuple):
    """`form` is an ONNX op that takes the same inputs, or a function of a Graph, the inputs and the settings."""

    form: str | Callable[..., str]
    booleans: bool = False  # it takes them as they are, where others compute in int64
    compares: bool = False  # it computes in the type of its inputs, not of its result
    float32: bool = False  # runtimes have it for no other type
    overflows: bool = False  # its uint64 result may not fit the int64 that runtimes compute in
    indices: slice = slice(0)  # the inputs that are no numbers to compute with, but of `index_type`
    index_type: type = np.int64
    resizes: bool = False  # its settings may change with the batch size


UNCHANGED = Onnx(lambda w, x, **settings: x, booleans=True)  # but for its dtype


def in_float32(kind: str, otherwise: Callable[..., str]) -> Callable[..., str]:
    """The form of an op that runtimes have for float32 alone, and that is written out for other types."""
    return lambda w, x: w.add(kind, x) if w.dtype == np.float32 else otherwise(w, x)
