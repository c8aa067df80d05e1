"""`fedlib serve` and `fedlib join`: a federation of separate hosts."""

import signal
from pathlib import Path
from typing import Any

import click

from fedlib.cli.options import experiment_options, secure_option
from fedlib.cli.train import show_result
from fedlib.errors import InputError, printable
from fedlib.experiment import Experiment, Result, file_names

_FOLDER = click.Path(file_okay=False, path_type=Path)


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
    type=click.IntRange(1, 65535),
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
    from fedlib.deploy import app_config, credentials, node_data  # Slow to import.

    experiment = app_config.with_data_at_nodes(Experiment(**parameters))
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
@click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda", "mps"]),
    default="auto",
    help="Where to train.",
)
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
    from fedlib.deploy.credentials import Invitation  # Slow to import.

    if allowed["consent"] and allowed["max_epsilon"]:
        raise InputError(
            "With --consent, only a part of the noise would hide a record."
        )
    if allowed["max_epsilon"] != allowed["max_epsilon"]:
        raise InputError("--max-epsilon is not a number.")
    given, data = Invitation.read(invitation), str(Path(data).expanduser())
    if not Path(data).exists():
        raise InputError(f"There is no file or folder {data}.")
    from fedlib.deploy import node, node_data, site

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    site.join(
        given,
        lambda experiment: node_data.read_own(data, experiment, columns),
        keys or node.key_folder(given.name),
        out / "sent.log",
        node.Limits(**allowed),
        _say,
        out=out,
        own={"columns": columns, "device": device}
        | ({"model": model} if model else {}),
        timeout=timeout,
    )
    show_result(Result.load(out), out)
