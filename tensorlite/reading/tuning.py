"""Fine-tuning a letter model on crops with probabilities for targets, perhaps with more classes than it had."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.inference.predictor import Predictor
from tensorlite.nn import Module
from tensorlite.nn import functional as F
from tensorlite.nn.model_files import build_for
from tensorlite.optim import Adam
from tensorlite.reading.judging import KNOWS_CLUTTER
from tensorlite.store.state import State
from tensorlite.training.fit import fit
from tensorlite.training.start.saved_data import NORMALISED


class Settled(Module):
    """A model that trains as it evaluates. Without dropout or batch statistics, a right answer stays as it is."""

    def __init__(self, model: Module) -> None:
        super().__init__()
        self.model = model.eval()

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self

    def forward(self, x: Tensor) -> Any:
        return self.model(x)


def tune(
    base: Predictor,
    classes: Sequence[str],
    crops: np.ndarray,
    targets: np.ndarray,
    *,
    model: str | Path | None = None,
    haste: float = 1,
    **settings: Any,
) -> State:
    """The base's weights after `tl.fit` with these `settings`. `classes` begin with its own.

    `targets` has a column for each class and, if the result is to know clutter, a last one for that. A last layer
    that has grown learns `haste` times as fast as the rest.
    """
    state, outputs = base.state, targets.shape[1]
    name, knew, knows = str(model or state.model), state.preprocessing.get(KNOWS_CLUTTER), outputs > len(classes)
    network = build_for(state.weights, name, state.image_shape, outputs)
    weights = dict(state.weights)
    head = [key for key, fresh in network.state_dict().items() if fresh.shape != weights[key].shape]
    for key in head:  # a new class starts as the average one
        added = np.repeat(weights[key].mean(axis=0, keepdims=True), outputs - len(base.classes), axis=0)
        if knew:
            added[-1] = 0
        weights[key] = np.concatenate([weights[key], added])
    network.load_state_dict(weights)
    data = (crops, targets), (crops[:2], targets[:2])  # or else it would end by scoring them all
    if haste != 1:
        named = dict(network.named_parameters())
        groups = [{"params": [each for key, each in named.items() if (key in head) == last]} for last in (False, True)]
        groups[1]["lr"] = haste * settings["lr"]
        settings["optimizer"] = Adam(groups[: 1 + bool(head)], lr=settings.pop("lr"))
    fit(Settled(network), data, loss=F.cross_entropy, normalise="each", **settings)
    weights = {key: np.asarray(value) for key, value in network.state_dict().items()}
    if knows:
        weights |= {key: weights[key][:-1] - weights[key][-1] for key in head}
    assert base.preparation
    pictures = base.preparation.searching(True).as_json()
    preprocessing = NORMALISED | {"pictures": pictures} | ({KNOWS_CLUTTER: True} if knows else {})
    return State(weights, {}, Path(name).name, state.image_shape, tuple(classes), preprocessing)
