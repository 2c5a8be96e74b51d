"""Add an op of your own: solving a linear system. One declaration serves every order of gradient, and capture."""

import numpy as np

import tensorlite as tl

solve = tl.Op(
    "solve",
    np.linalg.solve,  # the forward, on arrays: y = a⁻¹ b
    lambda g, y, a, b: -solve(a.T, g) @ y.T,  # the gradient for a, on tensors, from the cotangent g and the result y
    lambda g, y, a, b: solve(a.T, g),  # and for b
    shape=lambda a, b: b,  # capture would otherwise try the forward on zeros, which are singular
)


def main():
    generator = np.random.default_rng(0)
    a, b = generator.standard_normal((3, 3)) + 3 * np.eye(3), generator.standard_normal((3, 2))
    print("first and second derivatives match finite differences:", tl.gradcheck(solve, a, b, order=2))

    gradient = tl.capture(tl.grad(lambda a, b: solve(a, b).sum()), a, b)
    print(gradient)
    return gradient


if __name__ == "__main__":
    main()
