"""The characters that the line network knows, and those that a user allows."""

import re
import string
import unicodedata
from collections.abc import Sequence

import numpy as np

from tensorlite.errors import UsageError

SIGNS = ".,:;'\"!?-()/+=@&%$€£#*[]{}<>\\"
STOPS = ".,:;'\"-"  # the signs that are smaller than any letter
CHARACTERS = (*string.digits, *string.ascii_uppercase, *string.ascii_lowercase, *SIGNS)
CLASSES = ("", " ", *CHARACTERS)  # CTC's blank comes first
LOOK_ALIKE = {"l": "i", "1": "i", "0": "o"}  # out of its line, a plain stroke or a ring may be any of these
STAND_INS = ("1Il", "0Oo", "2Zz", "5Ss", "6Gb", "8B", "9gq")  # where an alphabet lacks one, the others may be meant
NAMED = {"digits": "0-9", "letters": "A-Za-z", "capitals": "A-Z", "lowercase": "a-z"}


def base_letter(name: str) -> str:
    return unicodedata.normalize("NFD", name)[0]


def shape_of(name: str) -> str:
    """One name for all that a crop may not tell apart."""
    return LOOK_ALIKE.get(name.lower(), name.lower())


def alike(these: Sequence[str], those: Sequence[str]) -> np.ndarray:
    """Which have the same shape: (these, those)."""
    return np.array([shape_of(name) for name in these])[:, None] == [shape_of(name) for name in those]


SHAPES = alike(CHARACTERS, CHARACTERS)


def allowed(alphabet: str | None, names: Sequence[str]) -> np.ndarray:
    """Which of the names an alphabet has. It is one of NAMED, or characters and ranges such as `0-9A-F.`."""
    if alphabet is None:
        return np.ones(len(names), bool)
    spelt = unicodedata.normalize("NFC", NAMED.get(alphabet, alphabet))
    wanted = set()
    for first, last in re.findall(r"(\S)(?:(?<=\w)-(\w))?", spelt):
        if last and last < first:
            raise UsageError(f"--alphabet has the range {first}-{last}, which runs backwards")
        wanted |= set(map(chr, range(ord(first), ord(last or first) + 1)))
    found = np.array([name in wanted or (name.swapcase() in wanted and name.swapcase() not in names) for name in names])
    known = {name.lower() for name in names}
    if (unknown := sorted(each for each in wanted if each.lower() not in known)) or not found.any():
        lacking = f"this model does not read {' '.join(unknown[:12])}" if unknown else "it is empty"
        raise UsageError(f"--alphabet is {', '.join(NAMED)}, or characters and ranges such as 0-9A-F; {lacking}")
    return found


def limited(chances: np.ndarray, names: Sequence[str], kept: np.ndarray) -> np.ndarray:
    """Probabilities (..., names) of only the names that are kept. Those get the share of their look-alikes.

    They sum to less than 1 where the writing is like none of them.
    """
    if kept.all():
        return chances
    lower = np.array([name.lower() for name in names])
    same = (lower[:, None] == lower) & kept
    groups = np.array([[name in group for name in names] for group in map(list, STAND_INS)])
    heirs = np.where(same.any(axis=1, keepdims=True), same, (groups.T @ groups) & kept)
    heirs = np.where(kept[:, None], np.eye(len(names)), heirs / heirs.sum(axis=1, keepdims=True).clip(1))
    left = chances @ heirs + 1e-30 * kept
    total = left.sum(axis=-1, keepdims=True)
    return np.asarray(1.01 * left / (total + 0.01))
