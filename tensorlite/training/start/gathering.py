"""From the settings and the caller's data to a run's examples."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlite import datasets
from tensorlite.datasets import Augmentation, Dataset, Preparation
from tensorlite.datasets.adapting import split_again
from tensorlite.datasets.classes import LETTERS
from tensorlite.datasets.dataset import MOST_SIDE, Notify
from tensorlite.datasets.partitions import Partition, Samples, partition
from tensorlite.datasets.preparation import are_strokes
from tensorlite.errors import DataError, ShapeError, UsageError
from tensorlite.nn.model_files import pretrained
from tensorlite.store.state import State
from tensorlite.training.config import SETTINGS, Config
from tensorlite.training.start.arrays import from_arrays
from tensorlite.training.start.choosing import Seen, is_open, with_choices
from tensorlite.training.start.examples import TrainingData, labelled
from tensorlite.training.start.holdouts import with_holdout, with_val
from tensorlite.training.start.resuming import Start
from tensorlite.training.start.samples import SampleReader, has_samples
from tensorlite.training.start.saved_data import (
    AS_GIVEN,
    NORMALISED,
    RESCALED,
    data_to_train_on,
    normalising_of,
    preparation_of,
    preprocessing_of,
    split_as_trained,
    with_last_real_data,
)
from tensorlite.training.start.transforms import Redrawing, Transform


def gather(
    start: Start, given: Any, notify: Notify, augment: Callable[..., Any] | None = None, own_model: bool = False
) -> TrainingData:
    """The run's examples. `given` is a Dataset, arrays as `fit` takes them, or None for what the settings name."""
    config, state, asked = start.config, start.resumed, start.config
    if given is None:
        if state and config.data is None:
            raise UsageError(f"{state.path} was trained on arrays from Python; pass them to tl.fit, or give --data")
        if not start.state:
            start = replace(start, config=(config := with_last_real_data(config, notify)))
        given = data_to_train_on(start, notify, is_open(start, own_model))
    elif isinstance(given, Dataset) and given.split_seed is not None:
        given = split_again(given, config.split_seed) if "split_seed" in config.typed else given
        if start.state:
            given = split_as_trained(given, start.state)
        else:
            config = replace(config, split_seed=given.split_seed)
    splits = given if isinstance(given, tuple | list) and len(given) == 2 else [given]
    readers = [SampleReader(split) for split in splits if all(map(has_samples, splits))]
    if readers:
        given = [reader.arrays() for reader in readers] if readers[1:] else readers[0].arrays()
    data = _from_dataset(given, start, notify) if isinstance(given, Dataset) else from_arrays(given)
    data = replace(data, preprocessing=_preprocessing(data, given, start, notify))
    if is_open(start, own_model) and data.classes and data.train.are_images and not data.synthetic:
        seen = data.train.inputs, data.train.labels, len(data.validation) * (data.split == "test"), "file" in data.facts
        config = with_choices(config, Seen(*seen, bool(augment or readers)), notify)
    normalise = _normalising(data, config, start.state)
    if data.train.are_images and normalise == "fixed":
        rest = {name: value for name, value in data.preprocessing.items() if name not in NORMALISED}
        data = replace(data, preprocessing=RESCALED | rest)
    data = with_holdout(data, config, start, notify)
    settled = {name: getattr(config, name) for name in SETTINGS if getattr(config, name) != getattr(asked, name)}
    data = replace(data, settings=settled | data.settings)
    if config.val:
        data = with_val(data, given, config, notify)
    train = data.train
    if config.limit:
        train = train.only(datasets.balanced_sample(train.labels, config.limit, config.seed))
    if not train.are_images and (config.augment or config.mut_on_learn or config.mut_on_validate):
        raise UsageError(
            "augmentation works on images; give the inputs as uint8 of shape (N, C, H, W), or leave it out"
        )
    transform: Any = Transform(augment, data.layouts) if augment else None
    if readers and readers[0].are_random():
        if config.augment or config.mut_on_learn:
            raise UsageError("this data set augments its samples itself; leave out augment=, or give it a function")
        transform = Redrawing(readers[0], transform, normalise)
    train = replace(
        train, augmentation=Augmentation(config.augment, config.mut_on_learn), transform=transform, normalise=normalise
    )
    scoring = Augmentation(mutate=config.mut_on_validate)
    test = data.test and replace(data.test, augmentation=scoring, normalise=normalise)
    return replace(
        data, train=train, validation=replace(data.validation, augmentation=scoring, normalise=normalise), test=test
    )


