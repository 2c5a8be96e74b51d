"""Recurrent layers and their cells, with PyTorch's equations and parameter names."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.activations import relu, sigmoid
from tensorlite.autograd.ops.joining import concatenate, split_at, stack
from tensorlite.autograd.ops.shapes import broadcast_to
from tensorlite.autograd.ops.trigonometry import tanh
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.axes import Shape
from tensorlite.errors import ShapeError, UsageError
from tensorlite.nn.dropout import dropout
from tensorlite.nn.linear import linear
from tensorlite.nn.module import Module
from tensorlite.nn.parameter import draw_uniformly, zero_parameter
from tensorlite.nn.scan import Cell, Parts, advance, scan, unrolled

HiddenState = Parts  # (h,), or an LSTM's (h, c)


def _tanh_cell(x: Parts, state: Parts, h: Parts) -> Parts:
    return [tanh(x[0] + h[0])]


def _relu_cell(x: Parts, state: Parts, h: Parts) -> Parts:
    return [relu(x[0] + h[0])]


def _gru_cell(x: Parts, state: Parts, h: Parts) -> Parts:
    """The fourth input is the bias that the reset gate scales."""
    new = tanh(x[2] + sigmoid(x[0] + h[0]) * (h[2] + x[3]))
    return [new + sigmoid(x[1] + h[1]) * (state[0] - new)]


def _lstm_cell(x: Parts, state: Parts, h: Parts) -> Parts:
    admit, forget, new, emit = (a + b for a, b in zip(x, h, strict=True))
    c = sigmoid(forget) * state[1] + sigmoid(admit) * tanh(new)
    return [sigmoid(emit) * tanh(c), c]


class _Recurrence(Module):
    """What a layer and its cell share: the weights, the first state, and one step."""

    gates = states = 1
    hidden_size: int
    nonlinearity = "tanh"

    def _cell(self) -> Cell:
        if self.nonlinearity not in ("tanh", "relu"):
            raise UsageError(f'the nonlinearity is "tanh" or "relu", not {self.nonlinearity!r}')
        return Cell(_tanh_cell if self.nonlinearity == "tanh" else _relu_cell, 1, 1, 1)

    def _inputs(self, x: Tensor, suffix: str) -> list[Tensor]:
        """What the cell takes, with both biases."""
        weight, bias, second = self._weights(suffix)
        return [linear(x, weight, None if bias is None else bias + second)]

    def _add_weights(self, suffix: str, features: int, bias: bool) -> None:
        self.bias = bias
        shapes = {"weight_ih": (features,), "weight_hh": (self.hidden_size,)}
        for name, shape in (shapes | {"bias_ih": (), "bias_hh": ()} if bias else shapes).items():
            setattr(self, name + suffix, zero_parameter(self.gates * self.hidden_size, *shape))

    def reset_parameters(self) -> None:
        draw_uniformly(self.hidden_size, *self.parameters(recurse=False))

    def _weights(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix, None) for name in ("weight_ih", "bias_ih", "bias_hh")]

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

    def _cell(self) -> Cell:
        return Cell(_gru_cell, 4, 1, 3)

    def _inputs(self, x: Tensor, suffix: str) -> list[Tensor]:
        (weight, bias, second), width = self._weights(suffix), self.hidden_size
        scaled = np.zeros(width, weight.dtype) if bias is None else second[-width:]
        bias = None if bias is None else concatenate([(bias + second)[:-width], bias[-width:]])
        return [linear(x, weight, bias), broadcast_to(scaled, (*x.shape[:-1], width))]


class _Lstm(_Recurrence):
    gates, states = 4, 2

    def _cell(self) -> Cell:
        return Cell(_lstm_cell, 4, 2, 4)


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
        self._arrange(input_size, hidden_size, num_layers, batch_first, dropout, bidirectional)
        for layer in range(num_layers):
            for direction in self.directions:
                self._add_weights(
                    f"_l{layer}{direction}", hidden_size * len(self.directions) if layer else input_size, bias
                )
        self.reset_parameters()

    @classmethod
    def on(
        cls, weights: Sequence[Tensor], layers: int, bias: bool, batch_first: bool, dropout: float, bidirectional: bool,
        **attributes: Any,
    ) -> Self:  # fmt: skip
        """A layer that computes with these weights, which are in the order of `parameters()`."""
        layer, kinds = cls.__new__(cls), ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if bias else 2]
        layer._arrange(weights[0].shape[1], len(weights[0]) // cls.gates, layers, batch_first, dropout, bidirectional)
        names = [f"{kind}_l{at}{way}" for at in range(layers) for way in layer.directions for kind in kinds]
        vars(layer).update(zip(names, weights, strict=True), **attributes)
        return layer

    def _arrange(self, features: int, width: int, layers: int, batch_first: bool, dropout: float, both: bool) -> None:
        self.input_size, self.hidden_size, self.num_layers = features, width, layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, both
        self.directions = ("", "_reverse") if both else ("",)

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
                output, *final = self._scan(x, start, f"_l{layer}{direction}", time_axis, reverse=bool(direction))
                finals.append(tuple(final))
                outputs.append(output)
            x = concatenate(outputs, -1) if len(outputs) > 1 else outputs[0]
        last = tuple(map(stack, zip(*finals, strict=True)))
        return x, last if self.states > 1 else last[0]

    def _scan(self, x: Tensor, first: HiddenState, suffix: str, time_axis: int, reverse: bool) -> Sequence[Tensor]:
        """The outputs of one layer and direction, and then its final state."""
        inputs, weight, cell = self._inputs(x, suffix), getattr(self, f"weight_hh{suffix}"), self._cell()
        inputs = [one[:, None] if x.ndim == 2 else one.swapaxes(0, 1) if time_axis else one for one in inputs]
        first = [one[None] for one in first] if x.ndim == 2 else first
        if mode.fusing and x.size:
            states = scan(concatenate(first, -1), weight, *inputs, cell=cell, reverse=reverse)
        else:
            states = unrolled(cell, first, weight, inputs, reverse)
        states = states[:, 0] if x.ndim == 2 else states
        outputs = states[slice(-1) if reverse else slice(1, None), ..., : self.hidden_size]
        outputs = (outputs.swapaxes(0, 1) if time_axis else outputs).clone()
        return [outputs, *split_at(states[0 if reverse else -1], self.states, -1)]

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

    weight_hh: Tensor

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self.input_size, self.hidden_size = input_size, hidden_size
        self._add_weights("", input_size, bias)
        self.reset_parameters()

    def forward(self, input: Operand, hx: Any = None) -> Any:
        x = as_tensor(input)
        first = self._first(x, hx, (*x.shape[:-1], self.hidden_size))
        state = advance(self._cell(), first, self.weight_hh, self._inputs(x, ""))
        return tuple(state) if self.states > 1 else state[0]


class RNNCell(_Cell):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh") -> None:
        super().__init__(input_size, hidden_size, bias)
        self.nonlinearity = nonlinearity


class GRUCell(_Gru, _Cell):
    pass


class LSTMCell(_Lstm, _Cell):
    pass
