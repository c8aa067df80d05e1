"""The `fedlib` command."""

import atexit
import gc
import os
import sys
import warnings
from pathlib import Path
from typing import NoReturn

import click

import fedlib
from fedlib.chapters import write_book
from fedlib.cli.data import data
from fedlib.cli.deploy import credentials, federate, join, serve
from fedlib.cli.table import table
from fedlib.cli.train import predict, train
from fedlib.errors import InputError, RunError, kind_and_cause, printable
from fedlib.experiment.validation import nearest_parameter


@click.group(
    commands=[train, predict, data, table, serve, join, federate, credentials],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(fedlib.__version__, prog_name="fedlib")
def cli() -> None:
    """Federated learning on multilingual text, and the book that explains it."""


@cli.command()
@click.argument("folder", type=click.Path(path_type=Path))
def book(folder: Path) -> None:
    """Write the book's chapters into FOLDER."""
    click.echo(f"Wrote {len(write_book(folder))} chapters into {folder / 'book'}.")


def main() -> None:
    """Exit with 2 on bad input and 1 on a failed run, printing only the cause."""
    warnings.formatwarning = _warning_line
    atexit.register(gc.freeze)  # Python would spend a second taking PyTorch apart.
    try:
        cli(prog_name="fedlib", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.NoSuchOption as error:
        _fail(2, f"Unknown option {error.option_name}. {_option_hint(error)}")
    except click.UsageError as error:
        _fail(2, error.format_message())
    except click.Abort:
        _fail(130, "Interrupted. The same command resumes from the last saved round.")
    except Exception as error:
        if os.environ.get("FEDLIB_TRACEBACK"):
            raise
        if isinstance(error, InputError | RunError):
            _fail(2 if isinstance(error, InputError) else 1, str(error))
        _fail(1, f"{kind_and_cause(error)}. Set FEDLIB_TRACEBACK=1 to see where.")


def _warning_line(message: Warning | str, *_: object, **__: object) -> str:
    return f"Warning: {printable(str(message))}\n"


def _option_hint(error: click.NoSuchOption) -> str:
    options = error.ctx.command.params if error.ctx else []
    known = [str(o.name) for o in options if isinstance(o, click.Option)]
    name = error.option_name.lstrip("-").replace("-", "_")
    hint = nearest_parameter(name, known)
    if not hint.startswith("Did"):
        return "See --help."
    return hint.replace("_", "-").replace(" '", " '--")


def _fail(status: int, message: str) -> NoReturn:
    lines = map(printable, message.split("\n"))
    click.echo("Error: " + "\n".join(lines), err=True)
    sys.exit(status)
