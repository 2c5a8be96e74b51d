import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import tensorlite as tl
from tensorlite.cli.commands import app
from tensorlite.nn.model_files import built_in_models
from tensorlite.settings import flag
from tensorlite.shell import worded
from tensorlite.training.config import SETTINGS
from tests.training.workbench import SMALL

ROOT = typer.main.get_group(app)
COMMANDS = [name for name in ROOT.commands if name != "data"] + [f"data {x}" for x in ROOT.commands["data"].commands]


@pytest.fixture(autouse=True)
def usual_terminal(monkeypatch):
    monkeypatch.setattr("tensorlite.cli.console.stdout._width", 80)


def test_the_help_of_train_fits_one_screen(bench):
    lines = bench.run("train --help").out.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert sum(line.startswith("  --") for line in lines) == 12
    assert sum(line.startswith("  tensorlite train ") for line in lines) == 3


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_parse(bench, name):
    examples = re.findall(rf"^  tensorlite {name}\b(.*)", bench.run(f"{name} --help").out, re.MULTILINE)
    command = ROOT
    for word in name.split():
        command = command.commands[word]
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))


def test_the_topics_hold_every_setting_model_and_recipe(bench):
    topics = re.findall(r"\w+", bench.run("train -h").out.rpartition(", of")[2])
    pages = {topic: bench.run(f"help {topic}").out for topic in topics}
    listed = set(re.findall(r"^  (\S+?),? ", "".join(page for topic, page in pages.items() if topic != "all"), re.M))
    assert listed >= {*map(flag, SETTINGS), "--json", "--change", *built_in_models(), "quick", "record", "robust"}
    assert "--momentum" in pages["optimizer"] and "--momentum" in pages["all"] and "--momentum" not in pages["data"]
    assert bench.run("help runs").out.strip() == bench.run("runs --help").out.strip()
    assert "the topics are data" in bench.refusal("help nothing")


@pytest.mark.skipif(os.name != "posix", reason="it takes a POSIX shell")
@pytest.mark.parametrize("way", ["module", "script", "clone"])
def test_a_printed_command_works_where_tensorlite_is_not_on_the_path(bench, way):
    clone = Path("a clone/bin")
    clone.mkdir(parents=True)
    (clone / "tensorlite").write_bytes((Path(__file__).parents[2] / "bin/tensorlite").read_bytes())
    (clone / "python").write_text(f'#!/bin/sh\nPATH={Path(sys.executable).parent}:$PATH exec {sys.executable} "$@"\n')
    for file in clone.iterdir():
        file.chmod(0o755)
    start = {
        "module": f"{sys.executable} -m tensorlite",
        "script": str(Path(sys.executable).with_name("tensorlite")),
        "clone": "'a clone/bin/tensorlite'",
    }[way]
    bench.train("--steps 1")
    options = {"shell": True, "env": os.environ | {"PATH": "/usr/bin:/bin"}, "capture_output": True, "text": True}
    printed = re.search(r"Resume: +(.*)", subprocess.run(f"{start} runs 1", **options).stdout)[1]
    assert printed == f"{start} train runs/1"
    assert "Usage" in subprocess.run(f"{printed} --help", **options).stdout


@pytest.mark.parametrize(
    ("message", "for_python"),
    [
        ("--patience needs --holdout N, because", "`patience` needs `holdout=N`, because"),
        ("give --batch-size 80.", "give `batch_size=80`."),
        ("(--no-find-letters overrides)", "(`find_letters=False` overrides)"),
        ("--l1 and --holdout 0.2", "`l1` and `holdout=0.2`"),
        ("see `tensorlite plot --list`, or --x", "see `tensorlite plot --list`, or `x`"),
        ("run: bin/tensorlite train --data x", "run: bin/tensorlite train --data x"),
        ("a--b.png, --old/c.png and d/--e", "a--b.png, --old/c.png and d/--e"),
    ],
)
def test_flags_become_keywords(message, for_python):
    assert worded(message) == for_python == worded(for_python)


def test_python_is_told_keywords_and_the_shell_flags(bench):
    assert "--patience needs --holdout" in bench.refusal(f"train {SMALL} --patience 2")
    with pytest.raises(tl.TensorliteError, match="`patience` needs `holdout=N`"):
        tl.fit("small.py", "bars.npz", patience=2)
    tl.fit("small.py", "bars.npz", steps=2, label_smoothing=0.1)
    tl.fit("small.py", resume=True, steps=3, lr=0.5)
    said = bench.capsys.readouterr().err
    assert "label_smoothing=0.1" in said and "Changed `lr`" in said and not re.search(r" --\w", said)
