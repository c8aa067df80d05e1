"""The study's record: scores, curves and sums, with no text and no times."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from fedlib import Result
from fedlib.experiment import write_text
from fedlib.experiment.result import FORMAT
from fedlib.paper import commit
from fedlib.paper.records import group_sums

# A masked LM's test sentences are merged into this many groups for the bootstrap.
_GROUPS = 40
_SETTINGS = (
    *("task", "init", "setting", "lr", "seed"),
    *("batch_size", "optimizer_state", "patience", "rounds"),
)


class Record:
    """`runs` has the paper's three settings of masked LM, at the chosen rates."""

    def __init__(self, path: Path, command: str, unigram_perplexity: float) -> None:
        self.path = path
        self.heading = {"format": FORMAT, "command": command, "commit": commit()}
        self.heading["unigram_perplexity"] = unigram_perplexity
        self.tokens: dict[int, int] = {}
        self.parts: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def add_dose(self, dose: int, pretraining: Result | None) -> None:
        steps = pretraining.history[: pretraining.best_round] if pretraining else []
        self.tokens[dose] = sum(step.train_tokens for step in steps)

    def add_try(self, dose: int, arm: str, result: Result) -> None:
        """A run of the rate search, whose test score is not kept."""
        self.parts["search"].append(self._entry(dose, arm, result))

    def add(self, part: str, dose: int, arm: str, result: Result) -> None:
        self.heading["environment"] = result.environment
        is_large = result.config["task"] == "masked-lm"
        sums = group_sums(result, _GROUPS if is_large else None, digits=2)
        test = result.test.model_dump(include={"languages", "average"})
        found = {"test": test, "baseline": result.baseline, "sums": sums}
        self.parts[part].append(self._entry(dose, arm, result) | found)

    def save(self) -> None:
        """A line for each run keeps the file short."""
        texts = [json.dumps(self.heading, indent=1).removesuffix("\n}")]
        for name, runs in self.parts.items():
            lines = ",\n  ".join(json.dumps(run, separators=(",", ":")) for run in runs)
            texts.append(f' "{name}": [\n  {lines}\n ]')
        write_text(self.path, ",\n".join(texts) + "\n}\n")

    def _entry(self, dose: int, arm: str, result: Result) -> dict[str, Any]:
        config, waited = result.config, len(result.history) - result.best_round
        return {
            "arm": arm,
            "pretraining_tokens": self.tokens[dose],
            "config": {name: config[name] for name in _SETTINGS},
            "data_digest": result.data["digest"],
            "best_round": result.best_round,
            "converged": waited >= config["patience"],
            "validation": [round(score, 2) for score in result.validation_curve()],
        }
