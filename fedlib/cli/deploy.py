"""The commands for real nodes. They import `fedlib.deploy` late, as it is slow."""

import math
import signal
from pathlib import Path
from typing import Any

import click

from fedlib.cli.train import device_option, experiment_options, flag, show_result
from fedlib.errors import InputError, explained, printable
from fedlib.experiment import Experiment, Result, file_names

_FOLDER = click.Path(file_okay=False, path_type=Path)
_PORT = click.IntRange(1, 65535)
# Each way to run `fedlib federate`, and the options that belong to it.
_WAYS = {
    "simulate": {"client_cpus", "client_gpus"},
    "superlink": {"nodes"},
    "write_app": {"nodes"},
    "node": set[str](),
}
secure_option = click.option(
    "--secure-aggregation/--no-secure-aggregation",
    default=True,
    help="Have real nodes mask their updates, so that the server learns only the mean. "
    "It is on by default.",
)


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _listed(_: object, __: object, text: str | None) -> tuple[str, ...]:
    if text is not None and not text.strip(", "):
        raise click.BadParameter("It is empty, which would be no limit.")
    return tuple(filter(None, map(str.strip, (text or "").split(","))))


@click.command()
@click.option("--host", required=True, help="This machine's name, as sites dial it.")
@click.option(
    "--site",
    "names",
    required=True,
    multiple=True,
    metavar="NAME",
    help="A site to invite and wait for. Give one for each.",
)
@click.option(
    "--port",
    type=_PORT,
    default=8443,
    show_default=True,
    help="The one port that sites dial.",
)
@click.option("--listen", help="The interface; all if unset, unless HOST is loopback.")
@click.option(
    "--keys",
    type=_FOLDER,
    default="fedlib-keys",
    show_default=True,
    help="Folder for the certificate and the invitations.",
)
@secure_option
@experiment_options
def serve(
    host: str,
    names: tuple[str, ...],
    port: int,
    listen: str | None,
    keys: Path,
    secure_aggregation: bool,
    **parameters: Any,
) -> None:
    """Invite sites, and train once all have joined. The same command resumes."""
    from fedlib.deploy import credentials, node_data

    experiment = node_data.with_data_at_nodes(Experiment(**parameters))
    if experiment.columns:
        raise InputError("Each site names its own columns, with fedlib join --columns.")
    credentials.check_names(names)
    node_data.refuse_early(experiment)
    invited = credentials.invite(keys, host, port, names)
    for name, file in file_names(sorted(names)).items():
        _say(f"Give {keys / file}.invitation to {name}, and to no one else.")
    from fedlib.deploy import server

    is_local = host in ("localhost", "::1") or host.startswith("127.")
    listen = listen or (host if is_local else "::" if ":" in host else "0.0.0.0")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server.Link((listen, port), keys, invited, experiment, _say) as link:
        _say(f"Waiting on port {port} for {', '.join(names)}.")
        result = server.serve(link, secure_aggregation)
    show_result(result, experiment.out)


