"""Lines that people write, run in both libraries: each gives the same `r`, dtypes included, or both refuse it."""

import copy
import io
import pickle
import warnings

import numpy as np
import pytest

import tensorlite as tl

SAME = r"""
r = torch.Tensor([1, 3]), torch.Tensor(np.arange(3)), torch.Tensor(2).shape, torch.Tensor().shape, torch.Tensor((2, 3))
r = [torch.Tensor(x.shape[1:]).shape, torch.LongTensor(x.size()).shape, x.new((1, 2)), x.shape.numel()]
r = bytes_ / 255, x * (x > 0).long(), y * 0.5, y / y.sum(), (x > 0) * 2, (x > 0) + 1.5, bytes_ * 2, bytes_.sum()
r = x * torch.tensor(2.0, dtype=torch.float64), x.double() * x, x * np.sqrt(2), x.sum() * x.double().sum(), y.int() + y[0]
r = y.sqrt(), y.exp(), y**0.5, 2**y, 2.0**y, y.sigmoid(), torch.where(x > 0, 1.0, 0), torch.cat([y, x[0]]), y.clamp(0.5)
r = torch.full((2,), 1), torch.full((2,), np.float64(1)), torch.tensor([np.float64(1)]), torch.tensor([x[0, 0], 1])
r = x.max(1), x.min(0, True), torch.max(x, -1, keepdims=True), x.max(x.flip(0)), x.median(0), x.median()
r = x.var(), x.std(0), x.std(False), z.var((0, 2), False, True), torch.std(x, 1, keepdim=True), x.var(correction=0)
r = x.transpose(0, 1), x.transpose(-1, -2), torch.split(z, 3, 2), torch.split(x, [1, 3]), x[0].dot(x[1])
r = torch.equal(x, x[None]), torch.equal(x, x + 0), x.equal(x * 2), x.eq(x[0])
r = F.softmax(x), F.softmax(z), F.log_softmax(z[None]), nn.LogSoftmax()(x[0])
r = z[1, :, y], z[0, ..., [1, 0]], z[y[:1], :, 2], z[0, None, :, z[0, 0] > 1], z[y[0], :, [0]], x[(y > 0).byte()]
z[1, :, [0, 2]] = x[:3, :2]; z[0, :, y] += 1; r = z
y[0] = -100; r = F.cross_entropy(x, y), F.nll_loss(x, y), nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]))(x, y)
r = F.mse_loss(x, x * 0, size_average=False), nn.L1Loss(reduce=False)(x, x * 2), F.mse_loss(x[0, :1], x[1, 0])
held = [x.clone()]; first = held[0]; first -= 1; first /= 2; r = held
a = np.zeros(2, "f"); t = torch.from_numpy(a); t += m.bias; r = a, t.requires_grad
t = x * 1; a = t.numpy(); t.mul_(2); a[0] = 0; r = a, t
h = m(x); kept = h.detach(); h *= 2; h.sum().backward(); r = kept, m.bias.grad
out = torch.zeros(4, 2); rows = [out[i] for i in range(4)]; rows[1].copy_(m(x[0])); r = out, rows, rows[0].is_leaf
mask = x > 0; same = mask; mask &= x < 1; mask ^= x < -1; r = same
m(x).sum().backward(); g = m.bias.grad; m(x).sum().backward(); r = g
m(x).sum().backward(); m.bias.data.add_(-0.5, m.bias.grad.data); r = m.bias, m.bias.data.requires_grad
loss = (m(x) ** 2).sum() * m.bias.sum(); m.bias.data.clamp_(0, 0.5); loss.backward(); r = m.bias.grad
m.weight.data = torch.ones(5, 3); m.bias.data = torch.zeros(5); r = m(x)
p = nn.Parameter(x); x.zero_(); r = p
h = x.clone(); nn.Dropout(1.0, inplace=True)(h); g = x.clone(); F.hardtanh(g[0], inplace=True); r = h, g
h = m(x); h.detach_(); v = x.view(4, 3).requires_grad_(); r = h.requires_grad, h.grad_fn is None, x.requires_grad
t = z[0].t(); c = t.contiguous(); f = t.reshape(-1); z.zero_(); r = c, f, t, t.is_contiguous(), c.is_contiguous()
r = torch.autograd.grad((m(x) ** 2).sum(), [m.weight, m.bias]), m.weight.grad
h = m(x); r = torch.autograd.grad([h.sum(), (h * h).sum()], [h, m.bias])
r = torch.autograd.grad(m.bias.sum(), m.parameters(), allow_unused=True)
(m(x) ** 3).sum().backward(create_graph=True); r = torch.autograd.grad(m.bias.grad.sum(), m.weight)
m(x).sum().backward(inputs=[m.bias]); r = m.weight.grad, m.bias.grad
m(x).backward(gradient=x[:, :2]); r = m.weight.grad
n = nn.BatchNorm1d(3); n(x); n.momentum = 1.0; n(x * 2); r = n.running_var.clone(); n.reset_parameters(); r = r, n.running_var
n = nn.LayerNorm(3); n.weight.data.zero_(); n.reset_parameters(); n.eps = 1.0; r = n(x)
c = nn.BCEWithLogitsLoss(); c.pos_weight = x[0].abs(); r = c(x, (x > 0).float())
r = list(nn.Sequential(m, nn.ReLU(), nn.Linear(2, 1))[1:].state_dict()), nn.LSTM(3, 2, dtype=torch.float64).weight_hh_l0.double().shape
r = nn.Conv2d(1, 1, 1, dtype=torch.float64, device="cpu").weight * 0, nn.Embedding.from_pretrained(x)(y)
twin = pickle.loads(pickle.dumps(nn.Sequential(m, nn.Tanh()))); twin[0].bias.data.zero_(); r = twin(x), m.bias
t = copy.deepcopy(m.state_dict()); t["bias"] += 1; r = t["bias"], m.bias, copy.deepcopy(m.bias).requires_grad
m.bias.note = 3; r = m.bias.note, f"{x[0, 0]:.1f} {y[1]}", 2 in y, range(y[1]), x.type(), y.type("torch.FloatTensor")
o = optim.Adam([{"params": m.parameters(), "lr_scale": 2, "counter": 0}]); m(x).sum().backward(); o.step(); r = m.bias
most = torch.zeros_like(x, memory_format=torch.preserve_format); torch.max(most, x, out=most); torch.exp(x, out=x); r = most, x
r = str(torch.device("cuda", 1)), torch.device("cuda:0").index, x.device == torch.device("cpu"), x.is_cuda, x.device.type
o = optim.SGD(m.parameters(), 0.1, 0.9, 0, 0.1); m(x).sum().backward(); o.step(); o.state[m.bias]["momentum_buffer"].zero_(); o.step(); r = m.bias
r = [len(batch) for batch in data.DataLoader(range(10), 4, drop_last=True)], list(data.DataLoader([np.ones(2)], None))
r = list(data.DataLoader(data.TensorDataset(x) + data.TensorDataset(z[0].t()), batch_sampler=[[0, 5], [-1]]))
r = [list(data.DistributedSampler(range(5), 2, rank, shuffle=False)) for rank in (0, 1)]
d = D.Categorical(logits=x); e = D.Categorical(x.abs()); r = d.log_prob(y), d.entropy(), e.log_prob(y[:2, None]), D.kl_divergence(d, e)
d = D.Normal(m.bias, x[:, :1].abs()); r = d.log_prob(x[:, 1:]), d.entropy(), d.cdf(x[0, 0]), d.sample((5,)).shape, d.rsample().requires_grad
d = D.Independent(D.Normal(x, 2), 1); r = d.log_prob(x * 2), d.event_shape, D.kl_divergence(d, D.Independent(D.Normal(x * 0, 1), 1))
d = D.Bernoulli(x.sigmoid()); r = d.log_prob((x > 0).float()), d.entropy(), d.logits, D.kl_divergence(d, D.Bernoulli(logits=-x))
d = D.Uniform(x - 1, 4); r = d.log_prob(x), d.entropy(), d.mean, d.stddev, d.cdf(x), D.kl_divergence(d, D.Uniform(-9, 9))
"""
REFUSED = """
F.scaled_dot_product_attention(x, x, x, attn_mask=torch.ones(4, 4).long())
nn.MultiheadAttention(3, 1)(x, x, x, key_padding_mask=y)
F.binary_cross_entropy(x.sigmoid(), (x > 0) * 255.0)
F.binary_cross_entropy(x * 9, x * 0)
optim.Adam([m.weight * 2])
m.bias += 1
m.weight[0].zero_()
y += 0.5
x[0] += x
x[0].expand(2, 3).add_(1)
x.gather(1, -y[:, None])
torch.dot(x, x.t())
x.to("cuda")
torch.zeros(1, device="cuda")
torch.autograd.grad(m.bias.sum(), m.weight)
loss = (m(x) ** 2).sum(); x += 1; loss.backward()
D.Normal(0, -1)
D.Categorical(x.abs()).log_prob(y + 5)
torch.testing.assert_close(x, x + 1e-4)
torch.testing.assert_close({"a": x}, {"a": x.double()})
"""


