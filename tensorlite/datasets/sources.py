"""Finding the data sets in a folder, an archive or a file, and pairing up their files by name."""

import contextlib
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tensorlite.datasets.arrays import header_of
from tensorlite.datasets.classes import EMNIST
from tensorlite.datasets.files import USELESS, File, members, walk
from tensorlite.errors import DataError

PARTS = dict.fromkeys(("train", "training"), "train") | dict.fromkeys(("test", "testing", "t10k"), "test")
PARTS |= dict.fromkeys(("val", "valid", "validation"), "validation")
ROLES = dict.fromkeys(("images", "image", "imgs", "x"), "images")
ROLES |= dict.fromkeys(("labels", "label", "targets", "y"), "labels") | {"mapping": "mapping"}
FILLER = re.compile(r"idx\d|ubyte|gz|gzip|t?zip|tar|tgz|np[yz]|[ct]sv|txt|raw|arr|0|data")
PICTURE_NAME = re.compile(r".*\.(png|jpe?g|gif|bmp|tiff?|webp|p[bgp]m)", re.IGNORECASE)
DATA_NAME = re.compile(r".*(ubyte|\.(gz|zip|np[yz]|[ct]sv))", re.IGNORECASE)

Part = dict[str, list[File]]  # the files of one split by role: images and labels, a table, or pictures


@dataclass
class Source:
    """One data set's files. `parts` has the keys "train", "test" and "validation", or some of them."""

    name: str
    parts: dict[str, Part] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    mapping: File | None = None
    damage: DataError | None = None  # an error only if this data set is the one that is wanted
    has_neighbours: bool = False


def words_of(name: object) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=Train|Test|Images|Labels)", " ", str(name)).lower())


def meaningful_words(name: object) -> list[str]:
    """The words of a name that tell one data set from another."""
    return [word for word in words_of(name) if word not in PARTS and word not in ROLES and not FILLER.fullmatch(word)]


def _describe(file: File) -> tuple[str, str | None, str | None]:
    """What a file's name says: its data set, its split and its role."""
    words = words_of(file.relative)
    part = next((PARTS[word] for word in reversed(words) if word in PARTS), None)
    role = next((ROLES[word] for word in reversed(words) if word in ROLES), None)
    emnist = re.findall("|".join(EMNIST), "-".join(words))
    return emnist[-1] if emnist else "-".join(dict.fromkeys(meaningful_words(file.relative))), part, role


def find(path: Path, stack: contextlib.ExitStack) -> dict[str, Source]:
    """The data sets at `path`, by name. A single file brings the files beside it that belong with it."""
    if path.is_dir():
        return _gather(walk(path), stack)
    named = File(path, PurePosixPath(path.name))
    if not path.is_file() or named.kind in USELESS:
        raise named.refusal() if path.is_file() else DataError(f"{path} is not a plain file or a folder")
    if named.kind == "picture":
        raise DataError(f"{path} is one picture; name a folder that holds a folder of pictures for each class")
    name, part, role = _describe(named)
    files = [named]
    for other in sorted(path.parent.iterdir()) if part or role else ():
        sibling = File(other, PurePosixPath(other.name))
        its_name, its_part, its_role = _describe(sibling)
        alike = its_role == "mapping" or (bool(its_role) == bool(role) and (its_part, its_role) != (part, role))
        if other.is_file() and its_name == name and alike and bool(its_part or its_role):
            files.append(sibling)
    return _gather(files, stack)


def _gather(files: list[File], stack: contextlib.ExitStack) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    pictures, unusable = [], []
    for file in files:  # an archive adds its members to the end
        name, part, role = _describe(file)
        try:
            if PICTURE_NAME.fullmatch(file.relative.name) or file.kind == "picture":
                pictures.append(file)
            elif file.kind in ("zip", "tar") and not file.archive:
                files.extend(members(file, stack))
            elif role == "mapping":
                sources.setdefault(name, Source(name)).mapping = file
            elif file.kind in ("idx", "npy", "table"):
                role = "table" if file.kind == "table" else role or _role_by_shape(file)
                sources.setdefault(name, Source(name)).parts[part or "train"][role].append(file)
            elif DATA_NAME.fullmatch(file.relative.name) or (part and role):
                raise file.refusal()
        except DataError as error:
            unusable.append((name, error))
    sources = {name: source for name, source in sources.items() if source.parts}
    if folders := _picture_source(pictures):
        sources.setdefault("pictures", folders)
    for name, error in unusable:  # damage elsewhere in a folder is no reason to refuse a data set that is whole
        if name in sources or not sources or name in EMNIST:
            sources[name] = Source(name, damage=error)
    for source in sources.values():
        source.has_neighbours = len(sources) > 1
    return sources


def _role_by_shape(file: File) -> str:
    shape = header_of(file).shape
    return "labels" if len(shape) == 1 or shape[1:] == (1,) else "images"


def _picture_source(pictures: list[File]) -> Source | None:
    """Pictures that lie in at least two folders, one for each class."""
    source = Source("pictures")
    for file in pictures:
        if len(folders := file.relative.parts[:-1]) > bool(file.archive):
            above = [word for folder in folders[:-1] for word in words_of(folder)]
            part = next((PARTS[word] for word in reversed(above) if word in PARTS), "train")
            source.parts[part]["pictures"].append(file)
    classes = {file.relative.parent.name for part in source.parts.values() for file in part["pictures"]}
    return source if len(classes - PARTS.keys()) > 1 else None


def choose_files(part: Part) -> tuple[str, list[File]]:
    """The form of a split, and its files. Of copies of one file, the one that is quickest to read is taken."""

    def best(role: str) -> File:
        return min(part[role], key=lambda file: (bool(file.archive), len(str(file.relative))))

    if part["pictures"]:
        return "pictures", part["pictures"]
    if part["images"] and part["labels"]:
        return "arrays", [best("images"), best("labels")]
    if part["table"]:
        return "table", [best("table")]
    found, missing = ("images", "labels") if part["images"] else ("labels", "images")
    raise DataError(f"{best(found)} has no file of {missing} beside it; both are needed, under matching names")
