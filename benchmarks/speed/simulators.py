"""FedAvg on a classifier in a plain loop and in pfl-research. No fedlib.

Each client's examples are one batch, so no side's shuffling changes the weights.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.jobs import PFL_FOLDER, Job
from benchmarks.speed.plain import Plain
from benchmarks.speed.worker import Reading, stopwatch

Batch = dict[str, torch.Tensor]


def _load(job: Job) -> tuple[Any, list[Batch]]:
    """The model, and each client's batch, which is padded once for all rounds."""
    plain, clients = Plain(job), defaultdict(list)
    for line in Path(job.folder, "table.jsonl").read_text().splitlines():
        if (row := json.loads(line))["split"] == "train":
            clients[row["client"]].append(row)
    encoded = map(plain.encode, clients.values())
    return plain.model.train(), [dict(*plain.batches(r, len(r))) for r in encoded]


def _optimizer(job: Job) -> Any:
    if job.optimizer == "sgd":
        return torch.optim.SGD
    return partial(torch.optim.AdamW, weight_decay=0.0, fused=True)


def _weights(model: Any) -> Reading:
    """A second reading, by which the tests see that all sides do the same."""
    return {name: weight.tolist() for name, weight in model.named_parameters()}


def loop(job: Job) -> Iterator[Reading]:
    model, clients = _load(job)
    weights, rounds = list(model.parameters()), []
    examples = sum(len(batch["labels"]) for batch in clients)
    for _ in range(job.rounds):
        with stopwatch(job.device) as reading:
            start = [weight.detach().clone() for weight in weights]
            mean = [torch.zeros_like(weight) for weight in weights]
            for batch in clients:
                _copy(start, weights)
                optimizer = _optimizer(job)(weights, lr=job.lr)
                for _ in range(job.epochs):
                    optimizer.zero_grad()
                    model(**batch).loss.backward()
                    optimizer.step()
                for total, weight in zip(mean, weights, strict=True):
                    total.add_(weight.detach(), alpha=len(batch["labels"]) / examples)
            _copy(mean, weights)
        rounds.append(reading)
    yield {"rounds": rounds}
    yield _weights(model)


@torch.no_grad()
def _copy(sources: list[torch.Tensor], targets: list[torch.Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)


class _WithLoss(torch.nn.Module):
    """What pfl-research asks of a model. It has no metric, so it scores nothing."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def loss(self, **batch: torch.Tensor) -> torch.Tensor:
        return self.model(**batch).loss

    def metrics(self, **batch: torch.Tensor) -> dict[str, Any]:
        return {}


def pfl(job: Job) -> Iterator[Reading]:
    sys.path.append(str(PFL_FOLDER))
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.data import FederatedDataset
    from pfl.data.pytorch import PyTorchTensorDataset
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.model.pytorch import PyTorchModel

    model, clients = _load(job)
    data, turns = [PyTorchTensorDataset(batch) for batch in clients], count()
    users = FederatedDataset(data.__getitem__, lambda: next(turns) % len(data))
    backend = SimulatedBackend(users, users, postprocessors=[WeightByDatapoints()])
    server = torch.optim.SGD(model.parameters(), lr=1.0)
    wrapped = PyTorchModel(_WithLoss(model), _optimizer(job), server)
    local = NNTrainHyperParams(
        local_num_epochs=job.epochs, local_learning_rate=job.lr, local_batch_size=None
    )
    algorithm, rounds = FederatedAveraging(), []
    for number in range(1, job.rounds + 1):  # Each call goes on from the last.
        plan = NNAlgorithmParams(number, job.rounds, len(data), None)
        with stopwatch(job.device) as reading:
            algorithm.run(plan, backend, wrapped, local, send_metrics_to_platform=False)
        rounds.append(reading)
    yield {"rounds": rounds}
    yield _weights(model)
