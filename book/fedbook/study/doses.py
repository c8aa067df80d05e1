"""The pretraining study's record, as results that fedlib can tabulate and resample."""

from collections import defaultdict
from typing import Any

from fedlib import Experiment, Result

_PARTS = ("untrained", "runs", "controls", "classification")
# By task, pretraining tokens and arm: a result for each seed.
Arms = dict[tuple[str, int, str], list[Result]]


def arms_of(record: dict[str, Any]) -> Arms:
    arms = defaultdict(list)
    for run in (run for part in _PARTS for run in record.get(part, [])):
        key = run["config"]["task"], run["pretraining_tokens"], run["arm"]
        arms[key].append(_result(record, run))
    return dict(arms)


def _result(record: dict[str, Any], run: dict[str, Any]) -> Result:
    data = "europarl" if run["config"]["task"] == "masked-lm" else "plone"
    made = Experiment(model="a small ModernBERT", data=data, **run["config"])
    blank = {"metric": "", "languages": {}}
    first, *rest = (blank | {"average": score} for score in run["validation"])
    step = {"round": 0, "clients": [], "upload_bytes": 0}  # The record has no costs.
    step |= {"train_loss": 0, "train_tokens": 0, "train_seconds": 0}
    outcomes = [
        {"language": language, "client": "", "group": str(group), "sums": sums}
        for language, rows in run["sums"].items()
        for group, *sums in rows
    ]
    rebuilt = {
        "config": made.settings(),
        "data": {"digest": run["data_digest"], "test": dict.fromkeys(run["sums"])},
        "initial_validation": first,
        "history": [step | {"validation": scores} for scores in rest],
        "test": blank | run["test"],
        "outcomes": outcomes,
    }
    origin = {key: record[key] for key in ("command", "commit", "environment")}
    return Result.model_validate(run | origin | rebuilt)
