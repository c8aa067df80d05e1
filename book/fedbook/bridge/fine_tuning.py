"""Fine-tune one classifier again and again, on tiny federations drawn from a pool.

Models are flat vectors here, whose plain mean chapter 18 shows. `weighted_average`
adds up Flower's records as differences from an origin, which rounds otherwise.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from fedbook.bridge.text_pool import TextPool
from fedlib.seeds import derive_seed
from fedlib.tasks import (
    Classification,
    Recipe,
    TaskSpec,
    new_optimizer,
    train_locally,
    trainable,
)
from fedlib.theory import Estimate, estimate_spread

_SCORED_AT_ONCE = 32


class FineTuner:
    """Every federation begins at the same weights, which `spec` fixes."""

    def __init__(self, spec: TaskSpec, pool: TextPool) -> None:
        self.task = Classification(spec)
        self.rows = self.task.encode(pool.examples)

    def federate(
        self, recipe: Recipe, rounds: Collection[int], samples: np.ndarray, seed: int
    ) -> dict[str, np.ndarray]:
        """The average's loss on each example, after each of `rounds`."""
        losses = {}
        with self._start(recipe, samples) as w:
            for t in range(1, max(rounds) + 1):
                total = torch.zeros_like(w)
                for k, sample in enumerate(samples):
                    own = derive_seed(seed, t, k)
                    total += self._train(w, sample, recipe, own)
                w = total / len(samples)
                if t in rounds:
                    losses[f"Round {t}"] = self._losses(w)
        return losses

    def spread(self, recipe: Recipe, samples: np.ndarray, seed: int) -> Estimate:
        """The mean distance from their centre of clients' models after one round."""
        with self._start(recipe, samples) as w:
            moves = w.new_empty(len(samples), len(w))
            for k, sample in enumerate(samples):
                moves[k] = self._train(w, sample, recipe, derive_seed(seed, 1, k)) - w
        # Points with the same inner products lie as far apart, in far less memory.
        gram = sum(block.double() @ block.double().T for block in moves.split(2**16, 1))
        sizes, axes = torch.linalg.eigh(gram)
        return estimate_spread((axes * sizes.clamp(min=0).sqrt()).cpu().numpy())

    @contextmanager
    def _start(self, recipe: Recipe, samples: np.ndarray) -> Iterator[torch.Tensor]:
        """The first weights, less the vectors of tokens that no client holds."""
        model = self.task.model
        table = model.get_input_embeddings()
        tokens = [token for at in samples.ravel() for token in self.rows[at].tokens]
        self.task.train_only_rows(np.unique(tokens), recipe.weight_decay > 0)
        start = self._weights()
        try:
            yield start
        finally:
            self._load(start)
            model.set_input_embeddings(table.requires_grad_(True))

    def _train(
        self, w: torch.Tensor, sample: np.ndarray, recipe: Recipe, seed: int
    ) -> torch.Tensor:
        self._load(w)
        rows = [self.rows[at] for at in sample]
        optimizer = new_optimizer(self.task, recipe)
        train_locally(self.task, rows, optimizer, recipe, seed, lambda examples: None)
        return self._weights()

    @torch.no_grad()
    def _losses(self, w: torch.Tensor) -> np.ndarray:
        self._load(w)
        self.task.model.eval()
        losses = np.empty(len(self.rows))
        for piece in self.task.micro_batches(self.rows, _SCORED_AT_ONCE):
            rows = [self.rows[at] for at in piece]
            labels = self.task.tensor([row.targets[0] for row in rows])
            each = cross_entropy(self.task.logits(rows), labels, reduction="none")
            losses[piece] = each.cpu().numpy()
        return losses

    @torch.no_grad()
    def _weights(self) -> torch.Tensor:
        return torch.cat([p.ravel() for p in trainable(self.task.model).values()])

    @torch.no_grad()
    def _load(self, w: torch.Tensor) -> None:
        # PyTorch's vector_to_parameters would share memory with w, and train it.
        parameters = list(trainable(self.task.model).values())
        pieces = w.split([parameter.numel() for parameter in parameters])
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.copy_(piece.view_as(parameter))
