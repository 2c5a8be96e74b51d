"""A Function of the user's gives PyTorch's gradients, eagerly and compiled."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.errors import UsageError


def outcome(library, prepare=lambda f: f):
    calls = []

    class Pair(library.autograd.Function):
        @staticmethod
        def forward(ctx, a, factor, b):
            ctx.positive, ctx.factor = a > 0, factor
            ctx.save_for_backward(a, b, grown := b.exp())
            return a * b * factor, a.argmax(), grown

        @staticmethod
        def backward(ctx, first, position, second):
            calls.append(ctx.needs_input_grad)
            a, b, grown = ctx.saved_tensors
            to_a = (first * b * ctx.factor).clamp(-3, 3)  # not linear, so one call must see all the cotangents
            to_a[~ctx.positive] = 0
            return to_a, None, (first * a * ctx.factor).sum(0) + second * grown

    def total(a, b):
        product, _, grown = Pair.apply(a, 2, b)
        return (product * product).sum() + grown.sum()

    a, b = library.tensor([[1.0, -2.0], [0.5, 0.1]], requires_grad=True), library.tensor([0.5, 2.0], requires_grad=True)
    first = library.autograd.grad(prepare(total)(a, b), [a, b], create_graph=prepare is not tl.compile)
    if prepare is tl.compile:
        return [x.tolist() for x in first]
    assert calls == [(True, False, True)]
    return [x.tolist() for x in (*first, *library.autograd.grad(first[1].sum(), [a, b]))]


@pytest.mark.parametrize("prepare", [lambda f: f, tl.compile])
def test_several_inputs_and_outputs(torch, prepare):
    for ours, theirs in zip(outcome(tl, prepare), outcome(torch), strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


class Reverse(tl.autograd.Function):
    @staticmethod
    def forward(x, strength):
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.strength = inputs[1]

    @staticmethod
    def backward(ctx, g):
        return g.neg_() * ctx.strength, None


@pytest.mark.parametrize("prepare", [lambda f: f, tl.compile])
def test_a_number_that_the_backward_reads_may_change(prepare):
    settings = {}
    function = prepare(lambda x: (Reverse.apply(x, settings["strength"]) + x).sum())
    for settings["strength"] in (3.0, 5.0):
        assert tl.grad(function)(tl.ones(2)).tolist() == [1 - settings["strength"]] * 2


def test_too_few_gradients_are_named():
    class Short(Reverse):
        backward = staticmethod(lambda ctx, g: g)

    with pytest.raises(UsageError, match="must return 2 gradients"):
        Short.apply(tl.ones(1, requires_grad=True), 1).backward()
