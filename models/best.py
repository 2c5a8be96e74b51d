"""The most accurate letter model that two cores can train in twenty minutes. `best.toml` is its recipe."""

from tensorlite import nn
from tensorlite.autograd import Tensor
from tensorlite.errors import ShapeError
from tensorlite.nn import functional as F


class Block(nn.Module):
    """Pooling comes straight after the convolution, where the two fuse and leave batch norm a quarter of the work."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, padding: int = 1, pool: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, padding=padding, bias=False)
        self.pool = nn.MaxPool2d(2) if pool else nn.Identity()
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.norm(self.pool(self.conv(x))))


class Best(nn.Module):
    def __init__(self, image_shape: tuple[int, int, int], classes: int, dropout: bool) -> None:
        super().__init__()
        channels, height, width = image_shape
        if min(height, width) < 12:
            raise ShapeError(f"the best model needs images of at least 12×12 pixels, not {height}×{width}")
        self.blocks = nn.Sequential(
            Block(channels, 32, size=5, padding=0, pool=True),  # 28 → 12
            Block(32, 64),
            Block(64, 96, pool=True),  # → 6
            Block(96, 128),
            Block(128, 128, pool=True),  # → 3
        )
        self.dropout = nn.Dropout(0.2 if dropout else 0)
        self.hidden = nn.Linear(128 * ((height - 4) // 8) * ((width - 4) // 8), 256, bias=False)
        self.norm = nn.BatchNorm1d(256)
        self.head = nn.Linear(256, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(self.blocks(x).flatten(1))
        return self.head(F.relu(self.norm(self.hidden(x))))


def build(image_shape: tuple[int, int, int], classes: int, dropout: bool) -> nn.Module:
    return Best(image_shape, classes, dropout)
