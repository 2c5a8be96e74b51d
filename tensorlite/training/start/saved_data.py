"""What a state says about its data: how pictures are prepared, and which images were set aside to test."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite import datasets
from tensorlite.axes import Shape
from tensorlite.datasets import Dataset, Preparation
from tensorlite.datasets.adapting import split_again, take
from tensorlite.datasets.augmentation import MIDDLE
from tensorlite.datasets.dataset import Notify
from tensorlite.datasets.discovery.locating import locate
from tensorlite.datasets.options import ReadOptions
from tensorlite.datasets.preparation import USUAL_SIDE
from tensorlite.datasets.sampling import split_by_content
from tensorlite.errors import DataError, StateError, UsageError
from tensorlite.exchange.weights import open_state
from tensorlite.store.database import reading
from tensorlite.store.queries import records
from tensorlite.store.state import State
from tensorlite.training.config import DATA_FORM, Config
from tensorlite.training.start.choosing import PHOTO_SIDE
from tensorlite.training.start.resuming import Start, names_its_data, saved_config

NORMALISED = {"normalise": "each image", "mean": datasets.MEAN, "deviation": datasets.DEVIATION}
RESCALED = {"normalise": "fixed", "black": -MIDDLE, "white": MIDDLE}
CHANGED = "Warning: the data has changed, so some test images may have been trained on."
AS_GIVEN = {"normalise": "none"}
WHOLE = "trained_on_all"  # nothing was set aside, so nothing of its data may ever test these weights
KNOWN_KEYS = 64  # keys of training images that a state keeps, to know its data again wherever that has moved


def preprocessing_of(dataset: Dataset | None, preparation: Preparation) -> dict[str, Any]:
    facts = NORMALISED | {"pictures": preparation.as_json()}
    if dataset and not len(dataset.test):
        facts[WHOLE] = True
    if dataset and dataset.split_seed is not None and "key" in dataset.train.facts:
        keys = np.setdiff1d(dataset.train.facts["key"], 0)[:KNOWN_KEYS].tolist()
        facts["split"] = {"seed": dataset.split_seed, "trained_on": keys}
    return facts


def normalising_of(state: State) -> str:
    return "fixed" if state.preprocessing.get("normalise") == RESCALED["normalise"] else "each"


def preparation_of(state: State) -> Preparation | None:
    """None for a state that does not record one. The shipped weights read letters."""
    if "pictures" not in state.preprocessing:
        shipped = state.checksum == open_state(None).checksum
        return Preparation.for_letters(state.image_shape) if shipped else None
    try:
        return Preparation.from_json(state.preprocessing["pictures"] | {"shape": state.image_shape})
    except (TypeError, ValueError) as error:
        raise StateError(
            f"{state.path} is damaged: its preparation cannot be used ({error}); use another copy"
        ) from None


def preparation_for_predicting(state: State) -> Preparation | None:
    """The state's own. Without one, pictures are searched for letters. None for a model that takes no pictures."""
    if len(state.image_shape) != 3 or state.image_shape[0] not in (1, 3, 4) or state.preprocessing == AS_GIVEN:
        return None
    return preparation_of(state) or Preparation.for_letters(state.image_shape, redraw=True)


def as_asked(state: State, settings: Mapping[str, Any], single: bool = False) -> State:
    """The state, with its preparation changed as a command's flags ask."""
    wanted = settings.get("find_letters")
    if (wanted is None and not single) or not (preparation := preparation_for_predicting(state)):
        return state
    pictures = replace(preparation.searching(wanted), single=single).as_json()
    return replace(state, preprocessing=state.preprocessing | {"pictures": pictures})


def data_to_train_on(start: Start, notify: Notify, may_choose: bool) -> Dataset:
    """The data set that the settings name, with the test images that the state, if there is one, has not seen."""
    config, state = start.config, start.state
    if source := start.pretrained:
        return _load(
            config, notify, None, set_aside=not config.val, preparation=Preparation(source.shape, crop=source.crop)
        )
    if not state:
        return _load(
            config, notify, None, set_aside=not config.val, photo_side=PHOTO_SIDE if may_choose else USUAL_SIDE
        )
    saved = saved_config(state)
    is_own = names_its_data(config.data, saved)
    dataset = _split_by_class(config, state, notify, is_own)
    if not dataset or not (start.resumed or dataset.split_seed is not None):
        if config.split_seed == saved.split_seed:  # a Dataset from Python may have come with a split of its own
            config = replace(config, split_seed=state.preprocessing.get("split", {}).get("seed", config.split_seed))
        choices: dict[str, Any] = {
            "preparation": preparation_of(state),
            "shape": _image_shape(state),
            "classes": state.classes,
        }
        choices["set_aside"] = not (state.preprocessing.get(WHOLE) if is_own else config.val)
        dataset = _load(config, notify, state if start.resumed and is_own else None, **choices)
    reseeded = dataset.split_seed is not None and start.config.split_seed != saved.split_seed
    if reseeded and (is_own or _was_trained_on(dataset, state)):
        raise UsageError(
            f"{state.path} was trained on this data with --split-seed {saved.split_seed}, so another split would "
            "test it on images that it has learnt; leave out --split-seed, or train without these weights"
        )
    return dataset


def with_last_real_data(config: Config, notify: Notify) -> Config:
    """For settings that name no data: where EMNIST is not found, the newest real data in `out` beats drawn letters."""
    if config.data is not None or config.download:
        return config
    with reading(Path(config.out).expanduser()) as database:
        real = [run for run in records(database) if not run["synthetic"] and run["config"].get("data")]
    with contextlib.ExitStack() as stack:
        if not real or locate(None, False, stack, ReadOptions()):
            return config
    before = real[-1]["config"]
    notify(f"Training on the data of run {real[-1]['id']}, {before['data']}; --data names other data.")
    return replace(config, **{name: before.get(name) for name in ("data", *DATA_FORM) if name not in config.typed})


