"""Mutual information in nats: of a table, by enumeration, and from a histogram."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import pairwise
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array, csr_array

from fedlib.errors import InputError
from fedlib.theory.checks import non_negative_array, positive_integer, real_array
from fedlib.theory.exact import (
    Learner,
    Problem,
    flattened,
    law_of_others,
    refuse_long,
    refuse_mixed_shapes,
)

# Floats this close, relative to the largest, are one value rounded in two ways.
_SAME_FLOAT = 1e-12
MAX_CELLS = 10_000_000


class Information(NamedTuple):
    """What a model reveals about each example of one node, and about all of them."""

    per_example: tuple[float, ...]
    sample: float


def mutual_information(joint: ArrayLike) -> float:
    """The information between the row and the column of a table of probabilities."""
    table = non_negative_array("joint", joint)
    if not math.isclose(total := float(table.sum()), 1):
        raise InputError(f"joint must sum to 1, not {total}.")
    if table.ndim != 2:
        raise InputError(f"joint must be a 2-D table, not of shape {table.shape}.")
    return _information(table / total)


def exact_information(
    points: Iterable[Any],
    probabilities: Iterable[Any],
    learner: Learner,
    n: int,
    nodes: int = 1,
) -> Information:
    """I(average; Z_i) for each position i of one node, and I(average; its sample).

    These are `.per_example` and `.sample`. The arguments and limits are those of
    `exact_gap`. Equal models are the same, and floats are equal if they differ by at
    most 1e-12 of the largest, since rounding would otherwise pass for information.

    >>> found = exact_information([0, 1], [0.5, 0.5], sum, n=2)
    >>> nats = (*found.per_example, found.sample)
    >>> [round(each / math.log(2), 9) for each in nats]
    [0.5, 0.5, 1.5]
    """
    nodes = positive_integer("nodes", nodes)
    problem = Problem(points, probabilities, learner, lambda w, z: 0, n)
    as_key = _frozen if nodes == 1 else flattened
    models: dict[Any, int] = {}
    # Samples with the same law of the model are one row: that loses no information.
    laws: dict[Any, int] = {}
    # One table for each position, then one for the whole sample.
    tables: dict[int, dict[Any, float]] = defaultdict(lambda: defaultdict(float))
    for indices, sample, chance in problem.samples():
        law = tuple(
            (models.setdefault(as_key(model), len(models)), float(model_chance))
            for model, model_chance in problem.train(sample)
        )
        rows = (*indices, laws.setdefault(law, len(laws)))
        for model, model_chance in law:
            weight = float(chance) * model_chance
            for position, row in enumerate(rows):
                tables[position][row, model] += weight

    by_sample = tables[problem.n]
    local = dict(zip(models, _sparse(by_sample).sum(axis=0).tolist(), strict=True))
    channel = _channel_to_average(local, nodes, len(problem.points))
    refuse_long(len(by_sample) * channel.nnz // len(models), "the joint table")
    found = [_information(_sparse(t) @ channel) for t in tables.values()]
    return Information(tuple(found[:-1]), found[-1])


def bin_labels(*columns: ArrayLike, bins: int) -> np.ndarray:
    """Number the cell that each row falls in, with `bins` bins for each column.

    A column's bins have equal widths, and run from its least value to its greatest.

    >>> bin_labels([0.0, 0.4, 1.0], [5, 7, 7], bins=2).tolist()
    [0, 1, 3]
    """
    bins = positive_integer("bins", bins)
    arrays = _columns("columns", [real_array("columns", c) for c in columns])
    _refuse_large_table(bins ** len(arrays))
    labels = np.zeros(len(arrays[0]), dtype=np.intp)
    for column in arrays:
        # Dividing last keeps a whole number that is on an edge from falling short.
        places = (column - column.min()) * bins / (np.ptp(column) or 1)
        labels = labels * bins + np.minimum(places.astype(np.intp), bins - 1)
    return labels


def histogram_information(first: ArrayLike, second: ArrayLike) -> float:
    """The information, in nats, in the observed frequencies of two `bin_labels`.

    Sampling noise pushes this estimate up, and wide bins push it down.
    """
    a, b = _columns("labels", [np.asarray(first), np.asarray(second)])
    if any(x.dtype.kind not in "biu" or x.min() < 0 for x in (a, b)):
        raise InputError("Labels must be integers, and cannot be negative.")
    shape = int(a.max()) + 1, int(b.max()) + 1
    _refuse_large_table(math.prod(shape))
    cells = np.ravel_multi_index((a, b), shape)
    counts = np.bincount(cells, minlength=math.prod(shape))
    return mutual_information(counts.reshape(shape) / len(cells))


def _columns(name: str, arrays: list[np.ndarray]) -> list[np.ndarray]:
    if len({a.shape for a in arrays}) != 1 or arrays[0].ndim != 1 or not arrays[0].size:
        raise InputError(f"The {name} must be 1-D, non-empty and of one length.")
    return arrays


def _refuse_large_table(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"The histogram is too large: it has {cells:,} cells, and the limit is "
            f"{MAX_CELLS:,}. Use fewer bins."
        )


def _information(joint: Any) -> float:
    table = coo_array(joint)
    table.eliminate_zeros()
    rows, columns = table.sum(axis=1)[table.row], table.sum(axis=0)[table.col]
    # The product of the two marginals may underflow, so it is never formed.
    return max(0.0, float(table.data @ (np.log(table.data / rows) - np.log(columns))))


def _channel_to_average(local: dict[Any, Any], nodes: int, points: int) -> csr_array:
    """The chance of each average (a column), given one node's model (a row)."""
    if nodes == 1:
        cells = [(row, model, 1.0) for row, model in enumerate(local)]
    else:
        refuse_mixed_shapes(local)
        others = law_of_others(local, nodes, points)
        cells = [
            (row, tuple(map(add, model, total)), float(chance))
            for row, model in enumerate(local)
            for total, chance in others.items()
        ]
    columns: dict[Any, int] = {}
    channel: dict[tuple[int, int], float] = defaultdict(float)
    averages = _without_rounding([average for _, average, _ in cells])
    for (row, _, chance), average in zip(cells, averages, strict=True):
        channel[row, columns.setdefault(average, len(columns))] += chance
    return _sparse(channel)


