import itertools

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import ShapeError, UsageError
from tensorlite.nn import functional as F


def by_every_path(log_probs, target, blank):
    spelt = lambda path: [label for label, _ in itertools.groupby(path) if label != blank]  # noqa: E731
    paths = [
        path for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)) if spelt(path) == target
    ]
    return -np.log(sum(np.exp(log_probs[range(len(path)), path].sum()) for path in paths))


@pytest.mark.parametrize("target", [[], [2], [0, 0], [2, 0, 2], [2, 2, 2]])
def test_the_loss_is_the_sum_over_every_path(target):
    log_probs = F.log_softmax(tl.tensor(np.random.default_rng(0).normal(size=(5, 3))), 1)
    loss = F.ctc_loss(log_probs, np.array(target, int), 5, len(target), blank=1, reduction="none")
    assert loss.shape == () and loss.item() == pytest.approx(by_every_path(log_probs.numpy(), target, 1))


def test_the_gradient_through_a_log_softmax_is_that_of_finite_differences():
    rng = np.random.default_rng(1)
    logits, step, weights = rng.normal(size=(9, 3, 4)), 1e-6 * rng.normal(size=(9, 3, 4)), rng.normal(size=3)

    def loss(x):
        losses = F.ctc_loss(F.log_softmax(x, 2), [[1, 1, 2], [3, 0, 0], [2, 3, 2]], [9, 4, 6], [3, 1, 3], 0, "none")
        return (losses * weights).sum()

    change = (loss(tl.tensor(logits + step)) - loss(tl.tensor(logits - step))).item() / 2
    assert (tl.grad(loss)(tl.tensor(logits)).numpy() * step).sum() == pytest.approx(change, rel=1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_losses_and_gradients_are_pytorchs(seed):
    """With repeats, empty texts, texts too long for their time, padding that is no label, and both forms of target."""
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(seed)
    steps, count, classes = (400 if seed == 0 else rng.integers(1, 14)), rng.integers(1, 6), rng.integers(2, 6)
    blank, times, lengths = (
        rng.integers(classes),
        rng.integers(1, steps + 1, count),
        rng.integers(0, steps // 2 + 2, count),
    )
    texts = [(blank + rng.integers(1, classes, length)) % classes for length in lengths]
    padded = np.array([np.pad(text, (0, lengths.max() + 1 - len(text)), constant_values=-1) for text in texts])
    inputs = np.concatenate(texts) if seed % 2 else padded, times, lengths
    options = {"blank": int(blank), "reduction": ["mean", "sum", "none"][seed % 3], "zero_infinity": seed % 4 > 1}
    scores = (rng.normal(size=(steps, count, classes)) * (20 if seed == 0 else 1) - 1).astype(
        "f" if seed % 5 == 4 else "d"
    )
    results = []
    for library in (tl, torch):
        x = library.tensor(scores, requires_grad=True)
        x.retain_grad()
        loss = library.nn.CTCLoss(**options)(x.log_softmax(2) if seed < 12 else x, *map(library.tensor, inputs))
        loss.sum().backward()
        results.append((loss.detach().numpy(), x.grad.numpy()))
    for ours, theirs in zip(*results, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"input_lengths": [7, 5]}, ShapeError, "input lengths from 0 to 6"),
        ({"target_lengths": [4, 1]}, ShapeError, "targets of shape"),
        ({"targets": [1, 2]}, ShapeError, "targets of shape"),
        ({"targets": [[1, 4, 0], [1, 0, 0]]}, ShapeError, "labels from 0 to 3, not 4"),
        ({"input_lengths": [6]}, ShapeError, "each of 2 samples"),
        ({"input_lengths": [6.0, 5.0]}, UsageError, "whole numbers"),
        ({"blank": 4}, ShapeError, "the blank"),
        ({"reduction": "max"}, UsageError, "reduction"),
    ],
)
def test_bad_arguments_are_named(change, error, cause):
    given = {"targets": [[1, 2, 0], [1, 0, 0]], "input_lengths": [6, 5], "target_lengths": [2, 1]} | change
    with pytest.raises(error, match=cause):
        F.ctc_loss(tl.zeros(6, 2, 4), **given).item()


def test_a_plain_loop_learns_where_the_labels_are():
    rng, model = np.random.default_rng(0), nn.Linear(4, 4)
    optimizer = tl.optim.Adam(model.parameters(), lr=0.2)
    for _ in range(60):
        texts, frames = rng.integers(1, 4, (8, 2)), np.zeros((10, 8), int)
        frames[rng.integers(0, 4, 8), range(8)], frames[rng.integers(5, 10, 8), range(8)] = texts.T
        logits = model(tl.tensor(np.eye(4, dtype="f")[frames]))
        optimizer.zero_grad()
        F.ctc_loss(logits.log_softmax(2), texts, [10] * 8, [2] * 8).backward()
        optimizer.step()
    assert np.array_equal(logits.argmax(2).numpy(), frames)
