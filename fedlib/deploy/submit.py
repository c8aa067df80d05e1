"""Run the app with `flwr run`, which exits with 0 whatever became of the run."""

import os
import re
import sys
import tomllib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import Popen, TimeoutExpired
from tempfile import mkdtemp

from fedlib.data import CORPORA
from fedlib.deploy.app_config import (
    check_federated,
    with_data_at_nodes,
    write_app,
)
from fedlib.deploy.node_data import partition_for_nodes, refuse_early
from fedlib.deploy.processes import LOOPBACK, Processes, last_words
from fedlib.errors import (
    InputError,
    RunError,
    first_line,
    kind_and_cause,
    printable,
    suggest,
)
from fedlib.experiment import Experiment, Result
from fedlib.experiment.profiles import AT_THE_NODES

# The ServerApp's own lines in Flower's log. The last one tells how the run ended.
SAYS, FINISHED, BAD_INPUT, FAILED = "fedlib: ", "Finished", "Bad input: ", "Failed: "
_STARTED = r"Successfully started run (\d+)"


def say(text: str) -> None:
    """One harmless line from a server's process, whatever a node has called itself."""
    line = printable(text.replace("\n", " "))
    print(f"{SAYS}{line}\n", end="", flush=True)


def say_the_ending(run: Callable[[], Result]) -> None:
    """Call `run`, and say how it ended in the words that `follow` reads."""
    try:
        result = run()
    except InputError as error:
        say(f"{BAD_INPUT}{error}")
        raise
    except Exception as error:
        cause = error if isinstance(error, RunError) else f"{kind_and_cause(error)}."
        say(f"{FAILED}{cause}")
        raise
    score = f"test {result.test.metric} {result.test.average:.1f}"
    say(" ".join([f"{FINISHED}, with {score}.", *result.remarks()[-1:]]))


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
    log = processes.log_path("server")
    try:
        return follow(run, experiment, log)
    except KeyboardInterrupt:
        # A SuperLink that is not ours would carry on.
        if started := re.search(_STARTED, log.read_text("utf-8")):
            stop = processes.start("flwr", "stop", started[1], arguments[0])
            with suppress(TimeoutExpired):
                stop.communicate(timeout=30)
        raise


def follow(run: "Popen[str]", experiment: Experiment, log_path: Path) -> Result:
    """Show a server's progress, and return its result or raise its error."""
    started, ending, others = False, "", deque[str](maxlen=200)
    with log_path.open("a", encoding="utf-8") as log:
        for line in run.stdout or ():
            print(line, end="", file=log, flush=True)
            _, ours, said = line.rstrip().partition(SAYS)
            started |= bool(ours or re.search(_STARTED, line))
            if ending or not ours:  # A traceback may follow, and quote a node.
                others.append(line)
            elif said.startswith((FINISHED, BAD_INPUT, FAILED)):
                ending = said
            elif not os.environ.get("TQDM_DISABLE"):
                print(said, file=sys.stderr, flush=True)
    run.communicate()
    if ending.startswith(FINISHED):
        return Result.load(check_federated(experiment))
    if ending.startswith(BAD_INPUT):
        raise InputError(ending.removeprefix(BAD_INPUT))
    if ending:
        raise RunError(ending.removeprefix(FAILED))
    what = "The server stopped with no result" if started else "The run did not start"
    raise RunError(f"{what}. Flower said: {last_words(''.join(others))}")


def run_on(connection: str, experiment: Experiment, nodes: int, secure: bool) -> Result:
    """Train on this machine's SuperLink, once `nodes` nodes have joined it."""
    from flwr.supercore.utils import get_flwr_home

    experiment = _from_anywhere(with_data_at_nodes(experiment))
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
    write_app(folder, _from_anywhere(experiment), nodes, secure)
    return nodes


def _from_anywhere(experiment: Experiment) -> Experiment:
    """The SuperLink has a working directory of its own."""
    paths = {"model": experiment.model}
    if experiment.data not in (AT_THE_NODES, *CORPORA):
        paths["data"] = experiment.data
    found = {key: Path(path) for key, path in paths.items() if os.path.exists(path)}  # noqa: PTH110
    return experiment.replace(**{key: path.absolute() for key, path in found.items()})


def _check_connection(path: Path, connection: str) -> None:
    """Flower's defaults include a hosted SuperLink, and one that it leaves running."""
    try:
        known = tomllib.loads(path.read_text("utf-8-sig")).get("superlink", {})
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. "
            "Set FLWR_HOME to the server's folder that `fedlib credentials` wrote."
        ) from error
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
