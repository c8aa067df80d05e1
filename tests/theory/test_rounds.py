"""The bounds for many rounds, against enumeration and plain linear algebra."""

import math
from itertools import product

import numpy as np
import pytest
from scipy.stats import entropy

from fedlib.errors import InputError
from fedlib.theory import many_rounds_bound, noisy_sgd_bound
from tests.theory.lessons import defined_in

_, gaussian_rounds, stability_bound = defined_in(
    8, "Rounds", "gaussian_rounds", "stability_bound"
)


def by_linear_algebra(gamma, noise, rounds, nodes, steps, n):
    """Run SGD on vectors of coefficients, one for each independent Gaussian."""
    basis = np.eye(nodes * (n + rounds))
    data, noises = np.split(basis.reshape(n + rounds, nodes, -1), [n])
    w = np.zeros(len(basis))
    for t in range(rounds):
        batch = data[[(t * steps + j) % n for j in range(steps)]]
        models = w
        for z in batch:
            models = (1 - gamma) * models + gamma * z
        models = models + noise * noises[t]
        w = models.mean(axis=0)
        risk, variance = 1 + w @ w, models[0] @ models[0]
        explained = np.sum((batch[:, 0] @ models[0]) ** 2) / variance
        gap = risk - np.sum((w - batch) ** 2, axis=2).mean()
        yield gap, risk, -math.log1p(-explained) / 2, math.sqrt(2) * (1 + variance)


def every_run(rng, rounds, nodes, steps=1):
    """Every sequence of tosses of a random coin, with axes run, round, step, node."""
    heads = rng.uniform(0.2, 0.8)
    tosses = np.array(list(product([0, 1], repeat=rounds * steps * nodes)))
    chances = np.where(tosses, heads, 1 - heads).prod(axis=1)
    return heads, tosses.reshape(-1, rounds, steps, nodes), chances


def round_gap(loss, w, batch, heads, chances):
    risk = heads * loss(w, 1) + (1 - heads) * loss(w, 0)
    return chances @ (risk - loss(w[:, None, None], batch).mean(axis=(1, 2)))


def entropy_of(chances, *columns):
    _, cells = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
    return entropy(np.bincount(cells.ravel(), chances))