def share_out(data: TrainingData, config: Config, writers: Any = None) -> tuple[Partition | None, Config]:
    """The clients' parts of the training rows, and the settings with no more shards than clients."""
    if not config.federated:
        return None, config
    train, facts = data.train, data.facts
    if writers is not None:
        facts = {"writer": np.asarray(writers)}
        if (shape := facts["writer"].shape) != train.targets.shape[:1]:
            raise ShapeError(f"partition= must name a client for each of {len(train.targets):,} samples, not {shape}")
    rows = Samples(
        train.labels, {name: each if train.rows is None else each[train.rows] for name, each in facts.items()}
    )
    found = partition(config.partition or "iid", rows, config.clients, config.shard_count, config.seed)
    if (count := len(found.parts)) >= config.shard_count:
        return found, config
    if config.shards:
        raise UsageError(f"a round cannot have {config.shards} of only {count} clients; give --shards {count} or fewer")
    return found, replace(config, shards=count)


def _preprocessing(data: TrainingData, given: Any, start: Start, notify: Notify) -> dict[str, Any]:
    if not data.train.are_images:
        return AS_GIVEN
    if data.shape[0] not in (1, 3, 4) or max(data.shape) > MOST_SIDE:  # no picture has such a shape
        return NORMALISED
    dataset = given if isinstance(given, Dataset) else None
    unprepared = start.resumed and start.resumed.fingerprint == data.fingerprint and not preparation_of(start.resumed)
    if unprepared or (dataset and dataset.split_by == "class"):
        return NORMALISED | {"split_by": "class"}
    preparation = (dataset and dataset.preparation) or Preparation.for_images(data.train.inputs, data.classes)
    if not dataset or "file" not in dataset.train.facts:  # or else its assumptions have said it
        preparation = preparation.searching(start.config.find_letters)
        notify(f"When predicting: {str(preparation).lower()}; {preparation.opposite_flag} overrides.")
    return preprocessing_of(dataset, replace(preparation, shape=data.shape))


def _normalising(data: TrainingData, config: Config, state: State | None) -> str:
    """How hard a pen was pressed says nothing, so strokes are scaled each by itself. In a photo, brightness counts."""
    if config.normalise:
        return config.normalise
    if pretrained(config.model):
        return "fixed"
    if state:
        return normalising_of(state)
    return "each" if data.train.are_images and are_strokes(data.train.inputs) else "fixed"


def _from_dataset(dataset: Dataset, start: Start, notify: Notify) -> TrainingData:
    if start.state and len(start.state.image_shape) == 3 and not start.config.image_size:
        dataset = datasets.resize_dataset(dataset, start.state.image_shape, notify)
    if (source := pretrained(start.config.model)) and not start.config.image_size:
        dataset = datasets.resize_dataset(dataset, source.shape, notify)
    knows_letters = start.state and start.state.classes == LETTERS
    if start.resumed or (
        knows_letters and len({name.lower() for name in dataset.classes} & {*LETTERS}) == len(dataset.classes)
    ):
        assert start.state
        try:
            dataset = datasets.match_classes(dataset, start.state.classes)
        except DataError as error:
            raise DataError(f"{error}: --weights-only does that, starting from these weights") from None
    for assumption in dataset.assumptions:
        notify(assumption)
    train, test = labelled(dataset.train), labelled(dataset.test)
    facts = dataset.classes, dataset.fingerprint, dataset.source, dataset.synthetic
    return TrainingData(
        dataset.name, train, test or train, "test" if test else "train", *facts, facts=dataset.train.facts
    )
