"""Finding the data sets in a folder, an archive or a file, and which files belong to each."""

import contextlib
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tensorlite.datasets.classes import EMNIST
from tensorlite.datasets.discovery.naming import PARTS, FileName, classes_in_names, describe, series
from tensorlite.datasets.files import USELESS, File, FormError, walk
from tensorlite.datasets.formats.archives import ARCHIVES, members
from tensorlite.datasets.formats.idx_npy import header_of
from tensorlite.datasets.formats.label_lists import Catalogue, rows_of
from tensorlite.datasets.formats.pixel_ranges import flat_shape
from tensorlite.datasets.options import ReadOptions
from tensorlite.errors import DataError, TensorliteError, UsageError

PICTURE_NAME = re.compile(r".*\.(png|jpe?g|jfif|jp2|gif|bmp|tiff?|webp|avif|hei[cf]|p[bgnp]m)", re.IGNORECASE)
DATA_NAME = re.compile(r".*(ubyte|\.(gz|bz2|xz|zip|np[yz]|[ct]sv|bin|mat|parquet))", re.IGNORECASE)
PROSE_NAME = re.compile(r"(readme|licen[cs]e)((\.\w+)?\.txt)?|.*\.(md|rst|py|ipynb|ya?ml|log)", re.IGNORECASE)
EMNIST_NAME = re.compile(r".*(?<![a-z])emnist.*(?<!\.mat)|gzip\.zip", re.IGNORECASE)

Part = dict[str, list[File]]  # the files of one split that hold "images", and those that hold only "labels"
# Its "others" are all the arrays of that split which have a value a row, whichever data set they were taken for.


@dataclass
class Source:
    """One data set's files. `parts` has some of the keys "train", "test", "validation" and "whole"."""

    name: str
    parts: dict[str, Part] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    pictures: list[File] = field(default_factory=list)  # instead of parts
    lists: list[File] = field(default_factory=list)  # of those pictures
    mapping: File | None = None
    names: list[File] = field(default_factory=list)  # that may hold the classes' names
    damage: TensorliteError | None = None  # an error only if this data set is the one that is wanted
    has_neighbours: bool = False
    notes: list[str] = field(default_factory=list)

    def has(self, role: str) -> bool:
        return any(part[role] for part in self.parts.values())


def is_picture(file: File) -> bool:
    return bool(PICTURE_NAME.fullmatch(file.relative.name)) or file.kind == "picture"


def find(path: Path, stack: contextlib.ExitStack, options: ReadOptions) -> dict[str, Source]:
    """The data sets at `path`, by name. A single file brings the files beside it that belong with it."""
    if path.is_dir():
        return gather(walk(path), stack, options)
    named = File(path, PurePosixPath(path.name))
    if not path.is_file() or named.kind in USELESS:
        raise named.refusal() if path.is_file() else DataError(f"{path} is not a plain file or a folder")
    if named.kind == "picture":
        raise DataError(f"{path} is one picture; name a folder that holds a folder of pictures for each class")
    if named.kind in ("text", "table") and _may_list_pictures(named):
        pictures = [file for file in walk(path.parent) if PICTURE_NAME.fullmatch(file.relative.name)]
        if Catalogue(pictures).column_in(named) is not None:
            lists = [each for each in _with_partners(named) if each.kind in ("text", "table")]
            return gather([*pictures, *lists], stack, options)
    found = gather(_with_partners(named), stack, options)
    own = describe(named.relative).whole
    return {own: found[own]} if own in found and named.kind not in ARCHIVES else found


def _may_list_pictures(file: File) -> bool:
    rows = rows_of(file, 5)
    return any(PICTURE_NAME.fullmatch(cell) for row in rows if len(row) < 50 for cell in row) or (
        file.kind == "text" and any(1 < len(row) < 50 for row in rows) and file.path.suffix.lower() in (".csv", ".tsv")
    )


def _with_partners(named: File) -> list[File]:
    name, files = describe(named.relative), [named]
    for path in sorted(named.path.parent.iterdir()):
        its = describe(PurePosixPath(path.name))
        if its.whole != name.whole and its.stem != name.stem:
            continue
        other_half = (its.part, its.role) != (name.part, name.role) and (bool(its.role) == bool(name.role))
        parted = bool(name.part or name.role) and bool(its.part or its.role)
        other_half |= its.role == "labels" and not name.role
        parted |= its.role == "labels" or (named.kind in ("libsvm", "cifar") and bool(its.part or name.part))
        shard = None not in (its.serial, name.serial) and max(its.serial or 0, name.serial or 0) < 100
        shard = shard and series(PurePosixPath(path.name)) == series(named.relative)
        if (
            path.is_file()
            and path.name != named.path.name
            and (its.role == "mapping" or shard or (other_half and parted))
        ):
            files.append(File(path, PurePosixPath(path.name)))
    return files


def find_emnist(place: Path, stack: contextlib.ExitStack, options: ReadOptions) -> dict[str, Source]:
    """The EMNIST splits in a place that the user did not name, where no other file should be opened."""
    if not place.is_dir():
        return find(place, stack, options)
    return gather([file for file in walk(place, 3) if EMNIST_NAME.fullmatch(file.relative.name)], stack, options)


