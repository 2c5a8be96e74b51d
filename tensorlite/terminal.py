"""Writing for a person: text from files stays text, and a reader who has gone away costs no work."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable
from typing import IO, Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from tensorlite.shell import program

# Control characters, line separators, overrides of the writing direction, and the bytes of undecodable file names
STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """`text` with control characters, but those in `keep`, written out, so that it cannot steer the terminal."""
    return STEERING.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


class Terminal(Console):
    """A console on which all that is printed is `printable`, line breaks aside, and nothing is read as markup."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, force_jupyter=False, **options)

    def tell(self, line: str | Text, **options: Any) -> None:
        """A terminal gets it wrapped at words, unless it has a command or a long path to copy. A log gets it whole."""
        longest = max(map(len, str(line).split()), default=0)
        self.print(line, soft_wrap=not self.is_terminal or longest > self.width or f"{program()} " in line, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text, keep="\n\t"), **options)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=printable(segment.text, keep="\n"))


class Notices:
    """Stands for stderr, and drops what cannot be written there. `unread` tells that its pipe has been closed."""

    unread = False

    def write(self, text: str) -> int:
        if stream := getattr(sys.stderr, "rich_proxied_file", sys.stderr):  # under a progress bar, the real one
            try:
                stream.write(text)
                stream.flush()
            except OSError as error:
                self.unread = isinstance(error, BrokenPipeError)
                discard(stream)
        return len(text)

    def flush(self) -> None:
        """Every write is flushed."""

    def __getattr__(self, name: str) -> Any:
        if name == "rich_proxied_file":  # or else rich would write past this object
            raise AttributeError(name)
        return getattr(sys.stderr, name)


def discard(stream: IO[str]) -> None:
    """Send the rest of a broken stream nowhere. Python would try to flush it on exit, and change the exit code."""
    with contextlib.suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def natural(text: object) -> str:
    """A key by which 2.png precedes 10.png."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(text))


def as_cell(text: str) -> str:
    """For a CSV file. What a spreadsheet would run as a formula gets the leading apostrophe that marks it as text."""
    return f"'{text}" if re.match(r"[\t\r]|\s*[-+=@]", text) and not re.fullmatch(r"[-+]?\d+", text) else text
