"""Which class and split a picture has: as a list says, or else as its folders do."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tensorlite.datasets.classes import listing
from tensorlite.datasets.discovery.naming import PARTS, classes_in_names, meaningful_words, part_of
from tensorlite.datasets.files import File
from tensorlite.datasets.formats.label_lists import Catalogue, Entry
from tensorlite.datasets.formats.picture_files import sample_of
from tensorlite.datasets.options import ReadOptions
from tensorlite.errors import DataError
from tensorlite.terminal import natural

Folders = tuple[str, ...]
Labelled = dict[File, str]
SAMPLE, THUMBNAIL = 300, (8, 8)
DECISIVE = 3  # how many times better one level of folders must explain the pictures than any other
WHO = re.compile(r"(writer|author|user|person|subject|participant|student|session|batch|day|hsf|[wsp])[\W_]*\d+", re.I)


def label_pictures(
    pictures: list[File], lists: list[File], options: ReadOptions, notes: list[str]
) -> tuple[dict[str, Labelled], bool, Labelled]:
    """Each split's pictures in order, with their labels; whether all of those came from lists; and listed writers."""
    places = _places({file.relative.parts[:-1] for file in pictures})
    flat = len({folders for _, folders in places.values()}) == 1
    parts: dict[str, dict[File, Folders]] = defaultdict(dict)
    for file in pictures:
        part, folders = places[file.relative.parts[:-1]]
        if folders or lists or flat:
            parts[part][file] = folders
    listed = _listed(pictures, [] if options.class_level else lists, options, notes)
    labelled: dict[str, Labelled] = defaultdict(dict)
    level, only_lists = options.class_level, True
    for part, members in sorted(parts.items(), key=lambda item: -len(item[1])):
        entries = {file: listed[file] for file in members if file in listed}
        if _says_more(entries, members):
            for file, entry in entries.items():
                labelled[entry.part or part][file] = entry.label
            found = len(entries)
        else:
            level = level or _class_level(members, options, notes)
            classes = _by_folder(members, level, options)
            if len(set(classes.values())) < 2 and not set(classes.values()) <= {*_known(labelled), *options.classes}:
                classes = {}
            classes = classes or classes_in_names(members, {*_known(labelled), *options.classes})
            labelled[part] |= classes
            found, only_lists = len(classes), only_lists and not classes
        if found < len(members):
            example = next(file for file in members if not any(file in each for each in labelled.values()))
            notes.append(
                f"Warning: {len(members) - found:,} pictures have no label and are left out, such as {example}."
            )
    writers = {file: entry.writer for file, entry in listed.items() if entry.writer}
    return {part: _in_order(each) for part, each in labelled.items() if each}, only_lists, writers


def _known(labelled: dict[str, Labelled]) -> set[str]:
    return {label for each in labelled.values() for label in each.values()}


def _places(all_folders: set[Folders]) -> dict[Folders, tuple[str, Folders]]:
    """Each folder's split, and its path without the folder that names it. A `train` among other things is a class."""
    children = defaultdict(set)
    for folders in all_folders:
        for depth, name in enumerate(folders):
            children[folders[:depth]].add(name)

    def names_a_split(folders: Folders, depth: int) -> bool:
        siblings = [part_of(name) for name in children[folders[:depth]]]
        if depth == len(folders) - 1:
            alike = all(siblings) and len({"".join(meaningful_words(name)) for name in children[folders[:depth]]}) == 1
            return PARTS.get(folders[depth].lower()) == "test" or alike
        return bool(part_of(folders[depth])) and (len(siblings) < 5 or len({*siblings} - {None}) > 1)

    places = {}
    for folders in all_folders:
        depths = [depth for depth in range(len(folders)) if names_a_split(folders, depth)]
        part = part_of(folders[depths[-1]]) if depths else None
        places[folders] = part or "whole", tuple(name for depth, name in enumerate(folders) if depth not in depths)
    return places


