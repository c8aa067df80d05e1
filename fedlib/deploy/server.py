"""`fedlib serve`: wait for the invited sites, train, and give each its results."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict

from fedlib.deploy.link import Link
from fedlib.deploy.node_data import check_federated
from fedlib.errors import InputError, RunError, first_line
from fedlib.experiment import Experiment, Result
from fedlib.experiment.clients import Clients
from fedlib.experiment.digests import file_digest
from fedlib.experiment.plan import load_strategy, plan_of
from fedlib.experiment.result import Round
from fedlib.experiment.run_folder import RunFolder
from fedlib.experiment.running import run_with
from fedlib.federation import Nodes
from fedlib.federation.messages import pack

Say = Callable[[str], object]
_FAREWELL_SECONDS = 10


def serve(link: Link, secure: bool = True) -> Result:
    """Run the experiment of an open `link` on its sites, or resume it."""
    experiment, say, cause = link.experiment, link.say, None
    try:
        secure = can_mask(experiment, len(link.invited), secure, say)
        sites = _Sites(link, secure)
        result = run_with(sites, experiment, on_round=report_round(experiment, say))
        _deliver(link, result)
        cause = ""
        return result
    except Exception as error:  # After Ctrl-C, the sites wait for the server's return.
        cause = first_line(error)
        raise
    finally:
        if cause is not None:
            nodes = Nodes(link, link.online(), quorum=1e-9, timeout=_FAREWELL_SECONDS)
            end = RecordDict({"config": ConfigRecord({"cause": cause})})
            with suppress(RunError):
                list(nodes.collect("", nodes.address("query.end", end), lambda *_: 0))


def can_mask(experiment: Experiment, sites: int, wanted: bool, say: Say) -> bool:
    """Whether the run can use secure aggregation. If not, say what the server sees."""
    own = load_strategy(experiment.strategy)
    strategy = plan_of(experiment, (), sites, own).strategy
    causes = {
        "secure aggregation is turned off": not wanted,
        "one site alone trains": 1 in (sites, experiment.clients_per_round),
        "quantised updates cannot be added under a mask": experiment.upload_bits,
        f"{experiment.strategy} needs it": strategy and strategy.needs_each_update,
    }
    for cause in filter(causes.get, causes):
        say(
            f"The server will see each site's own update, since {cause}. "
            "Text can be recovered from an update."
        )
        return False
    return True


def report_round(experiment: Experiment, say: Say) -> Callable[[Round], None]:
    """An `on_round` callback that prints each round's score and failed clients."""

    def report(entry: Round) -> None:
        scores = entry.validation
        score = f", {scores.metric} {scores.average:.1f}" if scores.languages else ""
        say(f"Round {entry.round}/{experiment.rounds}{score}.")
        for name, why in (scores.failed | entry.failed).items():
            say(f"Client {name} {why}.")

    return report


class _Sites(Clients):
    """Nodes that are known by their invitations, and not by what they claim."""

    grid: Link

    def __init__(self, link: Link, secure: bool) -> None:
        super().__init__(link, len(link.invited), secure)

    def wait(self, timeout: float) -> dict[str, int]:
        self.grid.wait_for_sites(timeout)
        return self.grid.ids

    def survey(self, experiment: Experiment, folder: RunFolder | None) -> None:
        assert folder
        super().survey(experiment, folder)
        for name, node in self.grid.ids.items():
            if self.ids.get(name) != node:
                raise InputError(f"Site {name} has given another name as its own.")
        # A site that joins from now on was restarted, and checks its data by this.
        self.grid.welcome["key"] = folder.manifest.key


def _deliver(link: Link, result: Result) -> None:
    """Give each site its part of the result, and any weights that it lacks."""
    files = sorted(check_federated(link.experiment).glob("model/*.safetensors"))
    digests = [file_digest(path) for path in files]
    nodes = Nodes(link, link.ids, quorum=1e-9, timeout=link.experiment.timeout)

    def message(name: str, extra: dict[str, Any]) -> Message:
        own = {k: v for k, v in result.comparison.items() if k == name}
        data = result.data | {"clients": {name: result.data["clients"][name]}}
        part = result.model_copy(update={"comparison": own, "data": data})
        config = ConfigRecord({"result": part.model_dump_json(), "digests": digests})
        return Message(
            RecordDict({"config": config, **extra}), nodes.ids[name], "query.deliver"
        )

    def offer(names: Iterable[str], **extra: Any) -> list[str]:
        """Returns the sites that still lack the weights."""
        asked, found = [message(name, extra) for name in names], list[Any]()
        with suppress(InputError, RunError):
            found += nodes.collect("", asked, lambda n, r: (n, r["site"]["lacks"]))
        for name, why in nodes.failed.items():
            link.say(
                f"Site {name} has not got its results: it {why}. "
                "The same commands deliver them again, with no training."
            )
        return [name for name, lacks in found if lacks]

    # A site has just tested the best model, so the digests are usually enough.
    if lacking := offer(nodes.ids):
        raw = {str(at): np.fromfile(path, np.uint8) for at, path in enumerate(files)}
        offer(lacking, weights=pack(raw))
