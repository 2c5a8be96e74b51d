"""Commands as the user would type them, and flags as a caller from Python would."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

NAME = "tensorlite"
COMMAND_OR_FLAG = re.compile(
    r"`[^`]*`|tensorlite'? [a-z]+ .*"  # these stay as they are
    r"|(?<![^\s(])--(no-)?([a-z][a-z\d]*(?:-[a-z]+)*)(?: (\d[\d.]*(?<!\.)|[A-Z]+)\b)?(?![\w/-])"
)
serving = False  # whether this process does the work of a command


def quoted(word: str) -> str:
    """A word of a command, as this system's shell reads it. Double quotes serve both cmd and PowerShell."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') + '"'


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(quoted, words))


def program() -> str:
    """What starts this very installation in the user's shell. `bin/tensorlite` says how it was called."""
    called = os.environ.get("TENSORLITE_COMMAND") or (sys.argv[0] if Path(sys.argv[0]).stem == NAME else "")
    found = shutil.which(NAME)
    if found and Path(found).resolve().parent == Path(called or f"{sysconfig.get_path('scripts')}/_").resolve().parent:
        return NAME
    if called:
        return quoted(called)
    python = Path(sys.executable).name
    return f"{python if shutil.which(python) == sys.executable else quoted(sys.executable)} -m {NAME}"


def command(*words: str) -> str:
    return f"{program()} {command_line(words)}"


def worded(message: str) -> str:
    """Messages are written with flags. To Python, "--batch-size 64" is "`batch_size=64`"."""

    def as_keyword(found: re.Match[str]) -> str:
        off, name, value = found.groups()
        value = "False" if off else value
        return f"`{name.replace('-', '_')}{f'={value}' * bool(value)}`" if name else found[0]

    return message if serving else COMMAND_OR_FLAG.sub(as_keyword, message)
