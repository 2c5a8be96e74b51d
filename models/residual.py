"""ResNet-56 (He, Zhang, Ren and Sun, 2016): 27 residual blocks in three stages, for images of any size.

Its activations, not its weights, fill the memory, which makes it the model to try `--memory-budget` on.
"""

from tensorlite import Tensor, nn
from tensorlite.nn import functional as F


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential({"conv": conv, "norm": nn.BatchNorm2d(outputs)})


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 and inputs == outputs else convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class Residual(nn.Module):
    def __init__(self, channels: int, classes: int, dropout: bool, blocks_per_stage: int = 9) -> None:
        super().__init__()
        self.stem = convolution(channels, 16, 3)
        self.blocks = nn.Sequential()
        for inputs, outputs, stride in [(16, 16, 1), (16, 32, 2), (32, 64, 2)]:
            self.blocks.append(Block(inputs, outputs, stride))
            for _ in range(blocks_per_stage - 1):
                self.blocks.append(Block(outputs, outputs, 1))
        self.dropout = nn.Dropout(0.2 if dropout else 0)
        self.head = nn.Linear(64, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(F.relu(self.stem(x)))
        return self.head(self.dropout(x.mean(axis=(2, 3))))


def build(image_shape: tuple[int, int, int], classes: int, dropout: bool) -> nn.Module:
    return Residual(image_shape[0], classes, dropout)
