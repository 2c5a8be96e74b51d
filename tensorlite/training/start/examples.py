"""What a run learns from and is judged on: a data set, or the caller's arrays."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tensorlite import datasets
from tensorlite.autograd import Tensor
from tensorlite.datasets import Augmentation, Dataset, Preparation, Split
from tensorlite.datasets.adapting import split_again
from tensorlite.datasets.classes import LETTERS
from tensorlite.datasets.dataset import MOST_CLASSES, MOST_SIDE, Notify
from tensorlite.datasets.partitions import Partition, Samples, partition
from tensorlite.datasets.preparation import are_strokes
from tensorlite.datasets.sampling import keys_of
from tensorlite.errors import DataError, ShapeError, UsageError
from tensorlite.graph.surroundings import Surroundings
from tensorlite.nn.model_files import pretrained
from tensorlite.random import generator
from tensorlite.store.state import State
from tensorlite.training.config import SETTINGS, Config
from tensorlite.training.start.choosing import Seen, is_open, with_choices
from tensorlite.training.start.multiple_io import Packing, layout_of, pack, parts_of, unpack
from tensorlite.training.start.resuming import Start, names_its_data, saved_config
from tensorlite.training.start.samples import SampleReader, has_samples
from tensorlite.training.start.saved_data import (
    AS_GIVEN,
    NORMALISED,
    RESCALED,
    data_to_train_on,
    data_to_validate_on,
    normalising_of,
    preparation_of,
    preprocessing_of,
    split_as_trained,
    with_last_real_data,
)


class Transform:
    """The user's own augmentation of a shard, all of whose randomness comes from the position."""

    def __init__(self, function: Callable[..., Any], layouts: Mapping[str, Packing]) -> None:
        self.function, self.surroundings = function, Surroundings(function)
        self.layouts = [layouts.get(role, []) for role in ("inputs", "targets")]

    def __call__(self, inputs: np.ndarray, targets: np.ndarray, rows: np.ndarray, key: int, first_row: int) -> Any:
        with self.surroundings.seeded(key, first_row):
            pair = self.function(*map(unpack, (inputs, targets), self.layouts), generator(key, "own", first_row))
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ShapeError(f"augment must return (inputs, targets), not {type(pair).__name__}")
        results = [np.asarray(pack(part, layout)) for part, layout in zip(pair, self.layouts, strict=True)]
        for new, old in zip(results, (inputs, targets), strict=True):
            if new.shape != old.shape or not np.can_cast(new.dtype, old.dtype, "same_kind"):
                raise ShapeError(
                    f"augment was given {old.dtype} {old.shape} and returned {new.dtype} {new.shape}; "
                    "keep both alike (to blend labels, train on one-hot targets)"
                )
        return results[0].astype(inputs.dtype), results[1].astype(targets.dtype)


@dataclass(frozen=True)
class Redrawing:
    """Reads a shard again from a data set whose samples are random, and passes it on to the user's augmentation."""

    reader: SampleReader
    then: Transform | None
    normalise: str

    def __call__(self, inputs: np.ndarray, targets: np.ndarray, rows: np.ndarray, key: int, first_row: int) -> Any:
        fresh = replace(_examples(*self.reader.read(rows, key, first_row))[0], normalise=self.normalise).take(
            np.arange(len(rows))
        )
        if [x.shape for x in fresh] != [inputs.shape, targets.shape]:
            raise ShapeError(
                f"random samples must keep one shape, {inputs.shape[1:]}, but some have {fresh[0].shape[1:]}"
            )
        return self.then(*fresh, rows, key, first_row) if self.then else fresh


