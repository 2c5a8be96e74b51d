"""Random programs give the same when their ops are lazy as when each runs at once."""

import os
import random

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.autograd import lazy
from tensorlite.errors import UsageError
from tests.pytorch.test_inplace import CHANGES, RESULTS, VIEWS

COUNT = int(os.environ.get("TENSORLITE_TEST_GRAPHS", 8))
START = """
array = draws.normal(size=(3, 4)).astype(np.float32)
w, u = (torch.nn.Parameter(torch.tensor(draws.normal(size=(3, 4)).astype(np.float32))) for _ in range(2))
optimizer, shared, lent = torch.optim.SGD([w, u], 0.01, 0.5), torch.from_numpy(array), np.zeros(1)
a, b, c = shared * w, torch.ones(3, 4), u.tanh()
"""
MORE_RESULTS = [
    "{x} * shared.sum()", "{x}.tanh() * u[0, :1]", "F.dropout({x} * 1)", "{x} + torch.randn(())", "w.T", "u[1:]",
    "({x} * w.sum()).detach()", "torch.where({x} > 0, {x}, {x} * 0.1)", "(w @ u.T).softmax(1)", "shared[1:]",
    "quiet(lambda: {x} * u.mean())", "({x} * 2).detach().requires_grad_()", "{x} * rate()",
    "torch.autograd.grad({x}.square().sum(), w, create_graph=True, materialize_grads=True)[0]",
]  # fmt: skip
EVENTS = [
    "see({x})", "see({x}.sum() > 0)", "array[0] += 1", "shared[1] = 0.5", "lent = w.detach().numpy()", "lent *= 0.9",
    "{x}.sum().backward()", "({x}.sum() + {y}.square().mean()).backward(retain_graph=True)", "optimizer.step()",
    "optimizer.zero_grad()", "see(w.grad)", "{x}.register_hook(lambda g: g * 2)", "{x}.retain_grad()", "see({x}.grad)",
    "see(torch.autograd.grad({x}.sum(), {y}, retain_graph=True, allow_unused=True)[0])", "{x} = {y}",
    "{x} = {x}.sin()", "u.data.mul_(0.9)", "with torch.no_grad(): u -= 0.1", "torch.nn.utils.clip_grad_norm_(w, 1)",
]  # fmt: skip


def outcome(lines):
    """All that the program sees, and at the end all of its tensors and gradients."""

    def see(x):
        seen.append(None if x is None else np.array(x.tolist()))

    seen, rates = [], iter(np.linspace(1, 2, 99).tolist())
    tl.manual_seed(0)
    scope = {"torch": tl, "F": tl.nn.functional, "np": np, "draws": np.random.default_rng(0), "see": see}
    scope |= {"quiet": lambda function: tl.no_grad(function)(), "rate": rates.__next__}
    exec(START + "\n".join(lines), scope)
    for x in [value for value in scope.values() if isinstance(value, tl.Tensor)]:
        see(x)
        see(x.grad)
    return [*seen, scope["array"], scope["lent"]]


def program(seed):
    draws, names, lines, expected = random.Random(seed), ["a", "b", "c"], [], None
    while len(lines) < 18:
        kind = draws.choice([VIEWS, RESULTS, MORE_RESULTS, MORE_RESULTS, CHANGES, EVENTS, EVENTS, EVENTS])
        name = [] if kind in (CHANGES, EVENTS) else [f"v{len(lines)}"]
        line = " = ".join([*name, draws.choice(kind).format(x=draws.choice(names), y=draws.choice(names))])
        try:
            with tl.plain_numpy():
                expected = outcome([*lines, line])
        except (UsageError, IndexError):
            continue
        names, lines = names + name, [*lines, line]
    return lines, expected


def check(seed):
    lines, expected = program(seed)
    try:
        found = outcome(lines)
    except Exception as error:
        raise AssertionError("\n".join(lines)) from error
    for ours, plain in zip(found, expected, strict=True):
        assert (ours is None) == (plain is None), "\n".join(lines)
        if plain is not None:
            np.testing.assert_allclose(ours, plain, rtol=1e-3, atol=1e-4, err_msg="\n".join(lines))


@pytest.mark.parametrize("seed", range(COUNT))
def test_on_plans(seed):
    check(seed)


def test_in_numpy_as_when_graphs_keep_changing(monkeypatch):
    monkeypatch.setattr(lazy.credit, "allows", lambda steps, outputs: False)
    for seed in range(1000, 1000 + 8 * COUNT):
        check(seed)
