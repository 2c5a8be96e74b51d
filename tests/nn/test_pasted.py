"""One source, run on both libraries: outputs, gradients and running statistics, eagerly and compiled."""

import re
from pathlib import Path

import numpy as np
import pytest

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore:.*in NumPy", "error:.*NumPy's meaning")
SOURCE = Path(__file__).with_name("torch_models.py").read_text(encoding="utf-8")


def run(source, library):
    source = re.sub(r"^import torch$", "import torch as torch", source, flags=re.MULTILINE)
    exec(
        re.sub(r"^(import|from) torch\b", rf"\1 {library}", source, flags=re.MULTILINE), found := {"__name__": "pasted"}
    )
    return found


def compare(torch, source, name, prepare):
    theirs, generator = run(source, "torch"), np.random.default_rng(0)
    torch.manual_seed(0)
    twin, model = theirs[name]().double(), run(source, "tensorlite")[name]().to("cpu").double()
    model.load_state_dict(twin.state_dict())
    arrays = [
        generator.integers(0, 11, s) if isinstance(s, list) else generator.normal(size=s)
        for s in theirs["EXAMPLES"][name]
    ]
    found, wanted = prepare(model)(*map(tl.from_numpy, arrays)), twin(*map(torch.from_numpy, arrays))
    cotangent = np.asarray(generator.normal(size=wanted.shape))
    found.backward(cotangent)
    wanted.backward(torch.from_numpy(cotangent))
    parameters, state = dict(model.named_parameters()), model.state_dict()
    by_name = dict(model._tensors())
    pairs = [
        (found, wanted),
        *((by_name[key].grad, p.grad) for key, p in twin.named_parameters() if p.grad is not None),
    ]
    pairs += [(tl.Tensor(state[key]), value) for key, value in twin.state_dict().items() if "num_batches" not in key]
    pairs.append(tuple(one.eval()(*map(lib.from_numpy, arrays)) for one, lib in ((model, tl), (twin, torch))))
    assert len(parameters) == len(list(twin.parameters()))
    for ours, other in pairs:
        np.testing.assert_allclose(ours.numpy(), other.detach().numpy(), rtol=1e-6, atol=1e-6, strict=True)


@pytest.mark.parametrize("prepare", [lambda model: model, tl.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", re.findall(r"^@takes.*\nclass (\w+)", SOURCE, re.MULTILINE))
def test_a_model_runs_with_only_its_imports_changed(name, prepare, torch):
    compare(torch, SOURCE, name, prepare)


@pytest.mark.parametrize(
    ("layer", "call"),
    [
        ("RNN(4, 3, 2, 'relu', bidirectional=True)", "layer(x)[0]"),
        ("LSTM(4, 3, batch_first=True, bidirectional=True, bias=False)", "torch.cat(layer(x)[1])"),
        ("LSTMCell(4, 4)", "layer(x[0], layer(x[1]))[1]"),
        ("GRUCell(4, 4)", "layer(x[0], x[1])"),
        ("RNNCell(4, 2)", "layer(x[0, 0])"),
        ("Conv1d(3, 2, 2, padding='same', padding_mode='reflect')", "layer(x)"),
        ("Conv2d(2, 2, 3, padding=(1, 2), padding_mode='circular')", "layer(x)"),
        ("AvgPool2d(3, 2, 1, True, count_include_pad=False)", "layer(x) * self.gain"),
        ("utils.weight_norm(torch.nn.Conv1d(3, 2, 2))", "layer(x)"),
        ("ConvTranspose1d(3, 2, 3, 2, 1, 1)", "layer(x)"),
        ("MultiheadAttention(4, 2, kdim=2, vdim=3)", "layer(x, x[..., :2], x[..., 1:], average_attn_weights=False)[1]"),
        ("MultiheadAttention(4, 2)", "layer(x[0], x[1], x[1], attn_mask=x[..., :3])[0]"),
        ("Transformer(4, 2, 1, 2, 8, 0.0, 'gelu', batch_first=True, norm_first=True)",
         "layer(x, x[:, :2], tgt_mask=layer.generate_square_subsequent_mask(2).double(), "
         "src_key_padding_mask=torch.eye(2, 3).bool(), memory_key_padding_mask=torch.eye(2, 3).bool())"),
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore::FutureWarning")
def test_a_layer_takes_pytorchs_arguments(layer, call, torch):
    source = f"""import torch
EXAMPLES = {{"Net": [(2, 3, 4)]}}
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.gain = torch.nn.{layer}, torch.nn.Parameter(torch.ones(1))
    def forward(self, x):
        layer = self.layer
        return {call}"""
    compare(torch, source, "Net", lambda model: model)


LOOP = """
import torch
from torch.utils.data import DataLoader, TensorDataset

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
x = torch.linspace(-1, 1, 20).view(10, 2)
loader = DataLoader(TensorDataset(x, (x[:, 0] > 0).long()), batch_size=4, num_workers=0)
model = torch.nn.Linear(2, 2).to(device)
model.weight.data = torch.eye(2)
model.bias.data.fill_(0.1)
optimizer, seen = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9), [len(loader)]
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
for epoch in range(2):
    for inputs, labels in loader:
        optimizer.zero_grad(set_to_none=False)
        outputs = model(inputs.to(device))
        torch.nn.CrossEntropyLoss()(outputs, labels).backward()
        seen.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3).item())
        optimizer.step()
        seen.append(torch.max(outputs.data, dim=1)[1].eq(labels.view_as(labels)).sum().item())
    scheduler.step()
"""


def test_a_tutorials_loop_gives_pytorchs_numbers(torch):
    assert run(LOOP, "tensorlite")["seen"] == pytest.approx(run(LOOP, "torch")["seen"], abs=1e-5)


def test_a_shuffled_pass_has_each_sample_once_with_its_own_fields():
    data = tl.utils.data
    parts = data.random_split([{"x": np.full(2, n), "y": n, "name": str(n)} for n in range(11)], [0.75, 0.25])
    batches = [batch for part in parts for batch in data.DataLoader(part, 2, shuffle=True)]
    assert list(map(len, parts)) == [9, 2] and sorted(n for batch in batches for n in batch["y"].tolist()) == [
        *range(11)
    ]
    assert all(b["x"][:, 1].tolist() == b["y"].tolist() == list(map(int, b["name"])) for b in batches)
    assert len(list(data.DataLoader(parts[0], 2, drop_last=True))) == 4


def test_a_model_that_draws_noise_trains_to_the_same_bits_on_any_threads():
    class Noisy(tl.nn.Linear):
        def forward(self, x):
            return super().forward(tl.randn_like(x).mul_(self.noise).add_(x).view(x.size(0), -1))

    data, weights = (np.random.default_rng(0).random((64, 1, 2, 2), np.float32), np.arange(64) % 2), []
    for threads, Noisy.noise in ((1, 1), (2, 1), (1, 0)):
        tl.manual_seed(0)
        tl.fit(model := Noisy(4, 2), (data, data), steps=2, threads=threads, quiet=True)
        weights.append(model.weight.tolist())
    assert weights[0] == weights[1] != weights[2]


def test_dropout2d_drops_whole_channels():
    tl.manual_seed(0)
    y = tl.nn.Dropout2d(0.5)(tl.ones(4, 8, 2, 2)).numpy()
    assert set(y.mean((2, 3)).ravel()) == {0, 2} and not y.std((2, 3)).any()
