"""`tensorlite rename`, `tag`, `note` and `delete`."""

from pathlib import Path
from typing import Annotated

import typer

from tensorlite.cli.console import OutOption, notify, switch
from tensorlite.errors import UsageError

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's number or name, or a sweep's name.")]


def rename(
    run: RunArgument, name: Annotated[str, typer.Argument(metavar="NAME")], out: OutOption = Path("runs")
) -> None:
    """Give a run another name.

    $ rename last baseline
    """
    from tensorlite.store import housekeeping

    notify(f"Renamed {_listed(housekeeping.rename(run, name, out))}.")


def tag(
    run: RunArgument,
    tags: Annotated[list[str], typer.Argument(metavar="TAG")],
    remove: Annotated[bool, switch("--remove", help="Take the tags off.")] = False,
    out: OutOption = Path("runs"),
) -> None:
    """Tag a run, for the --tag of runs, plot and report.

    $ tag rates paper
    """
    from tensorlite.store import housekeeping

    notify(f"{'Untagged' if remove else 'Tagged'} {_listed(housekeeping.tag(run, *tags, remove=remove, out=out))}.")


def note(
    run: RunArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="It replaces the earlier note; '' removes that.")],
    out: OutOption = Path("runs"),
) -> None:
    """Keep a note with a run.

    $ note last "without the blurred photos"
    """
    from tensorlite.store import housekeeping

    notify(f"{'Wrote' if text else 'Removed'} the note on {_listed(housekeeping.note(run, text, out))}.")


def delete(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help="Numbers or names.")],
    yes: Annotated[bool, switch("--yes", "-y", help="Really delete. Without it, only tell what would go.")] = False,
    out: OutOption = Path("runs"),
) -> None:
    """Remove runs for good, with their metrics and states.

    Runs that began from them stay.

    $ delete 3 4 --yes
    """
    from tensorlite.store import database, housekeeping

    if not yes:
        ids = [run["id"] for run in housekeeping.find_runs(runs, out)]
        raise UsageError(f"this would remove the metrics and states of {_listed(ids)} for good; add --yes to do so")
    notify(f"Deleted {_listed(housekeeping.delete(runs, out))}.")
    if database.deleted_tokens(out):
        notify("The disk is too full to change the database, so the rows go with the next command that writes to it.")


def _listed(ids: list[int]) -> str:
    return f"run{'s' * (len(ids) > 1)} {', '.join(map(str, ids))}"
