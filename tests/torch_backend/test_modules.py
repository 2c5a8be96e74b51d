"""`tl.fit` and `--model FILE.py` on PyTorch's own modules."""

import copy

import pytest
import safetensors.numpy

import tensorlite as tl
from tensorlite.errors import UsageError
from tensorlite.store.state import load_state

torch = pytest.importorskip("torch")
nn = torch.nn

SOURCE = """
from torch import nn
def build(image_shape, classes, dropout):
    images = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU()
    return nn.Sequential(*images, nn.Flatten(), nn.Dropout(), nn.Linear(64, classes))
"""


def built(scope={}):  # noqa: B006
    exec(SOURCE, scope)
    torch.manual_seed(0)
    return scope["build"](None, 3, False), torch.randn(24, 1, 6, 6), torch.arange(24) % 3


def test_it_takes_the_steps_that_pytorch_takes(tmp_path):
    model, x, y = built()
    model[4].p, model[0].bias.requires_grad = 0.0, False
    twin, loss = copy.deepcopy(model), nn.CrossEntropyLoss(label_smoothing=0.1)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 24)
    result = tl.fit(model, loader, loss=loss, steps=3, lr=0.1, momentum=0, out=tmp_path, quiet=True)
    for _ in range(3):
        twin.zero_grad()
        loss(twin(x), y).backward()
        torch.optim.SGD(twin.parameters(), 0.1).step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert result.model is model and model.training
    torch.testing.assert_close(torch.tensor(tl.load(result.state, built()[0]).logits(x)), twin.eval()(x))


def test_a_resume_on_other_threads_is_exact_and_the_state_loads_into_pytorch(tmp_path):
    def fit(**settings):
        model, x, y = built()
        return tl.fit(model, (x, y), batch_size=12, adam=True, out=tmp_path, quiet=True, **settings)

    whole, resumed = fit(steps=4, threads=1), fit(steps=4, threads=2, resume=fit(steps=2).state)
    assert whole.checksum == resumed.checksum
    (fresh := built()[0]).load_state_dict(
        {name: torch.from_numpy(x) for name, x in load_state(whole.state).weights.items()}
    )
    torch.testing.assert_close(fresh.state_dict(), resumed.model.state_dict(), rtol=0, atol=0)


def test_a_models_file_may_return_one(tmp_path):
    (file := tmp_path / "model.py").write_text(SOURCE)
    images, labels = (built()[1] * 40 + 128).byte().numpy(), built()[2].numpy()
    result = tl.fit(file, (images, labels), steps=2, batch_size=12, out=tmp_path, quiet=True)
    assert "1.num_batches_tracked" in safetensors.numpy.load_file(result.state)
    assert len(tl.load(result.state, file).predict(images)) == 24


def test_a_backward_of_its_own_is_refused(tmp_path):
    class Doubled(torch.autograd.Function):
        forward, backward = staticmethod(lambda ctx, x: x + 0), staticmethod(lambda ctx, g: 2 * g)

    model, x, y = built()
    model.register_forward_hook(lambda module, inputs, outputs: Doubled.apply(outputs))
    with pytest.raises(UsageError, match=r"backward of its own, DoubledBackward.*torch\.compile"):
        tl.fit(model, (x, y), steps=1, batch_size=12, out=tmp_path, quiet=True)