@dataclass(frozen=True, eq=False)
class Examples:
    """Inputs and their targets. Images, uint8 (N, C, H, W), are normalised on the way in; others go in unchanged."""

    inputs: np.ndarray
    targets: np.ndarray
    rows: np.ndarray | None = None  # the ones in use, if not all
    augmentation: Augmentation | None = None
    transform: Transform | Redrawing | None = None  # comes last
    normalise: str = "each"
    files: np.ndarray | None = None  # of each input, if they are pictures

    def __len__(self) -> int:
        return len(self.targets if self.rows is None else self.rows)

    @property
    def are_images(self) -> bool:
        return self.inputs.dtype == np.uint8

    @property
    def labels(self) -> np.ndarray:
        """Each row's class; all 0 where the targets are not classes."""
        labels = self.targets if are_classes(self.targets) else np.zeros(len(self.targets), np.int64)
        return labels if self.rows is None else labels[self.rows]

    def only(self, rows: np.ndarray) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def take(self, rows: np.ndarray, key: int = 0, first_row: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The model's inputs and targets. Augmentation is random by `key` and the position from `first_row` on."""
        rows = rows if self.rows is None else self.rows[rows]
        if self.are_images:
            inputs = datasets.prepare(
                self.inputs,
                rows,
                augmentation=self.augmentation,
                key=key,
                first_row=first_row,
                normalise=self.normalise,
            )
        else:
            inputs = self.inputs[rows]
        targets = self.targets[rows]
        return self.transform(inputs, targets, rows, key, first_row) if self.transform else (inputs, targets)


@dataclass(frozen=True)
class TrainingData:
    name: str
    train: Examples
    validation: Examples
    split: str  # the validation rows: "test", "holdout", or "train" where there are no others
    classes: tuple[str, ...]  # empty where the targets are not classes
    fingerprint: str
    source: str | None = None  # what --data takes to load it again
    synthetic: bool = False
    preprocessing: dict[str, Any] = field(default_factory=dict)  # as a state records it
    layouts: dict[str, Packing] = field(default_factory=dict)  # of "inputs", "targets" and "outputs", if several
    facts: dict[str, np.ndarray] = field(default_factory=dict)  # of every training input, as a Split has them
    test: Examples | None = None  # the test split, where the validation rows are a holdout
    settings: dict[str, Any] = field(default_factory=dict)  # those that load and split it again

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.inputs.shape[1:]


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
    data = _from_dataset(given, start, notify) if isinstance(given, Dataset) else _from_arrays(given)
    data = replace(data, preprocessing=_preprocessing(data, given, start, notify))
    if is_open(start, own_model) and data.classes and data.train.are_images and not data.synthetic:
        seen = data.train.inputs, data.train.labels, len(data.validation) * (data.split == "test"), "file" in data.facts
        config = with_choices(config, Seen(*seen, bool(augment or readers)), notify)
    normalise = _normalising(data, config, start.state)
    if data.train.are_images and normalise == "fixed":
        rest = {name: value for name, value in data.preprocessing.items() if name not in NORMALISED}
        data = replace(data, preprocessing=RESCALED | rest)
    data = _with_holdout(data, config, start, notify)
    settled = {name: getattr(config, name) for name in SETTINGS if getattr(config, name) != getattr(asked, name)}
    data = replace(data, settings=settled | data.settings)
    if config.val:
        data = _with_val(data, given, config, notify)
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


def are_classes(targets: np.ndarray) -> bool:
    return targets.ndim == 1 and targets.dtype.kind == "i"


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
    train, test = _labelled(dataset.train), _labelled(dataset.test)
    facts = dataset.classes, dataset.fingerprint, dataset.source, dataset.synthetic
    return TrainingData(
        dataset.name, train, test or train, "test" if test else "train", *facts, facts=dataset.train.facts
    )


def _labelled(split: Split) -> Examples:
    return Examples(
        np.ascontiguousarray(split.images), np.asarray(split.labels, np.int64), files=split.facts.get("file")
    )


def _with_val(data: TrainingData, given: Any, config: Config, notify: Notify) -> TrainingData:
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
        validation=_labelled(datasets.resize_dataset(held, data.shape).test),
        split="holdout",
        test=data.validation if len(tested) else None,
        fingerprint=digest.hexdigest()[:16],
        settings=data.settings | {"val": held.source},
    )