def run(library, line):
    m = library.nn.Linear(3, 2)
    m.load_state_dict({"weight": library.tensor([[1.0, -2, 3], [0, 1, 1]]), "bias": library.tensor([1.0, 2])})
    names = {"torch": library, "nn": library.nn, "F": library.nn.functional, "optim": library.optim, "m": m}
    names |= {"D": library.distributions, "data": library.utils.data, "np": np, "copy": copy, "pickle": pickle}
    names |= {
        "x": library.tensor(np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)),
        "y": library.tensor([1, 2, 0, 2]),
        "z": library.arange(24.0).reshape(2, 3, 4),
        "bytes_": library.tensor([3, 200], dtype=library.uint8),
    }
    with warnings.catch_warnings(action="error" if library is tl else "ignore"):
        exec(line, names)
    return flat(names.get("r"))


def flat(r):
    if isinstance(r, (tuple, list)):
        return [len(r), *(x for part in r for x in flat(part))]
    return [r.detach().numpy() if hasattr(r, "detach") else r]


@pytest.mark.parametrize("line", SAME.strip().splitlines())
def test_a_line_gives_what_it_gives_in_pytorch(line, torch):
    for ours, theirs in zip(run(tl, line), run(torch, line), strict=True):
        if isinstance(theirs, np.ndarray):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)
        else:
            assert ours == theirs


