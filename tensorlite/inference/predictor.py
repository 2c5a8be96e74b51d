"""Using trained weights: `tl.load`."""

import contextlib
import math
import os
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from PIL import Image

from tensorlite import datasets, hooks
from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.dtypes import DEVICES
from tensorlite.compiler.frame import Frame
from tensorlite.cpu.runtime.cores import threads_for_ops
from tensorlite.cpu.runtime.pool import Pool, usable_cores
from tensorlite.datasets import Dataset, Split
from tensorlite.datasets.discovery.unlabelled import inputs_at
from tensorlite.datasets.formats.picture_files import open_any
from tensorlite.datasets.options import ReadOptions
from tensorlite.errors import MissingFile, ShapeError, UsageError
from tensorlite.exchange import torch_files
from tensorlite.exchange.weights import open_state, opening_of
from tensorlite.inference.assessment import Assessment, assess
from tensorlite.nn import Module
from tensorlite.nn.model_files import build_for
from tensorlite.parallel.network import Network
from tensorlite.shell import command
from tensorlite.store.housekeeping import find_weights
from tensorlite.store.state import State
from tensorlite.training.kept_weights import load_weights
from tensorlite.training.save import PICKLES
from tensorlite.training.scoring import PIECE, log_probabilities, outputs_of
from tensorlite.training.start.arrays import model_inputs, several_inputs
from tensorlite.training.start.examples import Examples
from tensorlite.training.start.multiple_io import PackedModel, pack, unpack
from tensorlite.training.start.resuming import built_in_model
from tensorlite.training.start.saved_data import (
    AS_GIVEN,
    data_to_score,
    normalising_of,
    preparation_for_predicting,
    preparation_of,
    split_as_trained,
)

__all__ = ["Predictor", "load"]

FEW = 16  # inputs, which all cores then work on together
PICTURES = (str, os.PathLike, Image.Image)


