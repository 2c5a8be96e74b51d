"""The letter model of hello-dl: three convolutions, each max-pooled, and three fully connected layers."""

from tensorlite import Tensor, nn
from tensorlite.errors import ShapeError
from tensorlite.nn import functional as F


class Letters(nn.Module):
    def __init__(self, image_shape: tuple[int, int, int], classes: int, dropout: bool) -> None:
        super().__init__()
        channels, height, width = image_shape
        if min(height, width) < 15:
            raise ShapeError(f"the letter model needs images of at least 15×15 pixels, not {height}×{width}")
        for _ in range(3):  # a convolution takes 2 away and pooling halves, rounding up: 28 → 13 → 6 → 2
            height, width = (height - 1) // 2, (width - 1) // 2
        self.c1 = nn.Conv2d(channels, 32, 3)
        self.c2 = nn.Conv2d(32, 64, 3)
        self.c3 = nn.Conv2d(64, 128, 3)
        self.fc1 = nn.Linear(128 * height * width, 64)
        self.dropout = nn.Dropout(0.5 if dropout else 0)
        self.fc2 = nn.Linear(64, 128)
        self.fc3 = nn.Linear(128, classes)

    def forward(self, x: Tensor) -> Tensor:
        for convolution in (self.c1, self.c2, self.c3):
            x = F.max_pool2d(convolution(x), 2, ceil_mode=True)
        x = F.gelu(self.dropout(self.fc1(x.flatten(1))))
        return self.fc3(F.gelu(self.fc2(x)))


def build(image_shape: tuple[int, int, int], classes: int, dropout: bool) -> nn.Module:
    return Letters(image_shape, classes, dropout)
