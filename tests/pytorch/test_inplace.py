"""Random programs of views, changes in place and reads give PyTorch's values and gradients, however they are run."""

import copy
import gc
import random
import weakref

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import UsageError
from tensorlite.nn import functional as F

VIEWS = [
    "{x}[1:]", "{x}[0]", "{x}[..., ::2]", "{x}[None]", "{x}.transpose(0, -1)", "{x}.flatten()", "{x}.detach()",
    "{x}.reshape(-1, 1)", "{x}.contiguous()", "{x}.chunk(2, -1)[0]", "{x}.squeeze()", "{x}.data", "{x}.float()",
]  # fmt: skip
RESULTS = ["{x} * 1.5", "{x}.sin()", "{x}.clone()", "{x} * {y}.mean()", "{x}[[0, 0]]", "{x} + w.sum()"]
CHANGES = [
    "{x} += 1", "{x} *= {y}.mean()", "{x} -= w[0, 0]", "{x}.tanh_()", "F.relu({x}, inplace=True)", "{x}[0] = 2",
    "{x}[-1] = {y}.sum()", "{x}[..., 0] *= w[1, 1]", "{x}.masked_fill_({x} > 0.5, -1)", "{x}.fill_(0.25)",
    "{x}.copy_({x}.cos())", "{x}[[0]] += 3", "with torch.no_grad(): {x} /= 2", "{x}.unsqueeze_(0)",
]  # fmt: skip
START = {"a": "x * 1", "b": "torch.ones(3, 4)", "c": "w * 2"}


def first_tensors(library):
    draws = np.random.default_rng(0)
    x, w = (library.tensor(draws.normal(size=(3, 4)).astype(np.float32)) for _ in range(2))
    return x, w.requires_grad_()


def run(lines, library, x, w):
    scope = {"torch": library, "F": library.nn.functional, "x": x, "w": w}
    exec("\n".join(lines), scope)
    return [value for name, value in scope.items() if name in START or name.startswith("v")]


def outcome(results, w):
    total = sum((y * y * (at + 1)).sum() for at, y in enumerate(results))
    if total.requires_grad:
        total.backward()
    return [y.detach().numpy().copy() for y in results], np.zeros((3, 4)) if w.grad is None else w.grad.numpy().copy()


def program(seed, torch):
    """Lines that PyTorch takes, backward included; and what it gives."""
    draws, names, lines = random.Random(seed), list(START), [f"{name} = {start}" for name, start in START.items()]
    expected = None
    while len(lines) < 14:
        x, y, kind = draws.choice(names), draws.choice(names), draws.choice([VIEWS, VIEWS, RESULTS, CHANGES, CHANGES])
        line = (f"v{len(lines)} = " * (kind is not CHANGES) + draws.choice(kind)).format(x=x, y=y)
        try:
            for spelling in ".detach()", ".data":  # through the second, PyTorch would let a gradient be corrupted
                given = first_tensors(torch)
                found = outcome(
                    run([one.replace(".data", spelling) for one in (*lines, line)], torch, *given), given[1]
                )
        except (RuntimeError, IndexError):
            continue
        names += [f"v{len(lines)}"] * (kind is not CHANGES)
        lines, expected = [*lines, line], found
    return lines, expected


def assert_same(found, expected, lines):
    for ours, theirs in zip([*found[0], found[1]], [*expected[0], expected[1]], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, err_msg="\n".join(lines))


@pytest.mark.parametrize("way", ["eager", "recorded", "captured"])
def test_random_programs(torch, way):
    for seed in range(PROGRAMS := 150):
        lines, expected = program(seed + PROGRAMS * len(way), torch)
        x, w = first_tensors(tl)
        try:
            if way == "captured":
                results = tl.capture(lambda x, lines=lines, w=w: run(lines, tl, x, w), x, parameters=[w])(x, w)
            elif way == "recorded":
                with tl.record():
                    results = run(lines, tl, x, w)
            else:
                results = run(lines, tl, x, w)
            found = outcome(results, w)
        except Exception as error:
            raise AssertionError("\n".join(lines)) from error
        assert_same(found, expected, lines)


