"""The study's runs and the rules of its verdicts, fixed before any test score was read.

The sizes and the rates come from pilots that looked at validation alone.

- "Random" is dose 0, and "pretrained" the largest dose.
- Each arm tries two rates with the first seed. The better on validation is kept, and
  the other seeds use it.
- A run has converged if early stopping ended it, and has otherwise met its budget.
- The findings, their 95% intervals and their margins are those of
  book/fedbook/study/findings.py. They are judged on the paper's three settings.
- A finding is undecidable if one of its runs has not learnt. A masked LM has learnt
  if it beats the unigram model, and a classifier if it beats the majority class on
  validation by ten points. The random centralized masked LM must reach a third of the
  unigram perplexity.
- A comparison of two trained rows is also undecidable on one seed.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from .material import LANGUAGES, MAX_LENGTH

# Passes over the pretraining text, and the higher of each dose's two rates.
DOSES = {0: 2e-3, 1: 2e-3, 5: 1e-3, 25: 1e-3}
SEEDS = (0, 1, 2)
SETTINGS = ("centralized", "iid", "non-iid")
_BATCH = 16

# Every run takes these, and at most `rounds` rounds.
COMMON = {"batch_size": _BATCH, "micro_batch_size": 128, "patience": 10}
TASKS: dict[str, dict[str, Any]] = {
    "masked-lm": {"max_length": MAX_LENGTH, "mask_seeds": 3, "rounds": 300},
    "classification": {"data": "plone", "languages": LANGUAGES, "max_length": 32}
    | {"train_size": 128, "rounds": 100},
}
PRETRAINING = {
    "init": "random",
    "setting": "centralized",
    "optimizer_state": "keep",
    "lr": 3e-3,
    "batch_size": 64,
    "eval_size": 200,
    "patience": None,
}

# Centralized runs that separate the causes of the federations' cost.
CONTROLS: dict[str, dict[str, Any]] = {
    # A batch from every client at once: a client's steps a round, on all the text.
    "equal steps": {"setting": "centralized", "batch_size": _BATCH * len(LANGUAGES)},
    "kept optimizer": {"setting": "centralized", "optimizer_state": "keep"},
}


class Arm(NamedTuple):
    """One way to train, from one dose."""

    task: str
    dose: int
    name: str
    settings: dict[str, Any]

    @property
    def rates(self) -> list[float]:
        higher = DOSES[self.dose if self.task == "masked-lm" else 0]
        return [higher / 2, higher]


def arms() -> Iterator[tuple[str, Arm]]:
    """Every arm, the most important first, after its part of the record."""
    ends = (min(DOSES), max(DOSES))
    for dose, name in product(ends, SETTINGS):
        yield "runs", Arm("masked-lm", dose, name, {"setting": name})
    for dose, name in product(ends, SETTINGS):
        yield "classification", Arm("classification", dose, name, {"setting": name})
    for dose, name in product(ends, CONTROLS):
        yield "controls", Arm("masked-lm", dose, name, CONTROLS[name])
    for dose, name in product(sorted(DOSES)[1:-1], SETTINGS):
        yield "runs", Arm("masked-lm", dose, name, {"setting": name})
