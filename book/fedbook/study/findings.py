"""The findings of Weller et al. (2022) as numbers, with intervals and verdicts."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from fedlib.experiment import Scored
from fedlib.paper import (
    BASELINE,
    SETTINGS,
    UNTRAINED,
    Interval,
    Row,
    choose,
    interval,
    resampled_scores,
)

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
UNDECIDED = "undecidable"
# What counts as near. The paper calls 4.9 against 4.3 in perplexity similar, and
# under two points of accuracy close. It has no such figure for BLEU.
MARGINS = {"masked-lm": 13.0, "classification": 2.0, "translation": 1.0}
_OVER_THE_MAJORITY = 10  # Points of accuracy by which a classifier shows it has learnt.

_C, _I, _N = (Row("pretrained", setting) for setting in SETTINGS)
_RANDOM_C, _RANDOM_I, _RANDOM_N = (Row("random", setting) for setting in SETTINGS)


class Finding(NamedTuple):
    """A signed sum of rows' points: above zero, or if `near`, below the margin."""

    claim: str
    signs: Mapping[Row, int]
    near: bool = False

    def size(self, points_of: Callable[[Row], Any]) -> Any:
        return sum(sign * points_of(row) for row, sign in self.signs.items())


# Where centralized training gains less than the margin, anything is near it.
ROOM = Finding("Centralized training beats no training", {_C: 1, BASELINE: -1})
FINDINGS = (
    Finding("Non-IID training beats no training", {_N: 1, BASELINE: -1}),
    Finding("A pretrained start beats a random one", {_C: 1, _RANDOM_C: -1}),
    Finding("Random: non-IID trails centralized", {_RANDOM_C: 1, _RANDOM_N: -1}),
    Finding(
        "Pretraining shrinks that cost", {_RANDOM_C: 1, _RANDOM_N: -1, _C: -1, _N: 1}
    ),
    Finding("Pretrained: the cost is within the margin", {_C: 1, _N: -1}, near=True),
    Finding("Random: non-IID trails IID", {_RANDOM_I: 1, _RANDOM_N: -1}),
    Finding(
        "Pretraining narrows that gap", {_RANDOM_I: 1, _RANDOM_N: -1, _I: -1, _N: 1}
    ),
    Finding("Pretrained: IID beats centralized", {_I: 1, _C: -1}),
)


def points(task: str, score: Any) -> Any:
    """Higher is better. A point of perplexity is about one per cent of it."""
    return -100 * np.log(score) if task == "masked-lm" else score


def verdict(low: float, high: float, margin: float | None = None) -> str:
    """Judge "above zero", or "below `margin`", by a 95% interval."""
    if margin is not None:
        low, high = margin - high, margin - low
    if low > 0:
        return REPRODUCED
    return NOT_REPRODUCED if high < 0 else UNDECIDED


# For each row and seed, the points as measured and then on each resampled test set.
Resamples = Mapping[Row, Mapping[int, np.ndarray]]


class Judged(NamedTuple):
    finding: Finding
    size: Interval
    verdict: str
    # Why no interval could decide, if so.
    obstacle: str = ""


def judge(results: Iterable[Scored], unigram: float | None = None) -> list[Judged]:
    """Every finding whose rows are among one table's results, with its verdict.

    A masked LM has learnt if it beats `unigram`, a perplexity. Without that, a random
    start must beat the untrained row, as the paper's do.
    """
    draws, task, chosen = {}, "", choose(results)
    for row, runs in chosen.items():
        task = runs[0].config["task"]
        draws[row] = {
            run.config["seed"]: points(task, resampled_scores(run))
            for run in runs
            if run.outcomes
        }
    untrained = chosen[BASELINE][0].test.average if BASELINE in chosen else np.inf
    judged, room = [], _size(ROOM, draws)
    for finding in FINDINGS:
        if not (size := _size(finding, draws)):
            continue
        margin, obstacle = MARGINS[task] if finding.near else None, ""
        trained = [row for row in finding.signs if row != BASELINE]
        if margin and room and room.low <= margin and size.high < margin:
            obstacle = "training gains too little"
        if len(trained) > 1 and min(len(draws[row]) for row in trained) == 1:
            obstacle = "one seed"
        for row in trained:
            limit = unigram or (untrained if row.init == "random" else np.inf)
            if not all(_has_learnt(run, limit) for run in chosen[row]):
                obstacle = "a run has not learnt"
        word = UNDECIDED if obstacle else verdict(size.low, size.high, margin)
        judged.append(Judged(finding, size, word, obstacle))
    return judged


def _has_learnt(run: Scored, perplexity: float) -> bool:
    if found := run.baseline:
        return found["model"] >= found["majority_class"] + _OVER_THE_MAJORITY
    return run.config["task"] != "masked-lm" or run.test.average < perplexity


def over_seeds(sizes: np.ndarray) -> Interval:
    """The test set's interval for the mean over seeds, widened by their spread."""
    mean, low, high = interval(sizes.mean(axis=0))
    if len(sizes) == 1:
        return Interval(mean, low, high)
    luck = stats.t.ppf(0.975, len(sizes) - 1) * stats.sem(sizes[:, 0])
    below, above = np.hypot([mean - low, high - mean], luck)
    return Interval(mean, mean - below, mean + above)


def _size(finding: Finding, draws: Resamples) -> Interval | None:
    """On the seeds that all its trained rows have. No seed changes an untrained one."""
    if not all(draws.get(row) for row in finding.signs):
        return None
    trained = [set(draws[row]) for row in finding.signs if row.setting != UNTRAINED]

    def with_seed(seed: int) -> np.ndarray:
        return finding.size(
            lambda row: draws[row].get(seed, draws[row][min(draws[row])])
        )

    sizes = [with_seed(seed) for seed in sorted(set.intersection(*trained))]
    return over_seeds(np.array(sizes)) if sizes else None
