"""A run's clients: nodes on any Flower Grid, or partitions in this process."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Context
from flwr.serverapp import Grid

from fedlib.data import Corpus, Example, identify
from fedlib.data.summary import DataSummary
from fedlib.errors import InputError
from fedlib.experiment import checkpoint
from fedlib.experiment.config import Experiment
from fedlib.experiment.files import file_names
from fedlib.experiment.plan import can_skip_unused_rows
from fedlib.experiment.progress import embedding_bar, training_bar
from fedlib.experiment.run_folder import RunFolder, predates_digests
from fedlib.federation import (
    HeadServer,
    InProcessGrid,
    Nodes,
    Plan,
    Server,
    ServerState,
    Site,
    build_client_app,
)
from fedlib.federation.survey import RunIdentity, data_change, survey, wait_for
from fedlib.tasks import FrozenEncoder, Outcome, Task

Show = Callable[[ServerState], object]
_SERVERS: dict[Any, type[Server]] = {"head": HeadServer, "fine-tune": Server}


class Trained(NamedTuple):
    """What training leaves. `outcomes` are each client's, on its own test set."""

    task: Task
    state: ServerState
    outcomes: dict[str, list[Outcome]]
    # The saved model's scores, where they are not those of the best round.
    validation: dict[str, Any] | None = None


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
            folder.check_sources({"the runtime": "nodes"})
            run = RunIdentity(*folder.identity)
        found = self.wait(experiment.timeout)
        nodes = Nodes(self.grid, found, timeout=experiment.timeout)
        self.ids, self.summaries = survey(nodes, run, experiment.private)
        self.summary = DataSummary.pooled(self.summaries.values())
        if folder:
            folder.check_sources({"the set of clients": repr(list(self.ids))})

    @contextmanager
    def connect(
        self, experiment: Experiment, plan: Plan, task: Task
    ) -> Iterator[tuple[Server, Mapping[int, Context], Show]]:
        """A server whose clients are ready, the state to save with its own, a bar."""
        nodes = Nodes(self.grid, self.ids, experiment.quorum, experiment.timeout)
        server = _SERVERS[experiment.method](plan, task, nodes, bool(self.secure))
        # An old folder's checkpoints hold just those rows, so it goes on as it began.
        may_list = bool(identify(experiment.data)) or predates_digests(experiment.out)
        skip = may_list and task.can_train_rows and can_skip_unused_rows(experiment)
        server.prepare(check_model=True, list_tokens=skip)
        yield server, {}, lambda state: None

    def outcomes(self, state: ServerState) -> dict[str, list[Outcome]]:
        """How each test example fared. That stays at the nodes."""
        return {}

    def tested(self, trained: Trained) -> list[tuple[int, Example, str, Outcome]]:
        """Each outcome, after its index in the test set, its example and its client."""
        return []

    def train(
        self,
        experiment: Experiment,
        plan: Plan,
        task: Task,
        after_round: Show = lambda state: None,
        folder: RunFolder | None = None,
        subfolder: str = "",
    ) -> Trained:
        """Train and test, with a checkpoint a round in `folder`, if there is one."""
        with self.connect(experiment, plan, task) as (server, contexts, show):
            has_rounds = folder if experiment.method == "fine-tune" else None
            saved = has_rounds and has_rounds.path / "checkpoints" / subfolder
            state = checkpoint.restore(saved, contexts) if saved else ServerState()

            def finish_round() -> None:
                if folder and saved:
                    folder.write_claim()
                    checkpoint.save(saved, state, contexts)
                show(state)
                after_round(state)

            if state.history:
                show(state)
            server.run(state, finish_round)
            if saved:  # The last stays, so that the run can be given more rounds.
                checkpoint.drop_before(saved, len(state.history))
            return Trained(task, state, self.outcomes(state))

    def save_own_models(self, folder: Path) -> None:
        """Write the models that clients chose for themselves. Nodes keep their own."""


class InProcessClients(Clients):
    """A node for each partition of `corpus`. They and the server share one model."""

    def __init__(
        self, partitions: Mapping[str, Corpus], corpus: Corpus | None = None
    ) -> None:
        self.partitions, self.corpus = partitions, corpus
        self.sites = {name: Site(name, own) for name, own in partitions.items()}

    def survey(self, experiment: Experiment, folder: RunFolder | None) -> None:
        assert self.corpus
        self.summary = DataSummary.of(self.corpus)
        self.summaries = {k: DataSummary.of(v) for k, v in self.partitions.items()}
        if not folder:
            return
        folder.check_sources({"the runtime": "one process"})
        if not experiment.private:
            folder.check_data(self.corpus)
        elif change := data_change(RunIdentity(*folder.identity), "", self.corpus):
            raise InputError(folder.other_experiment(change))

    @contextmanager
    def connect(
        self, experiment: Experiment, plan: Plan, task: Task
    ) -> Iterator[tuple[Server, Mapping[int, Context], Show]]:
        sites = self.sites
        self.app = build_client_app(
            lambda context: sites[str(context.node_config["client"])],
            lambda spec: task,
            lambda told: plan.client_rule,
        )
        if task.can_train_rows and can_skip_unused_rows(experiment):
            tokens = set().union(*(site.tokens(task) for site in sites.values()))
            task.train_only_rows(np.array(sorted(tokens)), experiment.weight_decay > 0)
        name = min(sites) if experiment.setting == "local" else experiment.init
        title = f"{experiment.setting}, {name}"
        with (
            InProcessGrid(self.app, [{"client": name} for name in sites]) as grid,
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

    def outcomes(self, state: ServerState) -> dict[str, list[Outcome]]:
        failed = state.test.get("failed", {})
        return {k: v.test_outcomes for k, v in self.sites.items() if k not in failed}

    def tested(self, trained: Trained) -> list[tuple[int, Example, str, Outcome]]:
        assert self.corpus
        indices: dict[Example, list[int]] = defaultdict(list)  # An example may recur.
        for index, example in reversed(list(enumerate(self.corpus.test))):
            indices[example].append(index)
        return [
            (indices[example].pop(), example, name, outcome)
            for name, own in trained.outcomes.items()
            # A private client has no outcomes.
            for example, outcome in zip(self.partitions[name].test, own, strict=False)
        ]
