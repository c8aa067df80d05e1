"""Information against SciPy, closed forms and a naive sum over all nodes' data."""

import math
import tracemalloc
from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from scipy import stats

from fedlib.errors import InputError
from fedlib.theory import Randomized, exact_information, mutual_information

COIN = [0, 1], [Fraction(1, 2), Fraction(1, 2)]


@pytest.mark.parametrize("seed", range(10))
def test_tables_against_scipy(seed):
    joint = np.random.default_rng(seed).dirichlet(np.ones(12))
    table = joint.reshape(3, 4)
    apart = np.outer(table.sum(axis=1), table.sum(axis=0)).ravel()
    assert mutual_information(table) == pytest.approx(stats.entropy(joint, apart))


def test_zeros_and_tiny_chances():
    assert mutual_information([[0.5, 0, 0], [0, 0.5, 0]]) == pytest.approx(math.log(2))
    assert 0 < mutual_information([[1, 0], [0, 1e-320]]) < 1e-300


def naive_information(pairs):
    def marginal_entropy(part):
        law = Counter()
        for pair, chance in pairs:
            law[part(pair)] += chance
        return stats.entropy(list(law.values()))

    first, second = marginal_entropy(lambda p: p[0]), marginal_entropy(lambda p: p[1])
    return first + second - marginal_entropy(lambda p: p)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_learner_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    nodes, pi = 1 + seed % 3, rng.dirichlet([1, 1])
    models = [(0, 0), (1, 0), (2, 0), (0, 1)]
    law = {s: rng.dirichlet([0.5] * 4) for s in product([0, 1], repeat=2)}
    node = [
        (s, w, pi[s[0]] * pi[s[1]] * chance)
        for s in law
        for w, chance in zip(models, law[s], strict=True)
    ]
    worlds = []
    for world in product(node, repeat=nodes):
        samples, outputs, chances = zip(*world, strict=True)
        total = tuple(map(sum, zip(*outputs, strict=True)))
        worlds.append((total, samples[0], math.prod(chances)))
    each = [naive_information([((w, s[i]), p) for w, s, p in worlds]) for i in (0, 1)]
    whole = naive_information([((w, s), p) for w, s, p in worlds])

    def learner(sample):
        return Randomized(models, law[sample])

    found = exact_information([0, 1], pi, learner, 2, nodes)
    assert [*found.per_example, found.sample] == pytest.approx([*each, whole])
    assert sum(found.per_example) <= found.sample + 1e-12
    assert found.sample <= exact_information([0, 1], pi, learner, 2).sample + 1e-12


@pytest.mark.parametrize("nodes", [1, 2, 7])
def test_rounding_is_not_mistaken_for_information(nodes):
    thirds = [Fraction(1, 3)] * 3
    rounded = exact_information([0.1, 0.2, 0.3], thirds, np.mean, 3, nodes)
    exact = exact_information([1, 2, 3], thirds, sum, 3, nodes)
    assert rounded.per_example == pytest.approx(exact.per_example)
    assert rounded.sample == pytest.approx(exact.sample)


def test_many_nodes_against_the_binomial():
    found = exact_information(*COIN, sum, n=2, nodes=100)
    spread = [stats.binom(size, 0.5).entropy() for size in (200, 199, 198)]
    assert found.per_example == pytest.approx([spread[0] - spread[1]] * 2)
    assert found.sample == pytest.approx(spread[0] - spread[2])


@pytest.mark.parametrize(
    ("learner", "bits"), [(set, 1.5), (Counter, 1.5), (list, 2), (str, 2), (len, 0)]
)
def test_one_node_takes_any_model(learner, bits):
    found = exact_information(*COIN, learner, n=2)
    assert found.sample == pytest.approx(bits * math.log(2))


def test_a_huge_n_is_refused_before_its_tables_are_made():
    tracemalloc.start()
    with pytest.raises(InputError, match="too large"):
        exact_information(*COIN, sum, n=10**6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mutual_information([[0.5, 0.6]]), "sum to 1"),
        (lambda: mutual_information([[1.5, -0.5]]), "one is -0.5"),
        (lambda: mutual_information([[math.nan, 1]]), "one is nan"),
        (lambda: mutual_information([0.5, 0.5]), "2-D"),
        (lambda: mutual_information([[0.5], [0.25, 0.25]]), "real numbers"),
        (lambda: exact_information(*COIN, sum, n=50), "too large"),
        (lambda: exact_information(*COIN, sum, n=2, nodes=10**6), "too large"),
        (lambda: exact_information(*COIN, lambda s: math.nan, n=1), "nan"),
        (lambda: exact_information(*COIN, bytearray, n=1), "not hashable"),
        (lambda: exact_information(*COIN, lambda s: [0] * s[0], 1, 2), "same shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
