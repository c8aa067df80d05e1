"""`fedlib serve` and a `fedlib join` for each client, as processes of this machine."""

import json
import os
import re
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from subprocess import Popen
from typing import Any, Self

from fedlib.data import Corpus
from fedlib.deploy import node_data
from fedlib.deploy.app_config import check_federated, with_data_at_nodes
from fedlib.deploy.credentials import invite, write_private
from fedlib.deploy.processes import LOOPBACK, Processes, free_port, listens
from fedlib.deploy.submit import SAYS, follow, say, say_the_ending
from fedlib.errors import InputError, RunError
from fedlib.experiment import Experiment, Result

# Each node is a process with PyTorch and a model.
MOST_NODES = 32


def federate(
    experiment: Experiment,
    files: Mapping[str, str | Path] | None = None,
    *,
    secure_aggregation: bool = True,
) -> Result:
    """`fedlib.run`, through a real SuperLink and SuperNodes on this machine."""
    with Loopback(experiment, files, secure_aggregation=secure_aggregation) as started:
        return started.run()


class Loopback:
    """A federation that runs for the length of a `with` block, and leaves nothing.

    `files` gives each client's name and its own file. Without it, the experiment's
    data is partitioned as by `fedlib.run`. Inside the block, `address` is the
    SuperLink's, `superlink` and `nodes[name]` are the processes, and `folder` holds
    the credentials.
    """

    def __init__(
        self,
        experiment: Experiment,
        files: Mapping[str, str | Path] | None = None,
        *,
        secure_aggregation: bool = True,
    ) -> None:
        self._out, self._secure = check_federated(experiment), secure_aggregation
        self._files = {name: os.fspath(path) for name, path in (files or {}).items()}
        if files:
            experiment = with_data_at_nodes(experiment)
            # A node would keep the cause to itself. Here, the files are the caller's.
            self._partitions = {
                name: node_data.read_own(path, experiment, experiment.columns)
                for name, path in self._files.items()
            }
        else:
            experiment, self._partitions = node_data.partition_for_nodes(experiment)
        if len(self._partitions) > MOST_NODES:
            raise InputError(
                f"One machine starts at most {MOST_NODES} nodes, not "
                f"{len(self._partitions)}. Use the simulation engine, or fedlib train."
            )
        node_data.refuse_early(experiment, self._partitions)
        self._experiment = experiment

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._processes = stack.enter_context(Processes(self._out / "logs"))
            self.folder, self._port = self._processes.folder, free_port()
            self.address = f"{LOOPBACK}:{self._port}"
            self._start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self) -> Result:
        """Train and test, or resume."""
        if (go := self.folder / "go").exists():  # Processes end with their run.
            for process in (self.superlink, *self.nodes.values()):
                process.kill()
                process.wait()
            go.unlink()
            self._start()
        go.touch()
        log = self._processes.log_path("server")
        try:
            return follow(self.superlink, self._experiment, log)
        except (InputError, RunError) as error:
            if cause := self._logged_cause():
                raise type(error)(f"{error}\n{cause}") from None
            raise

    def _logged_cause(self) -> str:
        """What a node tells no server. Here its data is the caller's own."""
        for number, name in enumerate(self.nodes, 1):
            log = self._processes.log_path(f"node-{number}")
            latest = log.read_text("utf-8", "replace")
            if causes := re.findall(f"ERROR.*?{SAYS}(.*)", latest):
                return f"The node of {name!r} logged: {causes[-1]}"
        return ""

    def _start(self) -> None:
        processes, keys = self._processes, self.folder / "server"
        invite(keys, LOOPBACK, self._port, self._partitions)
        given = self._experiment.model_dump(mode="json", exclude_unset=True)
        orders = {"port": self._port, "names": list(self._partitions)}
        orders |= {"experiment": given, "secure": self._secure, "files": self._files}
        # A client's name comes from the data, and may not suit a file.
        stems = {name: f"node-{n}" for n, name in enumerate(self._partitions, 1)}
        if not (self.folder / "orders.json").exists():
            write_private(self.folder / "orders.json", json.dumps(orders).encode())
            for name in stems.keys() - self._files.keys():
                shard = node_data.encode(self._partitions[name])
                write_private(self.folder / stems[name] / "shard.json", shard)
        code = f"import sys, {__name__} as here; here._child(*sys.argv[1:])"
        child = (sys.executable, "-P", "-c", code, self.folder)
        self.superlink = processes.start(*child)
        self.nodes: dict[str, Popen[str]] = {}
        for number, (name, stem) in enumerate(stems.items(), 1):
            processes.log_path(stem).write_text("")
            sent = processes.log_path(f"sent-{number}")
            self.nodes[name] = processes.start(*child, number, sent, log=stem)
        processes.wait_for(self.superlink, "server", lambda: listens(self._port))
        for name, stem in stems.items():
            said = processes.log_path(stem).read_bytes
            processes.wait_for(self.nodes[name], stem, lambda s=said: b"Joined" in s())  # type: ignore[misc]


def _child(home: str, number: str = "", sent: str = "") -> None:
    """The server's process, or that of the node with this `number`."""
    folder = Path(home)
    orders: dict[str, Any] = json.loads((folder / "orders.json").read_bytes())
    experiment, keys = Experiment(**orders["experiment"]), folder / "server"
    invited = invite(keys, LOOPBACK, orders["port"], orders["names"])
    if not number:
        from fedlib.deploy.server import Link, serve

        with Link((LOOPBACK, orders["port"]), keys, invited, experiment, say) as link:
            while not (folder / "go").exists():
                time.sleep(0.05)
            return say_the_ending(lambda: serve(link, orders["secure"]))
    from fedlib.deploy.node import Limits
    from fedlib.deploy.site import join

    name, own = orders["names"][int(number) - 1], folder / f"node-{number}"

    def read(asked: Experiment) -> Corpus:
        if path := orders["files"].get(name):
            return node_data.read_own(path, experiment, experiment.columns)
        return node_data.decode((own / "shard.json").read_bytes())

    # The caller owns these nodes, so whatever it asked for may run on them.
    limits = Limits(code=(experiment.task, experiment.strategy), min_sites=1)
    join(invited[name], read, own, Path(sent), limits, say, timeout=experiment.timeout)
