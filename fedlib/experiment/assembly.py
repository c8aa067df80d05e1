"""Build a Result from the server's final state, or from each local client's."""

import platform
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import fedlib
from fedlib.data import SPLITS, Corpus, Example, identify
from fedlib.data.summary import DataSummary, majority_accuracy
from fedlib.experiment.clients import Clients, Tested
from fedlib.experiment.config import Experiment
from fedlib.experiment.result import (
    Certificate,
    Comparison,
    ExampleOutcome,
    Result,
    Round,
    Scores,
    Timing,
)
from fedlib.federation import ServerState, epsilon_spent, record_noise
from fedlib.federation.server import scores_from
from fedlib.tasks import Task

_LIBRARIES = ("torch", "transformers", "flwr", "numpy")
_NOT_SCORES = ("sums", "comparison")
_CERTIFICATE_DELTA = 0.05


class Trained(NamedTuple):
    """A finished training: its task, the server's state, and the test outcomes."""

    task: Task
    state: ServerState
    tested: list[Tested]
    # The validation scores of the saved model, or of each local client's own.
    validation: dict[str, Any]


def assemble(experiment: Experiment, clients: Clients, trained: Trained) -> Result:
    """Build the Result. A private one tells nothing of the data but clients' names."""
    task, state, private = trained.task, trained.state, experiment.private
    summary = DataSummary() if private else clients.summary
    order = list(summary.languages("train"))
    data: dict[str, Any] = {"digest": "", "test_digest": ""}
    if clients.corpus and not private:
        data["digest"] = clients.corpus.digest()
        data["test_digest"] = Corpus((), (), clients.corpus.test).digest()
    sizes = {k: v.languages("train").total() for k, v in clients.summaries.items()}
    data |= {
        "labels": list(task.labels),
        **{split: dict(summary.languages(split)) for split in SPLITS},
        "dropped": summary.dropped,
        "label_notes": summary.label_notes(),
        # In the data's order, they would show whose row came first.
        "clients": dict.fromkeys(sorted(sizes), 0) if private else sizes,
        "truncated": state.truncated,
    }
    return Result(
        config=experiment.settings(),
        environment=describe_environment(task.device) | {"fast_path": task.fast},
        data=data,
        initial_validation=_scores(state.validation[0], order),
        history=[round_of(state, n + 1, order) for n in range(len(state.history))],
        best_round=state.best_round,
        test=_scores(state.test, order),
        privacy=_privacy(experiment, state) if private else None,
        secure_aggregation=None if clients.secure is None else state.masked,
        certificate=_certificate(state) if experiment.certify else None,
        comparison={
            name: Comparison(**entry).with_verdict(len(clients.summaries))
            for name, entry in state.test.get("comparison", {}).items()
        },
        baseline=_baseline(experiment, clients, trained.validation),
        outcomes=_outcomes(trained.tested, clients.corpus, experiment.data),
        timings=[Timing(**timing) for timing in state.timings],
    )


def round_of(state: ServerState, number: int, order: Iterable[str] = ()) -> Round:
    """The record of one round, with its languages in `order`."""
    validation = _scores(state.validation[number], order)
    return Round(**state.history[number - 1], validation=validation)


def _scores(found: dict[str, Any], order: Iterable[str]) -> Scores:
    each = found["languages"]
    ordered = {code: each[code] for code in order if code in each} | each
    shown = {key: value for key, value in found.items() if key not in _NOT_SCORES}
    return Scores(**shown | {"languages": ordered})


def _outcomes(
    tested: list[Tested], corpus: Corpus | None, data: str
) -> list[ExampleOutcome]:
    indices: dict[Example, list[int]] = defaultdict(list)  # An example may recur.
    for index, example in enumerate(corpus.test if corpus else ()):
        indices[example].append(index)
    groups = sorted({example.group for example, _, _ in tested})
    # A reader's group may be a customer's number or address, so only its rank is kept.
    public = identify(data)
    shown = {group: group if public else f"{n:09}" for n, group in enumerate(groups)}
    return [
        ExampleOutcome(
            language=example.language,
            client=client,
            group=shown[example.group],
            sums=outcome.sums,
            index=indices[example].pop(0),
        )
        for example, client, outcome in tested
    ]


def _baseline(
    experiment: Experiment, clients: Clients, scores: dict[str, Any]
) -> dict[str, float] | None:
    """The validation accuracy of the model and of the majority-class baseline.

    Local clients each answer with their own majority class.
    """
    if experiment.task != "classification" or not scores["languages"]:
        return None
    alone = experiment.setting == "local"
    answered = [
        own
        for name, own in clients.summaries.items()
        if name not in scores.get("failed", {})
    ]
    groups = answered if alone else [DataSummary.pooled(answered)]
    majority = majority_accuracy(groups, scores["languages"])
    return {"model": scores["average"], "majority_class": majority}


