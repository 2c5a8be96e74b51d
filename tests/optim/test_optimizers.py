"""Both faces of each rule, the classes and the trainer's flat kernel, against PyTorch over 100 steps."""

import pickle

import numpy as np
import pytest

from tensorlite import optim
from tensorlite.autograd import Tensor
from tensorlite.cpu.runtime.kernels import Program
from tensorlite.errors import ShapeError, StateError, UsageError
from tensorlite.optim.flat_optimizer import FlatOptimizer
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.rules import make_rule

CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.02, "momentum": 0.8, "dampening": 0.3}),
    ("SGD", {"lr": 0.02, "dampening": 0.3}),
    ("SGD", {"lr": 0.02, "momentum": 0.9, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.01, "weight_decay": 0.3}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.05, "initial_accumulator_value": 2.0, "weight_decay": 0.1}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.8, "eps": 1e-4, "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"lr": 0.003, "alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]
SIZE = 53  # some whole vectors and a tail
START = np.random.default_rng(0).normal(size=SIZE)
TARGETS = np.random.default_rng(1).normal(size=(100, SIZE))


def gradient_at(weights, step):
    return (weights - TARGETS[step]).astype(weights.dtype)


def pytorch_run(torch, name, options, l1=0.0, l2=0.0, clip_norm=None):
    weights = torch.tensor(START, requires_grad=True)
    optimizer = getattr(torch.optim, name)([weights], **options)
    for target in torch.tensor(TARGETS):
        optimizer.zero_grad()
        (((weights - target) ** 2).sum() / 2 + l1 * weights.abs().sum() + l2 * weights.norm()).backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_([weights], clip_norm)
        optimizer.step()
    return weights.detach().numpy(), optimizer.defaults["lr"]


def parameters(dtype=np.float64):
    return [Tensor(part.astype(dtype), requires_grad=True) for part in (START[:20].reshape(4, 5), START[20:])]


def flatten(tensors):
    return np.concatenate([tensor.data.ravel() for tensor in tensors])


def train(optimizer, tensors, steps):
    for step in steps:
        gradient = gradient_at(flatten(tensors), step)
        tensors[0].grad, tensors[1].grad = Tensor(gradient[:20].reshape(4, 5)), Tensor(gradient[20:])
        optimizer.step()
    return flatten(tensors)


def flat_optimizer(name, options, **penalties):
    options = {key: value for key, value in options.items() if key != "lr"}
    options |= dict(zip(("beta1", "beta2"), options.pop("betas", ()), strict=False))
    rule = make_rule(
        name + ":" + ",".join(f"{key}={value}" for key, value in options.items()), momentum=0 if name == "SGD" else None
    )
    return FlatOptimizer(START.astype(np.float32), rule, Penalties(**penalties))


def update(optimizer, rate, gradient):
    optimizer.begin(rate, gradient)
    Program(optimizer.calls(gradient, 0, optimizer.weights.size))()
    return optimizer.finish()


def train_flat(optimizer, rate, steps):
    for step in steps:
        assert update(optimizer, rate, gradient_at(optimizer.weights, step))
    return optimizer.weights


@pytest.mark.parametrize(("name", "options"), CASES)
def test_an_optimizer_follows_pytorch_for_100_steps(torch, name, options):
    expected, rate = pytorch_run(torch, name, options)
    for dtype, tolerance in (np.float64, 1e-12), (np.float32, 2e-5):
        tensors = parameters(dtype)
        found = train(getattr(optim, name)(tensors, **options), tensors, range(100))
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    np.testing.assert_allclose(train_flat(flat_optimizer(name, options), rate, range(100)), expected, atol=2e-5)


@pytest.mark.parametrize(
    "penalties", [{"l1": 0.1}, {"l2": 2.0}, {"clip_norm": 7}, {"l1": 0.1, "l2": 2, "clip_norm": 7}]
)
def test_penalties_and_clipping_follow_pytorch(torch, penalties):
    options = {"lr": 0.01, "momentum": 0.5, "weight_decay": 0.1}
    expected, rate = pytorch_run(torch, "SGD", options, **penalties)
    tensors = parameters()
    np.testing.assert_allclose(train(optim.SGD(tensors, **options, **penalties), tensors, range(100)), expected)
    found = train_flat(flat_optimizer("SGD", options, **penalties), rate, range(100))
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("weights", "penalties", "pull"),
    [([3, -4], {"l1": 1}, [1, -1]), ([3, -4], {"l2": 1}, [0.6, -0.8]), ([0, 0], {"l1": 1, "l2": 1}, [0, 0])],
)
def test_a_penalty_pulls_along_its_gradient(weights, penalties, pull):
    optimizer = FlatOptimizer(np.array(weights, np.float32), make_rule("sgd:momentum=0"), Penalties(**penalties))
    assert update(optimizer, 1.0, np.zeros(2, np.float32))
    np.testing.assert_allclose(weights - optimizer.weights, pull, atol=1e-6)


def test_clipping_tames_a_gradient_whose_square_overflows():
    optimizer = FlatOptimizer(np.zeros(2, np.float32), make_rule("sgd:momentum=0"), Penalties(clip_norm=5))
    assert update(optimizer, 1.0, np.array([3e30, 4e30], np.float32))
    np.testing.assert_allclose(optimizer.weights, [-3, -4], rtol=1e-6)


