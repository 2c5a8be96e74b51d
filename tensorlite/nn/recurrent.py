"""Recurrent layers and their cells, composed of other ops, with PyTorch's equations and parameter names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.activations import relu, sigmoid
from tensorlite.autograd.ops.joining import concatenate, split_at, stack
from tensorlite.autograd.ops.trigonometry import tanh
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.axes import Shape
from tensorlite.errors import ShapeError, UsageError
from tensorlite.graph.replaying import replayed
from tensorlite.nn.dropout import dropout
from tensorlite.nn.linear import linear
from tensorlite.nn.module import Module
from tensorlite.nn.parameter import draw_uniformly, zero_parameter

HiddenState = tuple[Tensor, ...]  # (h,), or an LSTM's (h, c)


class _Recurrence(Module):
    """What a layer and its cell share: the weights, the first state, and one step."""

    gates = states = 1
    hidden_size: int
    nonlinearity = "tanh"

    def _step(self, from_input: Tensor, state: HiddenState, weight: Tensor, bias: Tensor | None) -> HiddenState:
        if self.nonlinearity not in ("tanh", "relu"):
            raise UsageError(f'the nonlinearity is "tanh" or "relu", not {self.nonlinearity!r}')
        return ((tanh if self.nonlinearity == "tanh" else relu)(from_input + linear(state[0], weight, bias)),)

    def _add_weights(self, suffix: str, features: int, bias: bool) -> None:
        self.bias = bias
        shapes = {"weight_ih": (features,), "weight_hh": (self.hidden_size,)}
        for name, shape in (shapes | {"bias_ih": (), "bias_hh": ()} if bias else shapes).items():
            setattr(self, name + suffix, zero_parameter(self.gates * self.hidden_size, *shape))

    def reset_parameters(self) -> None:
        draw_uniformly(self.hidden_size, *self.parameters(recurse=False))

    def _weights(self, name: str) -> tuple[Tensor, Tensor | None]:
        return getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}", None)

    def _first(self, x: Tensor, hx: Any, shape: Shape) -> HiddenState:
        given = [np.zeros(shape, x.dtype)] * self.states if hx is None else hx if self.states > 1 else [hx]
        first = tuple(map(as_tensor, given))
        if [one.shape for one in first] != [shape] * self.states:
            wanted, found = (" and ".join(map(str, s)) for s in ([shape] * self.states, [one.shape for one in first]))
            raise ShapeError(
                f"for an input of shape {x.shape}, this {type(self).__name__} needs states {wanted}, not {found}"
            )
        return first


class _Gru(_Recurrence):
    gates = 3

    def _step(self, from_input: Tensor, state: HiddenState, weight: Tensor, bias: Tensor | None) -> HiddenState:
        reset_x, update_x, new_x = split_at(from_input, 3, -1)
        reset_h, update_h, new_h = split_at(linear(state[0], weight, bias), 3, -1)
        new = tanh(new_x + sigmoid(reset_x + reset_h) * new_h)
        return (new + sigmoid(update_x + update_h) * (state[0] - new),)


class _Lstm(_Recurrence):
    gates, states = 4, 2

    def _step(self, from_input: Tensor, state: HiddenState, weight: Tensor, bias: Tensor | None) -> HiddenState:
        admit, forget, new, emit = split_at(linear(state[0], weight, bias) + from_input, 4, -1)
        c = sigmoid(forget) * state[1] + sigmoid(admit) * tanh(new)
        return sigmoid(emit) * tanh(c), c


class _Layers(_Recurrence):
    """It maps an input (T, N, input_size), or (N, T, input_size) with `batch_first`, or (T, input_size), and optionally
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
            raise ShapeError(f"a {type(self).__name__} needs 1 or more layers, not {num_layers}")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        self.directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            for direction in self.directions:
                self._add_weights(
                    f"_l{layer}{direction}", hidden_size * len(self.directions) if layer else input_size, bias
                )
        self.reset_parameters()

    def forward(self, input: Operand, hx: Any = None) -> tuple[Tensor, Any]:
        x = as_tensor(input)
        time_axis = 1 if self.batch_first and x.ndim == 3 else 0
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[time_axis]:
            layout = f"({'N, T' if self.batch_first else 'T, N'}, {self.input_size})"
            raise ShapeError(f"this {type(self).__name__} needs an input of shape {layout} with T ≥ 1, not {x.shape}")
        batch = x.shape[1 - time_axis : 2 - time_axis] if x.ndim == 3 else ()
        first = self._first(x, hx, (self.num_layers * len(self.directions), *batch, self.hidden_size))
        finals: list[HiddenState] = []
        for layer in range(self.num_layers):
            x, outputs = dropout(x, self.dropout, self.training and layer > 0), []
            for direction in self.directions:
                start = tuple(one[len(finals)] for one in first)
                output, *final = self._scan(x, start, f"l{layer}{direction}", time_axis, reverse=bool(direction))
                finals.append(tuple(final))
                outputs.append(output)
            x = concatenate(outputs, -1) if len(outputs) > 1 else outputs[0]
        last = tuple(map(stack, zip(*finals, strict=True)))
        return x, last if self.states > 1 else last[0]

    def _scan(self, x: Tensor, first: HiddenState, name: str, time_axis: int, reverse: bool) -> Sequence[Tensor]:
        """The outputs of one layer and direction, and then its final state."""
        from_inputs, weights = linear(x, *self._weights(f"ih_{name}")), self._weights(f"hh_{name}")

        def steps() -> list[Tensor]:
            state, outputs, order = first, [], -1 if reverse else 1
            for time in range(x.shape[time_axis])[::order]:
                state = self._step(from_inputs[:, time] if time_axis else from_inputs[time], state, *weights)
                outputs.append(state[0])
            return [stack(outputs[::order], time_axis), *state]

        read = [from_inputs, *first, *(weight for weight in weights if weight is not None)]
        return replayed((type(self), self.nonlinearity, time_axis, reverse), steps, read)

    def flatten_parameters(self) -> None:
        """In PyTorch this arranges memory on a GPU."""

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"


class RNN(_Layers):
    """h' = tanh(Wx + b + Uh + c), or with relu."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *given: Any,
        **options: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *given, **options)
        self.nonlinearity = nonlinearity


class GRU(_Gru, _Layers):
    """r, z = σ(Wx + b + Uh + c);  n = tanh(Wx + b + r (Uh + c));  h' = (1 − z) n + z h."""


class LSTM(_Lstm, _Layers):
    """i, f, g, o = Wx + b + Uh + d;  c' = σ(f) c + σ(i) tanh(g);  h' = σ(o) tanh(c'). Its state is the pair (h, c)."""


class _Cell(_Recurrence):
    """One step: an input (N, input_size) and optionally a state (N, hidden_size) → the next state."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self.input_size, self.hidden_size = input_size, hidden_size
        self._add_weights("", input_size, bias)
        self.reset_parameters()

    def forward(self, input: Operand, hx: Any = None) -> Any:
        x = as_tensor(input)
        first = self._first(x, hx, (*x.shape[:-1], self.hidden_size))
        state = self._step(linear(x, *self._weights("ih")), first, *self._weights("hh"))
        return state if self.states > 1 else state[0]


class RNNCell(_Cell):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh") -> None:
        super().__init__(input_size, hidden_size, bias)
        self.nonlinearity = nonlinearity


class GRUCell(_Gru, _Cell):
    pass


class LSTMCell(_Lstm, _Cell):
    pass
