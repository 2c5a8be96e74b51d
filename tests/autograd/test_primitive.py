"""One declaration gives an op all that the library's own have."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.autograd import primitive
from tensorlite.graph.capture import Tape
from tensorlite.graph.separable import Mixed, Rows, kinds
from tests.exchange.test_onnx import SHAPE, Apply, assert_agrees

P = np.array([0.2, 0.5, 0.9])


@pytest.fixture
def logit():
    yield primitive.Elementwise(
        "logit",
        lambda p: np.log(p / (1 - p)),
        lambda g, y, p: g / (p * (1 - p)),
        method="logit logit_",
        onnx=lambda w, p: w.add("Log", w.add("Div", p, w.add("Sub", 1, p))),
    )
    for name in ("logit", "logit_"):
        delattr(tl.Tensor, name)


def test_it_has_its_methods_and_their_gradients(logit):
    x = tl.tensor(P)
    assert x.logit_() is x and np.allclose(x.numpy(), np.log(P / (1 - P)))
    assert tl.gradcheck(lambda p: p.logit(), P, order=2)


def test_it_is_exported(logit, tmp_path):
    assert_agrees(Apply(lambda x: (x.sigmoid() / 2).logit()), tmp_path, SHAPE)


def test_a_batch_may_be_cut_through_it_but_not_through_a_users_op_of_that_name(logit):
    def kind(op):
        return kinds([Tape(op, np.ones((size, 3))) for size in (6, 10)], (6, 10))[0]

    assert kind(logit) == Rows() and isinstance(kind(tl.Op("logit", logit.forward, *logit.rules)), Mixed)
