"""Muon against the same polynomial on a matrix's singular values, and against PyTorch, which iterates in bfloat16."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn, optim
from tensorlite.cpu.runtime.kernels import Program
from tensorlite.cpu.runtime.pool import Pool
from tensorlite.errors import UsageError
from tensorlite.optim.flat_optimizer import flat_optimizer
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.rules import make_rule
from tests.training.workbench import bars


def by_singular_values(gradient, steps=5):
    u, s, vt = np.linalg.svd(gradient.reshape(len(gradient), -1).astype(float), full_matrices=False)
    s /= max(np.linalg.norm(s), 1e-7)
    for _ in range(steps):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    return (u * s @ vt).reshape(gradient.shape) * max(1, len(gradient) ** 2 / gradient.size) ** 0.5


def descend(library, start, gradients, **options):
    weights = library.tensor(start.copy(), requires_grad=True)
    optimizer = library.optim.Muon([weights], **options)
    for gradient in gradients:
        weights.grad = library.tensor(gradient)
        optimizer.step()
    return weights.detach().numpy() - start


@pytest.mark.parametrize("shape", [(6, 6), (5, 40), (40, 5), (8, 3, 3, 3)])
@pytest.mark.parametrize("steps", [0, 5, 12])
def test_a_step_moves_the_singular_values_by_the_polynomial(shape, steps):
    gradient = np.random.default_rng(0).normal(size=shape)
    moved = descend(tl, np.zeros(shape), [gradient], lr=1, ns_steps=steps)
    np.testing.assert_allclose(-moved, by_singular_values(gradient, steps), atol=1e-8)


def test_the_kernel_bears_a_gradient_of_low_rank():
    random = np.random.default_rng(0)
    gradient = (random.normal(size=(64, 9)) * np.logspace(0, -4, 9) @ random.normal(size=(9, 1152))).astype("f4")
    gradient = gradient.reshape(64, 128, 3, 3)
    moved, expected = descend(tl, np.zeros_like(gradient), [gradient], lr=1), by_singular_values(gradient)
    assert np.linalg.norm(moved + expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "options", [{}, {"lr": 0.02, "momentum": 0.5, "nesterov": False}, {"adjust_lr_fn": "match_rms_adamw"}]
)
def test_it_follows_pytorch_within_bfloat16(torch, options):
    start, *gradients = np.random.default_rng(1).normal(size=(21, 30, 12)).astype(np.float32)
    found, expected = (descend(library, start, gradients, **options) for library in (tl, torch))
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


def test_a_bias_is_refused():
    with pytest.raises(UsageError, match=r"shape \(3,\); give such ones to AdamW"):
        optim.Muon(nn.Linear(2, 3).parameters())


SHAPES = {"first": (4, 6), "bias": (4,), "hidden": (5, 12), "gain": (1, 5), "last": (3, 5)}


def views(vector):
    parts = np.split(vector, np.cumsum([np.prod(shape) for shape in SHAPES.values()])[:-1])
    return {name: part.reshape(shape) for (name, shape), part in zip(SHAPES.items(), parts, strict=True)}


def update(optimizer, gradient):
    optimizer.begin(0.1, gradient)
    for start, stop in [(0, 30), (30, 50), (50, 108)]:
        Program(optimizer.calls(gradient, start, stop))()
    return optimizer.finish()


def test_the_trainer_gives_the_hidden_matrices_to_muon_and_the_rest_to_adamw(torch):
    weights, *gradients = np.random.default_rng(2).normal(size=(6, 108)).astype(np.float32)
    rest, hidden, mean = torch.tensor(weights, requires_grad=True), views(weights)["hidden"].copy(), 0
    adam = torch.optim.AdamW([rest], lr=0.03, betas=(0.8, 0.999), weight_decay=0.5)
    with Pool(1) as pool:
        rule = make_rule("muon:adam_share=0.3,beta1=0.8", momentum=0.6, weight_decay=0.5)
        optimizer = flat_optimizer(weights, rule, Penalties(), views, pool)
        for gradient in gradients:
            rest.grad, own = torch.tensor(gradient), views(gradient)["hidden"]
            adam.step()
            mean = 0.6 * mean + 0.4 * own
            hidden = 0.95 * hidden - 0.1 * by_singular_values(0.6 * mean + 0.4 * own)
            assert update(optimizer, gradient)
        expected = rest.detach().numpy()
        views(expected)["hidden"][:] = hidden
        np.testing.assert_allclose(weights, expected, atol=1e-4)

        gradients[0][40] = np.inf  # one of Muon's
        assert not update(optimizer, gradients[0])


def test_a_run_has_the_same_bits_on_any_threads_and_across_a_resume(tmp_path):
    def model():
        tl.manual_seed(0)
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 4))

    data, settings = bars(192), {"optimizer": "muon", "out": tmp_path, "quiet": True}
    whole = tl.fit(model(), data, steps=12, threads=1, **settings)
    half = tl.fit(model(), data, steps=5, threads=3, **settings)
    rest = tl.fit(model(), data, resume=half.state, steps=12, threads=2, **settings)
    assert whole.checksum == rest.checksum != half.checksum
    assert whole.accuracy > 0.9
