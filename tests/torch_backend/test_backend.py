"""`torch.compile(model, backend="tensorlite")` gives what PyTorch gives."""

import copy

import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from tensorlite.torch_backend import fallbacks, foreign  # noqa: E402


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    foreign._left.clear()
    torch.manual_seed(0)


class Of(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *given):
        return self.function(self, *given)


def agree(model, *batches, left=()):
    """A step of SGD on each batch; then the outputs, the gradients and the state must be PyTorch's."""
    twin = copy.deepcopy(model)
    ways = {model: torch.compile(model, backend="tensorlite"), twin: twin}
    for x in batches:
        found = []
        for own, call in ways.items():
            own.zero_grad()
            outputs = torch.utils._pytree.tree_leaves(call(given := x.clone()))
            if (loss := sum(y.float().sin().sum() for y in outputs)).requires_grad:
                loss.backward()
            found.append(([*outputs, given], [p.grad for p in own.parameters()], own.state_dict()))
            assert [y.stride() for y in outputs] == [y.stride() for y in found[0][0][:-1]]
            torch.optim.SGD(own.parameters(), 1e-3).step()
        torch.testing.assert_close(*found, rtol=1e-3, atol=2e-4)
    assert [line.partition(":")[0] for line in fallbacks()] == list(left), fallbacks()


def test_a_convolutional_network_trains_takes_a_short_batch_and_evaluates():
    body = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Hardswish(inplace=True), nn.MaxPool2d(2)
    model = nn.Sequential(*body, nn.Conv2d(8, 8, 3, groups=8), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d((2, 1)))
    agree(model, *(torch.randn(count, 3, 16, 16) for count in (4, 4, 3, 2)))
    assert model[1].num_batches_tracked == 4
    with torch.no_grad():
        agree(model.eval(), torch.randn(2, 3, 16, 16))


def test_a_language_model_with_tied_frozen_and_unused_weights_on_lengths_that_vary():
    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1))
        logits = self.out(self.layer(self.lstm(self.words(x))[0], mask, is_causal=True))
        return logits, F.cross_entropy(logits.flatten(0, 1), x.flatten(), ignore_index=1), logits[:, -1]

    model = Of(
        forward, words=nn.Embedding(9, 8, 0), lstm=nn.LSTM(8, 8, batch_first=True), out=nn.Linear(8, 9),
        layer=nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True), unused=nn.Linear(1, 1),
    )  # fmt: skip
    model.out.weight = model.words.weight
    model.layer.norm1.requires_grad_(False)
    agree(model, *(torch.randint(9, (2, length)) for length in (5, 7, 4)))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return -g


def in_place(self, x):
    x[0] += 1
    y = self.a(x)
    y[:, :2].mul_(2)
    return y.lgamma_(), x[1:]


def broken(self, x):
    y = self.a(x)
    with torch.no_grad():
        scale = y.abs().mean()
    return self.b(y / scale if y.sum() > 0 else y).t()


CASES = {
    "an op": (lambda self, x: self.b(torch.special.i0(self.a(x)).cummax(1).values),
              ["aten.special_i0.default", "aten.cummax.default"]),
    "a dtype": (lambda self, x: self.b(torch.fft.fft(self.a(x)).abs()), ["fft_fft", "abs"]),
    "a Function": (lambda self, x: self.b(Reversed.apply(self.a(x))), ["autograd_function_apply"]),
    "changes in place": (in_place, ["aten.lgamma_.default"]),
    "a graph break": (broken, []),
    "a choice": (lambda self, x: self.b((y := self.a(x)).where(x > 0, -y) + torch.where(x < 0, y, 2.0)), []),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_what_we_lack_runs_in_pytorch_and_the_rest_stays_ours(case):
    forward, left = CASES[case]
    agree(Of(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 2)), torch.randn(3, 4), torch.randn(3, 4), left=left)


def test_a_float_that_changes_is_followed():
    function = torch.compile(lambda x, scale: (x * scale).sum(), backend="tensorlite")
    assert [function(torch.ones(3), scale).item() for scale in (1.5, 2.5, 3.5)] == [4.5, 7.5, 10.5] and not fallbacks()


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.AlphaDropout()])  # the second is PyTorch's
def test_draws_follow_the_seed_and_the_backward_has_the_same_mask(layer):
    def run(seed):
        torch.manual_seed(seed)
        (y := model(x := torch.full((400,), 3.0, requires_grad=True))).sum().backward()
        assert torch.equal(y > 0, x.grad > 0) and 150 < (y > 0).sum() < 250
        return y.tolist()

    model = torch.compile(Of(lambda self, x: self.layer(x), layer=layer), backend="tensorlite")
    assert run(1) == run(1) != run(2)


def test_a_second_derivative_and_a_changed_weight_are_refused_and_a_second_backward_is_right():
    model, x = (
        torch.compile(Of(lambda self, x: self.a(x).tanh(), a=nn.Linear(2, 1)), backend="tensorlite"),
        torch.ones(2),
    )
    y = model(x.requires_grad_())
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(y, x, create_graph=True)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, retain_graph=True) for _ in range(2)))
    nn.init.ones_(model.a.weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
