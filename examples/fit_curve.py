"""Fit a damped wave to noisy points, with nothing but `tl.value_and_grad`."""

import numpy as np

import tensorlite as tl

TRUTH = {"height": 2.0, "decay": 0.4, "frequency": 3.0}


def wave(p, time):
    return p["height"] * tl.exp(-p["decay"] * time) * tl.cos(p["frequency"] * time)


def main():
    time = np.linspace(0, 5, 200)
    measured = wave(TRUTH, time).numpy() + np.random.default_rng(0).normal(0, 0.05, time.shape)
    error_and_gradient = tl.value_and_grad(lambda p: tl.mean((wave(p, time) - measured) ** 2))

    guess = {"height": 1.0, "decay": 1.0, "frequency": 2.5}
    for step in range(301):
        error, gradient = error_and_gradient(guess)
        guess = {name: guess[name] - 0.3 * gradient[name] for name in guess}
        if step % 100 == 0:
            print(f"step {step:3}  error {error:.4f}  " + "  ".join(f"{name} {guess[name]:.2f}" for name in guess))
    return guess


if __name__ == "__main__":
    main()
