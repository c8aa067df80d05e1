"""The pretraining study's record, as runs that fedlib can tabulate and resample."""

from collections import defaultdict
from typing import Any

from fedlib.experiment import Experiment, Scored

_PARTS = ("untrained", "runs", "controls", "classification")


class RecordedRun(Scored):
    """A run of the study. Of its rounds, the record has only the validation average."""

    validation: list[float]

    def validation_curve(self) -> list[float]:
        return self.validation


# By task, pretraining tokens and arm: a run for each seed.
Arms = dict[tuple[str, int, str], list[RecordedRun]]


def arms_of(record: dict[str, Any]) -> Arms:
    arms = defaultdict(list)
    for run in (run for part in _PARTS for run in record.get(part, [])):
        key = run["config"]["task"], run["pretraining_tokens"], run["arm"]
        arms[key].append(_read(record, run))
    return dict(arms)


def _read(record: dict[str, Any], run: dict[str, Any]) -> RecordedRun:
    is_lm = run["config"]["task"] == "masked-lm"
    data, metric = ("europarl", "perplexity") if is_lm else ("plone", "accuracy")
    made = Experiment(model="a small ModernBERT", data=data, **run["config"])
    outcomes = [
        {"language": language, "client": "", "group": str(group), "sums": sums}
        for language, rows in run["sums"].items()
        for group, *sums in rows
    ]
    rebuilt = {
        "config": made.settings(),
        "data": {"digest": run["data_digest"], "test": dict.fromkeys(run["sums"])},
        "test": run["test"] | {"metric": metric},
        "outcomes": outcomes,
    }
    origin = {key: record[key] for key in ("command", "commit", "environment")}
    return RecordedRun.model_validate(run | origin | rebuilt)