def _without_rounding(models: list[Any]) -> Any:
    """The same models, with each run of nearly equal floats replaced by its least."""
    floats: set[float] = set()
    _frozen(models, floats.add)
    ordered = sorted(filter(math.isfinite, floats))
    if not ordered:
        return models
    least: dict[float, float] = {}
    tolerance = _SAME_FLOAT * max(-ordered[0], ordered[-1])
    for low, high in pairwise(ordered):
        if high - low <= tolerance:
            least[high] = least.get(low, low)
    return _frozen(models, lambda x: least.get(x, x))


def _frozen(model: Any, on_float: Callable[[float], Any] = float) -> Any:
    """A model as a dictionary key, with `on_float` applied to each float in it."""
    if isinstance(model, np.ndarray | np.generic):
        model = model.tolist()
    if isinstance(model, float):
        if math.isnan(model):
            raise InputError("The learner returned a model that contains nan.")
        return on_float(model)
    if isinstance(model, tuple | list):
        return tuple(_frozen(part, on_float) for part in model)
    if isinstance(model, set | frozenset | Mapping):
        parts = model.items() if isinstance(model, Mapping) else model
        return frozenset(_frozen(part, on_float) for part in parts)
    if not isinstance(model, Hashable):
        raise InputError(f"Models of type {type(model).__name__} are not hashable.")
    return model


def _sparse(cells: dict[tuple[int, int], float]) -> csr_array:
    return csr_array((list(cells.values()), tuple(zip(*cells, strict=True))))