def test_rmsprop_starts_from_its_initial_accumulator():
    optimizer = FlatOptimizer(np.zeros(1, np.float32), make_rule("rmsprop:alpha=0.75,initial_accumulator_value=4"))
    update(optimizer, 1.0, np.array([2.0], np.float32))  # 0.75·4 + 0.25·2² = 4
    assert optimizer.weights[0] == pytest.approx(-1)


@pytest.mark.parametrize(("name", "options"), CASES)
def test_a_resumed_optimizer_goes_on_bit_for_bit(name, options):
    tensors, extras = parameters(), {"schedule": "cosine:steps=30", "warmup": 3, "clip_norm": 5.0}
    first = getattr(optim, name)(tensors, **options, **extras)
    train(first, tensors, range(7))
    saved, copies = first.state_dict(), [Tensor(tensor.data.copy(), requires_grad=True) for tensor in tensors]
    expected = train(first, tensors, range(7, 20))
    second = getattr(optim, name)(copies)
    second.load_state_dict(pickle.loads(pickle.dumps(saved)))
    assert train(second, copies, range(7, 20)).tobytes() == expected.tobytes()

    first, second = flat_optimizer(name, options), flat_optimizer(name, options)
    second.weights[:] = train_flat(first, 0.01, range(7))
    second.count = first.count
    for slot, values in second.state.items():
        values[:] = first.state[slot]
    assert train_flat(second, 0.01, range(7, 20)).tobytes() == train_flat(first, 0.01, range(7, 20)).tobytes()


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])  # the last overflows Adam's running square, and no weight
@pytest.mark.parametrize("place", [3, SIZE - 1])
def test_an_update_that_is_not_finite_in_one_chunk_fails(bad, place):
    optimizer = flat_optimizer("Adam", {})
    train_flat(optimizer, 0.01, range(3))
    gradient = gradient_at(optimizer.weights, 3)
    gradient[place] = bad
    optimizer.begin(0.01, gradient)
    Program([*optimizer.calls(gradient, 0, 32), *optimizer.calls(gradient, 32, SIZE)])()
    assert not optimizer.finish()
    assert optimizer.count == 3


def test_running_values_die_away_to_zero_and_not_to_denormals():
    optimizer = flat_optimizer("SGD", {"momentum": 0.9})
    update(optimizer, 0.1, np.full(SIZE, 1e-37, np.float32))
    for _ in range(25):
        update(optimizer, 0.1, np.zeros(SIZE, np.float32))
    assert not optimizer.state["momentum_buffer"].any()


def test_the_kernel_is_not_given_a_gradient_of_another_size():
    with pytest.raises(ShapeError):
        update(flat_optimizer("SGD", {}), 0.1, np.zeros(SIZE - 1, np.float32))


def test_groups_have_their_own_rates_and_a_parameter_without_a_gradient_stays():
    a, b, c = (Tensor(np.zeros(1), requires_grad=True) for _ in range(3))
    optimizer = optim.SGD([{"params": [a, c]}, {"params": b, "lr": 10.0}], lr=1.0)
    optimizer.param_groups[0]["lr"] = 2.0
    (a + b).sum().backward()
    optimizer.step()
    assert flatten([a, b, c]).tolist() == [-2, -10, 0]
    optimizer.zero_grad()
    assert a.grad is None


def test_an_option_behind_the_name_beats_the_flag():
    assert make_rule("sgd:momentum=0.5", momentum=0.9).momentum == 0.5
    assert make_rule("adamw", momentum=0.9, weight_decay=None).weight_decay == 0.01


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_rule("lion"), "sgd, adam, adamw, muon, adagrad, adadelta, rmsprop"),
        (lambda: make_rule("adam:beta=1"), "beta1, beta2, eps"),
        (lambda: make_rule("adam:beta2=1"), "beta2 must be at least 0 and below 1"),
        (lambda: make_rule("sgd:nesterov,momentum=0"), "needs a momentum"),
        (lambda: optim.Adam(parameters(), rho=0.5), "no option 'rho'; choose from lr, "),
        (lambda: optim.Adam(parameters(), betas=(0.9, 1.5)), "beta2"),
        (lambda: optim.Adam(parameters(), lr=-1), "learning rate"),
        (lambda: optim.Adam(parameters(), l1=-1), "l1"),
        (lambda: optim.Adam([]), "one or more tensors"),
        (lambda: optim.Adam(parameters()[:1] * 2), "each of them once"),
    ],
)
def test_a_bad_setting_is_refused_with_the_valid_ones(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_another_optimizers_or_models_state_is_refused():
    tensors = parameters()
    optimizer = optim.Adam(tensors)
    train(optimizer, tensors, range(1))
    for other, message in (
        (optim.SGD(tensors), "state of Adam"),
        (optim.Adam(tensors[:1]), "parameters"),
        (optim.Adam(tensors[::-1]), "shape"),
    ):
        with pytest.raises(StateError, match=message):
            other.load_state_dict(optimizer.state_dict())
