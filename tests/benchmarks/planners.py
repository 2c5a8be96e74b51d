"""The planners side by side: each one's arena and extra work on the zoo, and on networks with few places to cut.

It plans and runs nothing, so the figures do not depend on how busy the machine is.
"""

import numpy as np

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F
from tensorlite.parallel.network import Network
from tensorlite.recompute.simulator import simulate
from tests import zoo


def unet(widths=(16, 32, 64, 128, 256)):
    """Ronneberger et al. (2015), padded and with batch norm. Each level's skip passes over all the levels below."""

    def twice(given, made):
        return nn.Sequential(zoo.unit(nn, given, made), zoo.unit(nn, made, made))

    def forward(self, x):
        skip = self.down(x)
        return self.merge(tl.concatenate([skip, self.up(self.below(F.max_pool2d(skip, 2)))], 1))

    def level(given, width, *deeper):
        if not deeper:
            return twice(given, width)
        up, merge = nn.ConvTranspose2d(deeper[0], width, 2, 2), twice(2 * width, width)
        return zoo.module(nn, forward, down=twice(given, width), below=level(width, *deeper), up=up, merge=merge)

    return nn.Sequential(level(1, *widths), nn.Conv2d(widths[0], 1, 1))


def densenet(layers=12, growth=12):
    """DenseNet-40 (Huang et al., 2017). As in torchvision, each layer joins the list of all earlier ones' outputs."""

    def layer(given, made, size):
        return nn.Sequential(nn.BatchNorm2d(given), nn.ReLU(), nn.Conv2d(given, made, size, 1, size // 2, bias=False))

    def forward(self, x):
        features = [x]
        for one in self.layers:
            features.append(one(tl.concatenate(features, 1)))
        return tl.concatenate(features, 1)

    parts, width = [nn.Conv2d(1, 16, 3, padding=1)], 16
    for block in range(3):
        own = nn.Sequential(*(layer(width + growth * index, growth, 3) for index in range(layers)))
        parts.append(zoo.module(nn, forward, layers=own))
        width += growth * layers
        parts += [layer(width, width, 1), nn.AvgPool2d(2)] if block < 2 else [nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*parts, zoo.head(nn, width))


def outcome(model, policy, reconstructs=False, rows=64, side=28, budget=None):
    """The arena's bytes, and the extra work."""
    images = np.zeros((rows, 1, side, side), np.float32)
    network = Network(model, F.mse_loss if reconstructs else None, recompute=policy, memory_budget=budget)
    plan = network.plan(images, images if reconstructs else np.zeros(rows, np.int64))
    return plan.arena_bytes, simulate(plan.graph, plan.orders).extra_work


def compare(name, model, **options):
    found = {policy: outcome(model, policy, **options) for policy in ("none", "chen", "gt-time", "gt-memory")}
    cells = [f"{size / 1e6:.1f} MB, {work:.0%}" for size, work in found.values()]
    _, work = outcome(model, "gt-time", budget=found["chen"][0], **options)
    ratios = (f"{found[policy][0] / found['chen'][0]:.2f}" for policy in ("gt-time", "gt-memory"))
    print("", name, *cells, ", ".join(ratios), f"{work:.0%}", "", sep=" | ", flush=True)


def run() -> None:
    print("One shard of 64 images of 28x28 (the U-Net: 64x64). Each cell has the arena and the extra work.")
    print(" | Model | none | chen | gt-time | gt-memory | Their arenas against chen's | gt-time in chen's arena |")
    compare("U-Net, 5 levels", unet(), reconstructs=True, side=64)
    compare("DenseNet-40", densenet())
    for name in ("residual", "letters"):
        compare(name, nn.build_model(name, (1, 28, 28), zoo.CLASSES))
    for name in zoo.MODELS | zoo.PASTED | zoo.UNSEEN:
        compare(name, zoo.build(name, tl), reconstructs=name in zoo.RECONSTRUCTING)
