"""Masked language modelling (Devlin et al. 2019), scored by perplexity."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForMaskedLM

from fedlib.data.examples import Example
from fedlib.errors import InputError
from fedlib.seeds import generator
from fedlib.tasks.base import Outcome, Row, Task, TaskSpec
from fedlib.tasks.fast import ENCODERS, encoder
from fedlib.tasks.fast.vocabulary import token_losses
from fedlib.tasks.pretrained import vocabulary_size

MASKED_SHARE = 0.15
# A diverged model's perplexity stops here, where even its square is finite.
_LARGEST_LOSS = 300.0


class MaskedLM(Task):
    """Masked LM. Its sums are (negative log-likelihood, masked tokens) per mask."""

    data = "masked-lm"
    metric = "perplexity"
    higher_is_better = False
    auto_class = AutoModelForMaskedLM
    fast_architectures = ENCODERS

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.mask_token = self.tokenizer.mask_token_id
        self.special = frozenset(self.tokenizer.all_special_ids)
        # Some tokenizers have added tokens that their model lacks.
        known = vocabulary_size(self.model.config)
        self.vocabulary_size = min(len(self.tokenizer), known)
        if self.mask_token is None or self.mask_token >= known:
            raise InputError(
                f"{spec.model} has no mask token that both its tokenizer and its "
                "model know, so it does not fit masked language modelling."
            )
        self.try_model(self.forward)

    def encode(self, examples: Sequence[Example]) -> list[Row]:
        texts = self.tokenize([example.text for example in examples])
        return [Row(tokens, [], truncated) for tokens, truncated in texts]

    def mask(self, row: Row, rng: np.random.Generator) -> Row:
        """Choose 15% of the tokens: hide 80% of those, swap 10% and keep 10%."""
        tokens = list(row.tokens)
        drawn = np.flatnonzero(rng.random(len(tokens)) < MASKED_SHARE).tolist()
        positions = [at for at in drawn if tokens[at] not in self.special]
        for at, fate in zip(positions, rng.random(len(positions)), strict=True):
            if fate < 0.8:
                tokens[at] = self.mask_token
            elif fate < 0.9:
                tokens[at] = int(rng.integers(self.vocabulary_size))
        targets = [row.tokens[at] for at in positions]
        return Row(tokens, targets, row.truncated, positions)

    def fixed_mask(self, row: Row, mask_seed: int) -> Row:
        """Mask a row for evaluation, seeded only by `mask_seed` and its tokens."""
        return self.mask(row, generator(mask_seed, "mask", *row.tokens))

    def prepare(self, rows: Sequence[Row], rng: np.random.Generator) -> list[Row]:
        return [self.mask(row, rng) for row in rows]

    def loss_sum(self, rows: Sequence[Row]) -> torch.Tensor:
        return self._losses(rows).sum()

    def outcomes(self, rows: Sequence[Row], masks: int = 1) -> list[Outcome]:
        sums: list[list[float]] = [[] for _ in rows]
        for mask_seed in range(masks):
            masked = [self.fixed_mask(row, mask_seed) for row in rows]
            counts = [len(row.targets) for row in masked]
            losses = self._losses(masked).cpu().double().split(counts)
            for found, loss in zip(sums, losses, strict=True):
                found += [float(loss.sum()), float(len(loss))]
        return [Outcome(found) for found in sums]

    def final_outcomes(self, rows: Sequence[Row]) -> list[Outcome]:
        return self.outcomes(rows, self.spec.mask_seeds)

    @staticmethod
    def score(sums: np.ndarray) -> float:
        return float(_perplexities(sums).mean())

    def details(self, sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Sample standard deviations over the masks; 0 for a single mask."""
        each = {language: _perplexities(found) for language, found in sums.items()}
        return {
            "deviation": {language: _spread(each[language]) for language in each},
            "average_deviation": _spread(np.mean(list(each.values()), axis=0)),
        }

    def _losses(self, rows: Sequence[Row]) -> torch.Tensor:
        """The negative log-likelihood of each masked token, row after row."""
        rows = [row for row in rows if row.targets]
        if not rows:
            return torch.zeros(0, device=self.device, requires_grad=True)
        targets = self.tensor([token for row in rows for token in row.targets])
        if self.packs:
            texts, positions = [r.tokens for r in rows], [r.positions for r in rows]
            states = encoder.states_at(self.model, texts, positions)
        elif self.fast:
            body = self.model.base_model(**self.inputs(rows))
            states = self._at_masks(body.last_hidden_state, rows)
        else:
            logits = self._at_masks(self.forward(rows), rows)
            return cross_entropy(logits, targets, reduction="none")
        features = encoder.word_features(self.model, states)
        return token_losses(self.model.get_output_embeddings(), features, targets)

    def _at_masks(self, padded: torch.Tensor, rows: Sequence[Row]) -> torch.Tensor:
        texts = [index for index, row in enumerate(rows) for _ in row.positions]
        places = [at for row in rows for at in row.positions]
        return padded[self.tensor(texts), self.tensor(places)]


def _perplexities(sums: np.ndarray) -> np.ndarray:
    """The perplexity under each mask. One that hid nothing gets the pooled value.

    If none hid anything, the empty text has probability 1, and so perplexity 1.
    """
    loss, tokens = np.reshape(sums, (-1, 2)).T
    pooled = loss.sum() / max(tokens.sum(), 1)
    mean = np.where(tokens > 0, loss / np.maximum(tokens, 1), pooled)
    return np.exp(np.fmin(mean, _LARGEST_LOSS))


def _spread(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0
