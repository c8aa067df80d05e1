"""`fedlib predict`."""

from typing import Any

import click

import fedlib
from fedlib.errors import printable


@click.command()
@click.argument("run")
@click.argument("data", metavar="FILE")
@click.option("--out", required=True, metavar="ANSWERS.csv", help="A new CSV file.")
@click.option("--columns", help="Your columns' names; those of the run if unset.")
@click.option("--client", metavar="NAME", help="Use this client's model for every row.")
@click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda", "mps"]),
    default="auto",
    help="Where to run the model.",
)
def predict(**arguments: Any) -> None:
    """Label or translate every row of FILE with the models in the folder RUN."""
    count = len(fedlib.predict(**arguments))
    click.echo(printable(f"Wrote {count:,} rows to {arguments['out']}."))
