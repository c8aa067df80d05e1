"""Bounds on the expected gap, and on one model's risk.

Those on the gap are from Barnes, Dytso and Poor, Entropy 24(9):1178, 2022. Their
corollaries hold for a Bregman loss D_F(w, z) with the sub-Gaussian constant R.
Corollaries 1 and 2 also hold for a C-Lipschitz loss with R = C * rho, if every model
is within rho of a centre, but not for a linear model's loss D_F(w'x, y) with that
loss's own R. Corollaries 3 and 4 score each round's model on that round's batches,
and no example may be used in two rounds.
"""

import math
import reprlib
from collections.abc import Callable
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv, rel_entr

from fedlib.errors import InputError
from fedlib.theory.checks import (
    Number,
    finite_number,
    non_negative,
    non_negative_array,
    positive_integer,
    positive_number,
)

_MOST_DOUBLINGS = 200
# Room for rounding in a psi that is itself computed numerically.
_PSI_TOLERANCE = 1e-6
_COUNTS, _LIMITS = ("nodes", "n"), ("bits", "epsilon")
# Within this range no square in a bound overflows or underflows.
_LARGEST = 10**100


def sub_gaussian_bound(R: float, information: ArrayLike) -> Any:
    """sqrt(2 R^2 information): the inverse dual of psi(l) = R^2 l^2 / 2.

    A loss with values in [a, b] has R = (b - a) / 2. `information` is one amount or
    an array, and so is the bound. Infinite information gives an infinite bound.

    >>> sub_gaussian_bound(0.5, 0.02)
    0.1
    """
    R = float(non_negative("R", R))
    return _for_each(lambda y: R * math.sqrt(2 * y), information)


def inverse_dual(
    psi: Callable[[float], float], information: ArrayLike, b: float = math.inf
) -> Any:
    """The infimum of (information + psi(l)) / l over 0 < l < b, found numerically.

    `psi` takes one float. It must be convex, with psi(0) = psi'(0) = 0, and may
    return `inf`. The result is the ratio at some l, so an imperfect search makes
    the bound looser and never invalid. `information` is as in `sub_gaussian_bound`.

    >>> round(inverse_dual(lambda l: l**2 / 8, 0.02), 9)
    0.1
    """
    if not callable(psi):
        raise InputError(f"psi must be a function, not {reprlib.repr(psi)}.")
    unbounded = isinstance(b, Real) and b == math.inf
    end = math.inf if unbounded else float(finite_number("b", b))
    if end <= 0:
        raise InputError(f"b must be positive, not {b!r}.")
    return _for_each(lambda y: _lowest_ratio(psi, y, end), information)


def lipschitz_bound(C: Number, spread: Number, nodes: int) -> Number:
    """2 C spread / nodes, which bounds the size of the expected gap.

    This is Theorem 5 of Barnes, Dytso and Poor (2022). The loss must be C-Lipschitz
    on a convex set that holds every model, and each node's model must lie within
    `spread` of a fixed point, on average. Fractions stay exact.

    >>> lipschitz_bound(1, Fraction(1, 4), nodes=3)
    Fraction(1, 6)
    """
    C, spread = non_negative("C", C), non_negative("spread", spread)
    return Fraction(2, positive_integer("nodes", nodes)) * C * spread


class GaussianMean(NamedTuple):
    """The true gap, the end-to-end bound and the per-node bound."""

    gap: float
    old_bound: float
    new_bound: float


def gaussian_mean(
    n: int, nodes: int, dim: int = 1, variance: float = 1.0
) -> GaussianMean:
    """Average the sample means of N(mu, variance I) data, under squared loss."""
    n, nodes = positive_integer("n", n), positive_integer("nodes", nodes)
    dim = positive_integer("dim", dim)
    if n == 1:
        raise InputError("n must be at least 2: one example's information is infinite.")
    variance = positive_number("variance", variance)

    def bound(size: int) -> float:
        information = -dim / 2 * math.log1p(-1 / size)
        spread = variance * (1 + 1 / size)
        return sub_gaussian_bound(math.sqrt(2 * dim) * spread, information)

    gap = 2 * dim * variance / (n * nodes)
    return GaussianMean(gap, bound(n * nodes), bound(n) / nodes)


