"""The network that reads a line: for every few columns of its strip, which character has its middle there, if any."""

from tensorlite import nn
from tensorlite.autograd import Tensor
from tensorlite.nn import functional as F
from tensorlite.reading.alphabet import CLASSES
from tensorlite.segmentation.strips import HEIGHT

WIDTH, DILATIONS = 192, (1, 2, 4, 8)
REACH = sum(DILATIONS) + 5  # frames to either side that an answer depends on


def _block(inputs: int, outputs: int, pool: tuple[int, int] | None = None, size: int = 3) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.MaxPool2d(pool) if pool else nn.Identity(), nn.BatchNorm2d(outputs), nn.ReLU())


class LineNetwork(nn.Module):
    """Convolutions see the shapes; then wider and wider ones along the line compare them with their neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.shapes = nn.Sequential(
            _block(1, 32, (2, 2), size=5),  # 40 rows → 20
            _block(32, 64, (2, 2)),  # → 10
            _block(64, 96),
            _block(96, 96, (2, 1)),  # → 5
            _block(96, 96),
            nn.Conv2d(96, WIDTH, (HEIGHT // 8, 1), bias=False),  # → 1
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(),
        )
        self.context = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(WIDTH, WIDTH, (1, 3), padding=(0, step), dilation=(1, step), bias=False),
                nn.BatchNorm2d(WIDTH),
            )
            for step in DILATIONS
        )
        self.head = nn.Linear(WIDTH, len(CLASSES))

    def forward(self, strips: Tensor) -> Tensor:
        """(N, 1, HEIGHT, columns) → logits (N, frames, classes)."""
        x = self.shapes(strips + 0.5)  # so that paper is 0, as the padding is
        for layer in self.context:
            x = x + F.relu(layer(x))
        return self.head(x[:, :, 0].transpose(1, 2))
