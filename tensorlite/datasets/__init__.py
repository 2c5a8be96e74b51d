"""Data sets as people have them: reading, sampling, normalising and augmenting."""

from tensorlite.datasets.adapting import match_classes as match_classes
from tensorlite.datasets.adapting import resize as resize
from tensorlite.datasets.adapting import resize_dataset as resize_dataset
from tensorlite.datasets.augmentation import DEVIATION as DEVIATION
from tensorlite.datasets.augmentation import MEAN as MEAN
from tensorlite.datasets.augmentation import Augmentation, prepare
from tensorlite.datasets.dataset import Dataset, Split
from tensorlite.datasets.loading import load
from tensorlite.datasets.preparation import Preparation
from tensorlite.datasets.preview import draw as draw
from tensorlite.datasets.sampling import balanced_sample as balanced_sample
from tensorlite.datasets.sampling import epoch_order as epoch_order
from tensorlite.datasets.sampling import hold_out as hold_out

__all__ = ["Augmentation", "Dataset", "Preparation", "Split", "load", "prepare"]