@click.command()
@click.argument("invitation", type=click.Path(path_type=Path))
@click.option("--data", required=True, metavar="FILE", help="This site's own file.")
@click.option(
    "--out", required=True, type=_FOLDER, help="Folder for its results and its log."
)
@click.option("--columns", help="Your columns' names, such as text=Body,label=Topic.")
@click.option("--model", help="A folder here that holds the server's model.")
@device_option
@click.option(
    "--keys",
    type=_FOLDER,
    help="Folder for this site's key and its past sums; "
    "~/.local/state/fedlib/sites/NAME if unset.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0),
    default=3600,
    show_default=True,
    help="Seconds to wait for the server.",
)
@click.option("--tasks", callback=_listed, help="The tasks allowed; any if unset.")
@click.option("--models", callback=_listed, help="The models allowed; any if unset.")
@click.option(
    "--code", callback=_listed, help="Your own file.py:Name that the server may name."
)
@click.option(
    "--min-sites",
    type=click.IntRange(1),
    default=2,
    show_default=True,
    help="The fewest sites in a sum. 1 lets the server see this site's own update.",
)
@click.option(
    "--max-epsilon",
    type=click.FloatRange(0, 1000, min_open=True),
    help="Take part only in private heads, up to this epsilon over all runs.",
)
@click.option(
    "--partners", callback=_listed, help="Sum only with the sites that have these keys."
)
@click.option(
    "--consent",
    is_flag=True,
    help="Allow a sum both with this site and without it, which shows its part.",
)
def join(
    invitation: Path,
    data: str,
    out: Path,
    columns: str | None,
    model: str | None,
    device: str,
    keys: Path | None,
    timeout: float,
    **allowed: Any,
) -> None:
    """Take part in the run that INVITATION is to, and keep its results."""
    from fedlib.deploy.credentials import Invitation

    if allowed["consent"] and allowed["max_epsilon"]:
        raise InputError(
            "With --consent, only a part of the noise would hide a record."
        )
    if math.isnan(allowed["max_epsilon"] or 0):
        raise InputError("--max-epsilon is not a number.")
    given, data = Invitation.read(invitation), str(Path(data).expanduser())
    if not Path(data).exists():
        raise InputError(f"There is no file or folder {data}.")
    from fedlib.deploy import node, node_data, site

    own = {"columns": columns, "device": device} | ({"model": model} if model else {})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    site.join(
        given,
        lambda experiment: node_data.read_own(data, experiment, columns),
        keys or node.key_folder(given.name),
        out / "sent.log",
        node.Limits(**allowed),
        _say,
        out=out,
        own=own,
        timeout=timeout,
    )
    show_result(Result.load(out), out)


@click.command()
@click.option(
    "--node",
    multiple=True,
    metavar="NAME=FILE",
    help="A client and its own file, in place of --data. Give one for each.",
)
@click.option("--simulate", is_flag=True, help="Use Flower's simulation engine.")
@click.option(
    "--client-cpus", default=1, show_default=True, help="A simulated client's cores."
)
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
def federate(
    node: tuple[str, ...],
    simulate: bool,
    client_cpus: int,
    client_gpus: float | None,
    superlink: str | None,
    write_app: Path | None,
    nodes: int,
    secure_aggregation: bool,
    **parameters: Any,
) -> None:
    """Train through a real SuperLink and SuperNodes, and stop all that was started.

    The same command resumes an interrupted run.
    """
    _refuse_mixtures()
    experiment = Experiment(**parameters)
    from fedlib import deploy
    from fedlib.deploy import submit

    if write_app:
        nodes = submit.prepare_app(write_app, experiment, nodes, secure_aggregation)
        click.echo(f"Wrote the app, for {nodes} nodes, into {write_app}.")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if superlink:
        result = submit.run_on(superlink, experiment, nodes, secure_aggregation)
    elif simulate:
        result = deploy.simulate(
            experiment, client_cpus=client_cpus, client_gpus=client_gpus
        )
    else:
        result = deploy.federate(
            experiment, _files(node), secure_aggregation=secure_aggregation
        )
    show_result(result, experiment.out)


def _refuse_mixtures() -> None:
    """Allow one of `_WAYS`, and only the options that belong to it."""
    source = click.get_current_context().get_parameter_source
    names = set(_WAYS).union(*_WAYS.values())
    given = {n for n in names if source(n) is click.core.ParameterSource.COMMANDLINE}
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
@click.option("--port", type=_PORT, default=8000, help="The SuperLink's port.")
@click.option("--node", multiple=True, metavar="NAME", help="Make a key for this node.")
def credentials(folder: Path, host: str, port: int, node: tuple[str, ...]) -> None:
    """Write keys for Flower's own commands into FOLDER. fedlib serve needs none."""
    from fedlib.deploy.credentials import write_credentials

    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty, and keys are never overwritten.")
    with explained(f"Cannot write to {folder}"):
        write_credentials(folder, host, port, node)
    click.echo(
        f"Keep {folder / 'server'} on the server. "
        f"Move each folder in {folder / 'nodes'} to its own site."
    )
