import numpy as np

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F
from tensorlite.parallel.network import Network


def test_a_regression_model_predicts_its_numbers(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
    result = tl.fit(nn.Linear(3, 1), (inputs, inputs[:, :1]), loss=F.mse_loss, steps=1, out=tmp_path, quiet=True)
    weights = result.model.state_dict()
    predicted = tl.load(result.state, nn.Linear(3, 1)).predict(inputs)
    np.testing.assert_allclose(predicted, inputs @ weights["weight"].T + weights["bias"], atol=1e-5)


def test_a_predictor_packs_its_weights_once_and_still_follows_its_model(tmp_path, monkeypatch):
    def check():
        with tl.plain_numpy():
            np.testing.assert_allclose(predictor.logits(x), model(x).numpy(), atol=1e-5)

    x, packed, pack = np.random.default_rng(0).normal(size=(1, 8, 6, 6)).astype(np.float32), [], Network.frozen_frame
    monkeypatch.setattr(Network, "frozen_frame", lambda *given: packed.append(1) or pack(*given))
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.LeakyReLU(), nn.Flatten(), nn.Linear(128, 3))
    predictor = tl.load(tl.save(model, tmp_path / "model.safetensors"), model)
    assert np.array_equal(predictor.logits(x), predictor.logits(x)) and len(packed) == 1
    weights = model[0].weight.numpy()
    for change in (
        lambda: weights.fill(0.1),
        lambda: weights.fill(-0.2),
        lambda: model[1].running_mean.add_(1),
        lambda: setattr(model[2], "negative_slope", 0.5),
    ):
        change()
        check()