@pytest.mark.parametrize("line", REFUSED.strip().splitlines())
def test_a_mistake_is_refused_as_in_pytorch(line, torch):
    with pytest.raises((RuntimeError, ValueError, AssertionError)):
        run(torch, line)
    with pytest.raises(AssertionError if "assert_close" in line else tl.TensorliteError):
        run(tl, line)


@pytest.mark.parametrize(
    "write", ["s['bias'][0] = 1", "s['bias'] *= 2", "s['bias'].data.zero_()", "s['weight'].t()[0].add_(1)"]
)
def test_a_write_to_a_state_dict_names_the_cure(write):
    with pytest.raises(tl.TensorliteError, match="load_state_dict"):
        run(tl, f"s = m.state_dict(); {write}")


def test_a_state_dict_can_still_be_kept_converted_and_built_on(torch):
    model = tl.nn.Linear(2, 2)
    state, before = model.state_dict(), model.bias.tolist()
    model.bias.data = state["bias"]
    model.bias.data += 1
    np.savez(file := io.BytesIO(), **state)
    file.seek(0)
    assert np.load(file)["bias"].tolist() == torch.tensor(state["bias"]).tolist() == before != model.bias.tolist()


@pytest.mark.parametrize(
    "path",
    [
        "fft",
        "ones(1).svd",
        "nn.Conv3d",
        "optim.LBFGS",
        "distributions.Beta",
        "autograd.profiler",
        "nn.utils.rnn.pack_sequence",
    ],
)
def test_a_missing_name_says_where_pytorch_ends(path):
    with pytest.raises(AttributeError, match="for the rest, keep PyTorch"):
        eval(f"tl.{path}")
