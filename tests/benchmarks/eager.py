"""The cost of an eager op on small arrays, forward and backward, beside HIPS autograd."""

from functools import partial

import numpy as np

import tensorlite as tl
from tests.benchmarks.timing import interleaved, seconds

DEPTH = 200
MATRIX = np.random.default_rng(0).uniform(-0.3, 0.3, (8, 8))
STEPS = {  # name: (ops in it, one step of a chain, written for either library)
    "add an array": (1, lambda xp, x: x + MATRIX),
    "multiply by a number": (1, lambda xp, x: x * 1.001),
    "multiply two variables": (2, lambda xp, x: xp.cos(x) * x),
    "tanh": (1, lambda xp, x: xp.tanh(x)),
    "matmul": (1, lambda xp, x: x @ MATRIX),
    "sum and broadcast": (2, lambda xp, x: MATRIX * xp.sum(x, axis=0)),
    "reshape": (2, lambda xp, x: xp.reshape(xp.reshape(x, (64,)), (8, 8))),
    "transpose": (1, lambda xp, x: x.T),
    "slice": (1, lambda xp, x: x[::-1]),
    "dense layer": (3, lambda xp, x: xp.tanh(x @ MATRIX + MATRIX[0])),
}


def chain(xp, step, x):
    for _ in range(DEPTH):
        x = step(xp, x)
    return xp.sum(x)


def run(rounds=31) -> None:
    import autograd
    import autograd.numpy as anp

    print(f"{'µs an op, 8×8 float64':26}{'tensorlite':>11}{'autograd':>10}{'cost ratio':>12}")
    for name, (count, step) in STEPS.items():
        gradients = {"ours": tl.grad(partial(chain, tl, step)), "theirs": autograd.grad(partial(chain, anp, step))}
        np.testing.assert_allclose(gradients["ours"](MATRIX), gradients["theirs"](MATRIX), rtol=1e-9)
        times = interleaved({who: partial(seconds, partial(f, MATRIX)) for who, f in gradients.items()}, rounds)
        ours, theirs = (times[who] / (DEPTH * count) * 1e6 for who in gradients)
        print(f"{name:26}{ours:11.1f}{theirs:10.1f}{ours / theirs:12.2f}")
