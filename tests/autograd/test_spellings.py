"""PyTorch's and NumPy's spellings give their numbers, and changes in place never give a wrong gradient."""

import re
import warnings

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.errors import ShapeError, UsageError
from tensorlite.graph.context import shard_context
from tests.autograd.spelling_table import NUMPY, TORCH

GENERATOR = np.random.default_rng(3)
ARRAYS = GENERATOR.uniform(-2, 2, (2, 3, 4)), GENERATOR.uniform(-2, 2, (4, 4))


def function_of(text, library=tl):
    def function(x, m):
        names = {"x": x, "m": m, "torch": library, "F": library.nn.functional, "np": np}
        *statements, result = text.split("; ")
        exec("\n".join(statements), names)
        return eval(result, names)

    return function


def outcome(function, dtype=np.float64):
    inputs = [tl.Tensor(array.astype(dtype), True) for array in ARRAYS]
    if (y := function(*inputs)).requires_grad:
        y.backward(np.random.default_rng(0).normal(size=y.shape))
    return [y.numpy(), *(np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in inputs)]


@pytest.mark.parametrize("text", TORCH + NUMPY)
def test_an_expression_has_its_librarys_value_and_the_gradients_of_finite_differences(text, torch):
    wanted = function_of(text, torch)(*(map(torch.tensor, ARRAYS) if text in TORCH else ARRAYS))
    np.testing.assert_allclose(outcome(function_of(text))[0], np.asarray(wanted), atol=1e-7, strict=True)
    assert tl.gradcheck(function_of(text), *ARRAYS)


@pytest.mark.parametrize("text", TORCH + NUMPY)
def test_an_expression_reaches_kernels_unless_it_sorts_solves_or_assigns_by_an_array(text):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = outcome(tl.compile(function_of(text)), np.float32)
    assert bool(said) == bool(re.search(r"sort|solve|\[2, 0\]", text)), [str(one.message) for one in said]
    for ours, wanted in zip(found, outcome(function_of(text)), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize(
    "text",
    [
        "np.max(x, 1)",
        "np.var(x)",
        "x.max(axis=1)",
        "x.std(axis=0)",
        "x.var(1, ddof=0)",
        "np.dot(x, m)",
        "np.split(m, 2)[0]",
    ],
)
def test_numpys_own_spellings_keep_numpys_meaning(text):
    np.testing.assert_allclose(
        function_of(text)(*map(tl.tensor, ARRAYS)).numpy(), function_of(text)(*ARRAYS), strict=True
    )


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("x.add_(1)", UsageError, "no_grad"),
        ("x[0].zero_()", UsageError, "no_grad"),
        ("c = torch.ones(4); y = x * c; c[1:].zero_(); y.sum().backward()", UsageError, "changed in place"),
        ("y = x.exp(); y.detach().zero_(); y.sum().backward()", UsageError, "changed in place"),
        ("torch.compile(lambda v: v.mul_(2))(x)", UsageError, "no_grad"),
        ("torch.arange(3).mul_(0.5)", ShapeError, "cannot be changed in place"),
        ("x.to('cuda')", UsageError, "CPU"),
        ("torch.concatinate", AttributeError, "nearest: concatenate"),
        ("torch.nn.Conv3d", AttributeError, "nearest: Conv2d"),
        ("torch.multinomial(torch.tensor([1.0, 0.0]), 2)", UsageError, "2 or more above 0"),
    ],
)
def test_what_cannot_be_done_is_refused(text, error, message):
    with pytest.raises(error, match=message):
        function_of(text)(*(tl.Tensor(array.copy(), True) for array in ARRAYS))


@pytest.mark.filterwarnings("ignore:.*in NumPy")
def test_of_two_writes_to_one_place_only_the_last_gets_the_gradient():
    def written(values):
        y = tl.zeros(2)
        y[[1, 1]] = values
        return y.sum()

    assert tl.grad(written)(np.ones(2)).tolist() == tl.grad(tl.compile(written))(np.ones(2)).tolist() == [0, 1]


def test_size_is_still_a_plain_number():
    x = tl.ones(2, 3)
    assert (x.size, x.size(), x.size(-1), (x.numpy() / x.size).dtype) == (6, (2, 3), 3, np.float32)


def test_importing_everything_leaves_pythons_own_names():
    assert not {"all", "any", "bool", "float", "int", "round"} & set(tl.__all__) and tl.float == np.float32


def test_noise_in_a_shard_depends_on_the_row_alone():
    def drawn(first_row, rows):
        with shard_context([7, first_row]):
            return tl.randn(rows, 500).numpy()

    whole = drawn(0, 400)
    assert np.array_equal(whole[30:40], drawn(30, 10))
    assert (whole.mean(), whole.std(), (whole**4).mean()) == pytest.approx((0, 1, 3), abs=0.1)


@pytest.mark.filterwarnings("error")
def test_a_compiled_function_draws_anew_and_follows_the_seed():
    noisy = tl.compile(lambda x: x + tl.randn_like(x) + x.new_empty(3).uniform_() + tl.randint(5, (3,)))
    runs = []
    for _ in range(2):
        tl.manual_seed(1)
        runs.append([noisy(tl.zeros(3)).tolist() for _ in range(2)])
    assert runs[0] == runs[1] and runs[0][0] != runs[0][1]


@pytest.mark.parametrize("count", [1, 2])
def test_multinomial_follows_the_weights(count):
    tl.manual_seed(0)
    drawn = tl.multinomial(tl.tensor([0.0, 1, 3, 0]).repeat(4000, 1), count).numpy()
    assert np.bincount(drawn[:, 0], minlength=4) / 4000 == pytest.approx([0, 0.25, 0.75, 0], abs=0.02)
    assert set(drawn.ravel()) == {1, 2} and (np.diff(drawn) != 0).all()


@pytest.mark.parametrize("name", [name for name in nn.init.__all__ if re.search("normal|uniform|orthog", name)])
def test_first_weights_have_pytorchs_spread(name, torch):
    tl.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = (getattr(lib.nn.init, name)(lib.empty(90, 40, 3, 2)).numpy() for lib in (tl, torch))
    quantiles = [0.02, 0.3, 0.5, 0.9]
    assert np.quantile(ours, quantiles) == pytest.approx(np.quantile(theirs, quantiles), abs=0.08 * float(theirs.std()))
