"""`tonearm models`"""

from functools import partial

import click

from tonearm import Error
from tonearm.cli.console import device_option, print_table, progress_bars


@click.group()
def models() -> None:
    """List, download, verify and convert models."""


@models.command("list")
def list_() -> None:
    """Show the models that have names, and which of them are on this machine."""
    from tonearm.catalog.published import CATALOG

    rows = [("NAME", "SIZE", "ON DISK", "LICENCE", "FOR")]
    rows += [
        (c.name, f"{c.megabytes} MB", "yes" if c.is_here else "no", c.licence, c.about)
        for c in CATALOG
    ]
    print_table(rows)


@models.command()
@click.argument("names", nargs=-1, required=True)
def pull(names: tuple[str, ...]) -> None:
    """Download models, so that they work offline, and print their folders."""
    from tonearm.tasks import checkpoints

    for name in names:
        click.echo(checkpoints.pull(name))


@models.command()
@click.argument("model")
def inspect(model: str) -> None:
    """Say what a checkpoint is, and check that its tensors fit its config."""
    from tonearm.tasks import checkpoints

    for name, value in checkpoints.inspect(model).items():
        click.echo(f"{name}: {value}")


@models.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="FILE.gguf")
@click.option("--weights", default="int8", show_default=True, help="int8 or int4.")
@click.option("--planner", help="ACE-Step's: 0.6b, 1.7b, 4b or a path.  [default: 1.7b]")
def convert(model: str, output: str, weights: str, planner: str | None) -> None:
    """Write a model as one quantised GGUF file that holds all it needs."""
    from tonearm.tasks import conversion

    with progress_bars() as update:
        progress = partial(update, "converting")
        path = conversion.convert(
            model, output, weights=weights, planner=planner, progress=progress
        )
    click.echo(path)


@models.command()
@click.argument("model")
@device_option
def check(model: str, device: str | None) -> None:
    """Run a model and compare it with figures recorded from its published weights."""
    from tonearm.tasks import checkpoints

    is_ok = True
    for finding in checkpoints.check(model, device):
        click.echo(f"{'ok    ' if finding.is_ok else 'FAILED'}  {finding.name}: {finding.detail}")
        is_ok &= finding.is_ok
    if not is_ok:
        raise Error(
            f"{model} differs from the published model, as a fine-tuned or quantised one would."
        )
