"""`tensorlite teach`: fine-tune a letter model on photos of one person's writing."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from tensorlite.cli.console import JsonOption, ModelOption, OutOption, notify, print_json, say, switch
from tensorlite.errors import DataError, UsageError
from tensorlite.shell import command


def teach(
    photos: Annotated[
        list[Path], typer.Argument(metavar="PHOTO", readable=False, help="Photos or scans of separate letters.")
    ],
    to: Annotated[Path, typer.Option(metavar="FILE.safetensors", help="Where to write the taught weights.")],
    text: Annotated[
        list[str] | None, typer.Option("--text", metavar="TEXT", help="What they say: once, or once for each photo.")
    ] = None,
    text_file: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.txt", readable=False, help="The same, from a UTF-8 file.")
    ] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="STATE_FILE", help="The weights to start from. Default: the shipped ones.")
    ] = None,
    model: ModelOption = None,
    skip_unpaired: Annotated[
        bool, switch("--skip-unpaired", help="Where a photo and its text differ in length, learn the rest.")
    ] = False,
    steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="How long to train. Default: 200.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, max=1024, metavar="N", help="Default: all cores.")] = None,
    out: OutOption = Path("runs"),
    as_json: JsonOption = False,
) -> None:
    """Teach the letter model your handwriting, and new characters.

    $ teach abc.jpg --text abc --to mine.safetensors
    """
    from tensorlite.reading import teaching
    from tensorlite.store.housekeeping import find_weights

    if bool(text) == bool(text_file):
        raise UsageError("say what the photos show with either --text or --text-file")
    lesson = teaching.teach(
        photos,
        text or [_read(path) for path in text_file or ()],
        to,
        state=state and find_weights(state, out, notify),
        model=model,
        skip_unpaired=skip_unpaired,
        steps=steps or teaching.STEPS,
        threads=threads,
        notify=notify,
    )
    if as_json:
        print_json(dataclasses.asdict(lesson))
        return
    say(f"Of these {lesson.letters:,} letters the model knew {lesson.right_before:,}, and now {lesson.right_after:,}.")
    if lesson.earlier:
        notify(f"The weights from before are kept as {lesson.earlier}.")
    words = ["predict", str(lesson.state), "PHOTO", *(["--model", model] if model else [])]
    notify(f"Read with: {command(*words)}")


def _read(path: Path) -> str:
    try:
        return path.expanduser().read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text; save it as that") from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}; --text-file names a text file") from None
