"""Choose each row's rate on validation, and tabulate test scores with intervals."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedlib.data import identify
from fedlib.errors import InputError
from fedlib.experiment import Scored
from fedlib.experiment.config import MACHINE_OPTIONS
from fedlib.paper.table import (
    AVERAGE,
    NO_SCORES,
    STARTS,
    UNTRAINED,
    Cell,
    IsClose,
    Row,
    Table,
    merit,
    row_of,
    rows_of,
)
from fedlib.seeds import generator

RESAMPLES = 1000
Chosen = dict[Row, list[Scored]]
# What a score means depends on these, so a table has one value of each.
_SAME_IN_A_TABLE = ("task", "model", "layers", "max_length", "mask_seeds", "beams")
# Only these may differ among the runs behind one row.
_FREE_IN_A_ROW = ("lr", "seed", "data", *MACHINE_OPTIONS)


def choose(results: Iterable[Scored]) -> Chosen:
    """For each row, the runs at the rate whose mean validation score is best.

    A tie goes to the lower rate. No test score is read.
    """
    results = list(results)
    if any(result.config["dp_noise"] for result in results):
        raise InputError(NO_SCORES)
    _refuse_differences([identity(result) for result in results], "one table")
    by_row, digests = defaultdict(list), defaultdict(set)
    for result in results:
        by_row[row_of(result.config)].append(result)
        if result.config["rounds"]:
            digests[result.config["seed"]].add(result.data["digest"])
    if any(len(found) > 1 for found in digests.values()):
        raise InputError("These results cannot share one table: their data differ.")
    return {row: _best_rate(row, runs) for row, runs in by_row.items()}


def identity(result: Scored) -> dict[str, Any]:
    """What the results in one table must have in common."""
    return {name: result.config[name] for name in _SAME_IN_A_TABLE} | {
        "test examples": dict(sorted(result.data["test"].items())),
        "test set": result.data.get("test_digest"),
    }


def validation_score(runs: Sequence[Scored]) -> float:
    """The mean, over runs, of the validation average in the round that was kept."""
    return fmean(run.best_validation() for run in runs)


def _best_rate(row: Row, runs: list[Scored]) -> list[Scored]:
    if row.setting == UNTRAINED:  # No rate or setting touches an untrained model.
        return list({run.config["seed"]: run for run in runs}.values())
    name, task = f"the row {row.init}, {row.setting}", runs[0].config["task"]
    _refuse_differences([r.config | dict.fromkeys(_FREE_IN_A_ROW) for r in runs], name)
    by_rate: dict[float, list[Scored]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.config["lr"], run.config["seed"])):
        rate, seed = run.config["lr"], run.config["seed"]
        if any(other.config["seed"] == seed for other in by_rate[rate]):
            raise InputError(f"Two results in {name} have lr={rate} and seed={seed}.")
        by_rate[rate].append(run)
    # A rate with fewer seeds than another is unfinished, and does not compete.
    rates = by_rate.values()
    return max(rates, key=lambda own: (len(own), merit(task, validation_score(own))))


def _refuse_differences(settings: list[dict[str, Any]], place: str) -> None:
    for first, other in combinations(settings, 2):
        for name in first:
            if name in other and first[name] != other[name]:
                raise InputError(
                    f"These results cannot share {place}: {name} is {first[name]!r} "
                    f"in one and {other[name]!r} in another."
                )


def results_table(results: Iterable[Scored], rows: Sequence[Row] = ()) -> Table:
    """Test scores at each row's best rate on validation, with the paper's marks.

    `rows` are shown even if missing. By default they are the paper's rows, for
    each start that has a result. Results that do not belong together are refused.
    """
    chosen = choose(results)
    if not chosen:
        raise InputError("There is no result to put in a table.")
    first = next(iter(chosen.values()))[0]
    task, data = first.config["task"], first.config["data"]
    starts = tuple(init for init in STARTS if any(row.init == init for row in chosen))
    columns = (*first.test.languages, AVERAGE)
    seeds = {len(runs) for row, runs in chosen.items() if row.setting != UNTRAINED}
    repeated = min(seeds, default=1) > 1
    masks = first.config["mask_seeds"] if task == "masked-lm" and not repeated else 1
    cells = {
        row: {name: _cell(chosen[row], name, masks > 1) for name in columns}
        if row in chosen
        else {}
        for row in sorted({*(rows or rows_of(task, starts)), *chosen}, key=_row_order)
    }
    table = Table(task, identify(data) or Path(data).name, columns, cells)
    if task != "translation" and (repeated or masks > 1):
        table, rule = table.marked(), "* Within two deviations of the best."
    elif all(run.outcomes for runs in chosen.values() for run in runs):
        table = table.marked(_paired_bootstrap(chosen))
        rule = "* Not separable from the best by a paired bootstrap (95%)."
    else:
        table = table.marked(lambda row, best, column: False)
        rule = "No asterisks: a paired bootstrap needs every run's outcomes.json."
    return replace(table, notes=" ".join([*_seed_notes(seeds, masks), rule]))


def chosen_rates(results: Iterable[Scored]) -> pd.DataFrame:
    """The rate, seeds, best rounds and validation score of each trained row."""
    chosen = choose(results)
    records = [
        (
            *row,
            f"{runs[0].config['lr']:g}",
            ",".join(str(run.config["seed"]) for run in runs),
            ",".join(str(run.best_round) for run in runs),
            validation_score(runs),
        )
        for row, runs in sorted(chosen.items(), key=lambda item: _row_order(item[0]))
        if row.setting != UNTRAINED
    ]
    headings = ["Start", "Setting", "Rate", "Seeds", "Best rounds", "Validation"]
    return pd.DataFrame(records, columns=headings)


def _seed_notes(seeds: set[int], masks: int) -> list[str]:
    counts = " or ".join(map(str, sorted(seeds)))
    notes = [f"± Over {masks} mask seeds."] if masks > 1 else []
    if seeds == {1}:
        notes.append("One training seed, so the luck of training is not measured.")
    elif seeds:
        notes.append(f"{'Means over' if notes else '± Over'} {counts} training seeds.")
    return notes


def _row_order(row: Row) -> tuple[bool, int, bool, str]:
    """The paper's order, which for its settings is the alphabet's; then local."""
    trained = row.setting != UNTRAINED
    return trained, STARTS.index(row.init), row.setting == "local", row.setting


def _cell(runs: list[Scored], column: str, over_masks: bool) -> Cell:
    """The mean score, with its deviation over mask seeds or over training seeds."""
    tests = [run.test.model_dump() for run in runs]
    scores = [(t["languages"] | {AVERAGE: t["average"]})[column] for t in tests]
    if over_masks:
        each = [t["deviation"] | {AVERAGE: t["average_deviation"]} for t in tests]
        return Cell(fmean(scores), fmean(float(spreads[column]) for spreads in each))
    with np.errstate(invalid="ignore"):  # A diverged run's perplexity is infinite.
        deviation = float(np.std(scores, ddof=1)) if len(runs) > 1 else None
    return Cell(fmean(scores), deviation)


class Interval(NamedTuple):
    """An estimate and its 95% percentile interval."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.1f} ({self.low:.1f} to {self.high:.1f})"


