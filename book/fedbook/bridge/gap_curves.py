"""Measure a federation's gap and risk against its number of clients."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedbook.bridge.text_pool import TextPool
from fedlib.errors import InputError
from fedlib.seeds import derive_seed, generator
from fedlib.theory import Estimate


class Draw(NamedTuple):
    """One trial's data: a row of indices a node, and two weights for each example."""

    samples: np.ndarray
    risk_weights: np.ndarray
    shares: np.ndarray


def draw_nodes(
    distributions: np.ndarray, nodes: int, n: int, rng: np.random.Generator
) -> Draw:
    """Each node picks a row of `distributions`, and draws n examples from it."""
    size = distributions.shape[1]
    picks = rng.integers(len(distributions), size=nodes)
    samples = np.empty((nodes, n), int)
    for pick in np.unique(picks):
        shape = (np.count_nonzero(picks == pick), n)
        samples[picks == pick] = rng.choice(size, shape, p=distributions[pick])
    shares = np.bincount(samples.ravel(), minlength=size) / samples.size
    return Draw(samples, distributions[picks].mean(axis=0), shares)


def gap_terms(excess: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """One unbiased estimate of E <excess, losses> a trial.

    Rows are independent trials, and `excess` must have mean zero.
    """
    if len(losses) < 3:
        raise InputError(f"An error bar needs 3 trials, not {len(losses)}.")
    others = (losses.sum(axis=0) - losses) / (len(losses) - 1)
    return (excess * (losses - others)).sum(axis=1)


def measure(
    federate: Callable[[np.ndarray], np.ndarray],
    pool: TextPool,
    deal: str,
    counts: Sequence[int],
    n: int,
    trials: int,
    seed: int,
) -> pd.DataFrame:
    """A row for each number of clients, with a standard error beside each column.

    `federate` takes the clients' samples, as [clients, n] indices into the pool,
    and returns its model's loss on every example of the pool.
    """
    return measure_each(
        lambda samples, _: {"": federate(samples)}, pool, deal, counts, n, trials, seed
    )[""]


def measure_each(
    federate: Callable[[np.ndarray, int], Mapping[str, np.ndarray]],
    pool: TextPool,
    deal: str,
    counts: Sequence[int],
    n: int,
    trials: int,
    seed: int,
) -> dict[str, pd.DataFrame]:
    """`measure` for a federation that also takes a seed, and names several models.

    The samples depend on the seed and the deal, and not on the federation.
    """
    sources = pool.sources(deal)
    rows: dict[str, dict[int, dict[str, float]]] = {}
    for k in counts:
        rng = generator(seed, "samples", deal, k)
        draws = [draw_nodes(sources, k, n, rng) for _ in range(trials)]
        runs = [
            federate(draw.samples, derive_seed(seed, "federate", deal, k, trial))
            for trial, draw in enumerate(draws)
        ]
        weights = np.array([draw.risk_weights for draw in draws])
        shares = np.array([draw.shares for draw in draws])
        for name in runs[0]:
            losses = np.array([run[name] for run in runs], dtype=float)
            rows.setdefault(name, {})[k] = _summary(pool, weights, shares, losses)
    return {name: pd.DataFrame(table).T for name, table in rows.items()}


def slope(curve: pd.DataFrame) -> Estimate:
    """The least-squares slope of ln gap against ln K, from independent estimates.

    The points count equally, since errors from a few trials make poor weights.
    """
    nodes, values = curve.index.to_numpy(float), curve["gap"].to_numpy(float)
    if len(set(nodes)) < 2:
        raise InputError("A slope needs at least two different numbers of nodes.")
    if not (values > 0).all():
        problem = f"A slope needs positive gaps, and one is {values.min():.2g}."
        raise InputError(f"{problem} Run more trials.")
    x = np.log(nodes) - np.log(nodes).mean()
    weights = x / (x @ x)
    error = np.linalg.norm(weights * curve["gap_se"].to_numpy(float) / values)
    return Estimate(float(weights @ np.log(values)), float(error))


def _summary(
    pool: TextPool, weights: np.ndarray, shares: np.ndarray, losses: np.ndarray
) -> dict[str, float]:
    terms = {
        "gap": gap_terms(weights - shares, losses),
        "risk": (weights * losses).sum(axis=1),
        # How much worse off a further client is, if it is dealt like the others.
        "newcomer": gap_terms(pool.mixture - weights, losses),
        "held_out": losses @ pool.held_out,
        "participation": losses @ (pool.absent - pool.held_out),
    }
    row = {}
    for name, values in terms.items():
        row[name] = float(values.mean())
        row[f"{name}_se"] = float(values.std(ddof=1) / np.sqrt(len(values)))
    return row
