from tensorlite import nn


def build(image_shape, classes, dropout):
    channels, height, width = image_shape
    return nn.Sequential(nn.Conv2d(channels, 2, 3), nn.Flatten(), nn.Linear(2 * (height - 2) * (width - 2), classes))
