"""What a model makes of crops: which class each is, and whether it is a letter at all.

Softmax ignores what all the logits share. A model that knows clutter uses that freedom: "not a letter" is one more
class, whose logit is always 0. So it has no further output, and any program reads its classes as usual.
"""

import functools
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tensorlite.inference.predictor import Predictor

KNOWS_CLUTTER = "knows_clutter"  # the key in such a state's preprocessing


def knows_clutter(predictor: "Predictor") -> bool:
    """Whether these are the shipped weights, or were taught from them."""
    state = getattr(predictor, "state", None)
    return bool(state and state.preprocessing.get(KNOWS_CLUTTER))


def is_taught(predictor: "Predictor") -> bool:
    return any(not np.array_equal(predictor.state.weights.get(name, ()), own) for name, own in _shipped().items())


@functools.cache
def _shipped() -> dict[str, np.ndarray]:
    from tensorlite.exchange.weights import open_state

    return open_state().weights


def judge(predictor: "Predictor", crops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For uint8 crops (N, C, H, W): each class's probability if the crop is a letter, (N, classes), and the probability
    that it is none, (N,). The second is 0 from a model that was never shown clutter."""
    if not knows_clutter(predictor):
        return predictor.probabilities(crops), np.zeros(len(crops), np.float32)
    from tensorlite.parallel.network import EVALUATION_ROWS

    # A short piece would need a plan of its own, which takes far longer than the repeats that fill it up.
    filled = np.resize(crops, (len(crops) + -len(crops) % EVALUATION_ROWS, *crops.shape[1:]))
    logits = predictor.logits(filled)[: len(crops)]
    any_letter = np.logaddexp.reduce(logits, axis=1)
    return np.exp(logits - any_letter[:, None]), np.exp(-np.logaddexp(0, any_letter))
