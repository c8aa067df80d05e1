"""Write an experiment as a Flower app, and run it with `flwr run`."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import TimeoutExpired
from tempfile import mkdtemp
from typing import Any

import tomli_w

import fedlib
from fedlib.data import CORPORA
from fedlib.deploy.node_data import (
    check_federated,
    partition_for_nodes,
    refuse_early,
    with_data_at_nodes,
)
from fedlib.deploy.processes import LOOPBACK, STARTED, Processes
from fedlib.errors import InputError, explained, suggest
from fedlib.experiment import Experiment, Result, write_text
from fedlib.experiment.profiles import AT_THE_NODES

_LISTS = ("languages", "labels")
_HEAD = '[project]\nname = "fedlib-app"\n'
_PYPROJECT = """{head}version = "{version}"
description = "One fedlib experiment. Every host needs fedlib installed."
license = "MIT"

[tool.flwr.app]
publisher = "fedlib"

[tool.flwr.app.components]
serverapp = "fedlib.deploy.apps:server_app"
clientapp = "fedlib.deploy.apps:client_app"

# `nodes` is how many to wait for. Most others are fedlib's parameters; "" is unset.
[tool.flwr.app.config]
{config}"""


def write_app(
    folder: Path, experiment: Experiment, nodes: int, secure: bool = True
) -> Path:
    """Write what `flwr run` takes. It holds no code and no data."""
    given = experiment.model_dump(mode="json", exclude_unset=True)
    given["out"] = str(check_federated(experiment).absolute())
    config: dict[str, Any] = {"nodes": nodes, "secure-aggregation": secure}
    for name in Experiment.model_fields:
        value = given.get(name, "")
        is_list = isinstance(value, list)  # Flower takes none.
        config[name.replace("_", "-")] = json.dumps(value) if is_list else value
    path = folder / "pyproject.toml"
    if path.exists() and not path.read_bytes().startswith(_HEAD.encode()):
        raise InputError(f"{path} belongs to another project. Choose another folder.")
    fields = {"head": _HEAD, "version": fedlib.__version__}
    write_text(path, _PYPROJECT.format(config=tomli_w.dumps(config), **fields))
    return folder


def read_experiment(run_config: Mapping[str, Any]) -> Experiment:
    """The inverse of `write_app`, from Flower's run configuration."""
    given = {
        key.replace("-", "_"): value
        for key, value in run_config.items()
        if key not in ("nodes", "secure-aggregation") and value != ""
    }
    for name in _LISTS:
        if str(given.get(name)).startswith('["'):
            given[name] = json.loads(given[name])
    return Experiment(**given)


def submit(
    processes: Processes,
    experiment: Experiment,
    nodes: int,
    *arguments: str,
    secure: bool = True,
) -> Result:
    """Run `experiment` on a SuperLink of this machine, showing its progress.

    `arguments` follow the app in `flwr run`, and begin with the connection's name.
    """
    app = write_app(Path(mkdtemp(dir=processes.folder)), experiment, nodes, secure)
    run = processes.start("flwr", "run", app, *arguments, "--stream")
    try:
        return processes.follow(run, check_federated(experiment))
    except KeyboardInterrupt:
        # A SuperLink that is not ours would carry on.
        if started := re.search(STARTED, processes.read_log("server")):
            stop = processes.start("flwr", "stop", started[1], arguments[0])
            with suppress(TimeoutExpired):
                stop.communicate(timeout=30)
        raise


def run_on(connection: str, experiment: Experiment, nodes: int, secure: bool) -> Result:
    """Train on this machine's SuperLink, once `nodes` nodes have joined it."""
    from flwr.supercore.utils import get_flwr_home

    experiment = _with_absolute_paths(with_data_at_nodes(experiment))
    _check_connection(get_flwr_home() / "config.toml", connection)
    refuse_early(experiment)
    with Processes() as processes:
        return submit(processes, experiment, nodes, connection, secure=secure)


def prepare_app(
    folder: Path, experiment: Experiment, nodes: int | None, secure: bool
) -> int:
    """Write an app for nodes with their own files, or else for simulated clients."""
    check_federated(experiment)
    if nodes:
        experiment = with_data_at_nodes(experiment)
    else:
        experiment, partitions = partition_for_nodes(experiment)
        nodes = len(partitions)
    write_app(folder, _with_absolute_paths(experiment), nodes, secure)
    return nodes


def _with_absolute_paths(experiment: Experiment) -> Experiment:
    """Make the model and data paths absolute, as the SuperLink runs elsewhere."""
    paths = {"model": ("", experiment.model)}
    name, equals, folder = experiment.data.partition("=")
    if experiment.data not in (AT_THE_NODES, *CORPORA):
        is_copy = equals and name.lower() in CORPORA
        paths["data"] = (f"{name}=", folder) if is_copy else ("", experiment.data)
    found = {
        key: f"{prefix}{Path(path).absolute()}"
        for key, (prefix, path) in paths.items()
        if os.path.exists(path)  # noqa: PTH110
    }
    return experiment.replace(**found)


def _check_connection(path: Path, connection: str) -> None:
    """Raise unless `connection` is in Flower's config, with a loopback address.

    Flower's defaults include a hosted SuperLink, and one that it leaves running.
    """
    advice = "Set FLWR_HOME to the server's folder that `fedlib credentials` wrote."
    with explained(f"Cannot read {path}", advice):
        known = tomllib.loads(path.read_text("utf-8-sig")).get("superlink", {})
    entries = {name: entry for name, entry in known.items() if isinstance(entry, dict)}
    if connection not in entries:
        hint = suggest(connection, entries)
        raise InputError(f"{path} has no connection {connection!r}. {hint}")
    host = str(entries[connection].get("address")).rpartition(":")[0]
    if host not in (LOOPBACK, "localhost", "[::1]"):
        raise InputError(
            f"The address of {connection!r} must be {LOOPBACK}:PORT. Run this command "
            "on the SuperLink's machine, where the result is written."
        )
