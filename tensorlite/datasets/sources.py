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
EMNIST_NAME = re.compile(r".*emnist.*|gzip\.zip", re.IGNORECASE)

Part = dict[str, list[File]]  # the files of one split by role: images and labels, a table, or pictures


@dataclass
class Source:
    """One data set's files. `parts` has some of the keys "train", "test", "validation" and "whole"."""

    name: str
    parts: dict[str, Part] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    mapping: File | None = None
    damage: DataError | None = None  # an error only if this data set is the one that is wanted
    has_neighbours: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def has_images(self) -> bool:
        return any(part["images"] or part["table"] for part in self.parts.values())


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


def find_emnist(place: Path, stack: contextlib.ExitStack) -> dict[str, Source]:
    """The EMNIST splits in a place that the user did not name, where no other file should be opened."""
    if not place.is_dir():
        return find(place, stack)
    return _gather([file for file in walk(place, 3) if EMNIST_NAME.fullmatch(file.relative.name)], stack)


def _gather(files: list[File], stack: contextlib.ExitStack) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    pictures, others, damage = [], [], []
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
                sources.setdefault(name, Source(name)).parts[part or "whole"][role].append(file)
            elif DATA_NAME.fullmatch(file.relative.name) or (part and role):
                raise file.refusal()
            else:
                others.append(file)
        except DataError as error:
            damage.append((name, part, error))
    whole = {name: source for name, source in sources.items() if source.has_images} | _picture_source(pictures, others)
    for name, part, problem in damage:  # damage elsewhere in a folder is no reason to refuse a data set that is whole
        if not whole or (part and (name in sources or name in EMNIST)):
            whole[name] = Source(name, damage=problem)
    for source in whole.values():
        source.has_neighbours = len(whole) > 1
    return whole or {name: source for name, source in sources.items() if source.parts}


def _role_by_shape(file: File) -> str:
    shape = header_of(file).shape
    return "labels" if len(shape) == 1 or shape[1:] == (1,) else "images"


def _picture_source(pictures: list[File], others: list[File]) -> dict[str, Source]:
    """Pictures as a data set, if they lie in at least two folders, one for each class."""
    source = Source("pictures")
    for file in pictures:
        folders = file.relative.parts[:-1]
        above = [word for folder in folders[:-1] for word in words_of(folder)]
        part = next((PARTS[word] for word in reversed(above) if word in PARTS), "whole")
        if len(folders) > bool(file.archive) and (part != "whole" or PARTS.get(folders[-1].lower()) != "test"):
            source.parts[part]["pictures"].append(file)
    classes = {file.relative.parent for part in source.parts.values() for file in part["pictures"]}
    if skipped := [file for file in others if file.relative.parent in classes]:
        source.notes.append(f"Warning: {len(skipped):,} files are not pictures and are left out, such as {skipped[0]}.")
    return {source.name: source} if len({folder.name for folder in classes}) > 1 else {}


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
