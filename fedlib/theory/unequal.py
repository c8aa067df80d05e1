"""A weighted average of nodes that are not alike: its exact risks, and the 1/K law.

The law is Theorem 4 (ii) of Barnes, Dytso and Poor, Entropy 24(9):1178, 2022.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fedlib.errors import InputError
from fedlib.theory.bounds import inverse_dual
from fedlib.theory.checks import Number, distribution, finite_number, ordered_list
from fedlib.theory.exact import (
    Learner,
    Loss,
    Problem,
    Risks,
    Vector,
    dot,
    flattened,
    local_models,
    refuse_long,
    refuse_mixed_shapes,
    shaped_like,
)


class Node(NamedTuple):
    """One node's own distribution, learner and sample size, as in `exact_gap`."""

    points: Sequence[Any]
    probabilities: Sequence[Any]
    learner: Learner
    n: int


def weighted_risks(
    nodes: Sequence[Node],
    loss: Loss,
    server_weights: Iterable[Any] | None = None,
    risk_weights: Iterable[Any] | None = None,
) -> Risks:
    """`exact_risks` for nodes that differ in size, distribution or learner.

    The server forms the sum of `server_weights[k]` times node k's model. Both
    risks are averages over the nodes, each on its own distribution or sample,
    with `risk_weights`. Either list defaults to the nodes' shares of the data.
    Every combination of the nodes' distinct models counts towards the limit.
    """
    server = _Server(nodes, loss, server_weights)
    weights = _node_weights("risk_weights", risk_weights, server.sizes)
    population: Number = 0
    training: Number = 0
    for models, chance in server.combinations(server.laws):
        if chance == 0:  # A product of floats can underflow.
            continue
        average = server.average(models)
        for k, problem in enumerate(server.problems):
            losses = [problem.loss(average, point) for point in problem.points]
            visits = server.visits[k][models[k]]
            population += chance * weights[k] * dot(problem.chances, losses)
            training += chance * weights[k] * dot(visits, losses) / sum(visits)
    return Risks(population, training)


def effective_loss(
    nodes: Sequence[Node],
    loss: Loss,
    k: int,
    centre: Any,
    server_weights: Iterable[Any] | None = None,
) -> Loss:
    """The loss g(w, z) by which the server's average judges `nodes[k]`.

    It is the expected change in the average's loss at z when that node sends w
    in place of `centre`, divided by the node's server weight. Each call sums
    over every combination of the other nodes' models.
    """
    server = _Server(nodes, loss, server_weights)
    if not isinstance(k, int | np.integer) or not 0 <= k < len(nodes):
        raise InputError(f"k must be an index from 0 to {len(nodes) - 1}, not {k!r}.")
    if server.weights[k] == 0:
        raise InputError(f"Node {k} has no effective loss: its server weight is 0.")

    def if_it_sends(w: Any, z: Any) -> Number:
        laws = server.laws.copy()
        laws[k] = {flattened(w): 1}
        return sum(
            chance * server.problems[k].loss(server.average(models), z)
            for models, chance in server.combinations(laws)
        )

    return lambda w, z: (if_it_sends(w, z) - if_it_sends(centre, z)) / server.weights[k]


def combine_gaps(
    gaps: Sequence[Any],
    server_weights: Iterable[Any] | None = None,
    risk_weights: Iterable[Any] | None = None,
) -> Number:
    """The sum of p_k a_k gaps[k], for server weights a and risk weights p.

    Both default to 1 / K. Under a loss D(model, data), this turns the nodes' own
    gaps into the gap of their average, and bounds on theirs into one on that.
    Sample sizes are unknown here, so pass the weights if they differ.
    """
    gaps = ordered_list("gaps", gaps)
    equal = [1] * len(gaps)
    a = _node_weights("server_weights", server_weights, equal)
    p = _node_weights("risk_weights", risk_weights, equal)
    own = [g if g == math.inf else finite_number("Each gap", g) for g in gaps]
    # A node of weight zero adds nothing, even if its bound is infinite.
    return sum(p[k] * a[k] * (own[k] if p[k] * a[k] else 0) for k in range(len(own)))


def bregman_bound(
    psis: Sequence[Callable[[float], float]],
    informations: Sequence[Sequence[float]],
    server_weights: Iterable[Any] | None = None,
    risk_weights: Iterable[Any] | None = None,
    b: float = math.inf,
) -> float:
    """The per-node information bound on the gap under a loss D(model, data).

    `psis[k]` bounds the lower tail of node k's loss on [0, b), and
    `informations[k][i]` is I(W_k; Z_ik). For the weaker, whole-sample bound,
    give node k the one entry I(W_k; S_k) / n_k. Weights default to 1 / K.
    """
    rows = [
        ordered_list("Each row", r) for r in ordered_list("informations", informations)
    ]
    if len(ordered_list("psis", psis)) != len(rows):
        raise InputError("Give each node one psi and one list of nats.")
    bounds = [
        np.mean(inverse_dual(psi, row, b)) for psi, row in zip(psis, rows, strict=True)
    ]
    return float(combine_gaps(bounds, server_weights, risk_weights))


def _node_weights(
    name: str, weights: Iterable[Any] | None, sizes: Sequence[int]
) -> list[Number]:
    """One checked weight a node, summing to 1; by default in proportion to `sizes`."""
    if not sizes:
        raise InputError("There must be at least one node.")
    if weights is None:
        total = sum(sizes)
        return [Fraction(size, total) for size in sizes]
    try:
        positive = dict(distribution("nodes", range(len(sizes)), weights))
    except InputError as error:
        raise InputError(f"{name} must be one probability a node: {error}") from None
    return [positive.get(k, 0) for k in range(len(sizes))]


class _Server:
    """The laws of unequal nodes' models, and their weighted average."""

    def __init__(
        self, nodes: Sequence[Node], loss: Loss, weights: Iterable[Any] | None
    ) -> None:
        listed = isinstance(nodes, Sequence)
        if not listed or not all(isinstance(node, Node) for node in nodes):
            raise InputError(
                "nodes must be a list of Node(points, probabilities, learner, n)."
            )
        self.problems = [Problem(*node[:3], loss, node.n) for node in nodes]
        self.sizes = [problem.n for problem in self.problems]
        self.weights = _node_weights("server_weights", weights, self.sizes)
        self.visits, examples, floats = zip(
            *map(local_models, self.problems), strict=True
        )
        self.laws = [
            {model: sum(row) / n for model, row in visits.items()}
            for visits, n in zip(self.visits, self.sizes, strict=True)
        ]
        self._example, self._as_float = examples[0], any(floats)
        self._flat = flattened(self._example)

    def combinations(
        self, laws: Sequence[dict[Vector, Any]]
    ) -> Iterator[tuple[tuple[Vector, ...], Number]]:
        """Every choice of one model a node, with its chance."""
        steps_each = sum(1 + len(problem.points) for problem in self.problems)
        refuse_long(math.prod(map(len, laws)) * steps_each, "combining the models")
        for choice in product(*(law.items() for law in laws)):
            models, chances = zip(*choice, strict=True)
            yield models, math.prod(chances)

    def average(self, models: Sequence[Vector]) -> Any:
        refuse_mixed_shapes([self._flat, *models])
        entries = (dot(self.weights, column) for column in zip(*models, strict=True))
        numbers = map(float, entries) if self._as_float else entries
        return shaped_like(self._example, numbers)