def data_to_validate_on(config: Config, trained: Dataset, notify: Notify) -> Dataset:
    """The data that `val` names as a test split, read as the training data was."""
    choices = {"preparation": trained.preparation, "shape": trained.image_shape, "classes": trained.classes}
    try:
        found = _load(replace(config, data=config.val), notify, None, training=False, **choices)
        return datasets.match_classes(found, trained.classes)
    except DataError as error:
        raise DataError(f"cannot use --val: {error}") from None


def split_as_trained(dataset: Dataset, state: State) -> Dataset:
    """A Dataset that the state was trained on, with the test images that were set aside then; any other as it is."""
    if dataset.split_seed is None:
        return dataset
    if found := _split_by_class(replace(saved_config(state), data=dataset.source), state, None, is_own=False):
        return found
    return split_again(dataset, state.preprocessing["split"]["seed"]) if _was_trained_on(dataset, state) else dataset


def data_to_score(
    state: State,
    data: str | Path | None,
    notify: Notify | None = None,
    everything: bool = False,
    **given: Any,
) -> Dataset:
    """A data set whose test split holds nothing that the state was trained on, unless `everything` is wanted."""
    saved, preparation = saved_config(state), preparation_of(state)
    own = names_its_data(saved.data if data is None else data, saved)
    if own and state.preprocessing.get(WHOLE) and not everything:
        if data is not None or not saved.val:
            raise UsageError(
                f"the run was trained on all of {saved.data}; give other --data, or --all to score it anyway"
            )
        dataset = data_to_score(state, saved.val, notify, **given)
        note = f"The run's data has no test split, so these are the images that validated it, in {saved.val}."
        return replace(dataset, assumptions=[*dataset.assumptions, note])
    typed = {name: value for name, value in (given | {"data": None if own else data}).items() if value is not None}
    typed.pop("find_letters", None)  # which is in the state by now
    config = (replace(saved, find_letters=None) if own else Config(split_seed=saved.split_seed)).overlaid(typed)
    if not everything and (found := _split_by_class(config if own else saved.overlaid(typed), state, notify, own)):
        if not preparation or "file" not in found.test.facts:
            return found
        again = _load(config, notify, None, training=False, preparation=preparation, classes=state.classes)
        rows = np.flatnonzero(np.isin(again.test.facts["file"], found.test.facts["file"]))
        return replace(again, test=take(again.test, rows, f"the test rows of {again.source}"))
    choices = {"training": False, "preparation": preparation, "shape": _image_shape(state), "classes": state.classes}
    dataset = _load(config, notify, state if own else None, **choices)
    return dataset if everything else _without_training_images(dataset, state, own, notify)


def _without_training_images(dataset: Dataset, state: State, own: bool, notify: Notify | None) -> Dataset:
    split, test = state.preprocessing.get("split"), dataset.test
    if not split or len(dataset.train) or "key" not in test.facts:
        return dataset
    if not own and not _was_trained_on(dataset, state):
        return dataset
    _, aside = split_by_content(test.facts["key"], split["seed"])
    note = f"The run was trained on this data, so only its test side is scored: {len(aside):,} of {len(test):,} images"
    test = take(test, aside, f"the test rows of {test.name}", notify)
    return replace(dataset, test=test, assumptions=[*dataset.assumptions, f"{note}; --all scores them all."])


def _was_trained_on(dataset: Dataset, state: State) -> bool:
    """True if data without a split of its own holds two of the training images that the state knows by their keys."""
    known = state.preprocessing.get("split", {}).get("trained_on")
    keys = [split.facts["key"] for split in (dataset.train, dataset.test) if "key" in split.facts]
    return bool(known and keys and np.isin(known, np.concatenate(keys)).sum() >= min(2, len(known)))


def _image_shape(state: State) -> Shape | None:
    return state.image_shape if len(state.image_shape) == 3 else None


def _split_by_class(config: Config, state: State, notify: Notify | None, is_own: bool) -> Dataset | None:
    """For a state whose test images were picked by class: its data, split so again, if the settings name that."""
    if state.preprocessing.get("split_by") != "class" or not state.fingerprint:
        return None
    by_folder = replace(config, class_level=config.class_level or 1)
    try:
        dataset = _load(by_folder, notify if is_own else None, state if is_own else None, split_by="class")
    except DataError:
        if is_own:
            raise
        return None
    if dataset.fingerprint != state.fingerprint and (shape := _image_shape(state)):
        dataset = datasets.resize_dataset(dataset, shape)
    if dataset.fingerprint != state.fingerprint and dataset.split_seed is not None:
        dataset.assumptions.append(CHANGED)
    return replace(dataset, split_by="class") if is_own or dataset.fingerprint == state.fingerprint else None


def _load(config: Config, notify: Notify | None, own: State | None, **choices: Any) -> Dataset:
    """If it is the data that the state `own` was trained on, it may have moved."""
    choices |= {name: getattr(config, name) for name in ("download", *DATA_FORM)} | {"seed": config.split_seed}
    try:
        return datasets.load(config.data, notify=notify, **choices)
    except DataError as error:
        if not own:
            raise
        # Data that was found by looking may lie elsewhere on this machine, but only the very same will do.
        if "data" not in config.typed and (found := datasets.load(None, **choices)).fingerprint == own.fingerprint:
            return found
        raise DataError(f"the run's data cannot be read; if it has moved, say where with --data ({error})") from None
