"""Federated averaging: Algorithm 1 of McMahan et al. (2017), arXiv 1602.05629.

    for each round t = 1, 2, ...
        draw some clients
        each client k trains from w on its n_k examples, and returns w_k
        w = (sum of n_k w_k) / (sum of n_k)

All fine-tuning goes through `federated_averaging`, in one process or on real nodes.
`server.py` calls it, and each client ends in `train_locally`, in `tasks/training.py`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedlib.seeds import generator

Weights = dict[str, np.ndarray]

# This many numbers fit in the processor's cache, so no temporary costs memory.
_BLOCK = 1 << 16


class Update(NamedTuple):
    """What a client returns: its trained weights, and its number of examples."""

    weights: Weights
    examples: int
    client: str = ""


Train = Callable[[list[str], Weights, int], Iterable[Update]]
Aggregate = Callable[[Iterable[Update], Weights, int], Weights]


def weighted_average(
    updates: Iterable[Update], start: Weights, round_number: int = 0
) -> Weights:
    """The mean of the clients' weights, each counted once for each of its examples.

    It adds up their differences from `start`, which lose little in float32. It
    holds one update at a time, so its memory does not grow with the clients.
    """
    total, examples = zeros_like(start), 0
    for update in updates:
        add_difference(total, update.weights, start, update.examples)
        examples += update.examples
        del update  # Free it before the next client trains.
    return step_from(start, total, 1 / examples)


def federated_averaging(
    weights: Weights,
    clients: Sequence[str],
    train: Train,
    rounds: Iterable[int],
    aggregate: Aggregate = weighted_average,
    clients_per_round: int | None = None,
    seed: int = 0,
) -> Iterator[Weights]:
    """Yield the global model after each round.

    `train(names, weights, round_number)` has those clients train from `weights`.
    Another `aggregate` gives another strategy, such as a median or a private mean.
    """
    for round_number in rounds:
        order = generator(seed, "clients", round_number).permutation(len(clients))
        drawn = [clients[index] for index in sorted(order[:clients_per_round])]
        updates = train(drawn, weights, round_number)
        weights = aggregate(updates, weights, round_number)
        yield weights


def zeros_like(weights: Weights) -> Weights:
    """Zeros of the same names, shapes and types."""
    return {name: np.zeros(w.shape, w.dtype) for name, w in weights.items()}


def differences(new: np.ndarray, old: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """`new - old`, flattened, a block at a time."""
    new, old = new.ravel(), old.ravel()
    for first in range(0, len(new), _BLOCK):
        block = slice(first, first + _BLOCK)
        yield block, new[block] - old[block]


def add_difference(total: Weights, new: Weights, old: Weights, factor: float) -> None:
    """total += factor * (new - old)."""
    for name, running in total.items():
        for block, difference in differences(new[name], old[name]):
            difference *= factor
            running.reshape(-1)[block] += difference


def step_from(start: Weights, total: Weights, factor: float) -> Weights:
    """start + factor * total, computed in the memory of `total`."""
    for name, running in total.items():
        running *= factor
        running += start[name]
    return total
