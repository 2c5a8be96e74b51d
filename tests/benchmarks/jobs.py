"""Jobs at the sizes that people train on a CPU, each written once, in PyTorch's idiom, for both libraries."""

from itertools import pairwise

import numpy as np

from tests.zoo import module, unit

JOBS, UNSEEN = {}, {}
RANDOM = np.random.default_rng(0)


def job(build):
    """`build(torch, nn, F)` gives a model, a batch of inputs, its targets and the loss."""
    JOBS[build.__name__] = build
    return build


def floats(*shape):
    return RANDOM.random(shape, np.float32)


def whole(below, *shape):
    return RANDOM.integers(0, below, shape)


def per_token(F):
    return lambda logits, y: F.cross_entropy(logits.flatten(0, 1), y.flatten())


def classifier(nn, channels, classes=10):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def resnet18(nn, F, *stem):
    def block(given, made, stride):
        body = nn.Sequential(
            unit(nn, given, made, stride=stride), nn.Conv2d(made, made, 3, 1, 1, bias=False), nn.BatchNorm2d(made)
        )
        skip = (
            nn.Sequential(nn.Conv2d(given, made, 1, stride, bias=False), nn.BatchNorm2d(made))
            if stride > 1
            else nn.Identity()
        )
        return module(nn, lambda self, x: F.relu(self.body(x) + self.skip(x)), body=body, skip=skip)

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(*stem, *(block(a, b, b // a) for a, b in pairwise(widths)), classifier(nn, 512))


@job
def resnet18_32px(torch, nn, F):
    return resnet18(nn, F, unit(nn, 3, 64)), floats(32, 3, 32, 32), whole(10, 32), F.cross_entropy


@job
def resnet18_224px(torch, nn, F):
    stem = unit(nn, 3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)
    return resnet18(nn, F, *stem), floats(16, 3, 224, 224), whole(10, 16), F.cross_entropy


@job
def mobilenet_160px(torch, nn, F):
    def block(given, made, stride):
        wide = 6 * given
        body = nn.Sequential(
            unit(nn, given, wide, 1),
            unit(nn, wide, wide, 3, stride, wide),
            nn.Conv2d(wide, made, 1, bias=False),
            nn.BatchNorm2d(made),
        )
        return module(nn, lambda self, x: x + self.body(x), body=body) if (given, stride) == (made, 1) else body

    widths = [16, 24, 24, 32, 32, 32, 64, 64, 64, 96, 96, 160, 160, 320]
    blocks = [block(a, b, 2 if a != b and b in (24, 32, 64, 160) else 1) for a, b in pairwise(widths)]
    net = nn.Sequential(unit(nn, 3, 16, 3, 2), *blocks, unit(nn, 320, 1280, 1), classifier(nn, 1280))
    return net, floats(16, 3, 160, 160), whole(10, 16), F.cross_entropy


@job
def unet_128px(torch, nn, F):
    def pair(given, made):
        return nn.Sequential(unit(nn, given, made), unit(nn, made, made))

    def level(width, depth):
        if not depth:
            return pair(width, width)
        inner = nn.Sequential(
            nn.MaxPool2d(2),
            pair(width, 2 * width),
            level(2 * width, depth - 1),
            nn.ConvTranspose2d(2 * width, width, 2, 2),
        )
        return module(
            nn, lambda self, x: self.join(torch.cat([x, self.inner(x)], 1)), inner=inner, join=pair(2 * width, width)
        )

    net = nn.Sequential(pair(3, 16), level(16, 3), nn.Conv2d(16, 1, 1))
    return net, floats(4, 3, 128, 128), floats(4, 1, 128, 128), F.binary_cross_entropy_with_logits


def transformer(torch, nn, F, words, length, width, heads, layers, causal, out):
    def attend(self, x):
        n = x.size(0)
        q, k, v = (part.view(n, length, heads, -1).transpose(1, 2) for part in self.qkv(self.n1(x)).chunk(3, dim=-1))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
        x = x + self.project(mixed.transpose(1, 2).reshape(n, length, width))
        return x + self.down(F.gelu(self.up(self.n2(x))))

    def block():
        return module(
            nn, attend, n1=nn.LayerNorm(width), n2=nn.LayerNorm(width), qkv=nn.Linear(width, 3 * width),
            project=nn.Linear(width, width), up=nn.Linear(width, 4 * width), down=nn.Linear(4 * width, width),
        )  # fmt: skip

    def forward(self, x):
        x = self.norm(self.blocks(self.words(x) + self.places.weight))
        return self.out(x if causal else x[:, 0])

    return module(
        nn, forward, words=nn.Embedding(words, width), places=nn.Embedding(length, width),
        blocks=nn.Sequential(*(block() for _ in range(layers))), norm=nn.LayerNorm(width), out=nn.Linear(width, out),
    )  # fmt: skip


@job
def gpt_1m(torch, nn, F):
    return transformer(torch, nn, F, 65, 64, 128, 4, 4, True, 65), whole(65, 12, 64), whole(65, 12, 64), per_token(F)


@job
def gpt_11m(torch, nn, F):
    return transformer(torch, nn, F, 65, 256, 384, 6, 6, True, 65), whole(65, 4, 256), whole(65, 4, 256), per_token(F)


@job
def text_encoder_22m(torch, nn, F):
    return (
        transformer(torch, nn, F, 30522, 64, 384, 12, 6, False, 2),
        whole(30522, 16, 64),
        whole(2, 16),
        F.cross_entropy,
    )


@job
def lstm_words(torch, nn, F):
    net = module(
        nn, lambda self, x: self.out(self.lstm(self.words(x))[0]), words=nn.Embedding(10000, 200),
        lstm=nn.LSTM(200, 200, 2, batch_first=True), out=nn.Linear(200, 10000),
    )  # fmt: skip
    return net, whole(10000, 20, 35), whole(10000, 20, 35), per_token(F)


@job
def lstm_series(torch, nn, F):
    net = module(
        nn,
        lambda self, x: self.out(self.lstm(x)[0][:, -1]),
        lstm=nn.LSTM(8, 64, batch_first=True),
        out=nn.Linear(64, 1),
    )
    return net, floats(32, 200, 8), floats(32, 1), F.mse_loss


def mlp(nn, activation, *widths):
    return nn.Sequential(*[layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), activation())][:-1])


@job
def mlp_wide(torch, nn, F):
    return mlp(nn, nn.ReLU, 784, 2048, 2048, 10), floats(128, 784), whole(10, 128), F.cross_entropy


@job
def mlp_tiny(torch, nn, F):
    return mlp(nn, nn.Tanh, 8, 64, 64, 4), floats(64, 8), floats(64, 4), F.mse_loss


@job
def recommender(torch, nn, F):
    net = module(
        nn, lambda self, x: (self.users(x[:, 0]) * self.items(x[:, 1])).sum(dim=1),
        users=nn.Embedding(50000, 32), items=nn.Embedding(50000, 32),
    )  # fmt: skip
    return net, whole(50000, 1024, 2), floats(1024), F.mse_loss


# These were written after the tuning.


def unseen(build):
    UNSEEN[build.__name__] = build
    return build


@unseen
def vit_128px(torch, nn, F):
    layer = nn.TransformerEncoderLayer(192, 3, 768, 0.0, "gelu", batch_first=True, norm_first=True)

    def forward(self, x):
        return self.out(self.layers(self.patches(x).flatten(2).transpose(1, 2) + self.places.weight).mean(1))

    net = module(
        nn, forward, patches=nn.Conv2d(3, 192, 16, 16), places=nn.Embedding(64, 192), out=nn.Linear(192, 10),
        layers=nn.TransformerEncoder(layer, 8, enable_nested_tensor=False),
    )  # fmt: skip
    return net, floats(24, 3, 128, 128), whole(10, 24), F.cross_entropy


@unseen
def llama_long(torch, nn, F):
    """Rotary positions, RMS norm, SwiGLU, and an output layer that is tied to the embedding; on 768 tokens."""
    angles = np.outer(np.arange(768), 1e4 ** -np.linspace(0, 1, 32)).astype(np.float32)
    cos, sin = torch.tensor(np.cos(angles)), torch.tensor(np.sin(angles))

    def turned(x):
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def attend(self, x):
        q, k, v = (part.view(len(x), 768, 4, 64).transpose(1, 2) for part in self.qkv(self.n1(x)).chunk(3, -1))
        mixed = F.scaled_dot_product_attention(turned(q), turned(k), v, is_causal=True)
        gate, up = self.up(self.n2(x := x + self.project(mixed.transpose(1, 2).flatten(2)))).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)

    def block():
        sizes = {"qkv": (256, 768), "project": (256, 256), "up": (256, 1376), "down": (688, 256)}
        layers = {name: nn.Linear(*size, bias=False) for name, size in sizes.items()}
        return module(nn, attend, n1=nn.RMSNorm(256), n2=nn.RMSNorm(256), **layers)

    net = module(
        nn, lambda self, x: F.linear(self.blocks(self.words(x)), self.words.weight) / 16, words=nn.Embedding(4096, 256),
        blocks=nn.Sequential(*(block() for _ in range(4)), nn.RMSNorm(256)),
    )  # fmt: skip
    return net, whole(4096, 2, 768), whole(4096, 2, 768), per_token(F)


