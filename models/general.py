"""A small network for images of any size and kind, which is chosen when no model is named for data of your own."""

from tensorlite import nn
from tensorlite.autograd import Tensor
from tensorlite.models.best import Block


class General(nn.Module):
    def __init__(self, image_shape: tuple[int, int, int], classes: int, dropout: bool) -> None:
        super().__init__()
        channels, side = image_shape[0], min(image_shape[1:])
        early = [(16, True)] * ((side - 1) // 40).bit_length()  # these bring large images down to 40 pixels
        self.blocks = nn.Sequential()
        for width, halves in [*early, (32, True), (64, True), (64, False), (128, True), (128, False)]:
            self.blocks.append(Block(channels, width, pool=halves and side >= 4))
            channels, side = width, side // 2 if halves and side >= 4 else side
        self.dropout = nn.Dropout(0.2 if dropout else 0)
        self.head = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.dropout(self.blocks(x).amax((2, 3)) / 2))  # maxima alone would make the logits too large


def build(image_shape: tuple[int, int, int], classes: int, dropout: bool) -> nn.Module:
    return General(image_shape, classes, dropout)
