"""Checking that a caller's model suits the data, before anything is trained."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor, no_grad
from tensorlite.autograd.tensor import Constant
from tensorlite.errors import ShapeError, UsageError
from tensorlite.graph.surroundings import Surroundings
from tensorlite.nn import Module
from tensorlite.nn.module import in_mode
from tensorlite.training.scoring import Loss
from tensorlite.training.start.examples import TrainingData
from tensorlite.training.start.multiple_io import PackedModel, layout_of


def fitted(data: TrainingData, model: Module, loss: Loss | None) -> TrainingData:
    """Check that the model's outputs suit the targets. The classes of plain arrays are as many as the model has."""
    outputs, targets = _outputs(data, model, 2)
    if isinstance(outputs, Mapping | tuple | list):
        if loss is None:
            raise UsageError("the model returns several tensors, so it needs a loss= that takes them all")
        if (layout := layout_of(outputs)) != layout_of(_outputs(data, model, 4)[0]):
            raise ShapeError("of several outputs, each must have a row a sample, whose shape the batch does not change")
        return replace(data, classes=(), layouts=data.layouts | {"outputs": layout})
    if not isinstance(outputs, Tensor):
        raise UsageError(f"the model must return a Tensor, or a tuple or a dict of them, not {type(outputs).__name__}")
    shape = outputs.shape[1:]
    fits = len(shape) == 1 and 0 < len(data.classes) <= shape[0]
    if loss is None and not data.classes:
        cure = "pass a loss of your own, such as loss=F.mse_loss"
        raise ShapeError(f"the targets, {targets.dtype} {targets.shape[1:]}, are not class numbers from 0; {cure}")
    if loss and fits and _outputs(data, model, 4)[0].shape != (4, *shape):  # not a score for each sample and class
        return replace(data, classes=())
    if data.source is None and (fits or loss):
        return replace(data, classes=tuple(map(str, range(shape[0]))) if fits else ())
    if shape == (len(data.classes),):
        return data
    if loss:
        return replace(data, classes=())
    raise ShapeError(f"the model gives outputs of shape {shape} a sample, but there are {len(data.classes)} classes")


def _outputs(data: TrainingData, model: Module, count: int) -> tuple[Any, np.ndarray]:
    """For so many samples, with their targets. The model is left as it was."""
    inputs, targets = data.train.take(np.zeros(count, np.int64))
    with Surroundings(model).kept(), no_grad(), in_mode(model, training=False):
        return PackedModel(model, data.layouts.get("inputs", [])).parts(Constant(inputs)), targets
