"""From a photo or a scan of handwriting to text."""

from tensorlite.reading.annotation import annotate
from tensorlite.reading.reader import Letter, Reading, read_image, read_images
from tensorlite.reading.teaching import Lesson, teach
from tensorlite.reading.transposition import transposition_warning

__all__ = ["Lesson", "Letter", "Reading", "annotate", "read_image", "read_images", "teach", "transposition_warning"]
