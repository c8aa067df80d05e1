"""Client-level privacy at a trusted server (McMahan et al. 2018); the accountant."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedlib.federation.fedavg import (
    Update,
    Weights,
    add_difference,
    differences,
    step_from,
    zeros_like,
)
from fedlib.seeds import generator


@dataclass(frozen=True)
class PrivateAverage:
    """DP-FedAvg: the noisy mean of `clients` updates, each clipped to norm `clip`.

    The Gaussian noise on their sum has the standard deviation `noise * clip`.
    """

    noise: float
    clip: float
    clients: int
    # Whoever knows the seed can subtract the noise, so a real run has none.
    seed: int | None = None

    def __call__(
        self, updates: Iterable[Update], start: Weights, round_number: int
    ) -> Weights:
        """Clip, sum, add noise, and divide by `clients`, however many have replied."""
        total = zeros_like(start)
        for update in updates:
            factor = self.clip / max(distance(update.weights, start), self.clip)
            add_difference(total, update.weights, start, factor)
        rng = np.random.default_rng()
        if self.seed is not None:
            rng = generator(self.seed, "noise", round_number)
        for running in total.values():
            running += rng.normal(scale=self.noise * self.clip, size=running.shape)
        return step_from(start, total, 1 / self.clients)


def distance(new: Weights, old: Weights) -> float:
    """The L2 norm of `new - old`, over all the weights."""
    blocks = (block for name in old for _, block in differences(new[name], old[name]))
    return math.sqrt(sum(np.square(block, dtype=np.float64).sum() for block in blocks))


def epsilon_spent(noise: float, rounds: int, delta: float) -> float:
    """The client-level DP epsilon after `rounds`, at the noise multiplier `noise`.

    Replacing its data moves a round's sum by at most twice the clip, which is
    2 / noise deviations. Gaussian rounds compose to one Gaussian, whose exact curve
    is Theorem 8 of Balle and Wang (2018). Who trains is public, so drawing clients
    earns no discount.
    """
    from scipy.optimize import brentq  # Slow to import, and no node needs it.

    shift = 2 * math.sqrt(rounds) / noise
    if not rounds or _delta(shift, 0) <= delta:
        return 0.0
    found = brentq(lambda e: _delta(shift, e) - delta, 0, shift * (shift + 40))
    return found * (1 + 1e-9)  # The solver's error must not flatter the guarantee.


def record_noise(epsilon: float, delta: float) -> float:
    """The Gaussian mechanism's least sigma for (epsilon, delta), at sensitivity 1."""
    from scipy.optimize import brentq

    found = brentq(lambda log: _delta(math.exp(-log), epsilon) - delta, -30, 60)
    return math.exp(found) * (1 + 1e-9)


def _delta(shift: float, epsilon: float) -> float:
    """The least delta for two Gaussians that lie `shift` deviations apart."""
    from scipy.special import log_ndtr, ndtr

    tail = math.exp(min(epsilon + log_ndtr(-shift / 2 - epsilon / shift), 0))
    return float(ndtr(shift / 2 - epsilon / shift)) - tail
