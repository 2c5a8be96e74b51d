"""`tl.fit` on a Dataset or a DataLoader."""

import random

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import ShapeError, UsageError
from tensorlite.nn import functional as F
from tensorlite.training.start import samples
from tensorlite.utils import data

X, Y = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32), np.arange(300) % 2


class Points(data.Dataset):
    def __init__(self, noise=None):
        self.noise = noise

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return tl.tensor(X[index]) + (self.noise() if self.noise else 0), int(Y[index])


@pytest.fixture
def fit(tmp_path):
    def fit(given, model=None, **settings):
        tl.manual_seed(0)
        result = tl.fit(model or nn.Linear(3, 2), given, **{"steps": 6, "out": tmp_path, "quiet": True} | settings)
        return result, [x.tolist() for x in result.model.parameters()]

    return fit


def test_samples_train_as_their_arrays_do(fit, monkeypatch):
    monkeypatch.setattr(samples, "MOST_IN_MEMORY", 100)
    assert fit(Points())[1] == fit(data.TensorDataset(X, Y))[1] == fit((X, Y))[1]
    train = data.DataLoader(Points(), 10, sampler=data.SubsetRandomSampler(range(100, 300)))
    ours, weights = fit((train, data.DataLoader(data.Subset(Points(), range(100)), 50)))
    theirs, wanted = fit(((X[100:], Y[100:]), (X[:100], Y[:100])), batch_size=10)
    assert (weights, ours.accuracy) == (wanted, theirs.accuracy)


@pytest.mark.parametrize("noise", [lambda: tl.randn(3), random.random, np.random.normal])
def test_a_random_data_set_is_drawn_anew_at_each_step_and_resumes_exactly(fit, noise):
    class Watching(nn.Linear):
        def forward(self, x):
            seen.update(x.numpy()[:, 0].tolist() if self.training else ())
            return super().forward(x)

    seen, subset = set(), data.Subset(Points(noise), range(8))
    fit(subset, Watching(3, 2), batch_size=8)
    assert len(seen) >= 6 * 8
    half = fit(subset, steps=3, batch_size=4)[0]
    assert fit(subset, resume=half.state)[1] == fit(subset, batch_size=4, threads=1)[1]


def test_padded_sequences_with_ignored_labels_train_as_in_a_loop(fit):
    def collate(batch):
        tokens = nn.utils.rnn.pad_sequence(batch, batch_first=True)
        return tokens, (tokens % 3).masked_fill(tokens == 0, -100)

    def loss(scores, labels):
        return F.cross_entropy(scores.view(-1, 3), labels.view(-1))

    sequences = [tl.arange(1, 2 + at % 5) for at in range(64)]
    twin, model = nn.Embedding(6, 3), nn.Embedding(6, 3)
    twin.load_state_dict(model.state_dict())
    fit(data.DataLoader(sequences, 64, collate_fn=collate), model, loss=loss, steps=1, lr=1)
    tokens, labels = collate(sequences)
    loss(twin(tokens), labels).backward()
    tl.testing.assert_close(model.weight, twin.weight - twin.weight.grad)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (data.DataLoader(Points(), sampler=data.WeightedRandomSampler([1] * 300, 9)), UsageError, "class_weights"),
        (data.TensorDataset(X), UsageError, r"\(input, target\)"),
        (data.Subset([(np.ones(2), 0), (np.ones(3), 1)], [0, 1]), ShapeError, "collate_fn"),
    ],
)
def test_samples_that_cannot_be_trained_on_say_why(fit, given, error, message):
    with pytest.raises(error, match=message):
        fit(given)