def _listed(pictures: list[File], lists: list[File], options: ReadOptions, notes: list[str]) -> dict[File, Entry]:
    """What the lists say. One with a single label is a form to fill in, and one for each class's folder holds boxes."""
    listed: dict[File, Entry] = {}
    catalogue, inner = Catalogue(pictures if lists else []), defaultdict(list)
    for picture in pictures if lists else ():
        inner[picture.relative.parent].append(picture)
    homes = {file.relative.parent for file in lists}
    of_classes = {home.name for home in homes if len(homes) > 1 and home.name and not part_of(home.name)}
    for file in sorted(lists, key=lambda file: not part_of(file.relative.name)):
        own = Catalogue(inner[file.relative.parent]) if file.packed_as == "parquet" else catalogue
        if file.packed_as != "parquet" and file.relative.parent.name in of_classes:
            continue
        entries = own.read(file, options, notes)
        if file.packed_as == "parquet" or len({entry.label for entry in entries.values()}) > 1:
            if entries.keys() - listed.keys() and file.packed_as != "parquet":
                notes.append(f"Pictures are labelled by {file.relative}; --class-level 1 takes their folders instead.")
            listed = entries | listed
    return listed


def _says_more(entries: dict[File, Entry], members: dict[File, Folders]) -> bool:
    """Whether a list should be believed over the folders: it has most pictures, or they lie in one folder."""
    return bool(entries) and (len(entries) > len(members) / 2 or len(set(members.values())) < 2)


def _by_folder(members: dict[File, Folders], level: int, options: ReadOptions) -> Labelled:
    """Levels count outwards from the usual depth. A picture that lies deeper is in a subfolder of its class."""
    depth = _usual_depth(members)
    if options.class_level and level > depth > 0:
        raise DataError(f"--class-level is {level}, but {next(iter(members))} lies below only {depth} named folder(s)")
    at = depth - level
    return {file: folders[at] for file, folders in members.items() if len(folders) > at >= 0}


def _usual_depth(members: dict[File, Folders]) -> int:
    return statistics.mode([len(folders) for folders in members.values() if folders] or [0])


def _class_level(members: dict[File, Folders], options: ReadOptions, notes: list[str]) -> int:
    """Which folder names the class where several vary, as in class/writer/ and writer/class/."""
    depth = _usual_depth(members)
    paths = {folders[:depth] for folders in members.values() if len(folders) >= depth}
    names = {level: sorted({path[-level] for path in paths}) for level in range(1, depth + 1)}
    levels = [level for level in names if len(names[level]) > 1]
    known = {name.casefold() for name in options.classes}
    if matching := [level for level in names if {name.casefold() for name in names[level]} <= known]:
        return matching[0]
    if len(levels) < 2:
        return levels[0] if levels else 1
    choices = ", or ".join(f"--class-level {level} for {listing(names[level], 3)}" for level in levels)
    likely = [level for level in levels if not all(map(WHO.fullmatch, names[level]))] or levels
    if len(likely) > 1 and len(names[likely[0]]) < len(paths):  # not a tree of kinds, whose leaves are the classes
        sample = dict(sample_of([file for file, folders in members.items() if len(folders) >= depth], SAMPLE))
        pixels = np.array([np.asarray(each.convert("L").resize(THUMBNAIL), float).ravel() for each in sample.values()])
        pixels = (pixels - pixels.mean(axis=1, keepdims=True)) / (pixels.std(axis=1, keepdims=True) + 1)
        scores = {level: _explained(pixels, [members[file][depth - level] for file in sample]) for level in likely}
        likely.sort(key=scores.__getitem__, reverse=True)
        if not scores[likely[0]] > DECISIVE * scores[likely[1]]:
            raise DataError(
                f"several levels of folders above {next(iter(members))} could be the classes; give {choices}"
            )
        likely = likely[:1]
    opening = "Warning: the" if len(likely) > 1 else "The"
    notes.append(f"{opening} classes are taken from the folders at level {likely[0]}. To choose, give {choices}.")
    return likely[0]


def _explained(pixels: np.ndarray, groups: Sequence[str]) -> float:
    """The variance between groups over that within them: near 1 if the groups have nothing to do with the pixels."""
    names, group = np.unique(groups, return_inverse=True)
    means = np.array([pixels[group == each].mean(axis=0) for each in range(len(names))])[group]
    between = np.square(means - pixels.mean(axis=0)).sum() / max(1, len(names) - 1)
    return float(between * (len(pixels) - len(names)) / (np.square(pixels - means).sum() + 1e-9))


def _in_order(labelled: Labelled) -> Labelled:
    """By name if no two share one, which keeps the order of an export, and else by folder."""
    unique = len({file.relative.name for file in labelled}) == len(labelled)
    return dict(
        sorted(labelled.items(), key=lambda item: natural(item[0].relative.name if unique else item[0].relative))
    )
