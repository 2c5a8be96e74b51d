"""`tensorlite data`: look at a data set, or fetch one."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.columns import Columns
from rich.table import Table
from rich.text import Text

from tensorlite.cli.console import JsonOption, notify, print_json, stdout, switch
from tensorlite.cli.flags import typed_settings, with_settings
from tensorlite.cli.help import HelpedCommand, HelpedGroup
from tensorlite.errors import UsageError
from tensorlite.shell import command
from tensorlite.terminal import printable
from tensorlite.training.config import DATA_FORM, SETTINGS, Config

CLIENTS, MOST_SHOWN = Config().shard_count, 20

app = typer.Typer(
    cls=HelpedGroup, help="Look at a data set, or download one.\n\n$ data info photos/", no_args_is_help=True
)

SourceArgument = Annotated[
    str | None,
    typer.Argument(metavar="PATH|NAME", help="A folder, an archive, a file or a name. Default: what train would use."),
]
Seed = Annotated[int, typer.Option(metavar="N", min=0, help="Fixes the sample and the partition.")]
SplitSeed = Annotated[int, typer.Option(metavar="N", min=0, help="Picks the test images of data that has none.")]


@app.command(cls=HelpedCommand)
@with_settings(*DATA_FORM)
def info(
    source: SourceArgument = None,
    seed: Seed = 0,
    split_seed: SplitSeed = 0,
    partition: Annotated[str | None, typer.Option(metavar="SPEC", help=SETTINGS["partition"].help)] = None,
    clients: Annotated[
        int | None, typer.Option(metavar="N", min=1, help=f"Default: one for each writer or folder, or else {CLIENTS}.")
    ] = None,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Show a data set's counts, classes and shape, and how it was read.

    $ data info photos/
    $ data info emnist-letters --partition dirichlet:0.5 --clients 10
    """
    from tensorlite.datasets import load, partitions
    from tensorlite.datasets.dataset import spell
    from tensorlite.reading import transposition_warning

    dataset = load(source, seed=split_seed, notify=notify, **typed_settings(flags))
    facts = dataset.summary()
    if warning := transposition_warning(dataset):
        facts["assumptions"].append(warning)
    if partition or clients:
        rows = partitions.Samples(dataset.train.labels, dataset.train.facts)
        shared = partitions.partition(partition or "iid", rows, clients, CLIENTS, seed)
        facts["clients"] = shared.summary(rows.labels, dataset.classes)
    if as_json:
        for sentence in facts["assumptions"]:
            notify(sentence)
        print_json(facts)
        return
    sizes = [counts["train"] for counts in facts["balance"].values()]
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in {
        "data": dataset.name + (" (synthetic)" if dataset.synthetic else f" at {dataset.source}"),
        "images": f"{facts['train']:,} to train on, {facts['test']:,} to test on",
        "shape": f"{spell(dataset.image_shape)} (channels, height, width)",
        "classes": f"{len(sizes)}; the smallest has {min(sizes):,} training images and the largest {max(sizes):,}",
    }.items():
        table.add_row(name, Text(printable(value)))
    balance = [
        Text(f"{printable(name)}: {counts['train']:,} + {counts['test']:,}")
        for name, counts in facts["balance"].items()
    ]
    table.add_row("train + test", Columns(balance, padding=(0, 3)))
    if "clients" in facts:
        table.add_row("partition", Text(f"{shared} ({partition or 'iid'}, seed {seed})"))
        table.add_row("", _clients_table(facts["clients"]))
    stdout.print(table)
    for sentence in facts["assumptions"]:
        stdout.print(sentence, soft_wrap=True)


def _clients_table(clients: list[dict[str, Any]]) -> Table:
    table = Table("client", "images", "classes", "the commonest", box=None, padding=(0, 2, 0, 0), pad_edge=False)
    table.columns[1].justify = table.columns[2].justify = "right"
    for client in clients[:MOST_SHOWN]:
        size, own = client["size"], client["classes"]
        commonest = ", ".join(f"{name} {count / size:.0%}" for name, count in list(own.items())[:4])
        table.add_row(Text(printable(client["name"])), f"{size:,}", str(len(own)), Text(printable(commonest)))
    if len(clients) > MOST_SHOWN:
        table.caption, table.caption_justify = f"and {len(clients) - MOST_SHOWN:,} more; --json has all", "left"
    return table


@app.command(cls=HelpedCommand)
@with_settings(*DATA_FORM)
def show(
    source: SourceArgument = None,
    to: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Write a PNG file instead of drawing.")] = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10_000, help="How many images. Default: 8, or 130 in a PNG.")
    ] = None,
    test: Annotated[bool, switch("--test", help="Show the test split.")] = False,
    seed: Seed = 0,
    split_seed: SplitSeed = 0,
    **flags: Any,
) -> None:
    """Draw images of every class, as the network will see them.

    $ data show photos/ --to sheet.png
    """
    from tensorlite.datasets import balanced_sample, load, preview
    from tensorlite.store.keeping import protect

    if to and to.suffix.lower() != ".png":
        raise UsageError(f"--to names a PNG file, so it must end in .png, which {to} does not")
    dataset = load(source, seed=split_seed, notify=notify, **typed_settings(flags))
    for sentence in dataset.assumptions + ["These letters are synthetic."] * dataset.synthetic:
        notify(sentence)
    if to:
        protect(to, source, *(file for each in (dataset.train, dataset.test) for file in each.facts.get("file", ())))
    split = dataset.test if test else dataset.train
    rows = sorted(balanced_sample(split.labels, count or (130 if to else 8), seed), key=split.labels.__getitem__)
    images, captions = split.images[rows], [printable(dataset.classes[label]) for label in split.labels[rows]]
    if to is None:
        drawings = [f"{preview.draw(image)}\n{caption:^28}\n" for image, caption in zip(images, captions, strict=True)]
        stdout.print(Columns(map(Text, drawings)))
        return
    try:
        preview.contact_sheet(images, captions, columns=min(len(rows), 15)).save(to)
    except OSError as error:
        raise UsageError(f"cannot write {to}: {error.strerror}; choose another place") from None
    notify(f"Wrote {len(rows)} images to {to}.")


@app.command(cls=HelpedCommand)
def download(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="An EMNIST split; one archive of 562 MB holds them all.")
    ] = "emnist-letters",
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="A mirror of that archive. The checksum must still match."),
    ] = None,
) -> None:
    """Fetch a data set into the cache, where train finds it by name.

    $ data download emnist-letters
    """
    from tensorlite.datasets.downloads import fetch

    stdout.print(str(fetch(name, notify, url=url)), soft_wrap=True)
    notify(f"To train on it, run: {command('train', '--data', name)}")
