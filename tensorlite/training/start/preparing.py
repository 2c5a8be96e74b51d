"""What a state says about its data: how pictures are prepared, and which images were set aside to test."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite import datasets
from tensorlite.datasets import Dataset, Preparation
from tensorlite.datasets.adapting import take
from tensorlite.datasets.dataset import Notify
from tensorlite.datasets.sampling import split_by_content
from tensorlite.errors import DataError, StateError
from tensorlite.exchange.weights import open_state
from tensorlite.store.state import State
from tensorlite.training.start.config import Config
from tensorlite.training.start.resuming import DATA_FORM, Start

NORMALISED = {"normalise": "each image", "mean": datasets.MEAN, "deviation": datasets.DEVIATION}
AS_GIVEN = {"normalise": "none"}
WITNESSES = 64  # keys of training images that a state keeps, to know its data again wherever that has moved


def preprocessing_of(dataset: Dataset | None, preparation: Preparation) -> dict[str, Any]:
    facts = NORMALISED | {"pictures": preparation.as_json()}
    if dataset and dataset.split_seed is not None and "key" in dataset.train.facts:
        keys = np.setdiff1d(dataset.train.facts["key"], 0)[:WITNESSES].tolist()
        facts["split"] = {"seed": dataset.split_seed, "trained_on": keys}
    return facts


def preparation_of(state: State) -> Preparation | None:
    """None for a state that does not record one, such as those of version 0.1.0. The shipped weights read letters."""
    if "pictures" not in state.preprocessing:
        shipped = state.checksum == open_state(None).checksum
        return Preparation(state.image_shape, "paper", find_letters=True) if shipped else None
    try:
        return Preparation.from_json(state.preprocessing["pictures"] | {"shape": state.image_shape})
    except (TypeError, ValueError) as error:
        raise StateError(
            f"{state.path} is damaged: its preparation cannot be used ({error}); use another copy"
        ) from None


def preparation_for_predicting(state: State, find_letters: bool | None, single: bool = False) -> Preparation | None:
    """The state's own, as the user changes it. Without one, pictures are searched for letters."""
    if len(state.image_shape) != 3 or state.image_shape[0] not in (1, 3, 4) or state.preprocessing == AS_GIVEN:
        return None
    preparation = preparation_of(state) or Preparation.unrecorded(state.image_shape)
    return replace(
        preparation, single=single, find_letters=preparation.find_letters if find_letters is None else find_letters
    )


def preparation_for_scoring(state: State, find_letters: bool | None, single: bool = False) -> Preparation | None:
    """The same, but for a state without one and no wish of the user's: then the pictures decide, as in training."""
    wanted = preparation_of(state) or find_letters is not None or single
    return preparation_for_predicting(state, find_letters, single) if wanted else None


def data_to_train_on(start: Start, notify: Notify) -> tuple[Dataset, bool]:
    """The data set that the settings name, and whether it was read as version 0.1.0 read it for this run."""
    config, state, resumed = start.config, start.state, start.resumed
    preparation = preparation_of(state) if state else None
    own = None if start.changed("data") else resumed
    if resumed and not preparation:
        if own:
            return _load(config, notify, own, as_released=True), True
        if moved := _released_data(config, resumed):
            return moved, True
    shape = state.image_shape if state and len(state.image_shape) == 3 else None
    dataset = _load(config, notify, own, preparation=preparation, shape=shape, classes=state.classes if state else ())
    again = state and dataset.split_seed is not None and state.config.get("data") == dataset.source
    if state and again and state.preprocessing.get("split", {}).get("seed") != dataset.split_seed:
        notify(f"Warning: {state.path} split this data another way, so it was trained on some of the test images.")
    return dataset, False


def data_to_score(
    state: State,
    data: str | Path | None,
    preparation: Preparation | None,
    notify: Notify | None = None,
    everything: bool = False,
    **given: Any,
) -> Dataset:
    """A data set whose test split holds nothing that the state was trained on, unless `everything` is wanted."""
    saved = Config.restored(state.config)
    own = saved.data is not None and (data is None or saved.data in (str(data), str(Path(data).resolve())))
    typed = {name: value for name, value in (given | {"data": None if own else data}).items() if value is not None}
    config = (replace(saved, find_letters=None) if own else Config(seed=saved.seed)).overlaid(typed)
    if not everything and state.fingerprint and "pictures" not in state.preprocessing:
        found = _load(config, notify, state, as_released=True) if own else _released_data(saved.overlaid(typed), state)
        if found and found.split_seed is not None and found.fingerprint != state.fingerprint:
            found.assumptions.append("Warning: the data has changed, so some test images may have been trained on.")
        if found and preparation and "file" in found.test.facts:
            again = _load(config, notify, None, training=False, preparation=preparation, classes=state.classes)
            rows = np.flatnonzero(np.isin(again.test.facts["file"], found.test.facts["file"]))
            return replace(again, test=take(again.test, rows, f"the test rows of {again.source}"))
        if found:
            return found
    shape = state.image_shape if len(state.image_shape) == 3 else None
    choices = {"training": False, "preparation": preparation, "shape": shape, "classes": state.classes}
    dataset = _load(config, notify, state if own else None, **choices)
    return dataset if everything else _without_training_images(dataset, state, own, notify)


def _without_training_images(dataset: Dataset, state: State, own: bool, notify: Notify | None) -> Dataset:
    split, test = state.preprocessing.get("split"), dataset.test
    if not split or len(dataset.train) or "key" not in test.facts:
        return dataset
    if not own and np.isin(split["trained_on"], test.facts["key"]).sum() < min(2, len(split["trained_on"])):
        return dataset
    _, aside = split_by_content(test.facts["key"], split["seed"])
    note = f"The run was trained on this data, so only its test side is scored: {len(aside):,} of {len(test):,} images"
    test = take(test, aside, f"the test rows of {test.name}", notify)
    return replace(dataset, test=test, assumptions=[*dataset.assumptions, f"{note}; --all scores them all."])


def _released_data(config: Config, state: State) -> Dataset | None:
    """The data that the settings name, if it is what a state of version 0.1.0 was trained on."""
    with contextlib.suppress(DataError):
        dataset = _load(config, None, None, as_released=True)
        if len(state.image_shape) == 3 and dataset.fingerprint != state.fingerprint:
            dataset = datasets.resize_dataset(dataset, state.image_shape)
        return dataset if dataset.fingerprint == state.fingerprint else None
    return None


def _load(config: Config, notify: Notify | None, own: State | None, **choices: Any) -> Dataset:
    """If it is the data that the state `own` was trained on, it may have moved."""
    choices |= {name: getattr(config, name) for name in ("download", "seed", *DATA_FORM)}
    try:
        return datasets.load(config.data, notify=notify, **choices)
    except DataError as error:
        if not own:
            raise
        # Data that was found by looking may lie elsewhere on this machine, but only the very same will do.
        if "data" not in config.typed and (found := datasets.load(None, **choices)).fingerprint == own.fingerprint:
            return found
        raise DataError(f"the run's data cannot be read; if it has moved, say where with --data ({error})") from None
