"""fedlib with its defaults, called as its own clients call it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil

import fedlib
from benchmarks.speed import jobs
from benchmarks.speed.jobs import PROTOCOLS, Job, Row
from benchmarks.speed.worker import Reading, stopwatch
from fedlib.data.examples import Example
from fedlib.tasks import (
    Recipe,
    Task,
    TaskSpec,
    evaluate,
    load_task,
    new_optimizer,
    train_locally,
)


def train(job: Job) -> Iterator[Reading]:
    task = _load(job)
    # The rows that a whole federation uses: a few steps' own would be too easy.
    used = {token for tokens, _ in task.tokenize(job.texts) for token in tokens}
    task.train_only_rows(np.array(sorted(used), int), decays=False)
    recipe = Recipe(jobs.LR, PROTOCOLS[job.task].batch)
    optimizer = new_optimizer(task, recipe)
    for seed, block in enumerate(job.blocks):
        rows = task.encode(_examples(block))
        with stopwatch(job.device) as reading:
            train_locally(task, rows, optimizer, recipe, seed, lambda _: None)
        yield reading | {"tokens": sum(len(row.tokens) for row in rows)}


def decode(job: Job) -> Iterator[Reading]:
    task = _load(job)
    for block in job.blocks:
        rows = task.encode(_examples(block))
        with stopwatch(job.device) as reading:
            outcomes = evaluate(task, rows, Recipe.micro_batch_size, lambda _: None)
        yield reading | {
            "tokens": sum(len(row.tokens) for row in rows),
            "outputs": [outcome.prediction for outcome in outcomes],
        }


def run(job: Job) -> Iterator[Reading]:
    """A whole masked-LM run, as `fedlib train` does it."""
    folder = Path(job.folder)
    experiment = fedlib.Experiment(
        task="masked-lm",
        data=folder / "table.jsonl",
        model=job.model,
        setting="iid" if job.clients else "non-iid",
        clients=job.clients,
        rounds=job.rounds,
        batch_size=PROTOCOLS["masked-lm"].batch,
        mask_seeds=jobs.MASK_SEEDS,
        device=job.device,
        out=folder / f"fedlib-{job.rounds}",
    )
    with stopwatch(job.device) as reading:
        result = fedlib.run(experiment)
    rounds = [
        timing.model_dump() | {"train_seconds": entry.train_seconds}
        for entry, timing in zip(result.history, result.timings, strict=True)
    ]
    yield reading | {
        "tokens": sum(entry.train_tokens for entry in result.history),
        "rounds": rounds,
        "clients": list(result.data["clients"].values()),
        "perplexity": result.test.average,
    }


def federate(job: Job) -> Iterator[Reading]:
    """FedAvg on a classifier. Like its peers, it writes no checkpoint."""
    experiment, run = classifier(job), fedlib.run
    _load(job)  # Its imports would make many clients look cheaper than few.
    memory = psutil.Process().memory_info().rss
    with stopwatch(job.device) as reading:
        result = run(experiment)
    rounds = [{"wall": each.seconds - each.evaluate_seconds} for each in result.timings]
    sizes = list(result.data["clients"].values())
    facts = {"clients": len(sizes), "examples": sum(sizes), "bytes_before": memory}
    yield reading | facts | {"rounds": rounds}


def classifier(job: Job) -> fedlib.Experiment:
    return fedlib.Experiment(
        data=Path(job.folder, "table.jsonl"),
        model=job.model,
        method="fine-tune",
        embeddings="train",
        rounds=job.rounds,
        local_epochs=job.epochs,
        batch_size=job.batch,
        optimizer=job.optimizer,
        lr=job.lr,
        device=job.device,
    )


def _load(job: Job) -> Task:
    labels = tuple(map(str, range(jobs.CLASSES))) * (job.task == "classification")
    return load_task(
        TaskSpec(job.model, task=job.task, labels=labels, device=job.device)
    )


def _examples(rows: Sequence[Row]) -> list[Example]:
    return [
        Example(row["source"], "en-fr", target=row["target"])
        if "source" in row
        else Example(row["text"], row["language"], row.get("label", ""))
        for row in rows
    ]
