"""Which data set the user means by a path, a name or nothing at all."""

import contextlib
import os
from pathlib import Path

from tensorlite.datasets import cache
from tensorlite.datasets.dataset import Notify
from tensorlite.datasets.discovery import sources
from tensorlite.datasets.downloads import DOWNLOADS, fetch
from tensorlite.datasets.files import FORMS
from tensorlite.datasets.options import ReadOptions
from tensorlite.errors import DataError
from tensorlite.shell import command

DEFAULT = "emnist-letters"
EMNIST_PACKAGE_CACHE = "~/.cache/emnist"  # where the emnist package on PyPI keeps the archive


def _places(notify: Notify | None) -> list[Path]:
    """Where a data set that is asked for by name may be."""
    named = os.environ.get("TENSORLITE_DATA")
    places = [named, "gzip", "data", cache.folder() / "downloads", EMNIST_PACKAGE_CACHE]
    if named and notify and not os.path.exists(os.path.expanduser(named)):
        notify(f"Warning: TENSORLITE_DATA names {named}, which does not exist.")
    return [Path(path) for path in map(os.path.expanduser, filter(None, places)) if os.path.exists(path)]


def locate(
    source: str | Path | None, download: bool, stack: contextlib.ExitStack, options: ReadOptions
) -> tuple[sources.Source, Path, list[str]] | None:
    """The wanted data set's files, the path that they were found at, and what was assumed on the way."""
    text = DEFAULT if source is None else str(source)
    name = DEFAULT if text.lower() == "emnist" else text.lower().replace("_", "-")
    if os.path.exists(path := Path(os.path.expanduser(text))) and text:
        return _pick(sources.find(path, stack, options), path, None)
    folder, _, wanted = text.rpartition(":")
    if os.path.exists(path := Path(os.path.expanduser(folder))) and folder:
        return _pick(sources.find(path, stack, options), path, wanted.lower())
    if name not in DOWNLOADS:
        raise DataError(f"{text} does not exist, nor is it the name of a data set (drawn, {', '.join(DOWNLOADS)})")
    for place in _places(options.notify):
        found = sources.find_emnist(place, stack, options)
        if name in found:
            return _pick(found, place, name)
        for each in found.values():
            if each.damage and each.name not in DOWNLOADS and not download:  # an archive that would not open
                raise each.damage
    if download:
        path = fetch(name, options.notify)
        return _pick(sources.find(path, stack, options), path, name)
    if source is not None:
        cure = command("data", "download", name)
        raise DataError(f"{name} was not found; name its folder with --data, or run: {cure}")
    return None


def _pick(found: dict[str, sources.Source], path: Path, wanted: str | None) -> tuple[sources.Source, Path, list[str]]:
    if not found:
        raise DataError(
            f"{path} holds no data set: no {FORMS} files, and no pictures with class folders or a list of labels"
        )
    names, notes = ", ".join(sorted(name or "unnamed" for name in found)), []
    if wanted is None and len(found) > 1 and DEFAULT in found:
        wanted = DEFAULT
        notes.append(f"{path} holds several data sets ({names}): using {DEFAULT}; --data {path}:NAME takes another.")
    elif wanted is None and len(found) == 1:
        (wanted,) = found
    source = found.get("" if wanted == "unnamed" else str(wanted)) or found.get(f"emnist-{wanted}")
    if source is None:
        raise DataError(f"{path} holds the data sets {names}; name one of its files, or choose with --data {path}:NAME")
    if source.damage:
        raise source.damage
    return source, path, notes + source.notes


def address(source: sources.Source, path: Path) -> str:
    """What `locate` needs to find the same data set again, from any working directory."""
    needs_name = source.name != DEFAULT and (source.has_neighbours or (source.name in DOWNLOADS and path.is_dir()))
    return f"{path.resolve()}:{source.name or 'unnamed'}" if needs_name else str(path.resolve())
