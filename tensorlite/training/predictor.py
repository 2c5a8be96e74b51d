"""Using trained weights: `tl.load`."""

from pathlib import Path
from typing import Any

import numpy as np

from tensorlite import datasets
from tensorlite.datasets import Dataset
from tensorlite.errors import ShapeError, UsageError
from tensorlite.exchange.weights import open_state
from tensorlite.nn import Module
from tensorlite.nn.loading import build_model
from tensorlite.parallel.network import Network
from tensorlite.parallel.threads import Pool, usable_cores
from tensorlite.store.state import State
from tensorlite.training.scoring import PIECE, Score, log_probabilities, outputs_of, score
from tensorlite.training.start.material import AS_GIVEN, Examples, model_inputs
from tensorlite.training.start.resuming import built_in_model
from tensorlite.training.weights import load_weights

__all__ = ["Predictor", "load"]


class Predictor:
    """A trained `model`, in evaluation mode, with its `classes`, its `image_shape` and the `state` that it came from.

    Inputs are given as in training. Images are uint8, (N, C, H, W) or (N, H, W), upright and not yet normalised.
    """

    def __init__(self, model: Module, state: State, threads: int | None = None) -> None:
        self.model, self.state = model.eval(), state
        self.classes, self.image_shape = state.classes, state.image_shape
        self._threads = threads or usable_cores()
        self._network = Network(model, workers=self._threads)

    def logits(self, inputs: Any) -> np.ndarray:
        """The model's outputs, a row for each input."""
        inputs = model_inputs(inputs)
        as_given = self.state.preprocessing == AS_GIVEN
        if self.image_shape and as_given == (inputs.dtype == np.uint8):
            wanted = "arrays that were not normalised for it" if as_given else "uint8 images, from 0 to 255"
            raise ShapeError(f"this model was trained on {wanted}; give it the same, not {inputs.dtype}")
        if self.image_shape and inputs.shape[1:] != self.image_shape:
            raise ShapeError(f"this model takes a batch of inputs of shape {self.image_shape}, not {inputs.shape[1:]}")
        if not len(inputs):
            return np.zeros((0, len(self.classes)), np.float32)
        with Pool(min(self._threads, -(-len(inputs) // PIECE))) as pool:
            return outputs_of(self._network, pool, Examples(inputs, np.zeros(len(inputs), np.int64)))

    def probabilities(self, inputs: Any) -> np.ndarray:
        """(N, classes), each row summing to 1."""
        return np.exp(log_probabilities(self.logits(inputs)))

    def predict(self, inputs: Any) -> list[str] | np.ndarray:
        """The name of each input's likeliest class or, from a model that was not trained on classes, its outputs."""
        outputs = self.logits(inputs)
        if self.image_shape and not self.classes:
            return outputs
        return [self.classes[index] if self.classes else str(index) for index in outputs.argmax(axis=1)]

    def evaluate(self, data: Dataset | str | Path) -> Score:
        """Score the whole test split. Its classes are matched with the model's by name, and its images are resized."""
        dataset = data if isinstance(data, Dataset) else datasets.load(data, training=False)
        test = datasets.match_classes(dataset, self.classes or dataset.classes).test
        if len(self.image_shape) == 3 and dataset.image_shape != self.image_shape:
            test = datasets.adapting.resize_split(test, self.image_shape)
        logits = self.logits(test.images)
        return score(logits, Examples(test.images, test.labels), logits.shape[1])


def load(
    state_file: str | Path | State | None = None, model: Module | str | Path | None = None, threads: int | None = None
) -> Predictor:
    """Open a state, a run's folder, PyTorch's safetensors or a hello-dl state; by default, the shipped weights.

    Loading never runs code, so a state of your own model needs `model`: its file, or a Module to copy the weights into.
    """
    state = state_file if isinstance(state_file, State) else open_state(state_file)
    if not isinstance(model, Module):
        name = str(model or built_in_model(state))
        if not state.image_shape or not state.classes:
            cure = "give tl.load a Module, or start from it with `tensorlite train FILE --steps 1`"
            raise UsageError(f"{state.path} does not say which images and classes it is for; {cure}")
        model = build_model(name, state.image_shape, len(state.classes), bool(state.config.get("dropout")))
    load_weights(model, state)
    return Predictor(model, state, threads)
