"""Build a Result from what the server has learnt."""

import platform
import re
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import fedlib
from fedlib.data import SPLITS, Corpus, identify
from fedlib.data.summary import DataSummary, majority_accuracy
from fedlib.experiment.clients import Clients, Trained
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
from fedlib.theory import held_out_bound

_LIBRARIES = ("torch", "transformers", "flwr", "numpy")
_UNSHOWN = ("sums", "comparison")
_CERTIFICATE_DELTA = 0.05


def assemble(experiment: Experiment, clients: Clients, trained: Trained) -> Result:
    """A private run's result holds nothing about the data but the clients' names."""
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
    tested = clients.tested(trained)
    groups = sorted({example.group for _, example, _, _ in tested})
    # A reader's group may be a customer's number or address, so only its rank is kept.
    public = identify(experiment.data)
    shown = {group: group if public else f"{n:09}" for n, group in enumerate(groups)}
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
            name: Comparison(**entry).judged(len(clients.summaries))
            for name, entry in state.test.get("comparison", {}).items()
        },
        baseline=_baseline(experiment, clients, trained),
        outcomes=[
            ExampleOutcome(
                language=example.language,
                client=client,
                group=shown[example.group],
                sums=outcome.sums,
                index=index,
            )
            for index, example, client, outcome in tested
        ],
        timings=[Timing(**timing) for timing in state.timings],
    )


def round_of(state: ServerState, number: int, order: Iterable[str] = ()) -> Round:
    """The record of one round, with its languages in `order`."""
    validation = _scores(state.validation[number], order)
    return Round(**state.history[number - 1], validation=validation)


def _scores(found: dict[str, Any], order: Iterable[str]) -> Scores:
    each = found["languages"]
    ordered = {code: each[code] for code in order if code in each} | each
    shown = {key: value for key, value in found.items() if key not in _UNSHOWN}
    return Scores(**shown | {"languages": ordered})


def _baseline(
    experiment: Experiment, clients: Clients, trained: Trained
) -> dict[str, float] | None:
    """The saved classifier beside one constant answer; one each for local clients."""
    scores = trained.validation or trained.state.validation[trained.state.best_round]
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
    """The test set holds one row of each group, and had no say in the model."""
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
