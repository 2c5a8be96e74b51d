"""Models that were written after the compiler was tuned, to show whether its speed is general. As in `zoo`."""

import math

from tests.zoo import CLASSES, UNSEEN, head, module, parameter, unit


def unseen(function):
    UNSEEN[function.__name__] = function
    return function


@unseen
def convnext(nn, F, lib):
    def block(width):
        def forward(self, x):
            y = self.norm(self.mix(x).permute(0, 2, 3, 1))
            return x + (self.gain * self.down(F.gelu(self.up(y)))).permute(0, 3, 1, 2)

        return module(
            nn, forward, mix=nn.Conv2d(width, width, 7, padding=3, groups=width), norm=nn.LayerNorm(width),
            up=nn.Linear(width, 4 * width), down=nn.Linear(4 * width, width), gain=parameter(nn, lib, width),
        )  # fmt: skip

    return nn.Sequential(nn.Conv2d(1, 24, 2, 2), block(24), nn.Conv2d(24, 48, 2, 2), block(48), head(nn, 48))


@unseen
def inception(nn, F, lib):
    def mixed(given):
        def forward(self, x):
            return lib.cat([self.a(x), self.b(x), self.c(x), self.d(F.max_pool2d(x, 3, 1, 1))], 1)

        long = nn.Conv2d(13, 13, (1, 7), padding=(0, 3)), nn.ELU(), nn.Conv2d(13, 13, (7, 1), padding=(3, 0)), nn.ELU()
        return module(
            nn, forward, a=unit(nn, given, 11, 1), b=nn.Sequential(unit(nn, given, 9, 1), unit(nn, 9, 19, 5)),
            c=nn.Sequential(unit(nn, given, 13, 1), *long), d=unit(nn, given, 7, 1),
        )  # fmt: skip

    return nn.Sequential(unit(nn, 1, 23, 5, 2), mixed(23), nn.MaxPool2d(3, 2), mixed(50), head(nn, 50))


@unseen
def inverted_residual(nn, F, lib):
    def layer(given, made, size=1, stride=1, groups=1):
        convolution = nn.Conv2d(given, made, size, stride, size // 2, groups=groups, bias=False)
        return convolution, nn.BatchNorm2d(made)

    def block(given, made, size, stride):
        wide = 3 * given
        body = (*layer(given, wide), nn.Hardswish(), *layer(wide, wide, size, stride, wide), nn.Hardswish())
        forward = lambda self, x: self.body(x) + x if given == made else self.body(x)  # noqa: E731
        return module(nn, forward, body=nn.Sequential(*body, *layer(wide, made)))

    stem = (*layer(1, 12, 3, 2), nn.ReLU6())
    return nn.Sequential(*stem, block(12, 12, 3, 1), block(12, 20, 5, 2), block(20, 20, 5, 1), head(nn, 20))


@unseen
def group_norm_mish(nn, F, lib):
    def stage(given, made):
        mish = module(nn, lambda self, x: x * lib.tanh(F.softplus(x)))
        return nn.Conv2d(given, made, 3, padding=1), nn.GroupNorm(3, made), mish, nn.AvgPool2d(2)

    return nn.Sequential(*stage(1, 18), *stage(18, 45), nn.Flatten(), nn.Dropout(0.3), nn.Linear(45 * 49, CLASSES))


@unseen
def gated_convolutions(nn, F, lib):
    def gate(given, made, size, stride):
        def forward(self, x):
            a, b = self.norm(self.convolution(x)).chunk(2, 1)
            return lib.tanh(a) * lib.sigmoid(b)

        parts = {"convolution": nn.Conv2d(given, 2 * made, size, stride, 1), "norm": nn.InstanceNorm2d(2 * made)}
        return module(nn, forward, **parts)

    return nn.Sequential(gate(1, 17, 4, 2), gate(17, 31, 4, 2), gate(31, 31, 3, 1), head(nn, 31))


@unseen
def swiglu_attention(nn, F, lib):
    def forward(self, x):
        n, count, width = x.shape
        q, k, v = (part.reshape(n, count, 3, width // 3) for part in self.qkv(self.n1(x)).chunk(3, -1))
        weights = F.softmax(lib.einsum("nqhd,nkhd->nhqk", q, k) / math.sqrt(width // 3) + self.bias, -1)
        x = x + self.project(lib.einsum("nhqk,nkhd->nqhd", weights, v).reshape(n, count, width))
        return x + self.down(F.silu(self.gate(y := self.n2(x))) * self.up(y))

    def block():
        return module(
            nn, forward, n1=nn.RMSNorm(72), n2=nn.RMSNorm(72), qkv=nn.Linear(72, 216), project=nn.Linear(72, 72),
            gate=nn.Linear(72, 150), up=nn.Linear(72, 150), down=nn.Linear(150, 72), bias=parameter(nn, lib, 3, 28, 28),
        )  # fmt: skip

    rows = module(
        nn, lambda self, x: self.blocks(x[:, 0]).mean(1), blocks=nn.Sequential(nn.Linear(28, 72), block(), block())
    )
    return nn.Sequential(rows, nn.Linear(72, CLASSES))


@unseen
def temporal(nn, F, lib):
    def block(dilation):
        convolution = nn.Conv1d(60, 60, 3, padding=dilation, dilation=dilation)
        return module(
            nn, lambda self, x: x + self.body(x), body=nn.Sequential(convolution, nn.BatchNorm1d(60), nn.PReLU())
        )

    body = nn.Sequential(nn.Conv1d(28, 60, 5, padding=2), block(1), block(2), block(4))
    return nn.Sequential(module(nn, lambda self, x: self.body(x[:, 0]).mean(2), body=body), nn.Linear(60, CLASSES))


@unseen
def highway(nn, F, lib):
    def forward(self, x):
        carry = lib.sigmoid(self.gate(x))
        return self.norm(carry * x + (1 - carry) * lib.sin(self.change(x)))

    def layer():
        return module(nn, forward, gate=nn.Linear(150, 150), change=nn.Linear(150, 150), norm=nn.LayerNorm(150))

    return nn.Sequential(nn.Flatten(), nn.Linear(784, 150), layer(), layer(), layer(), nn.Linear(150, CLASSES))
