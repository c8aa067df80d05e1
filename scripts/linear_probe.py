"""A task: softmax regression on a frozen encoder's sentence vectors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoModelForSequenceClassification

from fedbook.bridge.embedding import embed
from fedlib.data import Example
from fedlib.tasks import Outcome, Row, Task, TaskSpec

# Each sentence's unit vector. Dozens of runs share them, so `embed_once` comes first.
VECTORS: dict[str, torch.Tensor] = {}


def embed_once(texts: Sequence[str], model: str) -> None:
    """Fill `VECTORS` with the only texts that the task will be asked about."""
    vectors = normalize(torch.from_numpy(embed(texts, model)))
    VECTORS.clear()
    VECTORS.update(zip(texts, vectors, strict=True))


class LinearProbe(Task):
    """One matrix that starts at zero. Sums are (log loss, correct, examples)."""

    data = "classification"
    metric = "log loss"
    higher_is_better = False
    auto_class = AutoModelForSequenceClassification

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.places = {text: place for place, text in enumerate(VECTORS)}
        self.vectors = torch.stack(list(VECTORS.values())).to(self.device)
        width = self.vectors.shape[1]
        # The encoder has done its work in `embed_once`, so the matrix takes its place.
        self.model = torch.nn.Linear(width, len(self.labels), bias=False).to(
            self.device
        )
        torch.nn.init.zeros_(self.model.weight)

    def encode(self, examples: Sequence[Example]) -> list[Row]:
        """A row's one token is its sentence's place in `vectors`."""
        return [
            Row([self.places[example.text]], [self.labels.index(example.label)])
            for example in examples
        ]

    def micro_batches(self, rows: Sequence[Row], most: int) -> list[list[int]]:
        return [list(range(len(rows)))] if rows else []

    def logits_and_labels(self, rows: Sequence[Row]) -> tuple[torch.Tensor, ...]:
        vectors = self.vectors[self.tensor([row.tokens[0] for row in rows])]
        return self.model(vectors), self.tensor([row.targets[0] for row in rows])

    def loss_sum(self, rows: Sequence[Row]) -> torch.Tensor:
        logits, labels = self.logits_and_labels(rows)
        return cross_entropy(logits, labels, reduction="sum")

    def outcomes(self, rows: Sequence[Row]) -> list[Outcome]:
        logits, labels = self.logits_and_labels(rows)
        losses = cross_entropy(logits, labels, reduction="none").tolist()
        correct = (logits.argmax(1) == labels).float().tolist()
        return [Outcome([*pair, 1.0]) for pair in zip(losses, correct, strict=True)]

    @staticmethod
    def score(sums: np.ndarray) -> float:
        return float(sums[0] / sums[2])
