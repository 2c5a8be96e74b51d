import numpy as np
import pytest

import tensorlite as tl
from tests.autograd.op_table import CASES, Draw

# Means of nothing and 0 ** -1 warn in NumPy, and PyTorch has remarks on "same" padding.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")


def listed(outputs):
    return list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]


def assert_matches(ours, theirs, tolerance):
    ours, theirs = ours.numpy(), theirs.detach().numpy()
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def compare(name, seed, torch, prepare):
    draw = Draw(seed, (np.float32, np.float64)[seed % 2])
    function, twin, arrays = CASES[name](draw, torch)
    tolerance = 5e-5 if draw.dtype == np.float32 else 1e-11
    inputs = [tl.Tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    twin_inputs = [torch.tensor(array.copy(), requires_grad=array.dtype.kind == "f") for array in arrays]
    for ours, theirs in zip(listed(prepare(function, inputs)(*inputs)), listed(twin(*twin_inputs)), strict=True):
        assert_matches(ours, theirs, tolerance)
        cotangent = np.asarray(draw.generator.standard_normal(ours.shape), ours.dtype)
        if ours.requires_grad:
            ours.backward(cotangent)
        if theirs.requires_grad:  # each side by itself, so that an output which lost its history is found out
            theirs.backward(torch.tensor(cotangent), retain_graph=True)
    for ours, theirs in zip(inputs, twin_inputs, strict=True):
        if ours.grad is None:
            assert theirs.grad is None or not theirs.grad.any()
        else:
            assert_matches(ours.grad, torch.zeros_like(theirs) if theirs.grad is None else theirs.grad, tolerance)


def test_the_comparison_notices_a_detached_output(torch):
    with pytest.raises(AssertionError):
        compare("add", 0, torch, lambda function, inputs: lambda *xs: function(*xs).detach())


@pytest.mark.parametrize("name", CASES)
def test_an_op_matches_pytorch_in_value_shape_dtype_and_gradient(name, torch):
    for seed in range(24):
        compare(name, seed, torch, lambda function, inputs: function)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("boolean")])
def test_an_op_matches_pytorch_through_a_plan(name, torch):
    for seed in range(3):
        compare(name, seed, torch, lambda function, inputs: tl.compile(function))


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("boolean")])
def test_capture_foresees_the_shape_and_dtype_of_every_result(name):
    for seed in range(6):
        function, _, arrays = CASES[name](Draw(seed, (np.float32, np.float64)[seed % 2]), NoTwin())
        template = tl.capture(function, *arrays)
        with tl.record() as results:
            template(*arrays)
        assert [(y.shape, y.dtype) for y in results] == [template.specs[node.output] for node in template.nodes]


class NoTwin:
    """Stands in for PyTorch where only our half of a case is used."""

    def __getattr__(self, name):
        return self


@pytest.mark.parametrize("name", [name for name in CASES if name != "detach"])
def test_first_and_second_derivatives_match_finite_differences(name):
    for seed in range(2):
        function, _, arrays = CASES[name](Draw(seed, np.float64, smooth=True), NoTwin())
        # The sine gives linear ops a second derivative, which passes through their rules.
        assert tl.gradcheck(lambda *xs, f=function: [tl.sin(y * 0.5) for y in listed(f(*xs))], *arrays, order=2)
