"""The estimator of chapter 18, against exact enumeration."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from fedbook.bridge.gap_curves import draw_nodes, gap_terms, slope
from fedlib import InputError
from fedlib.theory import exact_gap

POINTS = np.array([0, 1, 5])
CHANCES = [Fraction(1, 2), Fraction(1, 3), Fraction(1, 6)]


def fitted_slope(counts, gaps, errors):
    return slope(pd.DataFrame({"gap": gaps, "gap_se": errors}, counts))


def trials_of_the_largest(trials, rng):
    draws = [draw_nodes(np.array([CHANCES], float), 3, 2, rng) for _ in range(trials)]
    excess = np.array([draw.risk_weights - draw.shares for draw in draws])
    models = np.array([POINTS[draw.samples].max(axis=1).mean() for draw in draws])
    return excess, np.abs(models[:, None] - POINTS)


def test_six_trials_are_unbiased_and_their_error_bar_is_honest():
    exact = exact_gap(POINTS.tolist(), CHANCES, max, lambda w, z: abs(w - z), 2, 3)
    excess, losses = trials_of_the_largest(6 * 1500, np.random.default_rng(0))
    batches = zip(np.split(excess, 1500), np.split(losses, 1500), strict=True)
    terms = np.array([gap_terms(*batch) for batch in batches])
    estimates = terms.mean(axis=1)
    error = estimates.std() / np.sqrt(len(estimates))
    assert abs(estimates.mean() - exact) < 4 * error < exact / 10
    claimed = np.sqrt(terms.var(axis=1, ddof=1).mean() / 6)
    assert claimed == pytest.approx(estimates.std(), rel=0.2)


def test_how_hard_each_example_is_adds_no_noise():
    excess, losses = trials_of_the_largest(20, np.random.default_rng(0))
    harder = losses + np.array([0, 100, 7])
    assert gap_terms(excess, harder) == pytest.approx(gap_terms(excess, losses))


def test_a_node_keeps_to_its_own_distribution():
    halves = np.array([[0.5, 0.5, 0, 0], [0, 0, 0.25, 0.75]])
    draw = draw_nodes(halves, 400, 5, np.random.default_rng(0))
    second = draw.samples >= 2
    assert (second == second[:, :1]).all() and 0.4 < second.mean() < 0.6
    assert draw.risk_weights == pytest.approx(
        [1 - second.mean(), second.mean()] @ halves
    )
    assert draw.shares == pytest.approx(draw.risk_weights, abs=0.04)


def test_a_slope_has_the_error_that_repeating_it_shows():
    counts, rng = np.array([1, 2, 4, 16]), np.random.default_rng(0)
    gaps = 3 * counts**-0.7
    errors = gaps * np.array([0.01, 0.02, 0.02, 0.05])
    fit = fitted_slope(counts, gaps, errors)
    noisy = np.log(rng.normal(gaps, errors, (4000, 4)))
    assert fit.value == pytest.approx(-0.7)
    repeats = np.polyfit(np.log(counts), noisy.T, 1)[0]
    assert fit.error == pytest.approx(repeats.std(), rel=0.05)


def test_what_cannot_be_estimated_is_refused():
    with pytest.raises(InputError, match="positive gaps"):
        fitted_slope([1, 2], [0.1, -0.1], [0.1, 0.1])
    with pytest.raises(InputError, match="two different"):
        fitted_slope([2, 2], [0.1, 0.1], [0.1, 0.1])
    with pytest.raises(InputError, match="3 trials"):
        gap_terms(np.zeros((2, 3)), np.zeros((2, 3)))