def privacy_information(epsilon: float, sharp: bool = True) -> float:
    """The most that an epsilon-private message says of a sample, in nats.

    Private means that no message is more than e^epsilon times likelier
    under one whole sample than under another, not just a neighbouring one.

    The sharp value is u - 1 - ln u, with u = epsilon / (e^epsilon - 1).
    `sharp=False` gives the paper's min(epsilon, (e - 1) epsilon^2).
    Raises `InputError` unless epsilon is a number of at least 0.

    >>> round(privacy_information(1), 6), privacy_information(1, sharp=False)
    (0.123302, 1.0)
    """
    eps = _checked_epsilon(epsilon)
    if not sharp or eps == math.inf:
        return min(eps, (math.e - 1) * eps * eps)
    if eps < 0.1:  # The closed form cancels here, so sum its Taylor series.
        x = eps * eps
        return x / 8 - x**2 / 576 + x**3 / 25_920 - x**4 / 1_075_200
    v = eps / -math.expm1(-eps)  # u + eps: same result, no overflow
    return v - 1 - math.log(v)


def privacy_bound(
    R: float, epsilon: float, n: int, nodes: int = 1, sharp: bool = True
) -> float:
    """Corollary 1: a bound on the gap of the average of epsilon-private models."""
    return _gap_bound(R, privacy_information(epsilon, sharp), n, nodes)


def communication_bound(R: float, bits: int, n: int, nodes: int = 1) -> float:
    """Corollary 2: a bound on the gap of the average of models of `bits` bits."""
    return _gap_bound(R, positive_integer("bits", bits) * math.log(2), n, nodes)


def budget_for_gap(
    gap: float,
    solve_for: str,
    *,
    nodes: int | None = None,
    n: int | None = None,
    bits: int | None = None,
    epsilon: float | None = None,
    R: float = 0.5,
) -> Any:
    """The fewest "nodes" or "n", or most "bits" or "epsilon", for a bound <= `gap`.

    Give whichever of `nodes` and `n` you do not solve for. To solve for one of
    them, give `bits`, `epsilon` or both; the tighter limit counts. An answer of
    0 bits means that even one is too many. `bits` counts a node's whole message,
    and `epsilon` holds between any two whole samples. `gap / R` must be at least
    1e-100, and the answer at most 1e100.

    The bound is sqrt(2 R^2 I / n) / nodes, for one round of independent nodes.
    It needs a loss of the 1/K law, or a Lipschitz loss with R = C * rho. For any
    other loss in [0, 1], such as the 0-1 loss, pass nodes=1 however many there are.
    If a loss of the 1/K law lies in [0, 1], then 1 / gap nodes are always enough.
    R does not tell us that it does, so the answer may ask for more than that.

    >>> budget_for_gap(0.005, "nodes", n=20, bits=16)
    106
    >>> budget_for_gap(0.1, "bits", nodes=1, n=1000)
    28
    """
    given: dict[str, Any] = {"nodes": nodes, "n": n, "bits": bits, "epsilon": epsilon}
    _check_question(solve_for, {k for k, v in given.items() if v is not None})
    gap, R = positive_number("gap", gap), positive_number("R", R)
    if gap / R < 1 / _LARGEST:
        raise InputError(f"gap must be at least 1e-100 times R, not {gap:g}.")

    # We search with the bounds themselves: a closed form could round to one too few.
    def meets(value: Any) -> bool:
        return _tighter_bound(R, **(given | {solve_for: value})) <= gap

    if solve_for in _COUNTS:
        if not meets(_LARGEST):
            raise InputError(
                f"No {solve_for} up to 1e100 bounds the gap by {gap:g}. "
                "Lower bits or epsilon."
            )
        return _edge(meets, _LARGEST, 0)
    if meets(_LARGEST):
        raise InputError(f"A gap of {gap:g} puts no limit on {solve_for} below 1e100.")
    return _edge(meets, 0, _LARGEST if solve_for == "bits" else float(_LARGEST))