@unseen
def speech_commands(torch, nn, F):
    """Convolutions along a second of sound, and then a bidirectional GRU."""

    def stage(given, made, size, stride):
        return nn.Sequential(nn.Conv1d(given, made, size, stride), nn.BatchNorm1d(made), nn.ReLU(), nn.MaxPool1d(2))

    net = module(
        nn, lambda self, x: self.out(self.gru(self.stages(x).transpose(1, 2))[0].mean(1)),
        stages=nn.Sequential(stage(1, 64, 80, 16), stage(64, 128, 3, 1), stage(128, 128, 3, 1), stage(128, 256, 3, 1)),
        gru=nn.GRU(256, 128, batch_first=True, bidirectional=True), out=nn.Linear(256, 35),
    )  # fmt: skip
    return net, floats(32, 1, 16000), whole(35, 32), F.cross_entropy


@unseen
def autoencoder_64px(torch, nn, F):
    widths = [3, 32, 64, 128, 256]
    down = [part for a, b in pairwise(widths) for part in (nn.Conv2d(a, b, 4, 2, 1), nn.GroupNorm(8, b), nn.SiLU())]
    up = [part for a, b in pairwise(widths[::-1]) for part in (nn.LeakyReLU(0.2), nn.ConvTranspose2d(a, b, 4, 2, 1))]
    middle = nn.Flatten(), nn.Linear(4096, 128), nn.Linear(128, 4096), nn.Unflatten(1, (256, 4, 4))
    return nn.Sequential(*down, *middle, *up, nn.Sigmoid()), floats(32, 3, 64, 64), floats(32, 3, 64, 64), F.mse_loss


@unseen
def translator(torch, nn, F):
    """An encoder and a decoder, with dropout everywhere."""

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(32)
        return self.out(self.both(self.source(x[:, 0]), self.target(x[:, 1]), tgt_mask=mask))

    net = module(
        nn, forward, source=nn.Embedding(8000, 256), target=nn.Embedding(6000, 256), out=nn.Linear(256, 6000),
        both=nn.Transformer(256, 8, 3, 3, 512, batch_first=True),
    )  # fmt: skip
    return net, whole(6000, 32, 2, 32), whole(6000, 32, 32), per_token(F)