def _certificate(state: ServerState) -> Certificate:
    """A Clopper-Pearson bound on the model's error, from its test errors.

    The test set holds one row of each group, and had no say in the model.
    """
    from fedlib.theory import held_out_bound  # Slow to import.

    right, count = (
        round(sum(x)) for x in zip(*state.test["sums"].values(), strict=True)
    )
    errors, delta = count - right, _CERTIFICATE_DELTA
    # Where clients differ, Hoeffding's comparison with the binomial stops at m - 2.
    bound = held_out_bound(errors, count, delta) if right > 1 else 1.0
    return Certificate(bound=bound, delta=delta, examples=count, errors=errors)


def _privacy(experiment: Experiment, state: ServerState) -> dict[str, Any]:
    """The guarantee for each record, or for the client that trained in most rounds."""
    delta, secret = experiment.dp_delta, not experiment.dp_repeatable
    common = {"delta": delta, "accountant": "exact Gaussian", "secret_noise": secret}
    if experiment.epsilon:
        noise = record_noise(experiment.epsilon, delta)
        return {
            "epsilon": experiment.epsilon,
            "adjacency": "add or remove one record",
            "epsilon_to_replace": epsilon_spent(noise, 1, delta),
            "noise": noise,
            "rounds": 1,
        } | common
    taken = Counter(name for entry in state.history for name in entry["clients"])
    rounds = max(taken.values(), default=0) + state.repeated
    assert experiment.dp_noise
    return {
        "epsilon": epsilon_spent(experiment.dp_noise, rounds, delta),
        "adjacency": "replace one client's data",
        "rounds": rounds,
    } | common


def merge_local_runs(runs: Iterable[tuple[str, Trained]]) -> Trained:
    """Local clients as one run, with each example scored by its own client's model."""
    states, tested = {}, []
    for name, run in runs:
        states[name], task = run.state, run.task
        tested += run.tested
    each = list(states.values())
    merged = ServerState(
        best_round=max(state.best_round for state in each),
        truncated=sum(state.truncated for state in each),
        test=_pooled([state.test for state in each], task),
    )
    entries = [state.test.get("comparison", {}) for state in each]
    merged.test["comparison"] = {k: v for entry in entries for k, v in entry.items()}
    for number in range(max(len(state.validation) for state in each)):
        # A client that stopped early keeps its last score.
        latest = [state.validation[: number + 1][-1] for state in each]
        merged.validation.append(_pooled(latest, task))
        if number == 0:
            continue
        active = {n: s for n, s in states.items() if len(s.history) >= number}
        entries = [state.history[number - 1] for state in active.values()]
        timings = [state.timings[number - 1] for state in active.values()]
        cost = _added(entries, "train_tokens", "train_seconds")
        losses = [entry["train_loss"] for entry in entries]
        loss = np.average(losses, weights=[entry["train_tokens"] for entry in entries])
        merged.history.append(
            {"round": number, "clients": sorted(active), "train_loss": float(loss)}
            | {**cost, "upload_bytes": 0}
        )
        times = _added(timings, "seconds", "evaluate_seconds")
        merged.timings.append({"round": number, **times})
    best = _pooled([state.validation[state.best_round] for state in each], task)
    return Trained(task, merged, tested, best)


def _added(entries: Sequence[dict[str, Any]], *keys: str) -> dict[str, Any]:
    return {key: sum(entry[key] for entry in entries) for key in keys}


def _pooled(scores: Sequence[dict[str, Any]], task: Task) -> dict[str, Any]:
    totals: dict[str, np.ndarray] = {}
    for found in scores:
        for language, sums in found["sums"].items():
            totals[language] = totals.get(language, 0.0) + np.array(sums)
    return scores_from(totals, task)


def describe_environment(device: torch.device) -> dict[str, Any]:
    """The versions and hardware behind a result."""
    on_cuda = device.type == "cuda"
    return {
        "fedlib": fedlib.__version__,
        "python": platform.python_version(),
        **{name: version(name) for name in _LIBRARIES},
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "device": torch.cuda.get_device_name(device) if on_cuda else device.type,
        "threads": torch.get_num_threads(),
    }


def _processor() -> str:
    # On Linux, platform.processor() is empty or only names the architecture.
    info = Path("/proc/cpuinfo")
    name = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return name[1] if name else platform.processor()