def many_rounds_bound(
    R: float, information: ArrayLike, nodes: int, batch_size: int = 1
) -> float:
    """A bound on the gap of a Bregman loss D_F(w, z), averaged over the rounds.

    `information` holds I(node's model; its batch) for each round, or a
    row for each round and a column for each node.
    """
    nats = non_negative_array("information", information)
    if nats.ndim not in (1, 2) or not nats.size:
        raise InputError(f"information needs an entry a round, not shape {nats.shape}.")
    nodes = positive_integer("nodes", nodes)
    if nats.ndim == 2 and (columns := nats.shape[1]) != nodes:
        raise InputError(f"information has {columns} columns, not {nodes}.")
    batch_size = positive_integer("batch_size", batch_size)
    each = sub_gaussian_bound(R, nats / batch_size)
    return float(each.mean()) / nodes


def noisy_sgd_bound(R: float, G: float, c: float, rounds: int, nodes: int) -> float:
    """Corollary 4, for gradients of norm at most G, and rate and noise variance c/t.

    The loss is D_F(w, z), or any convex loss if R bounds both of its tails.
    """
    spread = math.sqrt(non_negative("c", c) / positive_integer("rounds", rounds))
    nodes = positive_integer("nodes", nodes)
    return 2 * spread * non_negative("R", R) * non_negative("G", G) / nodes


def held_out_bound(errors: int, examples: int, delta: float) -> float:
    """The largest error rate at which so few `errors` have probability `delta`.

    It bounds the risk with probability 1 - delta, given independent examples that had
    no say in the model (Clopper and Pearson 1934).
    """
    _checked(0, 0, examples, delta)
    if errors not in range(examples + 1):
        raise InputError(f"errors must be a count from 0 to {examples}, not {errors}.")
    if errors == examples:
        return 1.0
    return float(betaincinv(errors + 1, examples - errors, 1 - delta))


def certified_risk(
    train_loss: float, bits: float, examples: int, delta: float
) -> float:
    """The largest p with kl(train_loss || p) <= (bits ln 2 - ln delta) / examples.

    It bounds the risk with probability 1 - delta, given a loss in [0, 1], independent
    examples, and a model of `bits` under a prefix code that was fixed beforehand.
    `bits` need not be whole, and `delta` lies strictly between 0 and 1.
    """
    train_loss, bits, examples, delta = _checked(train_loss, bits, examples, delta)
    budget = (bits * math.log(2) - math.log(delta)) / examples
    # The answer lies above the root, so rounding leaves it a bound.
    return _edge(lambda p: binary_kl(train_loss, p) > budget, 1.0, train_loss)


def binary_kl(q: float, p: float) -> float:
    """The KL divergence of a coin of bias `q` from one of bias `p`."""
    if not (0 < p < 1 and q < 1):
        return float(rel_entr(q, p) + rel_entr(1 - q, 1 - p))
    # 1 - p would round a small p away.
    return float(rel_entr(q, p)) + (1 - q) * (math.log1p(-q) - math.log1p(-p))


def _lowest_ratio(psi: Callable[[float], float], y: float, b: float) -> float:
    """Walk downhill by factors of two, then refine. Convexity leaves one valley."""

    def ratio(step: float) -> float:
        # As the step runs over all numbers, l runs over (0, b).
        scale = 2.0 ** float(step)
        at = scale if b == math.inf else b * scale / (b + scale)
        return (y + _psi_at(psi, at)) / at if at < b else math.inf

    step = math.floor(math.log2(min(1, b)))
    best = ratio(step)
    direction = 1 if ratio(step + 1) < best else -1
    for _ in range(_MOST_DOUBLINGS):
        following = ratio(step + direction)
        if following >= best and best < math.inf:
            break
        step, best = step + direction, following
    if best == math.inf:
        raise InputError("psi is infinite wherever it was tried, so it bounds nothing.")
    # The search interpolates, which it cannot do through an infinite value.
    refined = minimize_scalar(
        lambda offset: min(ratio(step + offset), best * (3 + offset)),
        bounds=(-1, 1),
        options={"xatol": 1e-10},
    )
    return min(best, float(refined.fun))


