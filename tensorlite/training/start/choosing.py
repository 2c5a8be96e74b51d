"""Choosing from the data what was not typed. The defaults of the flags are hello-dl's, made for all of EMNIST."""

import contextlib
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tensorlite.datasets import balanced_sample, resize
from tensorlite.datasets.dataset import Notify
from tensorlite.datasets.preparation import are_strokes
from tensorlite.errors import UsageError
from tensorlite.nn.model_files import Pretrained, built_in_models, pretrained
from tensorlite.settings import flag
from tensorlite.training.config import SETTINGS, Config
from tensorlite.training.start.resuming import Start

PHOTO_SIDE = 64
LIKE_EMNIST = 50_000  # grey images of 28×28, from which the defaults serve
SAMPLES, MOST_EPOCHS, LEAST_EPOCHS, LEAST_STEPS = 330_000, 110, 8, 300  # of a run from scratch
SHARD = 32  # samples; batch norm over so few is faster than over all, and no worse
TUNING_SAMPLES, TUNING_EPOCHS = 2_560, 12
# Typing one of these gives the others their usual meaning
OF_THE_OPTIMIZER = {"optimizer", "adam", "lr", "alpha", "momentum", "weight_decay"}
OF_THE_LENGTH = {"epochs", "steps"}
STRATEGIES = ("faulty", "federated", "genetic")


class Seen(NamedTuple):
    images: np.ndarray  # to train on
    labels: np.ndarray
    tests: int
    from_files: bool
    augmented: bool  # by the user's own code


def is_open(start: Start, own_model: bool) -> bool:
    """Whether there is anything to choose. Nothing is known of a user's model or loss, nor of a strategy."""
    config = start.config
    changed = {SETTINGS[name].topic for name in config.typed if getattr(config, name) != SETTINGS[name].default}
    fresh = not start.state or bool(start.pretrained)
    return (
        config.auto and fresh and not own_model and config.model in built_in_models() and changed.isdisjoint(STRATEGIES)
    )


def with_choices(config: Config, seen: Seen, notify: Notify) -> Config:
    """The settings for this data, with all that was chosen spelt out, so that nothing is chosen again."""
    images, labels = seen.images, seen.labels
    rows, source = min(len(labels), config.limit or len(labels)), pretrained(config.model)
    if not source and rows >= LIKE_EMNIST and images.shape[1:] == (1, 28, 28):
        return config
    strokes = are_strokes(images)
    photos = seen.from_files and not strokes
    parts = _to_fine_tune(config, rows, source) if source else _from_scratch(config, rows, images, strokes)
    if seen.tests > rows and not (source or config.holds_out or "eval_every" in config.typed):  # it would take too long
        parts.append({"defer_validation": True})
    if not seen.augmented:
        parts.append(
            {"augment": _augmentation(images, labels, strokes)}
            | ({} if source or _is_open_ended(config) else {"augment_until": 0.9})
        )
    if photos and not source and images.shape[2:] == (PHOTO_SIDE, PHOTO_SIDE):
        parts.append({"image_size": PHOTO_SIDE})
    chosen: dict[str, Any] = {}
    for part in parts:
        related = [*part, *(name for kin in (OF_THE_OPTIMIZER, OF_THE_LENGTH) if kin & part.keys() for name in kin)]
        if config.typed.isdisjoint(related):
            with contextlib.suppress(UsageError):  # it gives way to what was typed
                _overlaid(config, chosen | part).check_all(())
                chosen |= part
    words = (flag(name) + f" {value}" * (value is not True) for name, value in chosen.items())
    notify(f"Chosen from the data: {' '.join(words) or 'nothing'}")
    if photos and not source:
        notify("For photos, --model resnet18 starts from a pretrained network, which helps most on everyday things.")
    return replace(_overlaid(config, chosen), auto=False)


def _overlaid(config: Config, chosen: dict[str, Any]) -> Config:
    return replace(config.overlaid(chosen), typed=config.typed, minutes=config.minutes)


def _from_scratch(config: Config, rows: int, images: np.ndarray, strokes: bool) -> list[dict[str, Any]]:
    batch = config.batch_size if "batch_size" in config.typed else (128 if rows >= 1024 else 32) * config.ensemble
    samples = SAMPLES // (2 if strokes or min(images.shape[2:]) > 40 else 1)
    epochs = max(
        LEAST_EPOCHS, min(MOST_EPOCHS, round(samples / rows)), math.ceil(LEAST_STEPS / math.ceil(rows / batch))
    )
    return [
        {"model": "general"},
        {"batch_size": batch},
        {"shards": min(8, shards)} if (shards := min(batch, rows) // config.ensemble // SHARD) > 1 else {},
        {"optimizer": "muon", "lr": 0.03 if _is_open_ended(config) else 0.08, "momentum": 0.9, "weight_decay": 0.2},
        {"epochs": epochs},
        {"average_weights": 0.98} if _is_open_ended(config) else {"schedule": "triangular"},
        {"label_smoothing": 0.1},
    ]


def _is_open_ended(config: Config) -> bool:
    """A typed length may be raised later, to the effect of a run that never stopped. So nothing may span it."""
    return bool(config.typed & OF_THE_LENGTH)


def _to_fine_tune(config: Config, rows: int, source: Pretrained) -> list[dict[str, Any]]:
    batch = config.batch_size if "batch_size" in config.typed else 16
    return [
        {} if config.val or rows < 20 else {"holdout": min(0.15, math.ceil(100_000 / rows) / 100)},
        {"batch_size": batch},
        {"shards": 2} if min(batch, rows // 2) >= 4 else {},
        {"optimizer": "adamw", "lr": source.rate},
        {"steps": math.ceil(min(TUNING_SAMPLES, TUNING_EPOCHS * rows) / batch)},
        {} if _is_open_ended(config) else {"schedule": "triangular:pct_start=0.2"},
        {"keep_best": True},
    ]


def _augmentation(images: np.ndarray, labels: np.ndarray, strokes: bool) -> str:
    """Amounts in pixels follow the images' size."""
    side = min(images.shape[2:])
    if strokes:
        return f"affine:shift={side / 16:.2g}+elastic:reach={side / 14:.2g}"
    return "flip+" * _may_be_mirrored(images, labels) + f"crop:pad={round(side / 10)}+affine:zoom=0.15,shift=0"


def _may_be_mirrored(images: np.ndarray, labels: np.ndarray) -> bool:
    """Whether an image's nearest neighbour has its class about as often when it is mirrored. Not so of an arrow.

    It works on whole numbers, whose sums are exact, so that every CPU decides alike.
    """
    rows = balanced_sample(labels, 1000, seed=0)
    small = resize(images[rows], (images.shape[1], 8, 8)).astype(np.int64)
    small -= small.sum(axis=(1, 2, 3), keepdims=True) // small[0].size
    alike, flat = labels[rows, None] == labels[rows], small.reshape(len(rows), -1)

    def hits(seen: np.ndarray) -> float:
        distances = np.square(flat).sum(axis=1) - 2 * seen.reshape(flat.shape) @ flat.T
        np.fill_diagonal(distances, np.iinfo(np.int64).max)
        return float(alike[np.arange(len(rows)), distances.argmin(axis=1)].mean() - alike.mean())

    plain = hits(small)
    return plain > 1.5 / math.sqrt(len(rows)) and hits(small[..., ::-1]) > 0.75 * plain