def gather(files: list[File], stack: contextlib.ExitStack, options: ReadOptions) -> dict[str, Source]:
    pictures, others = [], []
    damage: list[tuple[FileName, TensorliteError]] = []
    for file in files:  # an archive adds its members to the end
        try:
            if PROSE_NAME.fullmatch(file.relative.name) and len(files) > 1:
                continue
            if is_picture(file):
                pictures.append(file)
            elif file.kind in ARCHIVES:
                files.extend(members(file, stack))
            else:
                others.append(file)
        except (DataError, UsageError) as error:  # the second for a missing extra
            damage.append((describe(file.relative), error))
    texts = [
        file for file in others if pictures and (file.kind in ("text", "table") or file.relative.suffix == ".jsonl")
    ]
    catalogue = Catalogue(pictures if texts else [])
    lists = {file: None for file in texts if _is_list(file, catalogue)}
    roles: dict[File, str] = {}
    for file in others:
        try:
            roles[file] = "list" if file in lists else _role(file)
        except DataError as error:
            damage.append((describe(file.relative), error))
    sources = _grouped({file: role for file, role in roles.items() if role in ("images", "labels", "mapping")})
    whole = {name: source for name, source in sources.items() if source.has("images")}
    whole |= _picture_source(pictures, [*lists], [file for file in others if not roles.get(file)], options)
    for name, problem in sorted(damage, key=lambda each: isinstance(each[1], FormError)):
        # Damage elsewhere in a folder is no reason to refuse a data set that is whole.
        key = name.stem if name.stem in sources else name.whole
        parts = sources[key].parts if key in sources else {}
        needed = bool(name.part and (parts or key in EMNIST)) or (key and parts and not {"train", "whole"} & {*parts})
        at_hand = not parts or parts.get(name.part or "whole", {}).get("labels" if name.role == "labels" else "images")
        if not whole or (needed and not (at_hand and isinstance(problem, FormError | UsageError))):
            whole[key] = Source(key, damage=problem)
    for source in whole.values():
        source.has_neighbours = len(whole) > 1
        source.names = [file for file, role in roles.items() if role == "names" and len(whole) == 1]
    return whole or {name: source for name, source in sources.items() if source.parts}


def _is_list(file: File, catalogue: Catalogue) -> bool:
    try:
        return file.packed_as == "parquet" or (
            "submission" not in file.relative.name.lower() and catalogue.column_in(file) is not None
        )
    except DataError:
        return False


def _role(file: File) -> str:
    """What a file holds, or "" if nothing of use. Its name counts only where the content could be either."""
    name = describe(file.relative)
    if name.role == "mapping" or (name.role == "names" and file.kind == "text"):
        return name.role
    if file.kind in ("idx", "npy"):
        shape = header_of(file).shape
        if len(shape) == 1 or shape[1:] == (1,):
            return "names" if name.role == "names" and header_of(file).dtype.kind in "US" else "labels"
        return (
            "images"
            if len(shape) > 2 or name.role == "images" or (name.role != "labels" and flat_shape(shape[1]))
            else "labels"
        )
    if file.kind in ("text", "table"):
        rows = rows_of(file, 20)
        short = len(rows) == 1 or all(sum(cell.strip("0.e+") != "" for cell in row) < 5 for row in rows[1:])
        if rows and name.role == "labels" and short:
            return "labels"
        if file.kind == "text" and len(rows) > 2 and all(len(row) < 3 and len("".join(row)) < 20 for row in rows):
            return "labels"
    if file.kind in ("table", "libsvm", "cifar"):
        return "images"
    if DATA_NAME.fullmatch(file.relative.name) or (name.part and name.role) or isinstance(file.refusal(), FormError):
        raise file.refusal()
    return ""


def _grouped(roles: dict[File, str]) -> dict[str, Source]:
    """Files by data set. Numbers in their names tell data sets apart only if they cannot be counts or shards."""
    names = {file: describe(file.relative) for file in roles}
    rivals: dict[tuple[str, str | None, str], set[FileName]] = defaultdict(set)
    for file, name in names.items():
        rivals[name.stem, name.part, roles[file]].add(name._replace(role=None))
    numbered = {stem for (stem, _, _), alike in rivals.items() if not _are_shards(alike)}
    sources: dict[str, Source] = {}
    for file, name in names.items():
        key = name.whole if name.stem in numbered else name.stem
        source = sources.setdefault(key, Source(key))
        if roles[file] == "mapping":
            source.mapping = file
        else:
            source.parts[name.part or "whole"][roles[file]].append(file)
    if len(lonely := [each for each in sources.values() if each.has("images") and not each.has("labels")]) == 1:
        for other in [each for each in sources.values() if not each.has("images")]:  # as in faces.npy and who.npy
            for part in other.parts.keys() & lonely[0].parts.keys():
                lonely[0].parts[part]["labels"] += other.parts[part]["labels"]
    arrays = [file for file in names if roles[file] == "labels" and file.kind in ("idx", "npy")]
    for side, files in (each for source in sources.values() for each in source.parts.items()):
        files["others"] = [file for file in arrays if (names[file].part or "whole") == side]
    return sources


def _are_shards(names: set[FileName]) -> bool:
    serials = sorted(-1 if name.serial is None else name.serial for name in names)
    return len(names) == 1 or serials in (list(range(len(names))), list(range(1, len(names) + 1)))


def _picture_source(
    pictures: list[File], lists: list[File], others: list[File], options: ReadOptions
) -> dict[str, Source]:
    """Pictures as a data set, if a list, two folders or their own names tell their classes."""
    source, folders = Source("pictures", pictures=pictures, lists=lists), {file.relative.parent for file in pictures}
    if skipped := [file for file in others if file.relative.parent in folders and file.relative.parent.name]:
        source.notes.append(f"Warning: {len(skipped):,} files are not pictures and are left out, such as {skipped[0]}.")
    names = {folder.parts for folder in folders if folder.name and PARTS.get(folder.name.lower()) != "test"}
    known = any(name in options.classes for parts in names for name in parts)
    return (
        {source.name: source} if lists or known or len(names) > 1 or classes_in_names(pictures, options.classes) else {}
    )