@pytest.mark.filterwarnings("ignore:.*in NumPy")
@pytest.mark.parametrize("seed", range(6))
def test_random_programs_on_kernels(torch, seed):
    lines, expected = program(seed, torch)
    x, w = first_tensors(tl)
    assert_same(outcome(tl.compile(lambda x: run(lines, tl, x, w))(x), w), expected, lines)


def test_a_view_follows_a_change_whatever_layout_a_kernel_chose():
    with tl.no_grad():
        maps = nn.Conv2d(2, 8, 1)(tl.ones(4, 2, 64, 64))
        rows, pixels = maps.view(4, -1), maps.permute(0, 2, 3, 1).reshape(-1, 8)
        assert not np.shares_memory(rows.numpy(), maps.numpy())
        rows[1] = 5
        maps[2] += 100
    assert (maps[1] == 5).all() and (rows[2] > 50).all() and (pixels < 5).all()


def test_a_detached_tensor_does_not_keep_the_graph():
    hidden = (tl.ones(3, requires_grad=True) * 2).exp()
    watched, kept = weakref.ref(hidden.inputs[0]), [hidden[1:].detach(), hidden.data]
    del hidden
    gc.collect()
    assert watched() is None and kept[0].shape == (2,)


def test_a_view_that_is_kept_across_many_updates_keeps_no_past():
    weight = nn.Parameter(tl.ones(2, 2))
    column, optimizer = weight.t()[0], tl.optim.SGD([weight], lr=0.01)
    for _ in range(50):
        optimizer.zero_grad()
        column.sum().backward()
        optimizer.step()
    assert column.tolist() == pytest.approx([0.5, 0.5]) and column.earlier is None


def test_an_array_that_was_passed_for_a_tensor_is_never_changed():
    images = -np.ones((2, 3), np.float32)
    assert nn.Sequential(nn.Flatten(0), nn.ReLU(inplace=True))(images).tolist() == [0] * 6 and (images == -1).all()


def test_a_compiled_function_changes_its_argument_as_the_plain_one_does():
    def scaled(h, w):
        h[0] *= w
        return h.sum()

    w = tl.tensor(3.0, requires_grad=True)
    total = tl.compile(scaled)(h := tl.ones(2), w)
    (total + h[0]).backward()
    assert (h.tolist(), w.grad.item()) == ([3, 1], 2)


class Tracking(nn.Module):
    """It changes its argument, its buffers and its own results in place."""

    def __init__(self, reads):
        self.reads, self.layer = reads, nn.Linear(3, 2)
        self.register_buffer("calls", tl.tensor(0))
        self.register_buffer("seen", tl.zeros(2, 3))

    def forward(self, x):
        x *= 0.5
        if self.training:
            self.calls += 1
            self.seen.data[0].mul_(0.5).add_(x.mean(0))
        y = self.layer(x - self.seen[0])
        y[:, 0] += x[:, 0] if not self.reads or x.sum() < 1e9 else 0
        return F.leaky_relu(y, inplace=True)


@pytest.mark.parametrize("reads", [False, True])
def test_the_trainer_takes_the_steps_of_a_loop_that_changes_things_in_place(reads, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32), np.arange(12) % 2
    model = Tracking(reads)
    twin = copy.deepcopy(model)
    tl.fit(model, (x, y), steps=3, batch_size=12, lr=0.1, momentum=0, out=tmp_path, quiet=True)
    optimizer = tl.optim.SGD(twin.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(twin(x), y).backward()
        optimizer.step()
    tl.testing.assert_close(model.state_dict(), twin.state_dict())
    assert model.calls == 3


def test_the_trainer_refuses_parameters_that_share_memory(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight.data = model[0].weight.data.t()
    with pytest.raises(UsageError, match="share memory"):
        tl.fit(model, (np.eye(2), [0, 1]), steps=1, out=tmp_path, quiet=True)
