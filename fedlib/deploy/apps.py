"""The two apps that `flwr run` loads, built from Flower's context."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedlib.data import Corpus
from fedlib.deploy.node import Limits, Node, key_folder, redacted_error
from fedlib.deploy.node_data import (
    check_federated,
    partition_for_nodes,
    read_own,
    refuse_lost_state,
)
from fedlib.deploy.processes import say, say_the_ending
from fedlib.deploy.server import can_mask, report_round
from fedlib.deploy.submit import read_experiment
from fedlib.errors import InputError, suggest
from fedlib.experiment import Experiment, Result
from fedlib.experiment.checks import resolve
from fedlib.experiment.clients import Clients
from fedlib.experiment.profiles import AT_THE_NODES
from fedlib.experiment.running import run_with
from fedlib.federation.nodes import error_reply

# A node may put these in place of the server's.
_OWN_SETTINGS = ("model", "device")
_KEYS = ("client", "data", "columns", "code", "consent")
_OF_THE_ENGINE = ("partition-id", "num-partitions")

server_app = ServerApp()


@server_app.main()
def _serve(grid: Grid, context: Context) -> None:
    def run() -> Result:
        config, secure = context.run_config, None
        experiment, count = resolve(read_experiment(config)), int(config["nodes"])
        refuse_lost_state(experiment, check_federated(experiment))
        if experiment.data == AT_THE_NODES:
            wanted = bool(config.get("secure-aggregation", True))
            secure = can_mask(experiment, count, wanted, say)
        say(f"Waiting for {count} nodes.")
        on_round = report_round(experiment, say)
        return run_with(Clients(grid, count, secure), experiment, on_round=on_round)

    say_the_ending(run)


class _NodeApp(ClientApp):
    """Builds a Node for each message, since Flower starts a process for each."""

    def __call__(self, message: Message, context: Context) -> Message:
        try:
            node = _node(context)
        except Exception as error:
            who = str(context.node_config.get("client", "this node"))
            return error_reply(message, redacted_error(who, error))
        return node(message, context)


client_app = _NodeApp()


def _node(context: Context) -> Node:
    config, experiment = context.node_config, read_experiment(context.run_config)
    own: dict[str, Any] = {k: config[k] for k in _OWN_SETTINGS if k in config}
    code = tuple(str(config.get("code", "")).split(","))
    if "partition-id" in config and "client" not in config:  # The caller's own.
        code = (experiment.task, experiment.strategy)
    # Such a node runs whatever app it is sent, so no other limit could bind a server.
    limits = Limits(code=code, min_sites=1, consent=config.get("consent") is True)
    limits.check_code(experiment.task)
    name, corpus = find_data(config, experiment)
    # The file is read for every message, and a new row could move the splits.
    now = ConfigRecord({"digest": corpus.digest()})
    if context.state.setdefault("data", now)["digest"] != now["digest"]:
        raise InputError("This node's file has changed since the run began.")
    return Node(name, corpus, limits, key_folder(name), own)


def find_data(config: Mapping[str, Any], experiment: Experiment) -> tuple[str, Corpus]:
    """This node's client: its name and its examples."""
    if unknown := config.keys() - {*_KEYS, *_OWN_SETTINGS, *_OF_THE_ENGINE}:
        key = min(unknown)
        hint = suggest(key, _KEYS + _OWN_SETTINGS)
        raise InputError(f"The node configuration has no key {key!r}. {hint}")
    if "client" in config and "data" in config:
        columns = config.get("columns", experiment.columns)
        return str(config["client"]), read_own(str(config["data"]), experiment, columns)
    if "partition-id" in config and "data" not in config:  # The simulation engine.
        parts, count = _partitions(experiment), config.get("num-partitions")
        if count != len(parts):
            raise InputError(
                f"The experiment has {len(parts)} clients, but there are {count} "
                f"nodes. Set num-supernodes={len(parts)}."
            )
        return parts[int(config["partition-id"])]
    raise InputError('The node configuration needs client="NAME" and data="FILE".')


@lru_cache(maxsize=1)  # One of Ray's workers plays many nodes.
def _partitions(experiment: Experiment) -> list[tuple[str, Corpus]]:
    return list(partition_for_nodes(experiment)[1].items())
