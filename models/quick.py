"""The letter model that learns most in a minute or two. `quick.toml` trains one, and `record.toml` several."""

from tensorlite import nn
from tensorlite.autograd import Tensor
from tensorlite.errors import ShapeError
from tensorlite.models.best import Block
from tensorlite.nn import functional as F


class Quick(nn.Module):
    def __init__(self, image_shape: tuple[int, int, int], classes: int, dropout: bool) -> None:
        super().__init__()
        channels, height, width = image_shape
        if min(height, width) < 12:
            raise ShapeError(f"the quick model needs images of at least 12×12 pixels, not {height}×{width}")
        self.blocks = nn.Sequential(
            Block(channels, 32, size=5, padding=0, pool=True),  # 28 → 12
            Block(32, 64, pool=True),  # → 6
            Block(64, 96),
            Block(96, 96, pool=True),  # → 3
        )
        self.dropout = nn.Dropout(0.2 if dropout else 0)
        # Narrow, since Muon's cost grows with the square of this width.
        self.hidden = nn.Linear(96 * ((height - 4) // 8) * ((width - 4) // 8), 128, bias=False)
        self.norm = nn.BatchNorm1d(128)
        self.head = nn.Linear(128, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(self.blocks(x).flatten(1))
        return self.head(F.relu(self.norm(self.hidden(x))))


def build(image_shape: tuple[int, int, int], classes: int, dropout: bool) -> nn.Module:
    return Quick(image_shape, classes, dropout)
