"""The weights that a run evaluates and saves, and the ones that it starts from."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tensorlite.autograd.tensor import values_of
from tensorlite.compiler.functions import Generated
from tensorlite.errors import StateError
from tensorlite.nn import Module
from tensorlite.nn.ensemble import layer_of
from tensorlite.parallel.network import Network
from tensorlite.store.state import State, weights_checksum

LIVE = "live/"  # with averaging, a state's weights are the averages, and those under training have this prefix
_move_towards = Generated(lambda average, values, share: [average + share * (values - average)])


class KeptWeights:
    """The network's own weights and buffers or, with a `decay` above 0, an exponential moving average of them."""

    def __init__(self, model: Module, network: Network, decay: float) -> None:
        self.model, self.network, self.decay = model, network, decay
        self.parameters = network.parameters.copy() if decay else network.parameters
        self.buffers = network.buffers.copy() if decay else network.buffers

    def update(self, step: int) -> None:
        """Early on the average spans only the last tenth of the steps, so that the random start is soon forgotten."""
        share = 1 - min(self.decay, step / (step + 10))
        for average, values in ((self.parameters, self.network.parameters), (self.buffers, self.network.buffers)):
            if values.size:
                _move_towards((average, values, np.array(share, np.float32)), [average])

    def named(self) -> dict[str, np.ndarray]:
        """All of the model's weights, the frozen ones too, as views."""
        weights = {name: values_of(value) for name, value in self.model.state_dict(keep_vars=True).items()}
        return weights | self._views(self.parameters, self.buffers)

    def checksum(self) -> str:
        return weights_checksum(self.named())

    def extras(self) -> dict[str, np.ndarray]:
        live = self._views(self.network.parameters, self.network.buffers) if self.decay else {}
        return {LIVE + name: view for name, view in live.items()}

    def restore(self, extras: Mapping[str, np.ndarray]) -> None:
        """The model was loaded with a state's weights. If those were averages, go on from the live ones."""
        for name, view in self._views(self.network.parameters, self.network.buffers).items():
            view[...] = extras.get(LIVE + name, view).reshape(view.shape)

    def take(self, state: State) -> None:
        load_weights(self.model, state)
        self.parameters[:], self.buffers[:] = self.network.parameters, self.network.buffers

    def adopt(self) -> None:
        """Leave these weights in the model."""
        self.network.parameters[:], self.network.buffers[:] = self.parameters, self.buffers

    def _views(self, parameters: np.ndarray, buffers: np.ndarray) -> dict[str, np.ndarray]:
        return self.network.parameter_views(parameters) | self.network.buffer_views(buffers)


def load_weights(model: Module, state: State, weights: Mapping[str, np.ndarray] | None = None) -> None:
    """Copy a state's weights, or `weights` in their place, into a model that they must fit."""
    try:
        model.load_state_dict(weights or state.weights)
    except StateError as error:
        origin = f", made for {state.model}," if state.model else ""
        raise StateError(
            f"{state.path}{origin} is a state of another model; give its own with --model ({error})"
        ) from None


def start_from_weights(model: Module, state: State, classes: Sequence[str], notify: Callable[[str], None]) -> None:
    """Load weights for fine-tuning. Where the classes differ, the last layer keeps its fresh ones."""
    weights = dict(state.weights)
    outputs = {name: p.array for name, p in model.named_parameters() if p.shape[:1] == (len(classes),)}
    if outputs and (last := list(outputs)[-1]) in weights:
        renamed = state.classes and [c.lower() for c in state.classes] != [c.lower() for c in classes]
        if renamed or weights[last].shape[:1] != (len(classes),):
            layers = {name: layer_of(name) for name in outputs}
            layer = layers[last]
            weights |= {name: fresh for name, fresh in outputs.items() if layers[name] == layer}
            notify(f"The classes differ from those of {state.path}, so the last layer, {layer}, starts afresh.")
    load_weights(model, state, weights)
