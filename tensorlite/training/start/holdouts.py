"""The rows that a run chooses by: some of its training rows, or other data."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlite import datasets
from tensorlite.datasets import Dataset
from tensorlite.datasets.dataset import Notify
from tensorlite.datasets.sampling import keys_of
from tensorlite.errors import UsageError
from tensorlite.training.config import Config
from tensorlite.training.start.examples import Examples, TrainingData, are_classes, labelled
from tensorlite.training.start.resuming import Start, names_its_data, saved_config
from tensorlite.training.start.saved_data import (
    data_to_validate_on,
)


def with_holdout(data: TrainingData, config: Config, start: Start, notify: Notify) -> TrainingData:
    """Weights that go on with the data that they were trained on keep its holdout, unless another is asked for."""
    state, train = start.state, data.train
    saved = saved_config(state) if state else Config()
    unchanged = bool(state and state.fingerprint == data.fingerprint)
    if "holdout" not in config.typed and not config.val and state and (unchanged or names_its_data(data.source, saved)):
        config = replace(config, holdout=saved.holdout)
    settings = {"data": data.source, "holdout": config.holdout, "split_seed": config.split_seed}
    if not config.holdout:
        return replace(data, settings=settings)
    kept, held = _hold_out(train, config)
    if held[0] != len(kept):
        notify(
            "The last training rows are no fair sample of the classes, so each class gives its share to the holdout."
        )
    if unchanged and (seen := len(np.setdiff1d(held, _hold_out(train, saved)[1] if saved.holdout else []))):
        notify(
            f"{seen:,} of the holdout's {len(held):,} rows were training rows of these weights, so it flatters them."
        )
    test = data.validation if data.split == "test" else None
    return replace(
        data, train=train.only(kept), validation=train.only(held), split="holdout", test=test, settings=settings
    )


def _hold_out(train: Examples, config: Config) -> tuple[np.ndarray, np.ndarray]:
    count = max(1, round(config.holdout * len(train))) if config.holdout < 1 else int(config.holdout)
    if not are_classes(train.targets) and count < len(train):
        return np.arange(len(train) - count), np.arange(len(train) - count, len(train))
    return datasets.hold_out(train.labels, count, config.split_seed)


def with_val(data: TrainingData, given: Any, config: Config, notify: Notify) -> TrainingData:
    """The images of `val` are the holdout. They may lie inside the data, so those are not trained or tested on."""
    if not isinstance(given, Dataset):
        raise UsageError("--val goes with data from files; give arrays as a training pair and a validation pair")
    held = data_to_validate_on(config, replace(given, classes=data.classes), notify)
    keys = keys_of(held.test)
    unseen, tested = (np.flatnonzero(~np.isin(keys_of(split), keys)) for split in (given.train, given.test))
    if not len(unseen):
        raise UsageError(f"{config.val} holds all the training images; give --val other ones, or use --holdout 0.2")
    if shared := len(given.train) - len(unseen):
        notify(f"{shared:,} training images are also in {config.val}, so they are not trained on.")
    digest = hashlib.sha256(
        data.fingerprint.encode() + keys.astype("<i8").tobytes() + held.test.labels.astype("<i8").tobytes()
    )
    return replace(
        data,
        train=data.train.only(unseen) if shared else data.train,
        validation=labelled(datasets.resize_dataset(held, data.shape).test),
        split="holdout",
        test=data.validation if len(tested) else None,
        fingerprint=digest.hexdigest()[:16],
        settings=data.settings | {"val": held.source},
    )
