"""`tensorlite predict`: read the letters in photos and scans."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tensorlite.cli.console import JsonOption, ModelOption, notify, print_json, switch
from tensorlite.errors import DataError, UsageError

if TYPE_CHECKING:
    from tensorlite.reading import Letter, Reading


def predict(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE", readable=False, help="Photos or scans.")],
    state: Annotated[
        Path | None, typer.Option(metavar="STATE_FILE", help="The weights to read with. Default: the shipped ones.")
    ] = None,
    model: ModelOption = None,
    single: Annotated[bool, switch("--single", help="Take all the ink in an image for one letter.")] = False,
    quiet: Annotated[bool, switch("--quiet", "-q", help="Print the text without the table of letters.")] = False,
    annotate: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw the boxes and what the network saw. Several images get numbers."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Read a handwritten letter, or lines of separate letters, from photos or scans."""
    from tensorlite import reading
    from tensorlite.training.listeners.display import Display
    from tensorlite.training.predictor import load

    drawings = _drawing_paths(annotate, images) if annotate else None
    predictor = load(state, model)
    results: list[dict[str, Any]] = []
    for index, path in enumerate(images):
        try:
            with Display().announcing_compiles():
                result = reading.read_image(path, predictor, single=single)
        except DataError as error:
            notify(f"Error: {error}")
            results.append({"file": path, "text": "", "letters": [], "error": str(error)})
            continue
        results.append({"file": path, "text": result.text, "letters": [_describe(each) for each in result.letters]})
        if not result.letters:
            notify(f"Found no letters in {path}: it is blank, or the writing is too faint or too small.")
        if not as_json:
            _print(result, f"{path}:" if len(images) > 1 else None, quiet)
        if drawings:
            drawings[index].parent.mkdir(parents=True, exist_ok=True)
            reading.annotate(result).save(drawings[index])
            notify(f"Drew {drawings[index]}")
    if as_json:
        print_json(results)
    if any("error" in each for each in results):
        raise typer.Exit(DataError.exit_code)


def _drawing_paths(target: Path, images: list[Path]) -> list[Path]:
    if target.suffix.lower() != ".png":
        raise UsageError(f"--annotate writes a PNG file, so end its name with .png, unlike {target}")
    paths = [target.with_stem(f"{target.stem}-{n + 1}") for n in range(len(images))] if len(images) > 1 else [target]
    for path in filter(Path.exists, paths):
        if any(image.exists() and path.samefile(image) for image in images):
            raise UsageError(f"--annotate would overwrite {path}, which is an image to read; choose another name")
    return paths


def _describe(letter: "Letter") -> dict[str, Any]:
    guesses = [{"letter": name, "probability": probability} for name, probability in letter.guesses]
    return {"letter": letter.text, "line": letter.line, "box": letter.box, "unsure": letter.unsure, "guesses": guesses}


def _print(result: "Reading", heading: str | None, quiet: bool) -> None:
    if heading:
        print(heading)
    print(result.text)
    if quiet or not result.letters:
        return
    print("\nline   left    top  right bottom   guesses")
    for letter in result.letters:
        box = "".join(f"{edge:7}" for edge in letter.box)
        guesses = "   ".join(f"{name} {probability:6.1%}" for name, probability in letter.guesses)
        print(f"{letter.line:4}{box}   {guesses}{'   unsure' * letter.unsure}")
    if heading:
        print()
