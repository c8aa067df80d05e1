"""What the chapters do with runs: read a recorded one, vary one, tabulate several."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from fedlib import Experiment, InputError, Result
from fedlib.chapters import book_root
from fedlib.paper import UNUSED_IN


def recorded(name: str) -> dict[str, Any]:
    """A recorded run from book/results, wherever the notebook is running."""
    return json.loads((book_root() / "book/results" / f"{name}.json").read_bytes())


def refuse_unscored(experiment: Experiment, task: str) -> None:
    """Stop a chapter whose scores are of another task, or would be withheld."""
    if experiment.task != task:
        raise InputError(f"This chapter's task is {task!r}.")
    if experiment.dp_noise:
        raise InputError(
            "A private run reports no scores, and this chapter is about them. "
            "Use `fedlib train`, or see chapter 17."
        )


def variant(experiment: Experiment, init: str, setting: str) -> Experiment:
    """`experiment` from another start or in another setting, and not saved."""
    unused = UNUSED_IN.get(setting, {})
    return experiment.replace(init=init, setting=setting, out=None, **unused)


def score_table(results: Mapping[str, Result]) -> pd.DataFrame:
    """One row a result: its test score in each language, and their average."""
    rows = {
        name: {**result.test.languages, "Average": result.test.average}
        for name, result in results.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")
