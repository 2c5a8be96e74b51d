"""The gated recurrent unit, composed of other ops, with PyTorch's equations and parameter names."""

import numpy as np

from tensorlite.autograd import Tensor, concatenate, split, stack, tanh
from tensorlite.autograd.engine import as_tensor
from tensorlite.autograd.tensor import Operand
from tensorlite.errors import ShapeError
from tensorlite.nn.activations import sigmoid
from tensorlite.nn.dropout import dropout
from tensorlite.nn.linear import linear
from tensorlite.nn.module import Module, uniform_parameter


class GRU(Module):
    """r, z = σ(Wx + b + Uh + c);  n = tanh(Wx + b + r (Uh + c));  h' = (1 − z) n + z h.

    It maps an input (T, N, input_size), or (N, T, input_size) with `batch_first`, or (T, input_size), and optionally
    the first states (layers × directions, N, hidden_size), to the last layer's outputs and the final states.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        if num_layers < 1:
            raise ShapeError(f"a GRU needs 1 or more layers, not {num_layers}")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout = batch_first, dropout
        self.directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            features = hidden_size * len(self.directions) if layer else input_size
            shapes = {"weight_ih": (features,), "weight_hh": (hidden_size,)}
            for direction in self.directions:
                for name, shape in (shapes | {"bias_ih": (), "bias_hh": ()} if bias else shapes).items():
                    setattr(
                        self, f"{name}_l{layer}{direction}", uniform_parameter((3 * hidden_size, *shape), hidden_size)
                    )

    def forward(self, input: Operand, hx: Operand | None = None) -> tuple[Tensor, Tensor]:
        x = as_tensor(input)
        time_axis = 1 if self.batch_first and x.ndim == 3 else 0
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[time_axis]:
            layout = "N, T" if self.batch_first else "T, N"
            raise ShapeError(
                f"this GRU needs an input of shape ({layout}, {self.input_size}) with T ≥ 1, not {x.shape}"
            )
        batch = x.shape[1 - time_axis : 2 - time_axis] if x.ndim == 3 else ()
        state_shape = (self.num_layers * len(self.directions), *batch, self.hidden_size)
        first = as_tensor(np.zeros(state_shape, x.dtype) if hx is None else hx)
        if first.shape != state_shape:
            raise ShapeError(f"for an input of shape {x.shape}, this GRU needs states {state_shape}, not {first.shape}")
        finals: list[Tensor] = []
        for layer in range(self.num_layers):
            x, outputs = dropout(x, self.dropout, self.training and layer > 0), []
            for direction in self.directions:
                states = self._scan(x, first[len(finals)], f"l{layer}{direction}", time_axis, reverse=bool(direction))
                finals.append(states[-1])
                outputs.append(stack(states[::-1] if direction else states, time_axis))
            x = concatenate(outputs, -1) if len(outputs) > 1 else outputs[0]
        return x, stack(finals)

    def _scan(self, x: Tensor, h: Tensor, name: str, time_axis: int, reverse: bool) -> list[Tensor]:
        """The states of one layer and direction, in the order that they are computed."""
        from_inputs = linear(x, getattr(self, f"weight_ih_{name}"), getattr(self, f"bias_ih_{name}", None))
        weight, bias = getattr(self, f"weight_hh_{name}"), getattr(self, f"bias_hh_{name}", None)
        states = []
        for time in range(x.shape[time_axis])[:: -1 if reverse else 1]:
            reset_x, update_x, new_x = split(from_inputs[:, time] if time_axis else from_inputs[time], 3, -1)
            reset_h, update_h, new_h = split(linear(h, weight, bias), 3, -1)
            new = tanh(new_x + sigmoid(reset_x + reset_h) * new_h)
            h = new + sigmoid(update_x + update_h) * (h - new)
            states.append(h)
        return states

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"
