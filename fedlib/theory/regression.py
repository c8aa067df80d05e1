"""Least squares, whose gap has a formula: on random inputs, and on fixed ones.

In Section 4 of Barnes, Dytso and Poor (2022), each node fits Y = w0 X + noise, with X
and the noise standard normal. No law there depends on w0, so a model is described by
its error W - w0.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from fedlib.errors import InputError
from fedlib.theory.checks import (
    finite_number,
    ordered_list,
    positive_integer,
    positive_number,
    real_array,
)

# Past this many examples in all, rounding would swamp the information.
MAX_EXAMPLES = 10**9


def regression_gap(n: int, nodes: int, dim: int = 1) -> float:
    """The expected gap of the average of `nodes` least-squares fits.

    Each node fits `n` examples y = <w0, x> + noise, with x ~ N(0, I) in `dim`
    dimensions and noise ~ N(0, 1). The gap is finite only if n > dim + 1.

    >>> round(regression_gap(10, 2), 5)
    0.10625
    """
    n = positive_integer("n", n)
    nodes = positive_integer("nodes", nodes)
    dim = positive_integer("dim", dim)
    if n <= dim + 1:
        raise InputError(
            f"n must be at least dim + 2 = {dim + 2}, not {n}: with fewer "
            "examples, least squares has no unique fit or an infinite risk."
        )
    alpha = 2 * dim / n
    beta = dim * (dim + 1) / (n * (n - dim - 1))
    return alpha / nodes + beta / nodes**2


def fixed_design_gap(
    inputs: Sequence[ArrayLike], step_size: float, local_steps: int, rounds: int
) -> float:
    """The expected gap of federated averaging, for least squares on fixed inputs.

    `inputs` has one matrix X for each client, with a row for each of its n examples.
    A local step is w -= step_size * X'(Xw - y) / n, and the server weighs clients
    by n. The loss is the squared error, the labels have noise of variance 1, and
    the risk is on fresh noise at the same inputs.

    >>> round(fixed_design_gap([[[1, 0]], [[1, 1], [0, 1]]], 0.5, 1, 1), 6)
    0.444444
    """
    clients = _client_matrices(inputs)
    rate = positive_number("step_size", step_size)
    steps = positive_integer("local_steps", local_steps)
    rounds = positive_integer("rounds", rounds)
    total, width = sum(map(len, clients)), clients[0].shape[1]
    M = np.zeros((width, width))  # The share of each direction that a round fits.
    for x in clients:
        _, singular, directions = np.linalg.svd(x, full_matrices=False)
        fitted = _fitted_share(rate * _denoised(singular) ** 2 / len(x), steps)
        M += len(x) / total * (directions.T * fitted) @ directions
    fitted = _fitted_share(_denoised(np.linalg.eigvalsh(M)), rounds)
    return float(2 * fitted.sum() / total)


def _client_matrices(inputs: Sequence[ArrayLike]) -> list[np.ndarray]:
    """The checked inputs, rotated so that they have no more columns than rows."""
    clients = [real_array("inputs", x) for x in ordered_list("inputs", inputs)]
    for k, x in enumerate(clients):
        if x.ndim != 2 or not x.size:
            raise InputError(
                "inputs must hold one matrix for each client, with a row for each "
                f"example, but inputs[{k}] has shape {x.shape}."
            )
    if len(widths := sorted({x.shape[1] for x in clients})) > 1:
        raise InputError(f"All inputs need the same number of columns, not {widths}.")
    rotated = np.linalg.qr(np.vstack(clients).T).R.T
    return np.split(rotated, np.cumsum([len(x) for x in clients[:-1]], dtype=int))


def _fitted_share(share: np.ndarray, times: int) -> np.ndarray:
    """1 - (1 - share)^times, precise also for a tiny share."""
    with np.errstate(all="ignore"):
        precise = -np.expm1(float(times) * np.log1p(-share))
        fitted = np.where(share < 1, precise, 1 - (1 - share) ** float(times))
    if not (abs(fitted) < 1e300).all():
        raise InputError("Training diverges, and the gap overflows. Lower step_size.")
    return fitted


def _denoised(spectrum: np.ndarray) -> np.ndarray:
    """Zero the values that are only rounding, which many steps would magnify."""
    floor = 10 * len(spectrum) * np.finfo(float).eps * abs(spectrum).max()
    return np.where(abs(spectrum) > floor, spectrum, 0)


class Trials(NamedTuple):
    """Independent runs of `nodes` nodes, with one entry a run in each array.

    `x` and `noise` are the first node's first example, `error` is the average
    model minus w0, and the mean of `gap` is an unbiased estimate of the gap.
    """

    nodes: int
    x: np.ndarray
    noise: np.ndarray
    error: np.ndarray
    gap: np.ndarray


def growing_federation(
    n: int, nodes: int, trials: int, rng: np.random.Generator
) -> Iterator[Trials]:
    """Yield the trials of 1, 2, ..., `nodes` nodes, from three running sums."""
    x, noise = rng.standard_normal((2, trials))
    sum_q, sum_p, sum_errors = np.zeros((3, trials))
    for k in range(1, nodes + 1):
        q = rng.chisquare(n - 1 if k == 1 else n, trials)
        p = np.sqrt(q) * rng.standard_normal(trials)
        if k == 1:
            q, p = q + x**2, p + x * noise
        sum_q += q
        sum_p += p
        sum_errors += p / q
        error = sum_errors / k
        gap = error * (error + (2 * sum_p - error * sum_q) / (n * k))
        yield Trials(k, x, noise, error, gap)


def regression_information(n: int, nodes: int) -> float:
    """I(the average of `nodes` models; one training example | w0), in nats.

    The setting is that of `regression_gap`, in one dimension. Quadrature gives a
    relative error below 1e-4. It needs n >= 3 and n * nodes <= 1e9.

    >>> round(regression_information(10, 1), 5)
    0.06201
    """
    n, nodes = _checked_sizes(n, nodes)
    if nodes == 1 and n < 10:
        return bessel_information(n)
    return fourier_information(n, nodes)


def fourier_information(n: int, nodes: int) -> float:
    """E KL(the summed errors given one example || the summed errors)."""
    u = _frequencies(n, nodes)
    others = _error_transform(u, n, nodes - 1)
    marginal = _masses(_error_transform(u, n, nodes))
    q, q_weights = _chi_squared_rule(n - 1)
    noises, noise_weights = _noise_rule()
    information = 0.0
    for x, x_weight in zip(*_feature_rule(n), strict=True):
        # Given x, its noise and q, the first node's error is Gaussian.
        slope, variance = x / (x**2 + q), q / (x**2 + q) ** 2
        decay = np.exp(-np.outer(variance, u**2) / 2)
        shift = np.exp(-1j * np.multiply.outer(noises, np.outer(slope, u)))
        first = q_weights @ (decay * shift)
        divergences = special.kl_div(_masses(first * others), marginal)
        information += x_weight * noise_weights @ divergences.sum(axis=1)
    return float(information)


def bessel_information(n: int) -> float:
    """`regression_information` for one node and small n, where a grid misses a cusp.

    Averaging the Gaussian density over q gives Bessel functions in closed form.
    """
    steps, step = np.linspace(-10, 10, 2001, retstep=True)
    error, widths = np.sinh(steps) / 10, np.cosh(steps) / 10 * step
    marginal = stats.t.pdf(error, n, scale=n**-0.5)
    noises, noise_weights = _noise_rule()
    scale = math.sqrt(np.pi) * 2 ** (n / 2 - 1) * math.gamma((n - 1) / 2)
    information = 0.0
    for x, x_weight in zip(*_feature_rule(n), strict=True):
        pull, length = x * (error * x - noises[:, None]), np.hypot(1, error)
        q, s = abs(pull) / length, abs(pull) * length
        bessels = x**2 * special.kve(n / 2 - 1, s) + q * special.kve(n / 2, s)
        density = q ** (n / 2 - 1) * bessels * np.exp(-s - pull * error) / scale
        divergences = special.kl_div(density, marginal) @ widths
        information += x_weight * noise_weights @ divergences
    return float(information)


def regression_psi(n: int, nodes: int) -> Callable[[float], float]:
    """The least cumulant bound psi for the average of `nodes` models, given w0.

    It is ln E exp(-lambda (loss - E loss)) on a fresh example, for lambda >= 0.
    """
    n, nodes = _checked_sizes(n, nodes)
    u = _frequencies(n, nodes)
    masses = _masses(_error_transform(u, n, nodes))
    errors = np.fft.fftfreq(len(masses), u[1] / (2 * np.pi)) / nodes
    risk = 1 + 1 / (nodes * (n - 2))

    def psi(rate: float) -> float:
        if (rate := float(finite_number("lambda", rate))) < 0:
            raise InputError(
                f"lambda must be at least 0, not {rate}: "
                "this loss has no exponential moment in its upper tail."
            )
        if rate > 1:  # The form below, precise near 0, would round to ln 0.
            mean = masses @ (1 / rate + 2 * (1 + errors**2)) ** -0.5
            return math.log(mean) - math.log(rate) / 2 + rate * risk
        logs = -np.log1p(2 * rate * (1 + errors**2)) / 2
        return max(0.0, math.log1p(masses @ np.expm1(logs)) + rate * risk)

    return psi


def _checked_sizes(n: int, nodes: int) -> tuple[int, int]:
    n, nodes = positive_integer("n", n), positive_integer("nodes", nodes)
    if n < 3:
        raise InputError(
            f"n must be at least 3, not {n}: "
            "with fewer examples, least squares has infinite risk."
        )
    if n * nodes > MAX_EXAMPLES:
        raise InputError(
            f"n * nodes must be at most {MAX_EXAMPLES:,}, not {n * nodes:,}."
        )
    return n, nodes


def _frequencies(n: int, nodes: int) -> np.ndarray:
    """The Fourier grid: fine enough for the tails, and wide enough for the peak."""
    deviation = math.sqrt(nodes / (n - 2))
    one_outlier = stats.t.isf(1e-7 / nodes, n) / math.sqrt(n)
    step = np.pi / (7 * deviation + one_outlier)
    # One node's error given a large x is far narrower than its marginal.
    highest = (10 + (100 if nodes > 1 else 400) / n) / deviation
    return np.arange(0, highest, step)


def _error_transform(u: np.ndarray, n: int, nodes: int) -> np.ndarray:
    """The characteristic function of the sum of `nodes` errors."""
    q, weights = _chi_squared_rule(n)
    below_one = weights @ np.expm1(-np.outer(1 / q, u**2) / 2)
    return np.exp(special.xlog1py(nodes, np.maximum(below_one, -1)))


def _masses(transform: np.ndarray) -> np.ndarray:
    """Invert a characteristic function to probabilities, floored against rounding."""
    return np.maximum(np.fft.irfft(transform, 2 * transform.shape[-1]), 1e-17)


def _chi_squared_rule(degrees: int) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule in ln q, which reaches the small q behind heavy tails."""
    low, high = stats.chi2.ppf([1e-14, 1 - 1e-10], degrees)
    q = np.geomspace(low, high, 24 + 200 // degrees)
    logs = degrees / 2 * np.log(q / degrees) - (q - degrees) / 2
    return q, special.softmax(logs)


def _feature_rule(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Quadrature for even functions of a standard normal that bend sharply at 0."""
    # The bend is sharpest when a node has only two other examples.
    roots, weights = special.roots_legendre(60 if n == 3 else 20)
    x = 3.25 * (roots + 1)
    return x, special.softmax(np.log(weights) - x**2 / 2)


def _noise_rule() -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite quadrature for smooth even functions of a standard normal."""
    roots, weights = special.roots_hermitenorm(16)
    return roots[8:], weights[8:] / weights[8:].sum()