def resampled_scores(result: Scored) -> np.ndarray:
    """The average test score: first as measured, then on each resampled test set.

    Whole groups are resampled, since translations of a sentence are one example.
    Results on the same test set get the same resamples, so their differences
    are paired.
    """
    from fedlib.tasks import TASKS  # Loads PyTorch, which `fedlib --help` must not.

    if not result.outcomes:
        raise InputError("This result has no outcomes.json, so no intervals.")
    outcomes = result.outcomes
    groups, group_of = np.unique([o.group for o in outcomes], return_inverse=True)
    languages, language_of = np.unique(
        [o.language for o in outcomes], return_inverse=True
    )
    sums = np.zeros((len(groups), len(languages), len(outcomes[0].sums)))
    np.add.at(sums, (group_of, language_of), [o.sums for o in outcomes])
    score, rng = TASKS[result.config["task"]].score, generator(0, "bootstrap")
    scores = []
    counts: np.ndarray = np.ones(len(groups))
    for _ in range(RESAMPLES + 1):
        totals = np.tensordot(counts, sums, axes=1)
        scores.append(np.mean([score(total) for total in totals if total.any()]))
        drawn = rng.integers(len(groups), size=len(groups))
        counts = np.bincount(drawn, minlength=len(groups))
    return np.array(scores)


def interval(scores: np.ndarray) -> Interval:
    """Summarise `resampled_scores`, or any sum or difference of them."""
    return Interval(scores[0], *np.percentile(scores[1:], [2.5, 97.5]))


def _paired_bootstrap(chosen: Chosen) -> IsClose:
    """Two rows are close if the 95% interval of their difference holds zero."""

    @cache
    def resampled(row: Row, column: str) -> np.ndarray:
        scores = []
        for run in chosen[row]:
            kept = [o for o in run.outcomes if column in (o.language, AVERAGE)]
            scores.append(resampled_scores(run.model_copy(update={"outcomes": kept})))
        return np.mean(scores, axis=0)

    def is_close(row: Row, best: Row, column: str) -> bool:
        _, low, high = interval(resampled(row, column) - resampled(best, column))
        return bool(low <= 0 <= high)

    return is_close
