"""`fedlib federate` and `fedlib credentials`: a federation from one machine."""

import signal
from pathlib import Path
from typing import Any

import click

from fedlib.cli.options import experiment_options, flag, secure_option
from fedlib.cli.train import show_result
from fedlib.errors import InputError
from fedlib.experiment.config import Experiment

_FOLDER = click.Path(file_okay=False, path_type=Path)
_TYPED = click.core.ParameterSource.COMMANDLINE
# Each way to run, and the options that belong to it.
_WAYS = {
    "simulate": {"client_cpus", "client_gpus"},
    "superlink": {"nodes"},
    "write_app": {"nodes"},
    "node": set[str](),
}


@click.command()
@click.option(
    "--node",
    multiple=True,
    metavar="NAME=FILE",
    help="A client and its own file, in place of --data. Give one for each.",
)
@click.option("--simulate", is_flag=True, help="Use Flower's simulation engine.")
@click.option("--client-cpus", type=int, help="A simulated client's cores; 1 if unset.")
@click.option(
    "--client-gpus",
    type=float,
    help="A simulated client's share of a GPU; a whole one if unset and there is one.",
)
@click.option(
    "--superlink",
    metavar="CONNECTION",
    help="Start nothing: use this machine's running SuperLink, by its name in "
    "$FLWR_HOME/config.toml.",
)
@click.option("--write-app", type=_FOLDER, help="Only write an app for flwr run here.")
@click.option(
    "--nodes",
    type=click.IntRange(1),
    help="With --superlink or --write-app: how many nodes bring their own files.",
)
@secure_option
@experiment_options
def federate(secure_aggregation: bool, **parameters: Any) -> None:
    """Train through a real SuperLink and SuperNodes, and stop all that was started.

    The same command resumes an interrupted run.
    """
    names = {*_WAYS, *(name for extras in _WAYS.values() for name in extras)}
    chosen = {name: parameters.pop(name) for name in names}
    source = click.get_current_context().get_parameter_source
    _refuse_mixtures({name for name in names if source(name) is _TYPED})
    experiment = Experiment(**parameters)
    from fedlib import deploy  # Slow to import; --help needs none of it.
    from fedlib.deploy import submit

    if chosen["write_app"]:
        nodes = submit.prepare_app(
            chosen["write_app"], experiment, chosen["nodes"], secure_aggregation
        )
        click.echo(f"Wrote the app, for {nodes} nodes, into {chosen['write_app']}.")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if chosen["superlink"]:
        result = submit.run_on(
            chosen["superlink"], experiment, chosen["nodes"], secure_aggregation
        )
    elif chosen["simulate"]:
        shares = {n: chosen[n] for n in _WAYS["simulate"] if chosen[n] is not None}
        result = deploy.simulate(experiment, **shares)
    else:
        files = _files(chosen["node"])
        result = deploy.federate(
            experiment, files, secure_aggregation=secure_aggregation
        )
    show_result(result, experiment.out)


def _refuse_mixtures(given: set[str]) -> None:
    ways = [way for way in _WAYS if way in given]
    if len(ways) > 1:
        raise InputError(f"Use either {flag(ways[0])} or {flag(ways[1])}.")
    if stray := given.difference(ways, *(_WAYS[way] for way in ways)):
        homes = [flag(way) for way, extras in _WAYS.items() if min(stray) in extras]
        raise InputError(f"{flag(min(stray))} needs {' or '.join(homes)}.")
    if "superlink" in given and "nodes" not in given:
        raise InputError("--superlink needs --nodes: how many nodes to wait for.")


def _files(pairs: tuple[str, ...]) -> dict[str, str]:
    files: dict[str, str] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not name or not path:
            raise InputError(f"--node takes NAME=FILE, not {pair!r}.")
        if name in files:
            raise InputError(f"Two nodes are named {name!r}.")
        files[name] = path
    return files


@click.command()
@click.argument("folder", type=_FOLDER)
@click.option("--host", required=True, help="The server's name, as the nodes dial it.")
@click.option(
    "--port", type=click.IntRange(1, 65535), default=8000, help="The SuperLink's port."
)
@click.option("--node", multiple=True, metavar="NAME", help="Make a key for this node.")
def credentials(folder: Path, host: str, port: int, node: tuple[str, ...]) -> None:
    """Write keys for Flower's own commands into FOLDER. fedlib serve needs none."""
    from fedlib.deploy.credentials import write_credentials

    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty, and keys are never overwritten.")
    try:
        write_credentials(folder, host, port, node)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    click.echo(
        f"Keep {folder / 'server'} on the server. "
        f"Move each folder in {folder / 'nodes'} to its own site."
    )
