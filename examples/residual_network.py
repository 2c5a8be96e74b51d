"""Train a small residual network in a hand-written loop, at the trainer's speed, to tell which way stripes run.

This is a model file too: `tensorlite train --model examples/residual_network.py` trains it on letters.
"""

import numpy as np

import tensorlite as tl
from tensorlite import nn, optim
from tensorlite.nn import functional as F

DIRECTIONS = 4


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, x):
        return F.relu(x + self.body(x))


def build(image_shape, classes, dropout):
    return nn.Sequential(
        nn.Conv2d(image_shape[0], 16, 3, stride=2),
        Block(16),
        nn.Conv2d(16, 32, 3, stride=2),
        Block(32),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.2 if dropout else 0),
        nn.Linear(32, classes),
    )


def stripes(count, generator):
    """Noisy images (count, 1, 16, 16), and the direction of each one's stripes."""
    labels = generator.integers(DIRECTIONS, size=count)
    angle, (down, across) = labels.reshape(-1, 1, 1, 1) * np.pi / DIRECTIONS, np.indices((16, 16))
    images = np.sin(down * np.sin(angle) + across * np.cos(angle) + generator.uniform(0, 2 * np.pi, angle.shape))
    return (images + generator.normal(0, 1, images.shape)).astype(np.float32), labels


def main():
    tl.manual_seed(0)
    generator, model = np.random.default_rng(0), build((1, 16, 16), DIRECTIONS, dropout=True)
    print(model.summary(stripes(32, generator)[0]))
    optimizer = optim.Adam(model.parameters(), lr=0.003)
    batch_loss = tl.compile(lambda images, labels: F.cross_entropy(model(images), labels))  # or leave it eager

    for step in range(61):
        optimizer.zero_grad()
        loss = batch_loss(*stripes(32, generator))
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step:2}  loss {loss:.3f}")

    images, labels = stripes(200, generator)
    with tl.no_grad():
        accuracy = (model.eval()(images).argmax(1) == labels).mean().item()
    print(f"accuracy on new images: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
