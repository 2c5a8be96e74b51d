"""What the networks that were pretrained on ImageNet share."""

import numpy as np

from tensorlite import nn
from tensorlite.autograd import Tensor
from tensorlite.autograd.tensor import Constant

# ImageNet's, for pixels that come in from -0.5 to 0.5
MEANS = Constant(np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1) - 0.5)
DEVIATIONS = Constant(np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1))


def standardised(images: Tensor) -> Tensor:
    return (images - MEANS) / DEVIATIONS


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, groups=groups, bias=False)


def norm(channels: int) -> nn.Module:
    """It keeps ImageNet's statistics, which a few small batches would only spoil."""
    return nn.BatchNorm2d(channels).eval()
