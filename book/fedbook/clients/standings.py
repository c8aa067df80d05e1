"""Score three runs on each client's own test examples, and give a verdict."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedlib.errors import InputError, printable
from fedlib.experiment import Result, read_versioned, write_text
from fedlib.experiment.result import FORMAT, ExampleOutcome
from fedlib.paper import Interval, interval, resampled_scores
from fedlib.tasks import TASKS

WAYS = ("alone", "federated", "pooled")
DIFFERENCES = (("federated", "alone"), ("pooled", "federated"))
# A few groups often agree by chance, and their resamples then show no doubt at all.
FEWEST_GROUPS = 10
_KEYS = {"format", "metric", "clients", "all", "costs"}


class Standing(NamedTuple):
    """One client's comparison; `client` is None for all of them together.

    `scores` has each of WAYS, and differences such as "federated - alone". What
    cannot be measured is NaN.
    """

    client: str | None
    train_examples: int
    test_examples: int
    test_groups: int
    scores: dict[str, Interval]
    verdict: str
    upload_bytes: int | None


def verdict(change: Interval, groups: int, higher_is_better: bool) -> str:
    """`change` is the federated score minus the score alone."""
    if groups < FEWEST_GROUPS:
        return f"cannot tell: {'too few' if groups else 'no'} test examples"
    if not (change.low > 0 or change.high < 0):
        return "cannot tell"
    return "federate" if (change.low > 0) == higher_is_better else "stay alone"


def compare_clients(results: Mapping[str, Result]) -> list[Standing]:
    """The clients of the run alone, the largest first, and then all together."""
    alone, federated = results["alone"], results["federated"]
    if len({results[way].data.get("test_digest") for way in WAYS}) > 1:
        raise InputError("These runs were not tested on the same examples.")
    if not all(results[way].outcomes for way in WAYS):
        raise InputError("A run has no outcomes.json, so no scores by client.")
    # With one name for every language, each of a client's examples counts equally.
    blank = {"language": ""}
    found = {
        way: {o.index: o.model_copy(update=blank) for o in results[way].outcomes}
        for way in WAYS
    }
    places = defaultdict(list)
    for outcome in alone.outcomes:
        if all(outcome.index in found[way] for way in WAYS):
            places[outcome.client].append(outcome.index)
    task = TASKS[federated.config["task"]]

    def standing(name: str | None, train: int, own: Sequence[int | None]) -> Standing:
        # A text in which no token was masked has no score.
        scored = [at for at in own if any(found["alone"][at].sums)]
        groups = len({found["alone"][at].group for at in scored})
        draws = {
            way: _scores(results[way], [found[way][at] for at in scored], groups)
            for way in WAYS
        }
        draws |= {f"{a} - {b}": draws[a] - draws[b] for a, b in DIFFERENCES}
        scores = {key: interval(values) for key, values in draws.items()}
        advice = verdict(scores["federated - alone"], groups, task.higher_is_better)
        sent = _uploads(federated, name)
        return Standing(name, train, len(own), groups, scores, advice, sent)

    sizes = alone.data["clients"]
    names = sorted(sizes, key=lambda name: (-sizes[name], name))
    everyone = [at for name in names for at in places[name]]
    return [
        *(standing(name, sizes[name], places[name]) for name in names),
        standing(None, sum(sizes.values()), everyone),
    ]


def standings_table(standings: Sequence[Standing]) -> pd.DataFrame:
    """Each way's score, then what federating changes, with its interval."""
    rows = [
        [s.scores[way].estimate for way in WAYS]
        + [str(s.scores["federated - alone"]).removesuffix(" (nan to nan)"), s.verdict]
        for s in standings
    ]
    names = [printable(s.client or "All clients") for s in standings]
    headings = [*map(str.title, WAYS), "Federated minus alone", "Verdict"]
    return pd.DataFrame(rows, names, headings)


def costs_of(result: Result) -> dict[str, float]:
    """The training time is all clients' added up; `seconds` is whole rounds'."""
    pooled = result.config["setting"] == "centralized"  # Its weights go nowhere.
    return {
        "upload_bytes": 0 if pooled else sum(r.upload_bytes for r in result.history),
        "train_seconds": sum(entry.train_seconds for entry in result.history),
        "seconds": sum(timing.seconds for timing in result.timings),
    }


def comparison_path(folder: Path) -> Path:
    """Where the comparison goes. A file there that is no comparison is refused."""
    path = folder / "comparison.json"
    with suppress(InputError):
        if not path.exists() or read_versioned(path).keys() == _KEYS:
            return path
    raise InputError(f"{path} was not written by this chapter. Move it away.")


def write_comparison(
    standings: Sequence[Standing], results: Mapping[str, Result], folder: Path
) -> None:
    """Write comparison.json, with null for what cannot be measured."""
    *clients, together = map(_as_json, standings)
    fields = {
        "format": FORMAT,
        "metric": results["federated"].test.metric,
        "clients": clients,
        "all": together,
        "costs": {way: costs_of(results[way]) for way in WAYS},
    }
    text = json.dumps(fields, indent=2, ensure_ascii=False, allow_nan=False)
    write_text(comparison_path(folder), text + "\n")


def _scores(result: Result, outcomes: list[ExampleOutcome], groups: int) -> np.ndarray:
    """As `resampled_scores`, but with NaN for the resamples of too few groups."""
    if groups >= FEWEST_GROUPS:
        return resampled_scores(result.model_copy(update={"outcomes": outcomes}))
    total = np.sum([outcome.sums for outcome in outcomes], axis=0)
    score = TASKS[result.config["task"]].score(total) if groups else math.nan
    return np.array([score, math.nan])


def _uploads(federated: Result, client: str | None) -> int | None:
    """Every reply of a round holds the same tensors, so its senders share its bytes."""
    if client is None:
        return sum(entry.upload_bytes for entry in federated.history)
    if federated.config["setting"] == "iid":  # Its clients are not the data's owners.
        return None
    rounds = [entry for entry in federated.history if client in entry.clients]
    return sum(entry.upload_bytes // len(entry.clients) for entry in rounds)


def _as_json(standing: Standing) -> dict[str, Any]:
    scores = {
        key: {end: x if math.isfinite(x) else None for end, x in at._asdict().items()}
        for key, at in standing.scores.items()
    }
    return standing._asdict() | {"scores": scores}
