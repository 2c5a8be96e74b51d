"""Small models for 1x28x28 images and 26 classes, each written once for tensorlite and for PyTorch.

`MODELS[name](lib.nn, lib.nn.functional, lib)` builds one. The loss of those in RECONSTRUCTING is the mean squared
error against the input; the others give logits.
"""

import math

import numpy as np

CLASSES, MODELS, UNSEEN, PASTED = 26, {}, {}, {}
RECONSTRUCTING = {"autoencoder", "unet"}


def model(function):
    MODELS[function.__name__] = function
    return function


def build(name, lib):
    return (MODELS | UNSEEN | PASTED)[name](lib.nn, lib.nn.functional, lib)


def module(nn, function, **parts):
    """A module with these parts, whose forward is `function(self, x)`."""

    class Made(nn.Module):
        def __init__(self):
            super().__init__()
            for name, part in parts.items():
                setattr(self, name, part)

        forward = function

    return Made()


def parameter(nn, lib, *shape):
    values = np.random.default_rng(0).normal(0, 0.02, shape).astype(np.float32)
    return nn.Parameter(lib.from_numpy(values) if hasattr(lib, "from_numpy") else values)


def unit(nn, given, made, size=3, stride=1, groups=1, dilation=1):
    conv = nn.Conv2d(given, made, size, stride, dilation * (size // 2), dilation, groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(made), nn.ReLU())


def head(nn, channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))


def plain(nn, activation, norm=lambda channels: []):
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), *norm(32), activation(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), *norm(64), activation(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(64 * 7 * 7, 128), activation(), nn.Linear(128, CLASSES),
    )  # fmt: skip


@model
def cnn_relu(nn, F, lib):
    return plain(nn, nn.ReLU)


@model
def cnn_tanh(nn, F, lib):
    return plain(nn, nn.Tanh)


@model
def cnn_leaky(nn, F, lib):
    return plain(nn, lambda: nn.LeakyReLU(0.1))


@model
def cnn_silu(nn, F, lib):
    return plain(nn, lambda: module(nn, lambda self, x: x * F.sigmoid(x)))


@model
def separable(nn, F, lib):
    layers = [unit(nn, 1, 32)]
    for given, made, stride in [(32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1)]:
        layers += [unit(nn, given, given, stride=stride, groups=given), unit(nn, given, made, 1)]
    return nn.Sequential(*layers, head(nn, 128))


@model
def squeeze_excite(nn, F, lib):
    def gate(channels):
        return module(
            nn,
            lambda self, x: x * F.sigmoid(self.up(F.relu(self.down(F.adaptive_avg_pool2d(x, 1))))),
            down=nn.Conv2d(channels, channels // 4, 1),
            up=nn.Conv2d(channels // 4, channels, 1),
        )

    return nn.Sequential(
        unit(nn, 1, 32), gate(32), unit(nn, 32, 64, stride=2), gate(64), unit(nn, 64, 64), gate(64), head(nn, 64)
    )


@model
def grouped(nn, F, lib):
    return nn.Sequential(
        unit(nn, 1, 32), unit(nn, 32, 64, stride=2, groups=4), unit(nn, 64, 64, groups=4), unit(nn, 64, 64, 1),
        head(nn, 64),
    )  # fmt: skip


@model
def dilated(nn, F, lib):
    return nn.Sequential(
        unit(nn, 1, 32), nn.MaxPool2d(2), unit(nn, 32, 32, dilation=2), unit(nn, 32, 64, dilation=4), head(nn, 64)
    )


@model
def dense_concat(nn, F, lib):
    def grow(channels):
        body = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(), nn.Conv2d(channels, 16, 3, padding=1, bias=False))
        return module(nn, lambda self, x: lib.concatenate([x, self.body(x)], 1), body=body)

    return nn.Sequential(
        nn.Conv2d(1, 16, 3, 2, 1), *map(grow, (16, 32, 48)), unit(nn, 64, 32, 1), nn.AvgPool2d(2),
        *map(grow, (32, 48, 64)), nn.BatchNorm2d(80), nn.ReLU(), head(nn, 80),
    )  # fmt: skip


@model
def preact_resnet(nn, F, lib):
    def block(given, made, stride):
        def forward(self, x):
            y = F.relu(self.n1(x))
            return self.c2(F.relu(self.n2(self.c1(y)))) + (x if self.skip is None else self.skip(y))

        return module(
            nn, forward, n1=nn.BatchNorm2d(given), c1=nn.Conv2d(given, made, 3, stride, 1, bias=False),
            n2=nn.BatchNorm2d(made), c2=nn.Conv2d(made, made, 3, 1, 1, bias=False),
            skip=nn.Conv2d(given, made, 1, stride, bias=False) if stride > 1 else None,
        )  # fmt: skip

    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1), block(16, 16, 1), block(16, 32, 2), block(32, 64, 2), nn.BatchNorm2d(64),
        nn.ReLU(), head(nn, 64),
    )  # fmt: skip


