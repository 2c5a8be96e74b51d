import io
import shlex

import pytest
from rich.table import Table
from rich.text import Text

from tensorlite.shell import command_line
from tensorlite.terminal import Terminal, printable

NAME = "a\x1b]0;title\x9b2J\u202e"


def table_of(cell):
    table = Table.grid()
    table.add_row(cell)
    return table


@pytest.mark.parametrize("thing", [NAME, Text(NAME), table_of(NAME), table_of(Text(NAME))])
def test_whatever_is_printed_cannot_steer_the_terminal(thing):
    file = io.StringIO()
    Terminal(file=file).print(thing)
    assert file.getvalue().startswith(r"a\x1b]0;") and file.getvalue().strip().isprintable()


def test_the_spaces_and_joiners_of_real_names_are_left_alone():
    assert printable("9.41\u202fAM می\u200cروم\n") == "9.41\u202fAM می\u200cروم\\n"


def test_a_printed_command_is_quoted_for_the_systems_shell(monkeypatch):
    words = ["train", r"runs\1\last.state", "C:\\my runs\\", "a&b", "it's"]
    monkeypatch.setattr("sys.platform", "linux")
    assert shlex.split(command_line(words)) == words
    monkeypatch.setattr("sys.platform", "win32")
    assert command_line(words) == r"""train runs\1\last.state "C:\my runs\\" "a&b" "it's" """.strip()
