"""A run's clients: nodes on any Flower Grid, or partitions in this process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Context
from flwr.serverapp import Grid

from fedlib.data import Corpus, Example
from fedlib.data.summary import DataSummary
from fedlib.errors import InputError
from fedlib.experiment.config import STRATEGIES, Experiment
from fedlib.experiment.files import file_names
from fedlib.experiment.plan import can_skip_unused_rows
from fedlib.experiment.progress import Show, embedding_bar, training_bar
from fedlib.experiment.run_folder import RunFolder
from fedlib.federation import (
    HeadServer,
    InProcessGrid,
    Nodes,
    ParallelGrid,
    Plan,
    Server,
    ServerState,
    Site,
    build_client_app,
)
from fedlib.federation.survey import RunIdentity, data_change, survey, wait_for
from fedlib.tasks import TASKS, FrozenEncoder, Outcome, Task

_SERVERS: dict[Any, type[Server]] = {"head": HeadServer, "fine-tune": Server}


class Tested(NamedTuple):
    """A test example, the client that holds it, and how the model did on it."""

    example: Example
    client: str
    outcome: Outcome


class Clients:
    """`count` nodes that hold their own data, of which the server learns counts.

    `secure` says whether they are to mask what they send. It is None in a simulation.
    """

    corpus: Corpus | None = None
    secure: bool | None = None

    def __init__(self, grid: Grid, count: int, secure: bool | None = None) -> None:
        self.grid, self._count, self.secure = grid, count, secure

    def wait(self, timeout: float) -> Mapping[str, int]:
        """The nodes, once all have come."""
        return wait_for(self.grid, self._count, timeout)

    def survey(self, experiment: Experiment, folder: RunFolder | None) -> None:
        """Learn the clients' names and counts, and refuse data that has changed."""
        run = RunIdentity()
        if folder:
            folder.check_digests({"the runtime": "nodes"})
            run = RunIdentity(*folder.identity)
        found = self.wait(experiment.timeout)
        nodes = Nodes(self.grid, found, timeout=experiment.timeout)
        self.ids, self.summaries = survey(nodes, run, experiment.private)
        self.summary = DataSummary.pooled(self.summaries.values())
        if folder:
            folder.check_digests({"the set of clients": repr(list(self.ids))})

    @contextmanager
    def connect(
        self, experiment: Experiment, plan: Plan, task: Task
    ) -> Iterator[tuple[Server, Mapping[int, Context], Show]]:
        """A ready server, the clients' states to checkpoint, and the bar's callback."""
        nodes = Nodes(self.grid, self.ids, experiment.quorum, experiment.timeout)
        server = _SERVERS[experiment.method](plan, task, nodes, bool(self.secure))
        skip = task.can_train_rows and can_skip_unused_rows(experiment)
        server.prepare(
            check_model=True, list_tokens=skip and experiment.may_list_tokens
        )
        yield server, {}, lambda state: None

    def tested(self, state: ServerState) -> list[Tested]:
        """Each test example's outcome. It is empty here, as real nodes send none."""
        return []

    def save_own_models(self, folder: Path) -> None:
        """Write the models that clients chose for themselves. Nodes keep their own."""


class InProcessClients(Clients):
    """A node for each partition of `corpus`. They and the server share one model."""

    def __init__(
        self, partitions: Mapping[str, Corpus], corpus: Corpus | None = None
    ) -> None:
        self.corpus = corpus
        self.sites = {name: Site(name, own) for name, own in partitions.items()}

    def only(self, name: str) -> "InProcessClients":
        """A federation of this one client."""
        return InProcessClients({name: self.sites[name].corpus})

    def survey(self, experiment: Experiment, folder: RunFolder | None) -> None:
        assert self.corpus
        self.summary = DataSummary.of(self.corpus)
        self.summaries = {k: DataSummary.of(v.corpus) for k, v in self.sites.items()}
        if not folder:
            return
        folder.check_digests({"the runtime": "one process"})
        if not experiment.private:
            folder.check_data(self.corpus)
        elif change := data_change(RunIdentity(*folder.identity), "", self.corpus):
            raise InputError(folder.other_experiment(change))

    @contextmanager
    def connect(
        self, experiment: Experiment, plan: Plan, task: Task
    ) -> Iterator[tuple[Server, Mapping[int, Context], Show]]:
        sites = self.sites
        app = build_client_app(
            lambda context: sites[str(context.node_config["client"])],
            lambda spec: task,
            lambda settings: plan.client_rule,
            # An average is done with each update before the next client starts.
            lend=not (plan.strategy and plan.strategy.needs_each_update),
        )
        if task.can_train_rows and can_skip_unused_rows(experiment):
            tokens = set().union(*(site.tokens(task) for site in sites.values()))
            task.train_only_rows(np.array(sorted(tokens)), experiment.weight_decay > 0)
        grid: InProcessGrid
        if experiment.task in TASKS and experiment.strategy in STRATEGIES:
            grid = ParallelGrid(app, sites, task, plan.instructions.recipe)
        else:  # The reader's own code may count on running in this process.
            grid = InProcessGrid(app, [{"client": name} for name in sites])
        name = min(sites) if experiment.setting == "local" else experiment.init
        title = f"{experiment.setting}, {name}"
        with (
            grid,
            embedding_bar(task, plan, sites.values())
            if isinstance(task, FrozenEncoder)
            else training_bar(title, plan, sites.values()) as show,
        ):
            ids = dict(zip(sites, grid.contexts, strict=True))
            nodes = Nodes(grid, ids, experiment.quorum, experiment.timeout)
            server = _SERVERS[experiment.method](plan, task, nodes)
            server.prepare()
            yield server, grid.contexts, show

    def save_own_models(self, folder: Path) -> None:
        for name, file in file_names(self.sites).items():
            if model := self.sites[name].own_model:
                model.save(folder / file)

    def tested(self, state: ServerState) -> list[Tested]:
        return [
            Tested(example, name, outcome)
            for name, site in self.sites.items()
            if name not in state.test.get("failed", {})
            # A private client has no outcomes.
            for example, outcome in zip(
                site.corpus.test, site.test_outcomes, strict=False
            )
        ]
