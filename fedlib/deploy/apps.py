"""The two apps that `flwr run` loads, built from Flower's context."""

from typing import Any

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedlib.deploy import node_data
from fedlib.deploy.app_config import check_federated, read_experiment
from fedlib.deploy.node import Limits, Node, key_folder, told_to_server
from fedlib.deploy.server import masks, report_round
from fedlib.deploy.submit import say, say_the_ending
from fedlib.errors import InputError
from fedlib.experiment import Result
from fedlib.experiment.checks import resolve
from fedlib.experiment.clients import Clients
from fedlib.experiment.profiles import AT_THE_NODES
from fedlib.experiment.running import run_with
from fedlib.federation.nodes import error_reply

server_app = ServerApp()


@server_app.main()
def _serve(grid: Grid, context: Context) -> None:
    def run() -> Result:
        config, secure = context.run_config, None
        experiment, count = resolve(read_experiment(config)), int(config["nodes"])
        node_data.refuse_lost_state(experiment, check_federated(experiment))
        if experiment.data == AT_THE_NODES:
            wanted = bool(config.get("secure-aggregation", True))
            secure = masks(experiment, count, wanted, say)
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
            return error_reply(message, told_to_server(who, error))
        return node(message, context)


client_app = _NodeApp()


def _node(context: Context) -> Node:
    config, experiment = context.node_config, read_experiment(context.run_config)
    own: dict[str, Any] = {k: config[k] for k in node_data.OWN_SETTINGS if k in config}
    code = tuple(str(config.get("code", "")).split(","))
    if "partition-id" in config and "client" not in config:  # The caller's own.
        code = (experiment.task, experiment.strategy)
    # Such a node runs whatever app it is sent, so no other limit could bind a server.
    limits = Limits(code=code, min_sites=1, consent=config.get("consent") is True)
    limits.check_code(experiment.task)
    name, corpus = node_data.find_data(config, experiment)
    # The file is read for every message, and a new row could move the splits.
    now = ConfigRecord({"digest": corpus.digest()})
    if context.state.setdefault("data", now)["digest"] != now["digest"]:
        raise InputError("This node's file has changed since the run began.")
    return Node(name, corpus, limits, key_folder(name), own)
