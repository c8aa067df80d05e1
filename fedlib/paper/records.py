"""A table's runs in one small file: scores and sums, with no text and no times."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedlib.errors import InputError, explained, first_line
from fedlib.experiment import Result, read_versioned, write_text
from fedlib.experiment.result import FORMAT, ExampleOutcome
from fedlib.paper.runs import ORIGIN, UNKNOWN, Run

# At the paper's scale, a masked-LM table's outcomes would fill gigabytes.
_MOST_GROUPS = 500
# For each language, rows of a test group's number and its sums.
Sums = dict[str, list[list[float]]]


def load_result(folder: Path) -> Result:
    """A run's result, with its outcomes pooled if they would be too many to keep."""
    result = Result.load(folder)
    if result.config["task"] != "masked-lm":
        return result
    outcomes = _outcomes(group_sums(result, _MOST_GROUPS))
    return result.model_copy(update={"outcomes": outcomes})


def group_sums(
    result: Result, most: int | None = None, digits: int | None = None
) -> Sums:
    """Add up the outcomes by test group and language, which is all a bootstrap needs.

    A group's rank replaces its name. More than `most` groups are merged into `most`.
    """
    groups = sorted({outcome.group for outcome in result.outcomes})
    ranks = {group: at % (most or len(groups)) for at, group in enumerate(groups)}
    parts, found = defaultdict(list), defaultdict(list)
    for outcome in result.outcomes:
        parts[ranks[outcome.group], outcome.language].append(outcome.sums)
    for (rank, language), rows in sorted(parts.items()):
        sums = [sum(column, 0.0) for column in zip(*rows, strict=True)]
        if digits:
            sums = [int(x) if x.is_integer() else round(x, digits) for x in sums]
        found[language].append([rank, *sums])
    return found


def _outcomes(sums: Sums) -> list[ExampleOutcome]:
    return [
        ExampleOutcome(language=language, client="", group=f"{group:09}", sums=row)
        for language, rows in sums.items()
        for group, *row in rows
    ]


def record_path(runs: Sequence[Run], folder: Path) -> Path:
    """Where one table's record goes. A file there that is no record is refused."""
    path = folder / f"{runs[0].experiment.task}-{runs[0].corpus}.json"
    if path.exists() and not read_record(path):
        raise InputError(f"{path} holds no runs.")
    return path


def write_record(runs: Sequence[Run], folder: Path) -> Path:
    """Record the finished runs of one task on one corpus."""
    entries = ",\n".join(_one_key_a_line(_entry(run)) for run in runs)
    path = record_path(runs, folder)
    with explained(f"Cannot write to {folder}"):
        write_text(path, f'{{"format": {FORMAT}, "runs": [\n{entries}\n]}}\n')
    return path


def read_record(path: Path) -> list[Result]:
    """The recorded runs, each with its `command` and `commit` too."""
    try:
        return [_result(entry) for entry in read_versioned(path)["runs"]]
    except (AttributeError, KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{path} holds no runs: {first_line(error)}.") from error


def _entry(run: Run) -> dict[str, Any]:
    result, path = load_result(run.folder), run.folder / ORIGIN
    origin = read_versioned(path) if path.exists() else {}
    entry = {name: origin.get(name, UNKNOWN) for name in ("command", "commit")}
    entry |= json.loads(result.model_dump_json(exclude={"format"}))
    for step in entry["history"]:
        del step["train_seconds"]
    return entry | {"sums": group_sums(result, digits=3)}


def _one_key_a_line(entry: dict[str, Any]) -> str:
    texts = {k: json.dumps(value, separators=(",", ":")) for k, value in entry.items()}
    return "{\n" + ",\n".join(f' "{k}": {text}' for k, text in texts.items()) + "\n}"


def _result(entry: dict[str, Any]) -> Result:
    outcomes = _outcomes(entry.pop("sums"))
    history = [step | {"train_seconds": math.nan} for step in entry["history"]]
    return Result.model_validate(entry | {"history": history, "outcomes": outcomes})
