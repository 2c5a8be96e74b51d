"""The sizes of a convolution."""

from typing import NamedTuple

from tensorlite.axes import Pair


class Geometry(NamedTuple):
    n: int
    ci: int
    height: int
    width: int
    co: int
    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int

    @property
    def out(self) -> Pair:
        axes = zip((self.height, self.width), self.kernel, self.stride, self.padding, self.dilation, strict=True)
        rows, columns = ((size + 2 * p - d * (r - 1) - 1) // s + 1 for size, r, s, p, d in axes)
        return rows, columns

    @property
    def line(self) -> int:
        """Floats in a row of the padded image."""
        return (self.width + 2 * self.padding[1]) * self.ci

    @property
    def image(self) -> int:
        """Floats in the padded image."""
        return (self.height + 2 * self.padding[0]) * self.line

    @property
    def run(self) -> int:
        """Floats in one row of a patch, which lie side by side."""
        return self.kernel[1] * self.ci

    @property
    def patch(self) -> int:
        return self.kernel[0] * self.run
