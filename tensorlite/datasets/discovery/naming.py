"""What a file's name says: its data set, its split, and a hint at what it holds."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from tensorlite.datasets.classes import EMNIST
from tensorlite.datasets.files import File


def _meaning(**spellings: str) -> dict[str, str]:
    return {word: meaning for meaning, words in spellings.items() for word in words.split()}


PARTS = _meaning(
    train="train training trainset trn tra",
    test="test testing testset tst tes t10k test1",
    validation="val valid validation",
)
PART_SUFFIXES = {"tr": "train", "t": "test"}  # LIBSVM's
ROLES = _meaning(
    images="images image imgs img x pixels features",
    labels="labels label lbl targets target y",
    mapping="mapping",
    names="names classes classnames meta",
)
FILLER = re.compile(
    r"idx\d|ubyte|int|gz|gzip|bz2|xz|t?zip|tar|tgz|np[yz]|[ct]sv|txt|dat|bin|mat|parquet|libsvm|svm|raw|arr|0|data|tr?"
)
SHARD = re.compile(r"batch|part|shard|chunk|of|(?=.*[a-f])[\da-f]{16}")
WRITER_NAME = re.compile(r"(writer|author|user|client|subject|participant)s?(ids?|names?|no|nr)?")
NUMBER = re.compile(r"\d+(k|(x\d+)+)?")
NUMBERED = re.compile(r"([^\W\d_][\w ]*?)[._ -]+\(?\d+\)?|([^\W\d_]+)\d+")  # as cat.0, great_dane_12 or dog (3)
CAMERAS = re.compile(
    r"(img|image|dsc\w?|p|pxl|pic|picture|photo|scan|page|frame|screen ?shot|sample|file)([\W_].*)?", re.I
)
CAMEL = re.compile(r"(?<=[a-z])(?=Train|Test|Image|Label|EMNIST)")
GLUED = re.compile(r"(?<![a-z])(?:([xy])(train|test|val)|(train|test|val)([xy]))(?![a-z])")


class FileName(NamedTuple):
    whole: str  # of the data set
    stem: str  # the same without the numbers in the file's own name, which may be counts or shards
    part: str | None
    role: str | None
    serial: int | None  # the number after a word such as train or batch


def words_of(name: object) -> list[str]:
    spaced = GLUED.sub(lambda found: " ".join(filter(None, found.groups())), CAMEL.sub(" ", str(name)).lower())
    return re.findall(r"[^\W_]+", spaced)


def meaningful_words(name: object) -> list[str]:
    """The words of a name that tell one data set from another."""
    return [word for word in words_of(name) if word not in PARTS and word not in ROLES and not FILLER.fullmatch(word)]


def part_of(name: object) -> str | None:
    return next((PARTS[word] for word in reversed(words_of(name)) if word in PARTS), None)


def describe(path: PurePosixPath) -> FileName:
    words, own = words_of(path), words_of(path.name)
    suffixes = [PART_SUFFIXES[each[1:]] for each in path.suffixes if each[1:] in PART_SUFFIXES]
    part = suffixes[0] if suffixes else part_of(path)
    role = next((ROLES[word] for word in reversed(words) if word in ROLES), None)
    counted = re.search(rf"\b({'|'.join(PARTS)}|batch|part|shard|chunk)( \D+)? (\d+)\b", " ".join(words))
    serial = int(counted[3]) if counted else None
    if emnist := re.findall(rf"\b({'|'.join(EMNIST)})", "-".join(words)):
        return FileName(emnist[-1], emnist[-1], part, role, serial)
    whole = list(dict.fromkeys(meaningful_words(path)))
    own += words[words.index(counted[1]) :] if counted else []  # an archive of one shard
    stem = [word for word in whole if not (word in own and (NUMBER.fullmatch(word) or SHARD.fullmatch(word)))]
    return FileName("-".join(whole), "-".join(stem), part, role, serial)


def classes_in_names(pictures: Iterable[File], known: Collection[str]) -> dict[File, str]:
    """Where nearly every picture is called by a word and a number, and several words recur, those are the classes."""
    matches = {file: NUMBERED.fullmatch(file.relative.stem) for file in pictures}
    words = {file: found[1] or found[2] for file, found in matches.items() if found}
    counts = Counter(word for word in words.values() if not CAMERAS.fullmatch(word) and word.lower() not in PARTS)
    classes = {word for word, count in counts.items() if count > 1 or word in known}
    named = {file: word for file, word in words.items() if word in classes}
    return named if len(named) > 0.9 * len(matches) and (len(classes) > 1 or classes <= {*known}) else {}


def series(path: PurePosixPath) -> str:
    """Equal for the shards of one file."""
    return re.sub(r"[\da-f]{16}|\d+", "#", str(path))
