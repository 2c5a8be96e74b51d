"""`bin/bench [TOPIC]...`: run benchmarks. They want a quiet machine, and EMNIST Letters in $TENSORLITE_DATA."""

import importlib
import os
import platform
from pathlib import Path
from typing import Annotated

import typer

TOPICS = sorted(path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(" in path.read_text())


def main(topics: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join(TOPICS)}.")] = None):
    """Measure tensorlite beside its peers. Without a topic: training speed."""
    if unknown := set(topics or ()) - set(TOPICS):
        raise typer.BadParameter(f"there is no benchmark called {min(unknown)}; choose from {', '.join(TOPICS)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for topic in topics or ["speed"]:
        print(f"\n== {topic}", flush=True)
        importlib.import_module(f"tests.benchmarks.{topic}").run()


if __name__ == "__main__":
    typer.run(main)
