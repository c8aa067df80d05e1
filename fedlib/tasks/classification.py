"""Text classification, scored by accuracy."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSequenceClassification

from fedlib.data.examples import Example
from fedlib.tasks.base import Outcome, Row, Task, TaskSpec
from fedlib.tasks.fast import ENCODERS, encoder


class Classification(Task):
    """Sequence classification. Its metric's sums are (correct examples, examples)."""

    data = "classification"
    metric = "accuracy"
    auto_class = AutoModelForSequenceClassification
    fast_architectures = ENCODERS

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.label_ids = {label: index for index, label in enumerate(self.labels)}
        self.try_model(self.forward)

    def encode(self, examples: Sequence[Example]) -> list[Row]:
        texts = self.tokenize([example.text for example in examples])
        return [
            Row(tokens, [self.label_ids[example.label]], truncated)
            for example, (tokens, truncated) in zip(examples, texts, strict=True)
        ]

    def batch_key(self, row: Row) -> Hashable:
        """Also batch by the count of EOS tokens, which BART and T5 need equal."""
        config = self.model.config
        ends = row.tokens.count(config.eos_token_id) if config.is_encoder_decoder else 0
        return ends, super().batch_key(row)

    def loss_sum(self, rows: Sequence[Row]) -> torch.Tensor:
        labels = self.tensor([row.targets[0] for row in rows])
        return cross_entropy(self.logits(rows), labels, reduction="sum")

    def logits(self, rows: Sequence[Row]) -> torch.Tensor:
        if not self.packs:
            return self.forward(rows)
        texts = [row.tokens for row in rows]
        first = encoder.states_at(self.model, texts, [[0]] * len(rows))
        return encoder.class_logits(self.model, first)

    def outcomes(self, rows: Sequence[Row]) -> list[Outcome]:
        guesses = self.logits(rows).argmax(-1).tolist()
        return [
            Outcome([float(guess == row.targets[0]), 1.0], self.labels[guess])
            for guess, row in zip(guesses, rows, strict=True)
        ]

    @staticmethod
    def score(sums: np.ndarray) -> float:
        return float(100 * sums[0] / sums[1])
