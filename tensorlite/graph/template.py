"""A Template: the part of a computation between chosen inputs and outputs, ready to be applied to new inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd import Op, Tensor
from tensorlite.autograd.tensor import Constant, Operand, Spec, as_tensor
from tensorlite.errors import ShapeError

__all__ = ["Node", "Template"]


class Node(NamedTuple):
    """One use of an op. Values are known by their numbers."""

    op: Op
    inputs: tuple[int, ...]
    output: int
    settings: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Template:
    """A graph of ops for inputs of fixed shapes and dtypes. It holds no state, so threads can share it.

    Calling it applies its ops in order, which can be differentiated or captured like any other code.
    """

    specs: Mapping[int, Spec]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    constants: Mapping[int, np.ndarray]
    nodes: tuple[Node, ...]
    returns_tuple: bool = True  # or else its only output by itself
    lines: Mapping[int, str] = field(default_factory=dict)  # by a node's output: the file and line that applied it

    def __call__(self, *arguments: Operand) -> Any:
        if len(arguments) != len(self.inputs):
            wanted = ", ".join(f"input {position}: {self.specs[value]}" for position, value in enumerate(self.inputs))
            raise ShapeError(f"this template takes {len(self.inputs)} inputs ({wanted}), not {len(arguments)}")
        values: dict[int, Tensor] = {value: Constant(array) for value, array in self.constants.items()}
        values |= {value: self._checked(position, arguments[position]) for position, value in enumerate(self.inputs)}
        for node in self.nodes:
            values[node.output] = node.op(*[values[value] for value in node.inputs], **node.settings)
        outputs = tuple(values[value] for value in self.outputs)
        return outputs if self.returns_tuple else outputs[0]

    def forward(self, *arrays: Any) -> list[Any]:
        """Its ops' NumPy forwards alone, unchecked. So it can be the forward of a larger op."""
        values = dict(self.constants) | dict(zip(self.inputs, arrays, strict=True))
        for op, inputs, output, settings in self.nodes:
            values[output] = op.forward(*[values[value] for value in inputs], **settings)
        return [values[value] for value in self.outputs]

    def _checked(self, position: int, argument: Operand) -> Tensor:
        wanted, x = self.specs[self.inputs[position]], as_tensor(argument)
        has_own_dtype = isinstance(argument, (Tensor, np.ndarray, np.generic))
        if not has_own_dtype and np.can_cast(x.dtype, wanted.dtype, "same_kind"):
            x = Constant(argument, wanted.dtype)
        if (found := Spec(x.shape, x.dtype)) != wanted:
            raise ShapeError(f"input {position} of this template must be {wanted}, not {found}")
        return x

    def __repr__(self) -> str:
        inputs = ", ".join(f"v{value}: {self.specs[value]}" for value in self.inputs)
        lines = [f"v{value}: {self.specs[value]} = {text}" for value, text in self._definitions(with_inputs=True)]
        return "\n    ".join([f"template({inputs}):", *lines, f"return {', '.join(_names(self.outputs))}"])

    def to_dot(self) -> str:
        """The graph in Graphviz's language: render it with `dot -Tsvg`."""
        labels = [(value, f"input {position}") for position, value in enumerate(self.inputs)]
        lines = ["node [shape=box, style=rounded];"]
        for value, text in [*labels, *self._definitions(with_inputs=False)]:
            escaped = text.replace("\\", "\\\\").replace('"', '\\"')
            lines.append(f'v{value} [label="{escaped}\\n{self.specs[value]}"];')
        lines += [f"v{value} -> v{node.output};" for node in self.nodes for value in node.inputs]
        for position, value in enumerate(self.outputs):
            lines += [f'output{position} [label="output {position}", shape=plain];', f"v{value} -> output{position};"]
        return "\n    ".join(["digraph template {", *lines]) + "\n}\n"

    def _definitions(self, with_inputs: bool) -> Iterator[tuple[int, str]]:
        for value, array in self.constants.items():
            yield value, str(array) if array.ndim == 0 else "constant"
        for node in self.nodes:
            settings = [f"{name}={setting}" for name, setting in node.settings.items()]
            arguments = _names(node.inputs) + settings if with_inputs else settings
            yield node.output, f"{node.op.name}({', '.join(arguments)})" if arguments else node.op.name


def _names(values: Sequence[int]) -> list[str]:
    return [f"v{value}" for value in values]
