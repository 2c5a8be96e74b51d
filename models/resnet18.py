"""ResNet-18, pretrained on ImageNet: for photos. Its weights (47 MB) are fetched on first use.

The network is by He, Zhang, Ren and Sun (2016), and the weights and their names are timm's (Wightman et al., 2021).
"""

from tensorlite import nn
from tensorlite.autograd import Tensor
from tensorlite.models._imagenet import convolution, norm, standardised
from tensorlite.nn import functional as F
from tensorlite.nn.model_files import Pretrained

PRETRAINED = Pretrained("timm/resnet18.a1_in1k", rate=0.0007, crop=0.95)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride=outputs // inputs), norm(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3), norm(outputs)
        self.downsample = nn.Sequential(*[convolution(inputs, outputs, 1, 2), norm(outputs)] * (inputs != outputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self, classes: int, dropout: bool) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64, 7, stride=2), norm(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, width // 2), width), Block(width, width)) for width in (64, 128, 256, 512)
        )
        self.dropout = nn.Dropout(0.2 if dropout else 0)
        self.fc = nn.Linear(512, classes)

    def features(self, images: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(standardised(images)))), 3, 2, 1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean(axis=(2, 3))

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(self.dropout(self.features(images)))


def build(image_shape: tuple[int, int, int], classes: int, dropout: bool) -> nn.Module:
    return ResNet18(classes, dropout)
