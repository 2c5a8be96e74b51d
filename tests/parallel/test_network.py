import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.datasets import prepare
from tensorlite.nn import functional as F
from tensorlite.parallel.network import Network
from tests import twins


def shard_gradient(network, inputs, targets, **weights):
    gradient = np.full_like(network.parameters, np.nan)
    report = network.gradient(0, inputs, targets, gradient, key=7, first_row=3, **weights)
    loss, correct, buffers = report[0], round(report[1] * len(inputs)), report[network.new_buffers]
    return loss, correct, network.parameter_views(gradient), network.buffer_views(buffers)


def batch(count, shape=(1, 28, 28)):
    """Images with a blank background, on which pooling ties."""
    generator = np.random.default_rng(0)
    images = generator.integers(256, size=(count, *shape), dtype=np.uint8)
    images[..., :9] = 0
    return images, generator.integers(26, size=count)


def test_the_best_models_twin_is_the_same_function():
    model, twin = nn.build_model("best", (1, 28, 28), 26, True).eval(), twins.best(nn).eval()
    twin.load_state_dict(dict(zip(twin.state_dict(), model.state_dict().values(), strict=True)))
    inputs = prepare(batch(2)[0])
    np.testing.assert_array_equal(twin(inputs).numpy(), model(inputs).numpy())


@pytest.mark.parametrize("name", twins.NETWORKS)
def test_every_benchmarked_network_has_pytorchs_gradients(torch, name):
    tl.manual_seed(0)
    build = (lambda nn: twins.best(nn, dropout=0)) if name == "best" else twins.NETWORKS[name]
    model = build(nn)
    twin = twins.copy_weights(model, build(torch.nn)).double()
    images, labels = batch(5, twins.image_shape(name))
    network, inputs = Network(model), prepare(images)
    loss, correct, gradients, buffers = shard_gradient(network, inputs, labels)
    logits = twin(torch.tensor(inputs).double())
    wanted = torch.nn.functional.cross_entropy(logits, torch.tensor(labels))
    wanted.backward()
    assert (loss, correct) == (pytest.approx(wanted.item(), rel=1e-5), (logits.argmax(1).numpy() == labels).sum())
    for key, parameter in twin.named_parameters():
        np.testing.assert_allclose(gradients[key], parameter.grad, atol=1e-4 * parameter.grad.abs().max().item())
    for key, buffer in buffers.items():
        np.testing.assert_allclose(buffer, twin.state_dict()[key], atol=1e-6)
    twins.copy_weights(model, twin).eval()
    np.testing.assert_allclose(network.forward(0, inputs), twin(torch.tensor(inputs).double()).detach(), atol=1e-5)


@pytest.mark.parametrize("path", ["eager", "plan"])
@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
def test_twenty_steps_of_the_letter_model_match_pytorchs(torch, tmp_path, optimizer, path):
    tl.manual_seed(0)
    model = nn.build_model("letters", (1, 28, 28), 26, False)
    twin = twins.copy_weights(model, twins.letters(torch.nn))
    start = {name: np.array(value) for name, value in model.state_dict().items()}
    (images, labels), settings = batch(8), {"lr": 0.01, "momentum": 0.9} if optimizer == "SGD" else {"lr": 0.001}
    labels[0] = 25

    def train(module, optim, loss, inputs, targets):
        steps = getattr(optim, optimizer)(module.parameters(), **settings)
        for _ in range(20):
            steps.zero_grad()
            loss(module(inputs), targets).backward()
            steps.step()

    train(twin, torch.optim, torch.nn.functional.cross_entropy, torch.tensor(prepare(images)), torch.tensor(labels))
    if path == "eager":
        train(model, tl.optim, F.cross_entropy, prepare(images), labels)
    else:  # the batch is the whole data set, so shuffling changes nothing
        data = (images, labels), (images, labels)
        tl.fit(
            model,
            data,
            optimizer=optimizer,
            steps=20,
            normalise="each",
            batch_size=8,
            shards=3,
            out=tmp_path,
            quiet=True,
            **settings,
        )
    for name, value in model.state_dict().items():
        moved = twin.state_dict()[name].numpy() - start[name]
        assert np.linalg.norm(np.asarray(value) - start[name] - moved) < 2e-3 * np.linalg.norm(moved), name


class Small(nn.Module):
    def __init__(self, peeks=False):
        tl.manual_seed(0)
        self.peeks, self.unused = peeks, nn.Linear(2, 2)
        self.body = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.5), nn.Tanh(), nn.Linear(6, 3))

    def forward(self, x):
        return self.body(x * 1 if self.peeks and x.sum().item() < 1e9 else x)


INPUTS, TARGETS = np.random.default_rng(0).standard_normal((70, 4), np.float32), np.arange(70) % 3


def test_a_model_that_reads_a_value_trains_eagerly_with_the_same_result_and_one_notice():
    notices = []
    planned, eager = Network(Small()), Network(Small(peeks=True), notify=notices.append)
    other = {"parameters": planned.parameters * 2, "buffers": planned.buffers + 1}
    found, wanted = (shard_gradient(network, INPUTS, TARGETS, **other) for network in (eager, planned))
    assert found[:2] == pytest.approx(wanted[:2])
    for name, value in (found[2] | found[3]).items():
        np.testing.assert_allclose(value, (wanted[2] | wanted[3])[name], atol=1e-6)
    assert not wanted[2]["unused.weight"].any()
    np.testing.assert_allclose(eager.forward(0, INPUTS, **other), planned.forward(0, INPUTS, **other), atol=1e-5)
    assert np.array_equal(eager.parameters, planned.parameters)
    assert len(notices) == 1


def test_frozen_layers_are_left_out_of_the_vector_and_an_unknown_one_is_refused():
    whole, part = Network(Small()), Network(Small(), frozen=["body.0", "unused"])
    gradients = shard_gradient(part, INPUTS, TARGETS)[2]
    assert list(gradients) == ["body.1.weight", "body.1.bias", "body.4.weight", "body.4.bias"]
    assert all(np.array_equal(gradients[name], shard_gradient(whole, INPUTS, TARGETS)[2][name]) for name in gradients)
    with pytest.raises(tl.TensorliteError, match=r"no layer called 'bod'.*body\.0"):
        Network(Small(), frozen=["bod"])


def test_a_row_of_the_wrong_size_never_reaches_a_kernel():
    network = Network(Small())
    with pytest.raises(TypeError, match="float32 vector"):
        network.gradient(0, INPUTS, TARGETS, np.zeros(3, np.float32), key=0, first_row=0)
