import numpy as np

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F


def test_a_regression_model_predicts_its_numbers(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
    result = tl.fit(nn.Linear(3, 1), (inputs, inputs[:, :1]), loss=F.mse_loss, steps=1, out=tmp_path, quiet=True)
    weights = result.model.state_dict()
    predicted = tl.load(result.state, nn.Linear(3, 1)).predict(inputs)
    np.testing.assert_allclose(predicted, inputs @ weights["weight"].T + weights["bias"], atol=1e-5)