def _with_holdout(data: TrainingData, config: Config, start: Start, notify: Notify) -> TrainingData:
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


def _from_arrays(given: Any) -> TrainingData:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise UsageError(
            "data must be a path, a name, a Dataset, a DataLoader, (inputs, targets), or a training and a test pair"
        )
    pairs = given if all(isinstance(pair, tuple) and len(pair) == 2 for pair in given) else [given]
    splits, layouts = zip(*(_examples(*pair) for pair in pairs), strict=True)
    if layouts[0] != layouts[-1]:
        raise ShapeError(
            f"the training data has the parts {layouts[0]} but the test data {layouts[-1]}; make them alike"
        )
    train, test = splits[0], splits[-1]
    forms = [[f"{array.dtype} {array.shape[1:]}" for array in (split.inputs, split.targets)] for split in splits]
    if forms[0] != forms[-1]:
        raise ShapeError(f"a training input and target are {forms[0]} but a test one is {forms[-1]}; make them alike")
    labels = np.concatenate([train.labels, test.labels])
    counted = are_classes(train.targets) and labels.min() >= 0 and labels.max() < MOST_CLASSES
    classes = tuple(map(str, range(labels.max() + 1 if counted else 0)))
    digest = hashlib.sha256(train.inputs.data)
    digest.update(train.targets.data)
    split = "test" if len(splits) > 1 else "train"
    return TrainingData("arrays", train, test, split, classes, digest.hexdigest()[:16], layouts=layouts[0])


def _are_several(given: Any, other: Any) -> bool:
    """A tuple of arrays is, unless it has one for each of the other side's rows: then those are the samples."""
    if not isinstance(given, tuple) or not all(isinstance(x, np.ndarray | Tensor) and x.ndim for x in given):
        return isinstance(given, Mapping)
    return bool(given) and (
        isinstance(other, Mapping)
        or len(given) != len(other)
        or (isinstance(other, tuple) and len({np.shape(part)[:1] for part in given + other}) == 1)
    )


def several_inputs(inputs: Any) -> dict[Any, np.ndarray]:
    """Each as the model gets it, so images are normalised."""
    arrays = {key: model_inputs(part) for key, part in parts_of(inputs).items()}
    return {key: datasets.prepare(x, np.arange(len(x))) if x.dtype == np.uint8 else x for key, x in arrays.items()}


def _examples(inputs: Any, targets: Any) -> tuple[Examples, dict[str, Packing]]:
    layouts, several_targets = {}, _are_several(targets, inputs)
    if _are_several(inputs, targets):
        inputs = several_inputs(inputs)
        layouts["inputs"] = layout_of(inputs)
        inputs = pack(inputs, layouts["inputs"])
    else:
        inputs = model_inputs(inputs)
    if several_targets:
        targets = {key: _standard(np.asarray(part), "targets") for key, part in parts_of(targets).items()}
        layouts["targets"] = layout_of(targets)
        targets = pack(targets, layouts["targets"])
    else:
        targets = _standard(np.asarray(targets), "targets")
    if len(inputs) != len(targets) or not len(inputs):
        raise ShapeError(
            f"there are {len(inputs):,} inputs and {len(targets):,} targets; give one of each for a sample"
        )
    return Examples(inputs, targets), layouts


def model_inputs(inputs: Any) -> np.ndarray:
    """Images as uint8 (N, C, H, W), other whole numbers as int64, and the rest as float32."""
    array = np.asarray(inputs)
    if array.dtype == np.uint8 and array.ndim in (3, 4):
        return np.ascontiguousarray(array[:, None] if array.ndim == 3 else array)
    return _standard(array, "inputs")


def _standard(array: np.ndarray, what: str) -> np.ndarray:
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        raise ShapeError(f"the {what} must be an array of numbers with a row a sample, not {array.dtype} {array.shape}")
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int64)
    if not (finite := np.isfinite(array)).all():
        raise DataError(f"row {np.argwhere(~finite)[0, 0]} of the {what} is not finite in float32; mend it or drop it")
    return array
