import numpy as np
import pytest

from tensorlite.cpu.runtime.pool import Pool
from tensorlite.errors import UsageError
from tensorlite.robust.aggregation import Aggregator
from tensorlite.robust.attacks import choose_attack
from tensorlite.robust.matrix import Matrix
from tensorlite.robust.searching import SAMPLE, Search

HONEST = np.array([[1, 0], [3, 8]], np.float32)  # mean (2, 4), deviation (1, 4)


def forged(spec, strength=None, own=HONEST):
    return choose_attack(spec, strength).forge(HONEST, own, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("spec", "strength", "expected"),
    [
        ("sign-flip", None, [-2, -4]),
        ("ipm", None, [-4, -8]),
        ("ipm", 10, [-20, -40]),
        ("ipm:strength=0.5", None, [-1, -2]),
        ("alie", None, [0.5, -2]),
        ("alie", 0, [2, 4]),
        ("mimic", None, [1, 0]),
        ("mimic:shard=1", None, [3, 8]),
    ],
)
def test_a_forgery_follows_its_formula(spec, strength, expected):
    assert forged(spec, strength).tolist() == expected


@pytest.mark.parametrize("attack", ["ipm:search", "alie:search"])
@pytest.mark.parametrize(
    "defence",
    [
        ("krum", 2),
        ("multi-krum", 2),
        ("caf", 2),
        ("mda", 2, False, 2),
        ("trimmed-mean", 2, True, 1, True),
        ("centered-clipping:tau=40", 2, True),
        (lambda rows: rows[np.argsort(abs(rows[:, 7]))[:9]].mean(axis=0), 2),
    ],
)
def test_the_search_pushes_about_as_far_as_the_best_of_a_fine_scan_on_all_columns(attack, defence):
    random, width = np.random.default_rng(0), 3 * SAMPLE
    rows = ((random.normal(size=(11, width)) + random.normal(size=width)) * random.random(width)).astype(np.float32)
    aggregator, matrix = Aggregator(*defence), Matrix(rows, rows[0].copy(), Pool(1))
    mean, direction = choose_attack(attack).line(rows[:9])

    def push(strength):
        rows[9:], matrix.out[:] = mean + np.float32(strength) * direction, rows[0]
        aggregator(matrix, 3, 4)
        return (matrix.out - mean) @ direction

    found = Search(aggregator).strength(matrix, 9, direction, 3, 4)
    assert (matrix.out == rows[0]).all()
    scan = [push(strength) for strength in np.geomspace(0.1, 64, 100)]
    assert push(found) >= max(scan) - 0.1 * np.ptp(scan)


def test_gaussian_noise_has_the_deviation_asked_for_and_differs_by_attacker():
    noise = forged("gaussian", 3, np.ones((2, 20_000)))
    assert noise.std() == pytest.approx(3, rel=0.02)
    assert abs(noise.mean()) < 0.05
    assert abs(np.corrcoef(noise)[0, 1]) < 0.03


def test_whole_packets_are_lost_and_the_rest_arrives():
    own = np.random.default_rng(1).normal(size=(2, 8003))
    sent = forged("lossy:packet=8", 0.25, own)
    lost = np.isnan(sent)
    assert lost.mean() == pytest.approx(0.25, abs=0.03)
    assert set(lost[:, :8000].reshape(-1, 8).sum(axis=1)) == {0, 8}
    assert (sent[~lost] == own[~lost]).all()


def test_data_attacks_change_a_copy_of_the_shard():
    inputs, labels = np.full((2, 3), 0.5, np.float32), np.array([0, 24])
    assert choose_attack("label-flip").corrupt(inputs, labels, 26)[1].tolist() == [25, 1]
    assert (choose_attack("poison").corrupt(inputs, labels, 26)[0] == -50).all()
    assert (inputs == 0.5).all()
    assert labels.tolist() == [0, 24]


@pytest.mark.parametrize(
    ("spec", "strength", "message"),
    [
        ("flood", None, "choose from sign-flip, ipm, alie"),
        ("nan", 2, "has no strength"),
        ("alie:search", 2, "finds its own strength"),
        ("mimic:shard=2", None, "from 0 to 1, not 2"),
        ("lossy", 2, "from 0 to 1"),
        ("ipm:strength=-1", None, "at least 0"),
    ],
)
def test_a_bad_attack_is_refused(spec, strength, message):
    with pytest.raises(UsageError, match=message):
        forged(spec, strength)
