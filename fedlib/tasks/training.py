"""The one training loop. Centralized training is one client running it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from fedlib.seeds import generator
from fedlib.tasks.base import Outcome, Row, Task
from fedlib.tasks.runtime import seeded

Found = TypeVar("Found")
# Scoring keeps no activations, so CUDA takes far more examples than it trains on.
_SCORED_ON_CUDA = 128


@dataclass(frozen=True)
class Recipe:
    """How a client trains in one round."""

    lr: float
    batch_size: int
    micro_batch_size: int = 32
    local_epochs: int = 1
    optimizer: str = "adamw"
    optimizer_state: str = "restart"
    weight_decay: float = 0.0


def new_optimizer(task: Task, recipe: Recipe) -> torch.optim.Optimizer:
    """A new SGD or AdamW, with no schedule or clipping, as in Weller et al."""
    kind = torch.optim.SGD if recipe.optimizer == "sgd" else torch.optim.AdamW
    weights = task.weights.values()
    return kind(weights, lr=recipe.lr, weight_decay=recipe.weight_decay, fused=True)


def train_locally(
    task: Task,
    rows: Sequence[Row],
    optimizer: torch.optim.Optimizer,
    recipe: Recipe,
    seed: int,
    on_step: Callable[[int], object],
    extra_gradient: Callable[[str, torch.Tensor], torch.Tensor] | None = None,
) -> float:
    """Train for the local epochs, adding any `extra_gradient`; return the mean loss."""
    rng, noise = np.random.default_rng(seed), generator(seed, "prepare")
    losses, targets = [], 0
    if not task.model.training:
        task.model.train()
    with seeded(seed, task.device):
        for _ in range(recipe.local_epochs):
            order = rng.permutation(len(rows))
            for start in range(0, len(rows), recipe.batch_size):
                chosen = order[start : start + recipe.batch_size]
                batch = task.prepare([rows[i] for i in chosen], noise)
                loss = _set_gradient(task, batch, recipe.micro_batch_size)
                losses.append(loss)
                targets += sum(len(row.targets) for row in batch)
                if extra_gradient:
                    for name, weight in task.weights.items():
                        weight.grad += extra_gradient(name, weight.detach())
                optimizer.step()
                on_step(len(batch))
    # Read once, since each read waits for a GPU to finish its work.
    return sum(torch.stack(losses).tolist()) / targets if targets else 0.0


def _set_gradient(task: Task, batch: Sequence[Row], most: int) -> torch.Tensor:
    """Set the gradient of the batch's mean loss, and return its summed loss."""
    targets = sum(len(row.targets) for row in batch)

    def attempt(micro_batches: list[list[int]]) -> torch.Tensor:
        for weight in task.weights.values():
            # An optimizer would skip a weight with no gradient, and its decay too.
            if weight.grad is None:
                weight.grad = torch.empty_like(weight)
            weight.grad.zero_()
        total = torch.zeros((), device=task.device)
        for indices in micro_batches:
            with task.autocast():
                loss = task.loss_sum([batch[index] for index in indices])
            (loss / max(targets, 1)).backward()
            total += loss.detach()
        return total

    return _within_memory(task, batch, most, attempt)


def _within_memory(
    task: Task, rows: Sequence[Row], most: int, work: Callable[[list[list[int]]], Found]
) -> Found:
    """Run `work` on micro-batches of `rows`, halving them on an out-of-memory error."""
    training = torch.is_grad_enabled()
    while True:
        limit = task.batch_limits.get(training, most)
        batches = task.micro_batches(rows, min(most, limit))
        try:
            return work(batches)
        except torch.OutOfMemoryError:
            if (largest := max(map(len, batches), default=1)) == 1:
                raise
            task.batch_limits[training] = largest // 2


def full_gradient(
    task: Task, rows: Sequence[Row], micro_batch_size: int, seed: int
) -> dict[str, torch.Tensor]:
    """The gradient of the mean loss over all rows, without dropout."""
    task.model.eval()
    batch = task.prepare(rows, generator(seed, "prepare"))
    with seeded(seed, task.device):
        _set_gradient(task, batch, micro_batch_size)
    return {name: weight.grad.clone() for name, weight in task.weights.items()}


@torch.no_grad()
def evaluate(
    task: Task,
    rows: Sequence[Row],
    batch_size: int,
    on_step: Callable[[int], object],
    final: bool = False,
) -> list[Outcome]:
    """The outcome of each row, in the order given. The test set is `final`."""
    if any(module.training for module in task.model.modules()):
        task.model.eval()
    judge = task.final_outcomes if final else task.outcomes

    def attempt(micro_batches: list[list[int]]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        for indices in micro_batches:
            found = judge([rows[index] for index in indices])
            outcomes.update(zip(indices, found, strict=True))
            on_step(len(indices))
        return [outcomes[index] for index in range(len(rows))]

    most = max(batch_size, _SCORED_ON_CUDA) if task.on_cuda else batch_size
    with task.autocast():
        return _within_memory(task, rows, most, attempt)
