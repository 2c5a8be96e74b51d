"""Models written for PyTorch. The tests run this very text again with its three imports changed.

`EXAMPLES` gives each model's inputs: a shape for floats, or a shape in a list for tokens below 11.
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

EXAMPLES = {}


def takes(*inputs):
    return lambda model: EXAMPLES.setdefault(model.__name__, inputs) and model


@takes((3, 3, 8, 8))
class VGG(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, given = [], 3
        for width in (4, "pool", 6, "pool"):
            if width == "pool":
                self.layers += [nn.MaxPool2d(kernel_size=2, stride=2)]
            else:
                self.layers += [nn.Conv2d(given, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
                given = width
        self.features, self.classifier = nn.Sequential(*self.layers), nn.Linear(24, 5)
        for m in self.modules():
            if isinstance(m, nn.Conv2d):
                m.weight.data.normal_(0, math.sqrt(2.0 / (m.kernel_size[0] * m.kernel_size[1] * m.out_channels)))
                m.bias.data.zero_()

    def forward(self, x):
        x = self.features(x)
        return self.classifier(x.view(x.size(0), -1))


@takes((3, 4, 6, 6))
class ResNeXtAndDenseNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(), nn.Sequential()
        self.body.add_module("conv", nn.Conv2d(4, 4, 3, padding=1, groups=2, bias=False))
        self.body.add_module("norm", nn.BatchNorm2d(4))
        self.grow = nn.Conv2d(4, 2, 1)
        nn.init.kaiming_normal_(self.grow.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x):
        out = self.body(x)
        out += self.shortcut(x)
        out = torch.cat([self.grow(F.leaky_relu(out, 0.2, inplace=True)), out], dim=1)
        return torch.flatten(F.avg_pool2d(out, out.size()[3]), 1)


@takes((3, 4, 6, 6))
class MobileShuffleEfficient(nn.Module):
    def __init__(self):
        super().__init__()
        self.depthwise = nn.Sequential(nn.Conv2d(2, 2, 3, 1, 1, groups=2), nn.ReLU6(inplace=True), nn.Hardswish())
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d((1, 1)), nn.Conv2d(4, 4, 1), nn.SiLU(True), nn.Hardsigmoid())

    def forward(self, x):
        kept, changed = x.chunk(2, dim=1)
        x = torch.cat((kept, self.depthwise(changed * 5)), 1)
        n, c, h, w = x.size()
        x = torch.transpose(x.view(n, 2, c // 2, h, w), 1, 2).contiguous().view(n, -1, h, w)
        keep = torch.empty([n, 1, 1, 1], dtype=x.dtype, device=x.device).bernoulli_(1.0)
        x = x * self.excite(x).expand_as(x)
        x.div_(0.8)
        x.mul_(keep)
        return x.mean([2, 3])


@takes((3, 1, 4, 4), (3, 2))
class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Sequential(nn.Linear(16, 4), nn.ELU()), nn.Linear(2, 16)

    def forward(self, x, noise):
        x = x.sigmoid().view(-1, 16)
        mu, logvar = torch.split(self.encoder(x), 2, dim=1)
        z = noise.mul(logvar.mul(0.5).exp_()).add_(mu) + 0 * torch.randn_like(mu)
        error = F.binary_cross_entropy(torch.sigmoid(self.decoder(z)), x, reduction="sum")
        return error - 0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())


@takes((3, 4, 1, 1))
class DCGAN(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(
            nn.ConvTranspose2d(4, 3, 4, 1, 0, bias=False), nn.BatchNorm2d(3), nn.ReLU(True),
            nn.ConvTranspose2d(3, 2, 4, 2, 1, bias=False), nn.Tanh(),
            nn.Conv2d(2, 1, 8), nn.LeakyReLU(0.2, inplace=True), nn.Sigmoid(),
        )  # fmt: skip
        self.apply(lambda m: "Conv" in m.__class__.__name__ and nn.init.normal_(m.weight.data, 0.0, 0.2))

    def forward(self, z):
        return self.main(z).view(-1, 1).squeeze(1)


@takes((2, 1, 5, 4))
class SuperResolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.ReflectionPad2d(1), nn.Conv2d(1, 4, (3, 3)), nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
            nn.PReLU(4), nn.PixelShuffle(2),
        )  # fmt: skip
        nn.init.orthogonal_(self.body[1].weight, nn.init.calculate_gain("relu"))

    def forward(self, x):
        return self.body(x) + F.interpolate(x, scale_factor=2, mode="bicubic", align_corners=False)


@takes((2, 2, 7, 6))
class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.Dropout2d(0))
        self.ups = nn.ModuleList([nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)])
        self.ups.extend([nn.ConvTranspose2d(4, 2, kernel_size=2, stride=2)])

    def forward(self, x):
        low = self.down(x)
        up = torch.cat([layer(low) for layer in self.ups], dim=1)
        rows, columns = x.size()[2] - up.size()[2], x.size()[3] - up.size()[3]
        return torch.cat([x, F.pad(up, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])], dim=1)


@takes([3, 2])
class LSTMLanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.rnn, self.decoder = nn.Embedding(11, 4), nn.LSTM(4, 4, 2), nn.Linear(4, 11)
        self.decoder.weight = self.encoder.weight
        nn.init.uniform_(self.encoder.weight, -0.5, 0.5)

    def forward(self, tokens):
        weight = next(self.parameters())
        hidden = weight.new_zeros(2, tokens.size(1), 4), weight.data.new(2, tokens.size(1), 4).zero_()
        output, hidden = self.rnn(self.encoder(tokens), hidden)
        return F.log_softmax(self.decoder(output).view(-1, 11), dim=1)


@takes([4, 2])
class TransformerLanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mask = nn.Embedding(11, 4), None
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0.0), 1, enable_nested_tensor=False)
        pe, position = torch.zeros(9, 4), torch.arange(0, 9, dtype=torch.float).unsqueeze(1)
        pace = torch.exp(torch.arange(0, 4, 2).float() * (-math.log(10000.0) / 4))
        pe[:, 0::2], pe[:, 1::2] = torch.sin(position * pace), torch.cos(position * pace)
        self.register_buffer("pe", pe.unsqueeze(0).transpose(0, 1))

    def forward(self, tokens):
        if self.mask is None or self.mask.size(0) != len(tokens):
            seen = torch.tril(torch.ones(len(tokens), len(tokens))) == 1
            self.mask = seen.double().masked_fill(~seen, float("-inf")).masked_fill(seen, 0.0).to(tokens.device)
        return self.encoder(self.embed(tokens) * 2 + self.pe[: tokens.size(0), :], self.mask)


@takes([2, 4], [2, 4])
class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleDict({"tokens": nn.Embedding(11, 4), "places": nn.Embedding(6, 4), "norm": nn.RMSNorm(4)})
        self.qkv, self.act, self.head = nn.Linear(4, 12), nn.GELU(approximate="tanh"), nn.Linear(4, 11, bias=False)
        self.parts.tokens.weight = self.head.weight
        self.register_buffer("seen", torch.tril(torch.ones(6, 6)).view(1, 1, 6, 6), persistent=False)

    def forward(self, tokens, targets):
        n, t = tokens.size()
        x = self.parts.tokens(tokens) + self.parts["places"](torch.arange(0, t, dtype=torch.long, device=tokens.device))
        q, k, v = (y.view(n, t, 2, 2).transpose(1, 2) for y in self.qkv(self.parts.norm(x)).split(4, dim=2))
        scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        scores.masked_fill_(self.seen[:, :, :t, :t] == 0, float("-inf"))
        y = scores.softmax(dim=-1) @ v + F.scaled_dot_product_attention(q, k, v, is_causal=True)
        logits = self.head(x + self.act(y.transpose(1, 2).contiguous().view(n, t, 4)))
        return F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)
