"""Checking that a caller's model suits the data, before anything is trained."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor, no_grad
from tensorlite.errors import ShapeError, UsageError
from tensorlite.graph.surroundings import Surroundings
from tensorlite.nn import Module
from tensorlite.nn.module import in_mode
from tensorlite.training.scoring import Loss
from tensorlite.training.start.material import Material
from tensorlite.training.start.packing import Forward, layout_of


def fitted(material: Material, model: Module, loss: Loss | None) -> Material:
    """Check that the model's outputs suit the targets. The classes of plain arrays are as many as the model has."""
    outputs, targets = _outputs(material, model, 2)
    if isinstance(outputs, Mapping | tuple | list):
        if loss is None:
            raise UsageError("the model returns several tensors, so it needs a loss= that takes them all")
        if (layout := layout_of(outputs)) != layout_of(_outputs(material, model, 4)[0]):
            raise ShapeError("of several outputs, each must have a row a sample, whose shape the batch does not change")
        return replace(material, classes=(), layouts=material.layouts | {"outputs": layout})
    if not isinstance(outputs, Tensor):
        raise UsageError(f"the model must return a Tensor, or a tuple or a dict of them, not {type(outputs).__name__}")
    shape = outputs.shape[1:]
    fits = len(shape) == 1 and 0 < len(material.classes) <= shape[0]
    if loss is None and not material.classes:
        cure = "pass a loss of your own, such as loss=F.mse_loss"
        raise ShapeError(f"the targets, {targets.dtype} {targets.shape[1:]}, are not class numbers from 0; {cure}")
    if loss and fits and _outputs(material, model, 4)[0].shape != (4, *shape):  # not a score for each sample and class
        return replace(material, classes=())
    if material.source is None and (fits or loss):
        return replace(material, classes=tuple(map(str, range(shape[0]))) if fits else ())
    if shape == (len(material.classes),):
        return material
    if loss:
        return replace(material, classes=())
    raise ShapeError(
        f"the model gives outputs of shape {shape} a sample, but there are {len(material.classes)} classes"
    )


def _outputs(material: Material, model: Module, count: int) -> tuple[Any, np.ndarray]:
    """For so many samples, with their targets. The model is left as it was."""
    inputs, targets = material.train.take(np.zeros(count, np.int64))
    with Surroundings(model).kept(), no_grad(), in_mode(model, training=False):
        return Forward(model, material.layouts.get("inputs", [])).parts(Tensor(inputs)), targets