@pytest.mark.parametrize("seed", range(20))
def test_gaussian_rounds_matches_linear_algebra(seed):
    rng = np.random.default_rng(seed)
    rounds, nodes, steps = (int(x) for x in rng.integers(1, [7, 5, 4]))
    settings = (*rng.uniform(0.05, 1, 2), rounds, nodes, steps, steps + seed % 7)
    expected = np.array(list(by_linear_algebra(*settings))).T
    np.testing.assert_allclose(gaussian_rounds(*settings), expected, rtol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_a_gaussian_single_pass_has_its_closed_form_and_obeys_the_bound(seed):
    rng = np.random.default_rng(seed)
    gamma, noise = rng.uniform(0.01, 1), 10 ** rng.uniform(-2, 1)
    rounds, nodes, steps = (int(x) for x in rng.integers(1, [30, 100, 6]))
    run = gaussian_rounds(gamma, noise, rounds, nodes, steps)
    gap = 2 * (1 - (1 - gamma) ** steps) / (steps * nodes)
    np.testing.assert_allclose(run.gap, gap)
    assert gap <= many_rounds_bound(run.R.max(), run.information, nodes, steps)


def test_reusing_an_example_breaks_the_formula():
    run = gaussian_rounds(0.1, 0, rounds=100, nodes=10, n=1)
    # With no noise the first round reveals its example, so leave that round out.
    assert many_rounds_bound(run.R.max(), run.information, 10) == math.inf
    formula = many_rounds_bound(run.R.max(), run.information[1:], 10)
    assert (round(run.gap[1:].mean(), 3), round(formula, 3)) == (0.184, 0.107)


def test_two_passes_are_enough_to_break_it():
    run = gaussian_rounds(0.01, 1, rounds=2, nodes=100, n=1)
    assert run.gap.mean() > many_rounds_bound(run.R.max(), run.information, 100)


def test_a_second_pass_breaks_it_for_a_bounded_loss_too():
    # Three nodes send their tosses, and then send the average back unchanged.
    tosses = np.array(list(product([0, 1], repeat=3)))
    chances, w, z = np.full(8, 1 / 8), tosses.mean(axis=1), tosses[:, 0]
    gap = round_gap(lambda w, z: (w - z) ** 2, w, tosses[:, None], 0.5, chances)
    second = entropy_of(chances, w) + math.log(2) - entropy_of(chances, w, z)
    assert gap == pytest.approx(1 / 6)
    assert gap > many_rounds_bound(0.5, [math.log(2), second], 3)


def test_no_step_has_no_gap_however_large_the_constants():
    assert noisy_sgd_bound(1e200, 1e200, 0, 5, 2) == 0


@pytest.mark.parametrize("seed", range(15))
def test_any_finite_update_obeys_the_identity_and_the_bound(seed):
    rng = np.random.default_rng(seed)
    rounds, nodes = 3, int(rng.integers(1, 4))
    heads, tosses, chances = every_run(rng, rounds, nodes)
    ones, gaps, information = np.zeros(len(tosses), dtype=int), [], []

    def squared(w, z):
        return (w - z) ** 2

    for batch in tosses.swapaxes(0, 1):
        # Each node has its own table from the last average and its toss to a bit.
        tables = (rng.random((nodes, nodes + 1, 2)) < [0.2, 0.8]).astype(int)
        models = tables[np.arange(nodes), ones[:, None], batch[:, 0]]
        ones = models.sum(axis=1)
        gaps.append(round_gap(squared, ones / nodes, batch, heads, chances))
        local, row = 0, []
        for w, z in zip(models.T, batch[:, 0].T, strict=True):
            local += round_gap(squared, w, z[:, None, None], heads, chances)
            apart = entropy_of(chances, w) + entropy_of(chances, z)
            row.append(max(0, apart - entropy_of(chances, w, z)))
        information.append(row)
        assert gaps[-1] == pytest.approx(local / nodes**2, abs=1e-12)
    assert np.mean(gaps) <= many_rounds_bound(0.5, information, nodes) + 1e-12


@pytest.mark.parametrize("seed", range(15))
def test_a_non_convex_loss_obeys_the_stability_bound(seed):
    rng = np.random.default_rng(seed)
    rounds, nodes, steps = (int(x) for x in rng.integers(1, [4, 3, 3]))
    heads, tosses, chances = every_run(rng, rounds, nodes, steps)
    G, phase, rates = rng.uniform(0.5, 3), rng.uniform(2, 4), rng.random(rounds) / 4
    w, gaps = np.zeros(len(tosses)), []
    for rate, batch in zip(rates, tosses.swapaxes(0, 1), strict=True):
        models = w[:, None]
        for z in batch.swapaxes(0, 1):
            models = models - rate * G * np.cos(models + phase * z)
        w = models.mean(axis=1) + rng.normal() / 4
        gaps.append(
            round_gap(lambda w, z: G * np.sin(w + phase * z), w, batch, heads, chances)
        )
    assert 0 < np.mean(gaps) <= stability_bound(G, rates, nodes, steps)


@pytest.mark.parametrize("rounds", [1, 2, 3, 50, 10_000])
def test_how_the_three_bounds_compare(rounds):
    G, c, nodes = 1.5, 0.3, 7
    R, rates = G * math.sqrt(c), c / np.arange(1, rounds + 1)
    noisy = noisy_sgd_bound(R, G, c, rounds, nodes)
    assert noisy == pytest.approx(2 * G**2 * c / nodes / math.sqrt(rounds))
    assert noisy / 2 <= many_rounds_bound(R, rates * G**2 / 2, nodes) + 1e-15 <= noisy
    harmonic = sum(1 / t for t in range(1, rounds + 1))
    stable = stability_bound(G, rates, nodes)
    assert stable == pytest.approx(2**0.5 * c * G**2 * harmonic / (nodes * rounds))
    assert stable <= noisy


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (many_rounds_bound, [-1, [0.1], 2], "R cannot"),
        (many_rounds_bound, [1, [], 2], "an entry a round"),
        (many_rounds_bound, [1, [0.1, -0.1], 2], "non-negative.*-0.1"),
        (many_rounds_bound, [1, [math.nan], 2], "non-negative.*nan"),
        (many_rounds_bound, [1, [[0.1] * 3], 2], "3 columns, not 2"),
        (many_rounds_bound, [1, "much", 2], "real numbers"),
        (noisy_sgd_bound, [1, math.inf, 1, 5, 2], "G must"),
        (noisy_sgd_bound, [1, 1, 1, 0, 2], "rounds"),
    ],
)
def test_bad_arguments_are_named(function, arguments, cause):
    with pytest.raises(InputError, match=cause):
        function(*arguments)
