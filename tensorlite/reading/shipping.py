"""`python -m tensorlite.reading.shipping BASE FILE`: the recipe that turns a model of EMNIST into one for photos."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import typer
from scipy.optimize import minimize_scalar

from tensorlite import datasets
from tensorlite.errors import UsageError
from tensorlite.inference.predictor import Predictor, load
from tensorlite.random import generator
from tensorlite.reading.practice import CLUTTER, LETTERS, Hand
from tensorlite.reading.tuning import tune
from tensorlite.store.keeping import protect
from tensorlite.store.state import State, save_state
from tensorlite.training.scoring import log_probabilities

HELD_OUT = 5200  # the last training rows, which serve to calibrate
CLUTTER_SHARE, COPIED_SHARE = 0.24, 0.4  # of the practice crops; of their letters
CLOSE_CALL, COPIES = 0.75, 5  # an image that the base is less sure of is also shown in so many distorted copies
KEEPING, SMOOTHING = 3, 0.1  # an EMNIST image weighs as much as so many practice crops
SETTINGS: dict[str, Any] = {"optimizer": "adam", "lr": 0.0004, "schedule": "one-cycle:pct_start=0.15", "epochs": 1}
SETTINGS |= {"batch_size": 128, "shards": 4}


def ship(base: Path, file: Path, data: str | None = None, crops: int = 130_000, threads: int | None = None) -> None:
    """Fine-tune the state BASE on EMNIST and on practice crops, calibrate it, and write it to FILE."""
    predictor, dataset = load(base, threads=threads), datasets.load(data)
    protect(file, predictor.state.path)
    if dataset.synthetic or not predictor.classes == dataset.classes == tuple(LETTERS):
        raise UsageError("this recipe needs EMNIST Letters, and a state that was trained on it; name it with --data")
    images, held_images = np.split(dataset.train.images, [-HELD_OUT])
    labels, held_labels = np.split(dataset.train.labels, [-HELD_OUT])
    made, wanted = practice(images, labels, crops, "practice")
    chances = opinions(predictor, images)
    close = distorted(images[chances.max(axis=1) < CLOSE_CALL].repeat(COPIES, axis=0))
    kept, new = np.vstack([chances, opinions(predictor, close)]), lessons(opinions(predictor, made), wanted)
    inputs, targets = np.concatenate([images, close, made, distorted(made)]), np.vstack([KEEPING * kept, new, new])
    state = tune(predictor, LETTERS, inputs, targets, threads=threads, **SETTINGS)
    save_state(file, calibrated(state, *practice(held_images, held_labels, HELD_OUT, "calibration"), threads))


def practice(images: np.ndarray, labels: np.ndarray, count: int, purpose: str) -> tuple[np.ndarray, np.ndarray]:
    """Crops of letters, some of them copies of these, and of clutter; and their labels."""
    rng = generator(0, purpose, 0)
    wanted = np.where(rng.random(count) < CLUTTER_SHARE, CLUTTER, rng.integers(CLUTTER, size=count))
    return Hand(rng, images[:, 0], labels).crops(wanted, images.shape[1:], COPIED_SHARE), wanted


def distorted(images: np.ndarray) -> np.ndarray:
    """Made beforehand, unlike the trainer's, so that the base can judge them."""
    copies = datasets.prepare(images, augmentation=datasets.Augmentation("affine:shift=1+elastic+stroke"))
    copies -= copies.min(axis=(1, 2, 3), keepdims=True)
    copies *= 255 / copies.max(axis=(1, 2, 3), keepdims=True).clip(1e-6)
    return np.asarray(copies.round(), np.uint8)


def opinions(predictor: Predictor, images: np.ndarray) -> np.ndarray:
    """The base's answers, with clutter as likely as any wrong letter. As targets, they guard its accuracy."""
    chances = predictor.probabilities(images)
    chances = np.column_stack([chances, np.median(chances, axis=1)])
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def lessons(chances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The labels, smoothed as the base's were. But a plain stroke may be i or l, so there its answer stands."""
    targets = (1 - SMOOTHING) * np.eye(CLUTTER + 1, dtype=np.float32)[labels] + SMOOTHING / (CLUTTER + 1)
    both = [LETTERS.index("i"), LETTERS.index("l")]
    plain = np.isin(labels, both) & (chances[:, both].min(axis=1) > 0.12) & (chances[:, both].sum(axis=1) > 0.75)
    return np.where(plain[:, None], chances, targets)


def calibrated(state: State, crops: np.ndarray, labels: np.ndarray, threads: int | None) -> State:
    """With its last layer scaled so that the labels are likeliest (Guo et al. 2017, arXiv:1706.04599)."""
    logits = np.pad(load(state, threads=threads).logits(crops).astype(float), ((0, 0), (0, 1)))
    best = minimize_scalar(
        lambda scale: -log_probabilities(scale * logits)[range(len(labels)), labels].mean(), (0.5, 1)
    )
    scale = np.float32(round(best.x, 2))
    return replace(state, weights={key: x * scale if len(x) == CLUTTER else x for key, x in state.weights.items()})


if __name__ == "__main__":
    typer.run(ship)
