"""The benchmarked networks, each written once for both tensorlite and PyTorch, whose layers share their names."""

from collections import OrderedDict

import numpy as np


def letters(nn):
    layers = OrderedDict()
    for i, (inputs, outputs) in enumerate([(1, 32), (32, 64), (64, 128)], 1):
        layers |= {f"c{i}": nn.Conv2d(inputs, outputs, 3), f"p{i}": nn.MaxPool2d(2, ceil_mode=True)}
    layers |= {"flat": nn.Flatten(), "fc1": nn.Linear(512, 64), "g1": nn.GELU(), "fc2": nn.Linear(64, 128)}
    return nn.Sequential(layers | {"g2": nn.GELU(), "fc3": nn.Linear(128, 26)})


def relu(nn):
    return nn.ReLU(inplace=True) if nn.__name__.startswith("torch") else nn.ReLU()


def lenet(nn):
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), relu(nn), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), relu(nn), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), relu(nn), nn.Linear(120, 84), relu(nn), nn.Linear(84, 26)),
    )


def normalised(nn, inputs, outputs, size=3, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def batch_norm(nn):
    return nn.Sequential(
        *(*normalised(nn, 1, 32), relu(nn), nn.MaxPool2d(2)),
        *(*normalised(nn, 32, 64), relu(nn), *normalised(nn, 64, 64), relu(nn), nn.MaxPool2d(2)),
        *(*normalised(nn, 64, 128), relu(nn), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1152, 256), relu(nn), nn.Linear(256, 26)),
    )


def residual(nn):
    class Block(nn.Module):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            first = normalised(nn, inputs, outputs, 3, stride)
            self.body, self.relu = nn.Sequential(*first, relu(nn), *normalised(nn, outputs, outputs)), relu(nn)
            self.shortcut = nn.Identity() if stride == 1 else nn.Sequential(*normalised(nn, inputs, outputs, 1, stride))

        def forward(self, x):
            return self.relu(self.body(x) + self.shortcut(x))

    blocks = Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2)
    return nn.Sequential(*normalised(nn, 3, 16), relu(nn), *blocks, nn.AvgPool2d(8), nn.Flatten(), nn.Linear(64, 26))


def mlp(nn):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 512), relu(nn), nn.Linear(512, 256), relu(nn), nn.Linear(256, 26))


def odd_sizes(nn):
    """5×5 filters, and channel counts that are no multiple of any vector's width."""
    return nn.Sequential(
        *(nn.Conv2d(1, 21, 5), relu(nn), nn.MaxPool2d(2), nn.Conv2d(21, 50, 5, padding=2), relu(nn)),
        *(nn.Conv2d(50, 37, 3), relu(nn), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(925, 100), relu(nn)),
        nn.Linear(100, 26),
    )


def best(nn, dropout=0.2):
    """As models/best.py."""

    def block(inputs, outputs, size=3, padding=1, pool=False):
        convolution = nn.Conv2d(inputs, outputs, size, padding=padding, bias=False)
        return convolution, *[nn.MaxPool2d(2)] * pool, nn.BatchNorm2d(outputs), relu(nn)

    return nn.Sequential(
        *(*block(1, 32, 5, 0, True), *block(32, 64), *block(64, 96, pool=True), *block(96, 128)),
        *(*block(128, 128, pool=True), nn.Flatten(), nn.Dropout(dropout), nn.Linear(1152, 256, bias=False)),
        *(nn.BatchNorm1d(256), relu(nn), nn.Linear(256, 26)),
    )


NETWORKS = {build.__name__: build for build in (letters, lenet, batch_norm, residual, mlp, odd_sizes, best)}


def image_shape(name):
    return (3, 32, 32) if name == "residual" else (1, 28, 28)


def copy_weights(model, twin):
    """From a tensorlite model into its PyTorch twin."""
    import torch

    twin.load_state_dict({name: torch.tensor(np.array(value)) for name, value in model.state_dict().items()})
    return twin
