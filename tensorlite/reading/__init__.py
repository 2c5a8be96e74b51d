"""From a photo or a scan of separate letters to text."""

from tensorlite.moved import HOMES
from tensorlite.reading.annotation import annotate
from tensorlite.reading.reader import Letter, Reading, read_image, read_images
from tensorlite.reading.transposition import transposition_warning

__all__ = ["Letter", "Reading", "annotate", "read_image", "read_images", "transposition_warning"]

HOMES.update({f"{__name__}.{name}": f"tensorlite.datasets.{name}" for name in ("cropping", "ink", "marks")})
HOMES[f"{__name__}.layout"] = "tensorlite.datasets.lines"
