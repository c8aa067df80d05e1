"""An experiment as a Flower app's folder, and back from its run configuration."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

import fedlib
from fedlib.errors import InputError
from fedlib.experiment import Experiment, write_text
from fedlib.experiment.profiles import AT_THE_NODES

_PARTITIONING = ("setting", "clients", "mix", "label_skew")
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


def check_federated(experiment: Experiment) -> Path:
    """Refuse what no federation can run. Returns the run's folder."""
    if not isinstance(experiment, Experiment):
        raise InputError("A federation runs an Experiment: Experiment(**parameters).")
    if experiment.setting == "local":
        raise InputError(
            "Local clients never average, so there is nothing to federate. "
            "Use fedlib train."
        )
    if experiment.out is None:
        raise InputError("Set out: the server writes the result to that folder.")
    return experiment.out


def with_data_at_nodes(experiment: Experiment) -> Experiment:
    """`experiment` without the default corpus, or its languages and sizes."""
    check_federated(experiment)
    unset = Experiment(data=AT_THE_NODES)
    for name in {"data", *_PARTITIONING} & experiment.model_fields_set:
        if getattr(experiment, name) != getattr(unset, name):
            raise InputError(f"Each node brings its own file, so leave {name} out.")
    return experiment.replace(data=AT_THE_NODES)