class Predictor:
    """A trained `model`, in evaluation mode, with its `classes`, its `image_shape` and the `state` that it came from.

    Inputs are given as in training. Images are uint8, (N, C, H, W) or (N, H, W), upright and not yet normalised.
    A PIL image, a path or a list of them goes through the model's `preparation` first, one answer for each picture.
    """

    def __init__(self, model: Module, state: State, threads: int | None = None) -> None:
        self.model, self.state = model.eval(), state
        self.classes, self.image_shape = state.classes, state.image_shape
        self.preparation = preparation_for_predicting(state)
        self._threads = threads or usable_cores()
        self._serving, self._ready = threading.Lock(), cast(tuple[Any, Frame | None], (None, None))
        self._network = Network(model, workers=self._threads, call=PackedModel(model, state.layouts.get("inputs", [])))

    def logits(self, inputs: Any) -> Any:
        """The model's outputs, a row for each input: an array, or a tuple or a dict of them if it has several."""
        return unpack(self._outputs(inputs), self.state.layouts.get("outputs", []))

    def _standard(self, inputs: Any) -> np.ndarray:
        if layout := self.state.layouts.get("inputs"):
            return np.asarray(
                pack(several_inputs(inputs) if isinstance(inputs, Mapping | tuple | list) else None, layout)
            )
        inputs = [inputs] if isinstance(inputs, PICTURES) else inputs
        if isinstance(inputs, list | tuple) and inputs and isinstance(inputs[0], PICTURES):
            inputs = self._images_of(inputs)
        return model_inputs(inputs)

    def _outputs(self, inputs: Any) -> np.ndarray:
        inputs = self._standard(inputs)
        as_given = self.state.preprocessing == AS_GIVEN
        if self.image_shape and as_given == (inputs.dtype == np.uint8):
            wanted = "arrays that were not normalised for it" if as_given else "uint8 images, from 0 to 255"
            raise ShapeError(f"this model was trained on {wanted}; give it the same, not {inputs.dtype}")
        if self.image_shape and inputs.shape[1:] != self.image_shape:
            raise ShapeError(f"this model takes a batch of inputs of shape {self.image_shape}, not {inputs.shape[1:]}")
        if not len(inputs):
            width = sum(math.prod(shape) for _, shape, _ in self.state.layouts.get("outputs", []))
            return np.zeros((0, width or len(self.classes)), np.float32)
        examples = Examples(inputs, np.zeros(len(inputs), np.int64), normalise=normalising_of(self.state))
        if (
            len(inputs) <= FEW
            and self._threads >= threads_for_ops()
            and (outputs := self._served(examples)) is not None
        ):
            return outputs
        with Pool(min(self._threads, -(-len(inputs) // PIECE))) as pool:
            return outputs_of(self._network, pool, examples)

    def _served(self, examples: Examples) -> np.ndarray | None:
        """A few inputs at a time tend to come again, so their call stays ready, with its weights packed."""
        inputs, network = examples.take(np.arange(len(examples)))[0], self._network
        with self._serving:
            network.follow_model()
            if (key := (network.generation, inputs.shape, inputs.dtype)) != self._ready[0]:
                self._ready = None, None
                self._ready = key, network.frozen_frame(inputs)
            if not (frame := self._ready[1]):
                return None
            frame.inputs[0][...] = inputs
            frame.run()
            return frame.outputs[0].copy()

    def probabilities(self, inputs: Any) -> np.ndarray:
        """(N, classes), each row summing to 1."""
        return np.exp(log_probabilities(self.logits(inputs)))

    def predict(self, inputs: Any) -> Any:
        """The name of each input's likeliest class or, from a model that was not trained on classes, its outputs."""
        outputs = self.logits(inputs)
        if self.image_shape and not self.classes:
            return outputs
        return [self.classes[index] if self.classes else str(index) for index in outputs.argmax(axis=1)]

    def evaluate(self, data: Dataset | str | Path) -> Assessment:
        """Score the test split, or all of data that has none and that the run never saw.

        Its classes are matched with the model's by name. Pictures at a path are prepared as the model's were.
        """
        preparation = preparation_of(self.state)
        if not isinstance(data, Dataset):
            return self.assess(data_to_score(self.state, data))
        if preparation and "file" in data.test.facts and str(data.preparation) != str(preparation):
            warnings.warn(f"{data.name} was not prepared as this model's pictures are; pass its path", stacklevel=2)
        return self.assess(split_as_trained(data, self.state))

    def assess(self, dataset: Dataset) -> Assessment:
        """Score the test split as it stands, resized if need be."""
        test = datasets.match_classes(dataset, self.classes or dataset.classes).test
        if len(self.image_shape) == 3 and dataset.image_shape != self.image_shape:
            test = datasets.adapting.resize_split(test, self.image_shape)
        return assess(self.logits(test.images), test, self.classes or dataset.classes)

    def _images_of(self, sources: Any) -> np.ndarray:
        """A folder stands for its pictures, and a table for its rows."""
        if not (preparation := self.preparation):
            raise UsageError("this model was not trained on images, so it takes arrays and not pictures")
        images: list[np.ndarray] = []
        with contextlib.ExitStack() as stack:
            for source in sources:
                found = (
                    [source]
                    if isinstance(source, Image.Image)
                    else inputs_at(Path(source), preparation, stack, ReadOptions())
                )
                images += (
                    [*found.images]
                    if isinstance(found, Split)
                    else [preparation.image(open_any(each))[0] for each in found]
                )
        return np.stack(images)


def load(
    state_file: int | str | Path | State | IO[bytes] | None = None,
    model: Any = None,
    threads: int | None = None,
    *,
    map_location: Any = None,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """What `torch.save` or `tl.save` wrote in PyTorch's format, as it was saved; or else a Predictor.

    That is of a state, a run, safetensors, a hello-dl state or any weights with their `model`; by default, of the
    shipped weights. Safetensors that name no model, and are given none, are returned as a state dict.

    A run is given by its folder or, if it is in runs/, by its number or name. It stands for its last state or,
    if `patience` stopped it early, for its best; the result's `state.path` says which.
    Loading never runs code, so a state of your own model needs `model`: its file, or a Module to copy the weights into.
    """
    model = hooks.adopted(model)
    if not isinstance(model, Module | str | os.PathLike) or (
        isinstance(model, str) and model.partition(":")[0] in DEVICES
    ):
        model = None  # it is PyTorch's map_location, and every tensor comes to the CPU
    if hasattr(state_file, "read"):
        return torch_files.load(cast(IO[bytes], state_file), "this file")
    if isinstance(state_file, str | os.PathLike) and model is None:
        if not (path := Path(state_file).expanduser()).exists() and path.suffix in PICKLES:
            raise MissingFile(f"there is no file {path}")
        if torch_files.is_torch_file(opening_of(path)):
            with path.open("rb") as file:
                return torch_files.load(file, path)
    if isinstance(state_file, State):
        state = state_file
    else:
        state = open_state(None if state_file is None else find_weights(state_file))
    if model is None and not state.model:
        return {name: Tensor(array, False) for name, array in state.weights.items()}
    if not isinstance(model, Module):
        name = str(model or built_in_model(state))
        if not state.image_shape or not state.classes:
            cure = f"give tl.load a Module, or start from it with `{command('train', 'FILE', '--steps', '1')}`"
            raise UsageError(f"{state.path} does not say which images and classes it is for; {cure}")
        model = build_for(state.weights, name, state.image_shape, len(state.classes), bool(state.config.get("dropout")))
    load_weights(model, state)
    return Predictor(model, state, threads)
