"""A habit from PyTorch or NumPy gives their number, an error or a warning."""

import threading

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn, optim
from tensorlite.errors import ShapeError, UsageError

pytestmark = pytest.mark.filterwarnings("error", "ignore:One op runs in NumPy")


def parameter(*values):
    return nn.Parameter(np.array(values, np.float32))


def test_momentum_written_by_hand_updates_in_place():
    start = np.zeros(1)
    weights, velocities = [parameter(1), tl.Tensor([1.0], True)], [tl.tensor(start), tl.tensor(start)]
    for _ in range(2):
        for p, v in zip(weights, velocities, strict=True):
            p.grad = None
            (p * p).sum().backward()
            with tl.no_grad():
                v *= 0.5
                v += p.grad
                p -= 0.25 * v
    assert [(p.item(), p.dtype) for p in weights] == [(0, np.float32), (0, np.float32)]  # 1 − 2/4 − (1 + 1)/4
    assert start.tolist() == [0]


def test_a_scaled_weight_stays_in_its_model():
    model = nn.Linear(2, 1)
    weight, before = model.weight, model.weight.numpy().copy()
    with tl.no_grad():
        model.weight *= 0.5
        with pytest.raises(ShapeError, match="cannot be changed in place"):
            model.weight += np.ones((3, 2))
    assert next(model.parameters()) is weight and np.array_equal(weight.numpy(), before / 2)


def test_an_update_that_would_be_lost_is_refused_or_warns():
    model = nn.Linear(2, 1)
    with pytest.raises(UsageError, match="no_grad"):
        for p in model.parameters():
            p -= 1
    with pytest.warns(UserWarning, match="Linear.weight is no longer a parameter"):
        model.weight = model.weight * 2


def by_optimizer(model):
    model.weight.grad = tl.Tensor(np.ones((1, 1), np.float32))
    optim.SGD([model.weight], lr=1).step()


def by_operator(model):
    with tl.no_grad():
        model.weight -= 1


@pytest.mark.parametrize("change", [by_optimizer, by_operator, lambda model: model.load_state_dict(model.state_dict())])
@pytest.mark.parametrize(
    "use", [lambda m, x: m(x), lambda m, x: x @ m.weight.detach().T, lambda m, x: tl.compile(m)(x)]
)
def test_a_backward_from_overwritten_weights_is_refused(use, change):
    model, x = nn.Linear(1, 1), tl.Tensor(np.ones((1, 1), np.float32), True)
    result = use(model, x)
    change(model)
    with pytest.raises(UsageError, match="changed in place"):
        result.backward()
    assert x.grad is None
    use(model, x).backward()
    assert x.grad.item() == model.weight.item()


def test_a_write_to_what_the_gradient_does_not_read_is_harmless():
    x, shift, later = parameter(3), parameter(1), parameter(1)
    partial = x * x + shift
    with tl.no_grad():
        shift += 1
        later += 1
    (partial * later).backward()
    assert (x.grad.item(), shift.grad.item(), later.grad.item()) == (12, 2, 10)


@pytest.mark.parametrize(
    "convert", [lambda t: np.array([t, t]), np.ones(2).dot, lambda t: np.sum([t, t]), lambda t: tl.Tensor([t, t])]
)
def test_a_conversion_that_drops_a_gradient_warns(convert):
    with pytest.warns(UserWarning, match="no gradient passes"):
        convert(parameter(1, 2))
    convert(parameter(1, 2).detach())
    with tl.no_grad():
        convert(parameter(1, 2))


def test_the_spread_of_a_constant_has_no_slope():
    gradient = tl.grad(lambda x: x.std(axis=1).sum())(np.array([[2.0, 2.0], [1.0, 3.0]]))
    assert gradient.tolist() == [[0, 0], [-0.5, 0.5]]


def test_a_group_can_maximize(torch):
    ends = []
    for make, optimizers in ((parameter, optim), (lambda x: torch.tensor([x], requires_grad=True), torch.optim)):
        up, down = make(1.0), make(1.0)
        optimizer = optimizers.Adam([{"params": [up], "maximize": True}, {"params": [down]}], 0.1, weight_decay=3)
        for _ in range(3):
            optimizer.zero_grad()
            (2 * up * up + down * down).sum().backward()
            optimizer.step()
        ends.append([up.item(), down.item()])
    assert ends[0] == pytest.approx(ends[1], abs=1e-5)


@pytest.mark.parametrize("key", ["weightdecay", "betas", "clip_norm"])
def test_a_groups_key_that_would_do_nothing_is_refused(key):
    with pytest.raises(UsageError, match=key):
        optim.SGD([{"params": [parameter(1)], key: 1}])
    optimizer = optim.SGD([{"params": [parameter(1)], "name": "head"}])
    optimizer.param_groups[0][key] = 1
    with pytest.raises(UsageError, match=key):
        optimizer.step()


def test_a_thread_keeps_its_seed_while_another_sets_one():
    tl.manual_seed(1)
    wanted = nn.Linear(2, 2).weight.tolist()
    tl.manual_seed(1)
    other = threading.Thread(target=tl.manual_seed, args=(2,))
    other.start()
    other.join()
    assert nn.Linear(2, 2).weight.tolist() == wanted


@pytest.mark.parametrize("number", [0.1, 3, np.float64(0.1)])
@pytest.mark.parametrize(
    "function",
    [lambda x, s: x * s, lambda x, s: (1 - s / 2) * x, lambda x, s: x**s, lambda x, s: x * tl.exp(s), tl.maximum],
)
def test_a_number_has_the_same_precision_when_compiled(function, number):
    found, wanted = (f(parameter(1, 2), number) for f in (tl.compile(function), function))
    assert found.dtype == wanted.dtype
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=1e-6)


@pytest.mark.parametrize("prepare", [lambda model: model, tl.compile])
def test_a_buffer_that_is_read_and_assigned_gives_eager_modes_numbers(prepare):
    class Doubling(nn.Module):
        def forward(self, x):
            before = x * self.gain
            self.gain = self.gain * 2
            return before + self.gain

    model, x = Doubling(), parameter(1)
    model.register_buffer("gain", np.array([3], np.float32))
    result = prepare(model)(x)
    result.backward()
    assert (result.item(), x.grad.item(), model.gain.item()) == (9, 3, 6)


@pytest.mark.parametrize("prepare", [lambda function: function, tl.compile])
def test_an_argument_can_be_scaled_without_a_warning_or_a_change(prepare):
    def halved(x):
        x /= 2
        return x.sum()

    x = np.ones(2, np.float32)
    assert tl.grad(prepare(halved))(x).tolist() == [0.5, 0.5] and x.tolist() == [1, 1]
