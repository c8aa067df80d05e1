"""The one way to run an experiment, wherever its clients are."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from fedlib.errors import InputError
from fedlib.experiment import checkpoint
from fedlib.experiment.assembly import Trained, assemble, merge_local_runs, round_of
from fedlib.experiment.checks import (
    check_start,
    check_summary,
    load_partitions,
    resolve,
)
from fedlib.experiment.clients import Clients, InProcessClients, Tested
from fedlib.experiment.config import Experiment
from fedlib.experiment.files import file_names
from fedlib.experiment.plan import load_strategy, plan_of
from fedlib.experiment.result import Result, Round
from fedlib.experiment.run_folder import RunFolder
from fedlib.federation import Plan, ServerState, load_weights
from fedlib.tasks import load_task, one_line

OnRound = Callable[[Round], object]


def run(
    experiment: Experiment, strategy: object = None, *, on_round: OnRound | None = None
) -> Result:
    """Train and test as `experiment` says, with all the clients in this process.

    `strategy` is your own Flower Strategy or ClientRule. `on_round` is called with
    each round's record. With `out` set, the result and the model are saved there, an
    interrupted run resumes, and a finished one is read back or given more rounds.
    """
    if not isinstance(experiment, Experiment):
        raise InputError("run takes an Experiment: run(Experiment(**parameters)).")
    if strategy is not None:
        kind = type(strategy)
        experiment = experiment.replace(strategy=f"{kind.__module__}:{kind.__name__}")
    corpus, partitions = load_partitions(experiment)
    return run_with(
        InProcessClients(partitions, corpus), experiment, strategy, on_round
    )


def run_with(
    clients: Clients,
    experiment: Experiment,
    strategy: object = None,
    on_round: OnRound | None = None,
) -> Result:
    """Run `experiment` on `clients`: in this process, simulated, or on real nodes."""
    experiment = resolve(experiment)
    own = load_strategy(experiment.strategy, strategy)
    with RunFolder(experiment, own) if experiment.out else nullcontext() as folder:
        clients.survey(experiment, folder)
        labels = check_summary(experiment, clients.summary)
        if folder and (finished := folder.finished_result()):
            return finished
        check_start(experiment, labels)
        plan = plan_of(experiment, labels, len(clients.summaries), own)
        train = partial(_train, experiment, plan, on_round, folder)
        with folder.writing() if folder else nullcontext():
            if experiment.setting == "local":  # Each client is a federation of one.
                assert isinstance(clients, InProcessClients)
                files = file_names(clients.sites)
                runs = (train(clients.only(name), files[name]) for name in files)
                trained = merge_local_runs(zip(files, runs, strict=True))
            else:
                trained = train(clients)
            result = assemble(experiment, clients, trained)
            if folder:
                texts = result.files()
                if experiment.task == "translation":
                    texts |= _translations(result, trained.tested)
                folder.publish(texts)
        return result


def _train(
    experiment: Experiment,
    plan: Plan,
    on_round: OnRound | None,
    folder: RunFolder | None,
    clients: Clients,
    subfolder: str = "",
) -> Trained:
    """Train and test one federation. `folder` gets its checkpoints and its model."""
    spec = plan.instructions.task
    if not isinstance(clients, InProcessClients):  # This server only averages.
        spec = replace(spec, device="cpu")
    task, saved = load_task(spec), None
    if folder and experiment.method == "fine-tune":
        saved = folder.path / "checkpoints" / subfolder
    with clients.connect(experiment, plan, task) as (server, contexts, show):
        state = checkpoint.restore(saved, contexts) if saved else ServerState()

        def after_round() -> None:
            if folder and saved:
                folder.write_manifest()
                checkpoint.save(saved, state, contexts)
            show(state)
            if on_round:
                on_round(round_of(state, len(state.history)))

        if state.history:
            show(state)
        server.run(state, after_round)
    if saved:  # The last stays, so that the run can be given more rounds.
        checkpoint.drop_before(saved, len(state.history))
    if folder:
        load_weights(task.model, state.best_weights)
        task.save(folder.scratch / "model" / subfolder)
        clients.save_own_models(folder.scratch / "clients")
    # Without the weights, so that memory does not grow with the local clients.
    state.weights = state.best_weights = {}
    best = state.validation[state.best_round]
    return Trained(task, state, clients.tested(state), best)


def _translations(result: Result, tested: list[Tested]) -> dict[str, str]:
    """Files of one sentence a line in the test set's order, for sacrebleu to read."""
    indices = [outcome.index for outcome in result.outcomes]
    rows = [row for _, row in sorted(zip(indices, tested, strict=True))]
    files = file_names(row.example.language for row in rows)
    lines = defaultdict(list)
    for example, _, outcome in rows:
        lines[f"hypotheses/{files[example.language]}.txt"].append(outcome.prediction)
        lines[f"references/{files[example.language]}.txt"].append(example.target)
    return {k: "".join(f"{one_line(x)}\n" for x in v) for k, v in lines.items()}
