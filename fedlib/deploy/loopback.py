"""`fedlib serve` and a `fedlib join` for each client, as processes of this machine."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import Popen
from typing import Self

from fedlib.data import Corpus
from fedlib.deploy import node_data
from fedlib.deploy.credentials import Invitation, invite
from fedlib.deploy.processes import (
    LOOPBACK,
    SAYS,
    Processes,
    free_port,
    listens,
    say,
    say_the_ending,
)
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
        self._out = node_data.check_federated(experiment)
        paths = {name: os.fspath(path) for name, path in (files or {}).items()}
        if paths:
            experiment = node_data.with_data_at_nodes(experiment)
            # A node would keep the cause to itself. Here, the files are the caller's.
            partitions = {name: _read(path, experiment) for name, path in paths.items()}
        else:
            experiment, partitions = node_data.partition_for_nodes(experiment)
        if len(partitions) > MOST_NODES:
            raise InputError(
                f"One machine starts at most {MOST_NODES} nodes, not "
                f"{len(partitions)}. Use the simulation engine, or fedlib train."
            )
        node_data.refuse_early(experiment, partitions)
        # A plain copy, since a child could not unpickle the caller's own subclass.
        self._experiment, self._secure = experiment.replace(), secure_aggregation
        self._data: Mapping[str, str | Corpus] = paths or partitions
        # A client's name comes from the data, and may not suit a file.
        self._logs = {name: f"node-{n}" for n, name in enumerate(partitions, 1)}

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
        try:
            return self._processes.follow(self.superlink, self._out)
        except (InputError, RunError) as error:
            # A node tells no server the cause. Here its data is the caller's own.
            for name, log in self._logs.items():
                said = self._processes.read_log(log)
                if causes := re.findall(f"ERROR.*?{SAYS}(.*)", said):
                    cause = f"The node of {name!r} logged: {causes[-1]}"
                    raise type(error)(f"{error}\n{cause}") from None
            raise

    def _start(self) -> None:
        processes, folder, experiment = self._processes, self.folder, self._experiment
        invited = invite(folder / "server", LOOPBACK, self._port, self._data)
        job = partial(_serve, experiment, invited, folder, self._port, self._secure)
        self.superlink = processes.call(job)
        self.nodes: dict[str, Popen[str]] = {}
        for name, log in self._logs.items():
            processes.log_path(log).write_text("")
            own = self._data[name], folder / log
            sent = processes.log_path(log.replace("node", "sent"))
            job = partial(_join, experiment, invited[name], *own, sent)
            self.nodes[name] = processes.call(job, log)
        processes.wait_for(self.superlink, "server", partial(listens, self._port))
        for name, log in self._logs.items():
            processes.wait_for(self.nodes[name], log, partial(self._has_joined, log))

    def _has_joined(self, log: str) -> bool:
        return "Joined" in self._processes.read_log(log)


def _serve(
    experiment: Experiment,
    invited: Mapping[str, Invitation],
    folder: Path,
    port: int,
    secure: bool,
) -> None:
    """The server's process. It lets nodes join, and trains once it is told to go."""
    from fedlib.deploy.server import Link, serve

    with Link((LOOPBACK, port), folder / "server", invited, experiment, say) as link:
        while not (folder / "go").exists():
            time.sleep(0.05)
        say_the_ending(lambda: serve(link, secure))


def _join(
    experiment: Experiment,
    invitation: Invitation,
    data: str | Corpus,
    keys: Path,
    sent: Path,
) -> None:
    """A node's process. It is the caller's, so it runs whatever that asked for."""
    from fedlib.deploy.node import Limits
    from fedlib.deploy.site import join

    corpus = data if isinstance(data, Corpus) else _read(data, experiment)
    limits = Limits(code=(experiment.task, experiment.strategy), min_sites=1)
    wait = experiment.timeout
    join(invitation, lambda _: corpus, keys, sent, limits, say, timeout=wait)


def _read(path: str, experiment: Experiment) -> Corpus:
    return node_data.read_own(path, experiment, experiment.columns)
