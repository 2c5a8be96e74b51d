import numpy as np
import pytest

from tensorlite.errors import UsageError
from tensorlite.robust.attacks import choose_attack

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
    ],
)
def test_a_forgery_follows_its_formula(spec, strength, expected):
    assert forged(spec, strength).tolist() == expected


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
        ("lossy", 2, "from 0 to 1"),
        ("ipm:strength=-1", None, "at least 0"),
    ],
)
def test_a_bad_attack_is_refused(spec, strength, message):
    with pytest.raises(UsageError, match=message):
        choose_attack(spec, strength)
