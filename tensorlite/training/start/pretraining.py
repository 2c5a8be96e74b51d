"""Starting from a pretrained network: its weights are fetched, and a new last layer is fitted to its features."""

from dataclasses import replace
from typing import Any

import numpy as np

from tensorlite import nn
from tensorlite.cpu.runtime.pool import Pool
from tensorlite.datasets import epoch_order
from tensorlite.datasets.dataset import Notify
from tensorlite.errors import StateError, UsageError
from tensorlite.exchange.weights import open_state
from tensorlite.nn.model_files import Pretrained
from tensorlite.parallel.network import Network
from tensorlite.store.state import State
from tensorlite.training.kept_weights import start_from_weights
from tensorlite.training.start.examples import Examples, TrainingData
from tensorlite.training.start.resuming import Start

PIECE, BATCH, STEPS, RATE, PENALTY = 8, 512, 300, 0.01, 1.0


def start_from_pretrained(model: nn.Module, start: Start, data: TrainingData, pool: Pool, notify: Notify) -> None:
    assert start.pretrained
    if start.config.ensemble > 1:
        raise UsageError(f"the members of an --ensemble would all start as {start.config.model} does; leave it out")
    start_from_weights(model, start.state or fetch(start.pretrained, notify), data.classes, lambda _: None)
    fit_last_layer(model, replace(data.train, augmentation=None, transform=None), pool, notify)


def fetch(source: Pretrained, notify: Notify) -> State:
    """From Hugging Face's cache, or else from the hub."""
    import huggingface_hub  # late: it is slow to load

    if not isinstance(path := huggingface_hub.try_to_load_from_cache(source.repository, "model.safetensors"), str):
        notify(f"Fetching {source.repository} from the Hugging Face hub (once).")
        try:
            path = huggingface_hub.hf_hub_download(source.repository, "model.safetensors")
        except Exception as error:  # those of its HTTP client have no base in common with its own
            reason = str(error).strip().partition("\n")[0]
            raise StateError(
                f"cannot fetch {source.repository} ({reason}); get its model.safetensors in another way, and name that "
                "file as the state to start from"
            ) from None
    return open_state(path)


def fit_last_layer(model: Any, examples: Examples, pool: Pool, notify: Notify) -> None:
    """Logistic regression on features that are computed once. It runs on kernels, to be the same on every CPU."""
    notify(f"Fitting the last layer to the features of {len(examples):,} images.")
    network = Network(model, workers=pool.size, call=model.features)
    rows = np.resize(np.arange(len(examples)), (-(-len(examples) // PIECE), PIECE))  # one size needs one plan
    pieces = pool.map(
        lambda worker, piece: network.forward(worker, examples.take(piece)[0]), rows, "computing features"
    )
    features = np.concatenate(pieces)[: len(examples)]
    mean = features.mean(axis=0, dtype=np.float64)
    spread = np.sqrt(features.var(axis=0, dtype=np.float64).mean()) or 1
    last = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    weight, bias = _regress(((features - mean) / spread).astype(np.float32), examples.labels, last.out_features)
    last.load_state_dict({"weight": weight / spread, "bias": bias - (weight * mean).sum(axis=1) / spread})


def _regress(features: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Adam, with a rate that falls to 0, on the loss and a penalty that counts for less the more rows there are."""
    network = Network(nn.Linear(features.shape[1], classes))
    weights, count = network.parameters, len(features)
    weights[:] = 0
    gradient, mean, square = np.zeros((3, weights.size), np.float32)
    for step in range(STEPS):
        rows = epoch_order(count, 0, step)[:BATCH]
        network.gradient(0, features[rows], labels[rows], gradient, key=0, first_row=0)
        gradient += PENALTY / count * weights
        mean += 0.1 * (gradient - mean)
        square += max(0.01, 1 / (step + 1)) * (gradient * gradient - square)
        weights -= RATE * (1 - step / STEPS) * mean / (np.sqrt(square) + 1e-8)
    views = network.parameter_views(weights)
    return views["weight"], views["bias"]
