"""Exported ops give NumPy's values on every kind of dtype, at the values where a naive formula does not."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F

pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from tensorlite.exchange.onnx import export_onnx  # noqa: E402

FLOATS = [0, -0.0, 1e-9, -1e-9, 0.1, -0.3, 0.5, 1, -1, 2.5, -7, 30, -30, 1e20, np.inf, -np.inf]
VALUES = {
    "bool": np.arange(16) % 3 == 0,
    "uint8": [0, 1, 2, 3, 5, 7, 16, 100, 127, 128, 129, 200, 254, 255, 9, 4],
    "int32": [0, 1, -1, 2, -2, 3, 7, -7, 255, 2**24, 2**24 + 1, 5, 2**31 - 1, -(2**30), 46341, 9],
    "int64": [0, 1, -1, 2, -2, 3, 7, -7, 255, 2**24, 2**24 + 1, 5, 2**31, -(2**31) - 5, 2**32 + 7, 2**40 + 1],
    "float32": FLOATS,
    "float64": FLOATS,
}
# `square` has the 16 values as 4×4; `a` and `b` have them as a column and a row, so that they meet in every pair.
ANY = """a + b; a * b; a / b; a // b; a % b; a < b; a != b; tl.maximum(a, b); tl.where(a > b, a, b); a**3; abs(a)
a.relu(); a.bool(); (a.clamp(0, 99).long() * 9).to(tl.uint8); (a.double() + 1e9) - 1e9; square.tril(); square @ square
square.sum(-1); square.mean(-1); square.amax(-1); square.amin(-2); square.cumsum(-1); square.argmax(-1)
square.argsort(-1); F.pad(square, (1, 2), value=1); F.linear(square, square[0]); square[:, [0, 3], [1, -1]]
square.scatter_add(-1, square.argsort(-1) // 2, square); square[:, :0].sum(1); square[:, :, :0] @ square[:, :0]
tl.cat([square[:, -9::-1], square], 1); square.mT @ square[0] / 4; square[0] @ square
(square.double().clamp(-9, 9).long() + 2**55).sum(-1)"""
SIGNED = "-a; a - b; a.sign(); a.floor(); a.round(); square.logsumexp(-1); tl.atan2(a, b); tl.hypot(a, b)"
REAL = """a.expm1(); a.log1p(); tl.logaddexp(a, b); a[..., None].logsumexp(-1); F.elu(a); F.silu(a.clamp(-5, 5))
a.clamp(-50, 50).cos(); a.clamp(-50, 50).tan(); a.atan(); F.gelu(a.clamp(-1, 5)); F.softplus(a.clamp(-5))
a.clamp(-50).sigmoid(); square.masked_fill(square == 1, float("nan")).amax(-1)
F.conv2d(square[:, None].clamp(-9, 9), square[:1, None, :2, :2].clamp(-9, 9))"""


class Expressions(nn.Module):
    def __init__(self, dtype):
        self.table = np.array([VALUES[dtype]], dtype)
        texts = {"b": [ANY], "u": [ANY], "i": [ANY, SIGNED], "f": [ANY, SIGNED, REAL]}[self.table.dtype.kind]
        self.texts = "; ".join(texts).replace("\n", "; ").split("; ")

    def results(self, images):
        values = tl.as_tensor(self.table)[(images[:, 0, 0, 0] > 9).long()]  # no constant, which a runtime would fold
        names = {"tl": tl, "F": F, "a": values[:, :, None], "b": values[:, None], "square": values.reshape(-1, 4, 4)}
        for text in self.texts:
            y = eval(text, names).reshape(len(images), -1)
            low_digits = [(y.long() % 1021).float()] if y.dtype.kind == "i" else []  # which float32 would round away
            yield tl.cat([y.float(), *low_digits], 1)

    def forward(self, images):
        return tl.cat(list(self.results(images)), 1)


@pytest.mark.parametrize("dtype", VALUES)
def test_onnxruntime_gives_numpys_values(dtype, tmp_path):
    model, images = Expressions(dtype), np.zeros((2, 1, 1, 1), np.float32)
    with np.errstate(all="ignore"):
        wanted = [y.numpy() for y in model.results(tl.Tensor(images))]
    export_onnx(model, tmp_path / "model.onnx", (1, 1, 1), ["a"])
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images})
    parts = np.split(found, np.cumsum([y.shape[1] for y in wanted])[:-1], 1)
    for text, part, y in zip(model.texts, parts, wanted, strict=True):
        np.testing.assert_allclose(part, y, rtol=1e-4, atol=1e-30, err_msg=text)
