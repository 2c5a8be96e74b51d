"""`tensorlite predict`: read the writing in photos and scans, or name the class of each picture or row."""

import contextlib
import csv
import io
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tensorlite.cli.console import JsonOption, ModelOption, OutOption, SingleOption, notify, print_json, say, switch
from tensorlite.cli.flags import typed_settings, with_settings
from tensorlite.errors import DataError, UsageError
from tensorlite.shell import command
from tensorlite.terminal import as_cell, printable

if TYPE_CHECKING:
    from tensorlite.inference.predictor import Predictor
    from tensorlite.reading import Letter, Reading

Origin = dict[str, Any]  # a "file", and perhaps a "row" in it


@with_settings("find_letters", "transpose", "label_column", "pixel_range")
def predict(
    images: Annotated[
        list[Path],
        typer.Argument(
            metavar="[RUN] IMAGE",
            readable=False,
            help="Pictures, folders of them, or tables of pixels. Before them, the run or the state file to read with.",
        ),
    ],
    state: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Another way to name the run. Default: the shipped weights.")
    ] = None,
    model: ModelOption = None,
    single: SingleOption = False,
    alphabet: Annotated[
        str | None,
        typer.Option(metavar="SET", help="Read only digits, letters, capitals or lowercase; or such as 0-9A-F."),
    ] = None,
    quiet: Annotated[bool, switch("--quiet", "-q", help="Print the text without the guesses.")] = False,
    to: Annotated[
        Path | None,
        typer.Option("--to", "--csv", metavar="FILE.csv", help="Write the answers instead of printing them."),
    ] = None,
    annotate: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw each character's box and crop. Several images get numbers."),
    ] = None,
    out: OutOption = Path("runs"),
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Read handwriting, or name the class of each picture.

    $ predict photo.jpg
    $ predict form.jpg --alphabet digits
    $ predict last photos/ --to answers.csv
    """
    from tensorlite import reading
    from tensorlite.datasets.options import ReadOptions
    from tensorlite.exchange.weights import open_state
    from tensorlite.inference.predictor import load
    from tensorlite.store.housekeeping import find_weights
    from tensorlite.store.keeping import protect
    from tensorlite.training.listeners.display import Display
    from tensorlite.training.start.saved_data import as_asked

    if not state:
        state, images = _run_and_pictures(images, out)
    if to and to.suffix.lower() != ".csv":
        raise UsageError(f"--to writes a CSV file, so end its name with .csv, unlike {to}")
    if to:
        protect(to, *images)
        _keep_other_tables(to)
    options = ReadOptions(notify=notify, **(given := typed_settings(flags)))
    predictor = load(as_asked(open_state(state and find_weights(state, out, notify)), given), model)
    predictor.preparation = reading.reader.preparation_for_reading(predictor)
    if options.transpose is not None:
        predictor.preparation = replace(predictor.preparation, transpose_pictures=options.transpose)
    results = []
    with contextlib.ExitStack() as stack, Display().announcing_compiles():
        places, readings = _read(images, predictor, single, alphabet, stack, options)
        files = [Path(place["file"]) for place in places]
        drawings = _drawing_paths(annotate, files, predictor.state.path, model) if annotate else None
        for index, (place, result) in enumerate(zip(places, readings, strict=True)):
            results.append(place | _answer(result))
            if isinstance(result, DataError):
                notify(f"Error: {result}")
                continue
            name = place["file"] + (f", image {place['row']}" if "row" in place else "")
            if not result.letters:
                notify(f"Found no letters in {name}: it has no writing, or that is too faint or too small.")
            elif result.left_out:
                notify(
                    f"Left out of {name} as not writing: {len(result.left_out):,} of its marks. --annotate shows which."
                )
            if not as_json and not to:
                _print(result, f"{printable(name)}:" if len(places) > 1 or images[0].is_dir() else None, quiet)
            if drawings:
                drawings[index].parent.mkdir(parents=True, exist_ok=True)
                reading.annotate(result).save(drawings[index])
                notify(f"Drew {drawings[index]}")
    if to:
        _write_answers(to, results)
    if as_json:
        print_json(results)
    if any("error" in each for each in results):
        raise typer.Exit(DataError.exit_code)


def _run_and_pictures(paths: list[Path], out: Path) -> tuple[Path | None, list[Path]]:
    """A run is a state file, a folder with one, or a word that is no file. Then its name may be mistyped."""
    from tensorlite.store.housekeeping import find_runs
    from tensorlite.store.state import LAST

    runs = [path for path in paths if path.suffix.lower() in (".safetensors", ".state") or os.path.exists(path / LAST)]
    if not runs and len(paths) > 1 and not os.path.exists(first := paths[0]):
        try:
            runs = [first] * bool(find_runs(str(first), out))
        except UsageError as error:
            if not first.suffix:
                raise UsageError(f"{first} does not exist, and {error}") from None
    if len(runs) > 1 or runs == paths:
        raise UsageError(f"give one run and then the pictures, as in `{command('predict', str(runs[0]), 'photos/')}`")
    return next(iter(runs), None), [path for path in paths if path not in runs]


def _read(
    paths: list[Path],
    predictor: "Predictor",
    single: bool,
    alphabet: str | None,
    stack: contextlib.ExitStack,
    options: Any,
) -> tuple[list[Origin], Iterator["Reading | DataError"]]:
    """Everything at the paths, and the readings, which are made as they are asked for."""
    from tensorlite.datasets.discovery.unlabelled import inputs_at
    from tensorlite.reading.reader import preparation_for_reading, read_images, read_rows

    places: list[Origin] = []
    groups: list[Any] = []  # the pictures of neighbouring paths share a list, and so the network's batches
    for path in paths:
        try:
            found = inputs_at(path, preparation_for_reading(predictor), stack, options)
        except DataError as error:
            places.append({"file": str(path)})
            groups.append(iter([error]))
            continue
        if not isinstance(found, list):
            places += [{"file": str(path), "row": row + 1} for row in range(len(found))]
            groups.append(read_rows(found.images, predictor, alphabet))
            continue
        places += [{"file": str(each)} for each in found]
        if not groups or not isinstance(groups[-1], list):
            groups.append([])
        groups[-1] += found
    readings = (
        read_images(each, predictor, single=single, alphabet=alphabet) if isinstance(each, list) else each
        for each in groups
    )
    return places, itertools.chain.from_iterable(readings)


def _answer(result: "Reading | DataError") -> dict[str, Any]:
    if isinstance(result, DataError):
        return {"text": "", "letters": [], "error": str(result)}
    if not result.whole:
        left_out = {"left_out": result.left_out} if result.left_out else {}
        return {"text": result.text, "letters": [_describe(each) for each in result.letters]} | left_out
    guesses = [{"class": name, "probability": probability} for name, probability in result.letters[0].guesses]
    return {"text": result.text, "letters": [], "unsure": result.letters[0].unsure, "guesses": guesses}


def _keep_other_tables(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if not re.match(rb"(\xef\xbb\xbf)?file,(row,)?text,|\Z", file.read(32)):
                raise UsageError(f"--to would replace {path}, which holds no earlier answers; choose another name")


def _write_answers(path: Path, results: list[dict[str, Any]]) -> None:
    """The probability of a text is that of its least sure letter."""
    from tensorlite.atomic import write_atomically

    present = {key for each in results for key in each} | {"probability"}
    columns = [name for name in ("file", "row", "text", "probability", "error") if name in present]
    (writer := csv.writer(table := io.StringIO())).writerow(columns)
    for result in results:
        chances = [each["guesses"][0]["probability"] for each in (result, *result["letters"]) if "guesses" in each]
        cells = result | {"probability": f"{min(chances):.4f}" if chances else ""}
        writer.writerow([as_cell(str(cells.get(name, ""))) for name in columns])
    write_atomically(path, table.getvalue().encode("utf-8", "backslashreplace"))
    notify(f"Wrote {len(results):,} answers to {path}.")


def _drawing_paths(target: Path, images: list[Path], *others: Path | str | None) -> list[Path]:
    from tensorlite.store.keeping import protect

    if target.suffix.lower() != ".png":
        raise UsageError(f"--annotate writes a PNG file, so end its name with .png, unlike {target}")
    paths = [target.with_stem(f"{target.stem}-{n + 1}") for n in range(len(images))] if len(images) > 1 else [target]
    for path in paths:
        protect(path, *dict.fromkeys(images), *others)
    return paths


def _describe(letter: "Letter") -> dict[str, Any]:
    guesses = [{"letter": name, "probability": probability} for name, probability in letter.guesses]
    return {"letter": letter.text, "line": letter.line, "box": letter.box, "unsure": letter.unsure, "guesses": guesses}


def _guesses(letter: "Letter") -> str:
    guesses = "   ".join(f"{name} {probability:6.1%}" for name, probability in letter.guesses)
    return printable(guesses) + "   unsure" * letter.unsure


def _print(result: "Reading", heading: str | None, quiet: bool) -> None:
    if result.whole and heading:
        say(f"{heading} {printable(result.text) if quiet else _guesses(result.letters[0])}")
        return
    if heading:
        say(heading)
    say(printable(result.text) if result.whole else result.text)
    if quiet or not result.letters:
        return
    if result.whole:
        say(f"\n{_guesses(result.letters[0])}")
        return
    say("\nline   left    top  right bottom   guesses")
    for letter in result.letters:
        say(f"{letter.line:4}{''.join(f'{edge:7}' for edge in letter.box)}   {_guesses(letter)}")
    if heading:
        say()
