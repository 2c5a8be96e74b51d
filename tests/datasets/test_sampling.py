import numpy as np
import pytest

from tensorlite import datasets
from tensorlite.datasets import synthetic
from tensorlite.errors import UsageError

SORTED = np.repeat([0, 1, 2], [600, 300, 10])


def test_each_epoch_visits_every_row_in_an_order_of_its_own():
    first, again, second, other = (datasets.epoch_order(50, *at).tolist() for at in [(0, 0), (0, 0), (0, 1), (1, 0)])
    assert sorted(first) == list(range(50)) and first == again and second != first != other != second


def test_a_balanced_sample_takes_equally_as_far_as_classes_allow():
    assert np.bincount(SORTED[datasets.balanced_sample(SORTED, 24, 0)]).tolist() == [8, 8, 8]
    assert np.bincount(SORTED[datasets.balanced_sample(SORTED, 110, 0)]).tolist() == [50, 50, 10]
    assert datasets.balanced_sample(SORTED, 5000, 0).tolist() == list(range(910))


def test_the_last_rows_are_held_out_unless_the_file_is_sorted():
    assert datasets.hold_out(np.random.default_rng(0).permutation(SORTED), 91, 0)[1].tolist() == list(range(819, 910))
    kept, held = datasets.hold_out(SORTED, 91, 0)
    assert np.bincount(SORTED[held]).tolist() == [60, 30, 1] and sorted([*kept, *held]) == list(range(910))
    with pytest.raises(UsageError):
        datasets.hold_out(SORTED, 910, 0)


def test_without_emnist_the_synthetic_letters_are_drawn_and_the_user_is_told(monkeypatch):
    monkeypatch.setattr(synthetic, "PER_ROUND", 10)
    notices = []
    dataset = datasets.load(notify=notices.append, seed=4)
    assert dataset.synthetic and "synthetic" in notices[-1] and "tensorlite data download" in notices[-1]
    assert dataset.fingerprint == datasets.load("drawn").fingerprint
    assert len({bytes(image) for image in [*dataset.train.images, *dataset.test.images]}) == 7 * 260

    train, test = (datasets.prepare(split.images).reshape(len(split), -1) for split in (dataset.train, dataset.test))
    assert (dataset.train.labels[(test @ train.T).argmax(axis=1)] == dataset.test.labels).mean() > 0.5
    ink = dataset.train.images[:, 0] > 128
    longer_side = np.maximum(ink.any(axis=1).sum(axis=1), ink.any(axis=2).sum(axis=1))
    assert 21 <= np.median(longer_side) <= 24 and not ink[:, [0, -1]].any()