def _psi_at(psi: Callable[[float], float], at: float) -> float:
    try:
        with np.errstate(over="ignore"):
            value = psi(at)
    except (OverflowError, ZeroDivisionError):
        return math.inf
    if isinstance(value, float) and value == math.inf:
        return value
    value = float(finite_number(f"psi({at:g})", value))
    if value < -_PSI_TOLERANCE * (1 + at):
        raise InputError(
            f"psi cannot be negative, but psi({at:g}) = {value:g}. "
            "Check that the loss is centred, and pass b if psi has a pole."
        )
    return max(value, 0.0)


def _for_each(bound: Callable[[float], float], information: ArrayLike) -> Any:
    nats = non_negative_array("information", information)
    bounds = [bound(y) if y < math.inf else y for y in nats.ravel().tolist()]
    return np.reshape(bounds, nats.shape) if nats.ndim else bounds[0]


def _tighter_bound(R: float, nodes: int, n: int, bits: Any, epsilon: Any) -> float:
    short = math.inf if bits is None else communication_bound(R, bits, n, nodes)
    private = math.inf if epsilon is None else privacy_bound(R, epsilon, n, nodes)
    return min(short, private)


def _edge(meets: Callable[[Any], bool], good: Any, bad: Any) -> Any:
    """Bisect, in integers if both ends are, to the last value that meets a target."""
    whole = isinstance(good + bad, int)
    while True:
        middle = (good + bad) // 2 if whole else (good + bad) / 2
        if middle in (good, bad):
            return good
        good, bad = (middle, bad) if meets(middle) else (good, middle)


def _check_question(solve_for: Any, given: set[str]) -> None:
    if not isinstance(solve_for, str) or solve_for not in _COUNTS + _LIMITS:
        raise InputError(
            "solve_for must be 'nodes', 'n', 'bits' or 'epsilon', "
            f"not {reprlib.repr(solve_for)}. 'nodes' counts the clients, and 'n' "
            "the examples at each."
        )
    unknowns = {solve_for} if solve_for in _COUNTS else set(_LIMITS)
    if extra := sorted(given & unknowns):
        raise InputError(f"To solve for {solve_for}, leave out {' and '.join(extra)}.")
    if missing := sorted(set(_COUNTS) - given - unknowns):
        raise InputError(f"To solve for {solve_for}, give {' and '.join(missing)}.")
    if solve_for in _COUNTS and given.isdisjoint(_LIMITS):
        raise InputError(f"To solve for {solve_for}, give bits, epsilon or both.")


def _gap_bound(R: float, information: float, n: int, nodes: int) -> float:
    per_example = information / positive_integer("n", n)
    return float(sub_gaussian_bound(R, per_example)) / positive_integer("nodes", nodes)


def _checked_epsilon(epsilon: Any) -> float:
    """`epsilon` as a float. Infinity is allowed, and means no privacy."""
    if isinstance(epsilon, float) and epsilon == math.inf:
        return math.inf
    if isinstance(epsilon, bool):  # Probably meant for `sharp`.
        raise InputError(f"epsilon must be a number, not {epsilon}.")
    return float(non_negative("epsilon", epsilon))


def _checked(
    train_loss: float, bits: float, examples: int, delta: float
) -> tuple[float, float, int, float]:
    loss = float(finite_number("train_loss", train_loss))
    if not 0 <= loss <= 1:
        raise InputError(f"train_loss must be a fraction from 0 to 1, not {loss}.")
    chance = float(finite_number("delta", delta))
    if not 0 < chance < 1:
        raise InputError(f"delta must lie strictly between 0 and 1, not {chance}.")
    length = float(non_negative("bits", bits))
    return loss, length, positive_integer("examples", examples), chance
