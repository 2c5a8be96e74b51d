"""MobileNetV3-Large, pretrained on ImageNet: for photos, with less work than resnet18 (22 MB).

The network is by Howard et al. (2019), and the weights and their names are timm's.
"""

from tensorlite import nn
from tensorlite.autograd import Tensor
from tensorlite.models._imagenet import convolution, norm, standardised
from tensorlite.nn import functional as F
from tensorlite.nn.model_files import Pretrained

PRETRAINED = Pretrained("timm/mobilenetv3_large_100.ra_in1k", rate=0.0003, crop=0.875)
# For each stage: its filters' size, its stride, its channels, and each block's channels inside and in its gate
STAGES = [
    (3, 2, 24, [(64, 0), (72, 0)]),
    (5, 2, 40, [(72, 24), (120, 32), (120, 32)]),
    (3, 2, 80, [(240, 0), (200, 0), (184, 0), (184, 0)]),
    (3, 1, 112, [(480, 120), (672, 168)]),
    (5, 2, 160, [(672, 168), (960, 240), (960, 240)]),
]


class First(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = convolution(16, 16, 3, groups=16), norm(16)
        self.conv_pw, self.bn2 = convolution(16, 16, 1), norm(16)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bn2(self.conv_pw(F.relu(self.bn1(self.conv_dw(x)))))


class Gate(nn.Module):
    def __init__(self, channels: int, inside: int) -> None:
        super().__init__()
        self.conv_reduce, self.conv_expand = nn.Conv2d(channels, inside, 1), nn.Conv2d(inside, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.conv_expand(F.relu(self.conv_reduce(x.mean(axis=(2, 3), keepdims=True)))))


class Inverted(nn.Module):
    def __init__(self, inputs: int, inside: int, gate: int, outputs: int, size: int, stride: int) -> None:
        super().__init__()
        self.conv_pw, self.bn1 = convolution(inputs, inside, 1), norm(inside)
        self.conv_dw, self.bn2 = convolution(inside, inside, size, stride, groups=inside), norm(inside)
        self.se = Gate(inside, gate) if gate else nn.Identity()
        self.conv_pwl, self.bn3 = convolution(inside, outputs, 1), norm(outputs)
        self.activation = nn.Hardswish() if outputs >= 80 else nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.bn2(self.conv_dw(self.activation(self.bn1(self.conv_pw(x))))))
        y = self.bn3(self.conv_pwl(self.se(y)))
        return x + y if x.shape[1] == y.shape[1] else y


class MobileNetV3(nn.Module):
    def __init__(self, classes: int, dropout: bool) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = convolution(3, 16, 3, stride=2), norm(16)
        self.blocks, channels = nn.Sequential(nn.Sequential(First())), 16
        for size, stride, outputs, blocks in STAGES:
            self.blocks.append(stage := nn.Sequential())
            for inside, gate in blocks:
                stage.append(Inverted(channels, inside, gate, outputs, size, 1 if channels == outputs else stride))
                channels = outputs
        self.blocks.append(nn.Sequential(nn.Sequential({"conv": convolution(channels, 960, 1), "bn1": norm(960)})))
        self.conv_head = nn.Conv2d(960, 1280, 1)
        self.dropout = nn.Dropout(0.2 if dropout else 0)
        self.classifier = nn.Linear(1280, classes)

    def features(self, images: Tensor) -> Tensor:
        x = F.hardswish(self.blocks(F.hardswish(self.bn1(self.conv_stem(standardised(images))))))
        return F.hardswish(self.conv_head(x.mean(axis=(2, 3), keepdims=True))).flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.features(images)))


def build(image_shape: tuple[int, int, int], classes: int, dropout: bool) -> nn.Module:
    return MobileNetV3(classes, dropout)