@model
def all_conv(nn, F, lib):
    layers = []
    for given, made, stride in [(1, 32, 1), (32, 32, 2), (32, 64, 1), (64, 64, 2)]:
        layers += [nn.Conv2d(given, made, 3, stride, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(64, CLASSES, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@model
def mlp(nn, F, lib):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, CLASSES)
    )


def feed_forward(nn, width, hidden):
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


def on_patches(nn, lib, blocks, width):
    """49 patches of 4x4 go through `blocks`, and their mean is classified."""

    def forward(self, x):
        tokens = self.embed(x).flatten(2).swapaxes(1, 2) + self.position
        return self.out(self.norm(self.blocks(tokens)).mean(1))

    return module(
        nn, forward, embed=nn.Conv2d(1, width, 4, 4), position=parameter(nn, lib, 1, 49, width),
        blocks=nn.Sequential(*blocks), norm=nn.LayerNorm(width), out=nn.Linear(width, CLASSES),
    )  # fmt: skip


@model
def mixer(nn, F, lib):
    def forward(self, x):
        x = x + self.tokens(self.n1(x).swapaxes(1, 2)).swapaxes(1, 2)
        return x + self.channels(self.n2(x))

    def block():
        norms = {"n1": nn.LayerNorm(64), "n2": nn.LayerNorm(64)}
        return module(nn, forward, tokens=feed_forward(nn, 49, 64), channels=feed_forward(nn, 64, 128), **norms)

    return on_patches(nn, lib, [block(), block()], 64)


@model
def vit(nn, F, lib):
    def forward(self, x):
        n, count, width = x.shape
        joined = self.qkv(self.n1(x)).reshape(n, count, 12, width // 4).swapaxes(1, 2)
        q, k, v = joined[:, :4], joined[:, 4:8], joined[:, 8:]
        mixed = F.softmax(q @ k.swapaxes(2, 3) / math.sqrt(width // 4), -1) @ v
        x = x + self.project(mixed.swapaxes(1, 2).reshape(n, count, width))
        return x + self.ff(self.n2(x))

    def block():
        norms = {"n1": nn.LayerNorm(64), "n2": nn.LayerNorm(64)}
        return module(
            nn, forward, qkv=nn.Linear(64, 192), project=nn.Linear(64, 64), ff=feed_forward(nn, 64, 128), **norms
        )

    return on_patches(nn, lib, [block(), block()], 64)


@model
def gru_rows(nn, F, lib):
    return module(
        nn, lambda self, x: self.out(self.gru(x[:, 0])[0][:, -1]), gru=nn.GRU(28, 128, batch_first=True),
        out=nn.Linear(128, CLASSES),
    )  # fmt: skip


@model
def autoencoder(nn, F, lib):
    def enlarge(self, x):  # nearest neighbours
        n, c, h, w = x.shape
        return lib.broadcast_to(x[:, :, :, None, :, None], (n, c, h, 2, w, 2)).reshape(n, c, 2 * h, 2 * w)

    return nn.Sequential(
        nn.Conv2d(1, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), module(nn, enlarge),
        nn.Conv2d(32, 16, 3, padding=1), nn.ReLU(), module(nn, enlarge), nn.Conv2d(16, 1, 3, padding=1), nn.Sigmoid(),
    )  # fmt: skip


# As people write them for PyTorch.


def pasted(function):
    PASTED[function.__name__] = function
    return function


@pasted
def lstm(nn, F, torch):
    def forward(self, x):
        rows = x.reshape(x.size(0), 28, 28)
        first = torch.zeros(1, x.size(0), 128, device=x.device)
        outputs, _ = self.lstm(rows, (first, first))
        return self.out(outputs[:, -1, :])

    return module(nn, forward, lstm=nn.LSTM(28, 128, batch_first=True), out=nn.Linear(128, CLASSES))


@pasted
def gpt(nn, F, torch):
    """Each row of the image is a token, and the last one predicts the class."""

    def attend(self, x):
        n, count, width = x.size()
        q, k, v = (y.view(n, count, 4, width // 4).transpose(1, 2) for y in self.qkv(self.n1(x)).split(width, dim=2))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).contiguous().view(n, count, width))
        return x + self.ff(self.n2(x))

    def block():
        norms = {"n1": nn.LayerNorm(64), "n2": nn.LayerNorm(64)}
        return module(
            nn, attend, qkv=nn.Linear(64, 192), project=nn.Linear(64, 64), ff=feed_forward(nn, 64, 256), **norms
        )

    def forward(self, x):
        tokens = self.embed(x.squeeze(1)) + self.position(torch.arange(28, device=x.device))
        return self.out(self.norm(self.blocks(tokens))[:, -1])

    return module(
        nn, forward, embed=nn.Linear(28, 64), position=nn.Embedding(28, 64), blocks=nn.Sequential(block(), block()),
        norm=nn.LayerNorm(64), out=nn.Linear(64, CLASSES),
    )  # fmt: skip


@pasted
def unet(nn, F, torch):
    def twice(given, made):
        return nn.Sequential(unit(nn, given, made), unit(nn, made, made))

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(F.max_pool2d(top, 2))
        x = self.bottom(F.max_pool2d(middle, 2))
        x = self.merge1(torch.cat([middle, self.up1(x)], dim=1))
        return self.out(self.merge2(torch.cat([top, self.up2(x)], dim=1)))

    return module(
        nn, forward, top=twice(1, 16), middle=twice(16, 32), bottom=twice(32, 64), up1=nn.ConvTranspose2d(64, 32, 2, 2),
        merge1=twice(64, 32), up2=nn.ConvTranspose2d(32, 16, 2, 2), merge2=twice(32, 16), out=nn.Conv2d(16, 1, 1),
    )  # fmt: skip


from tests import zoo_unseen  # noqa: E402, F401
