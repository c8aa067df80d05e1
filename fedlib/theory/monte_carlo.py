"""Estimate the expected gap of any vectorised learner, with standard errors."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedlib.errors import InputError
from fedlib.theory.checks import positive_integer, real_array

Draw = Callable[[np.random.Generator, int], Any]
BatchLearner = Callable[[np.ndarray, np.random.Generator], Any]
BatchLoss = Callable[[np.ndarray, np.ndarray], Any]

# In numbers: the size that a batch of trials aims at, and the limit for one trial.
_BATCH_SIZE = 2**20
MAX_TRIAL_SIZE = 20_000_000
# With fewer non-zero terms than this, the pilot cannot judge the coupling's variance.
_FEWEST_CHANGES = 10


class Estimate(NamedTuple):
    """A mean over independent trials, and its standard error."""

    value: float
    error: float


class Simulation(NamedTuple):
    """The expected gap, risk and training loss, and whether the coupling was used."""

    gap: Estimate
    population: Estimate
    training: Estimate
    coupled: bool


def simulate_gap(
    draw: Draw,
    learner: BatchLearner,
    loss: BatchLoss,
    n: int,
    nodes: int = 1,
    *,
    trials: int,
    seed: int,
    coupled: bool | None = None,
) -> Simulation:
    """Estimate what `exact_risks` computes, for the plain average of `nodes` models.

    `.gap`, `.population` and `.training` each have a `.value` and a standard `.error`,
    from at least two `trials`. `.coupled` tells which method was used.

    The three functions work on arrays whose first axis has m independent rows:

    - `draw(rng, m)` gives m examples, of shape (m, ...). A label is one more column.
    - `learner(samples, rng)` turns shape (m, n, ...) into m models, (m, ...). If it
      is randomized, it must draw from `rng`, and separately for each row.
    - `loss(w, z)` scores row j of `w` on row j of `z`, and gives shape (m,).

    `coupled=False` scores the average on fresh examples, as in the definition.
    `coupled=True` retrains each node with one example swapped and the same random
    numbers, as in the leave-one-out expansion. That doubles the training, and is far
    more precise for a stable learner. Once a swap changes how many random numbers the
    learner takes, it gets new ones instead. By default a short pilot run picks the
    method with less variance, and is then discarded so that the choice adds no bias.

    Memory does not grow with `trials`. Raises `InputError` on a wrong shape, on a
    value that is not finite, and if n * nodes * (the size of an example plus that of
    a model) exceeds 20,000,000. Standard errors need a loss of finite variance.

    >>> gap = simulate_gap(
    ...     lambda rng, m: rng.normal(size=m),
    ...     lambda samples, rng: samples.mean(axis=1),
    ...     lambda w, z: (w - z) ** 2,
    ...     n=10, nodes=5, trials=2000, seed=0,
    ... ).gap
    >>> abs(gap.value - 2 / 50) < 4 * gap.error
    True
    """
    n, nodes = positive_integer("n", n), positive_integer("nodes", nodes)
    if (trials := positive_integer("trials", trials)) < 2:
        raise InputError("trials must be at least 2, to give a standard error.")
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a non-negative integer, not {seed!r}.")
    if coupled not in (None, True, False):
        raise InputError(f"coupled must be True, False or None, not {coupled!r}.")
    _check_call(draw, "draw", "rng", "m")
    _check_call(learner, "learner", "samples", "rng")
    _check_call(loss, "loss", "w", "z")
    pilot, main = (
        _Trials(draw, learner, loss, n, nodes, rng)
        for rng in np.random.default_rng(seed).spawn(2)
    )
    batch = pilot.batch_size()
    if coupled is None:
        coupled = pilot.coupling_helps(min(max(trials // 10, 30), 1000), batch)

    # Chan's update merges each batch into the mean and the sum of squared deviations.
    mean, squares = np.zeros(3), np.zeros(3)
    for done in range(0, trials, batch):
        size = min(batch, trials - done)
        training, (gap,) = main.run(size, [coupled])
        values = np.stack([gap, training + gap, training])
        shift = values.mean(axis=1) - mean
        squares += size * (values.var(axis=1) + shift**2 * done / (done + size))
        mean += shift * size / (done + size)
    errors = np.sqrt(squares / (trials - 1) / trials)
    gap, population, training = map(Estimate, mean.tolist(), errors.tolist())
    return Simulation(gap, population, training, bool(coupled))


def estimate_spread(models: ArrayLike) -> Estimate:
    """The mean distance of independent `models`, one a row, from a centre.

    The first half of the rows choose the centre, which is their mean, and the second
    half measure the distance. Given that centre, the estimate is unbiased.
    """
    rows = np.atleast_1d(real_array("models", models))
    if len(rows) < 4:
        raise InputError(f"models must have at least 4 rows, not {len(rows)}.")
    first, second = np.array_split(rows.reshape(len(rows), -1), 2)
    distances = np.linalg.norm(second - first.mean(axis=0), axis=1)
    error = distances.std(ddof=1) / np.sqrt(len(distances))
    return Estimate(float(distances.mean()), float(error))


@dataclass
class _Trials:
    """Batches of trials. Rows run over the nodes of one trial, then of the next."""

    draw: Draw
    learner: BatchLearner
    loss: BatchLoss
    n: int
    nodes: int
    rng: np.random.Generator
    shares_noise: bool = True

    def batch_size(self) -> int:
        """Try each function on a few rows, and see how many trials fit in a batch."""
        self._refuse_large_trial(numbers_per_example=2)
        # Unlike n rows, these expose a learner that reduces the wrong axis.
        rows = 3 if self.n == 2 else 2
        samples = self._examples(rows, self.n)
        models = self._train(samples, self.rng)
        self._losses(models, samples[:, :1])
        numbers = samples[0, 0].size + models[0].size
        self._refuse_large_trial(numbers)
        return max(1, _BATCH_SIZE // (self.n * self.nodes * max(1, numbers)))

    def coupling_helps(self, trials: int, batch: int) -> bool:
        sizes = np.diff([*range(0, trials, batch), trials]).tolist()
        plain, coupled = np.hstack([self.run(s, [False, True])[1] for s in sizes])
        enough = np.count_nonzero(coupled) >= _FEWEST_CHANGES
        return bool(enough and coupled.var() < plain.var())

    def run(self, trials: int, couplings: list[bool]) -> tuple[Any, list[Any]]:
        """Each trial's training loss, and its estimate of the gap by each method."""
        samples = self._examples(trials * self.nodes, self.n)
        noise = self.rng.spawn(1)[0]
        replay = copy.deepcopy(noise)
        models = self._train(samples, noise)
        average = self._average(models, models)
        training = self._score(average, samples)

        def by_definition() -> Any:
            return self._score(average, self._examples(len(samples), self.n)) - training

        def by_swapping() -> Any:
            rows = np.arange(len(samples))
            place = self.rng.integers(self.n, size=len(samples))
            old, new = samples[rows, place][:, None], self._examples(len(samples), 1)
            swapped = samples.astype(np.result_type(samples, new))
            swapped[rows, place] = new[:, 0]
            if self.shares_noise:
                retrained = self._train(swapped, replay)
                # If the draws fell out of step, one node may have got another's.
                # Sharing then ends for good: choosing batch by batch would add bias.
                if replay.bit_generator.state != noise.bit_generator.state:
                    self.shares_noise = False
            if not self.shares_noise:
                retrained = self._train(swapped, self.rng)
            moved = self._average(models, retrained)
            # Each model has seen one of the two examples, so there are two terms.
            on_new = self._score(average, new) - self._score(moved, new)
            on_old = self._score(moved, old) - self._score(average, old)
            return (on_new + on_old) / 2

        return training, [by_swapping() if c else by_definition() for c in couplings]

    def _average(self, models: np.ndarray, own: np.ndarray) -> np.ndarray:
        """For each row, its trial's average with this node's model set to `own`."""
        if self.nodes == 1:
            return own
        by_trial = models.reshape(-1, self.nodes, *models.shape[1:])
        totals = by_trial.sum(axis=1, dtype=float).repeat(self.nodes, axis=0)
        return (totals + np.subtract(own, models, dtype=float)) / self.nodes

    def _examples(self, rows: int, each: int) -> np.ndarray:
        examples = _checked("draw", self.draw(self.rng, rows * each), rows * each)
        return examples.reshape(rows, each, *examples.shape[1:])

    def _train(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # The copy lets a learner sort or shuffle in place.
        return _checked("learner", self.learner(samples.copy(), rng), len(samples))

    def _score(self, models: np.ndarray, examples: np.ndarray) -> np.ndarray:
        """Each trial's mean loss, with row j's model on row j's examples."""
        losses = self._losses(models, examples)
        return losses.reshape(len(models) // self.nodes, -1).mean(axis=1, dtype=float)

    def _losses(self, models: np.ndarray, examples: np.ndarray) -> np.ndarray:
        w = models.repeat(examples.shape[1], axis=0)
        z = examples.reshape(len(w), *examples.shape[2:]).copy()
        losses = _checked("loss", self.loss(w, z), len(w))
        if losses.ndim != 1:
            raise InputError(
                f"loss must return one number a row, shape ({len(w)},), not "
                f"{losses.shape}. It had w of shape {w.shape} and z of shape {z.shape}."
            )
        return losses

    def _refuse_large_trial(self, numbers_per_example: int) -> None:
        if (size := self.n * self.nodes * numbers_per_example) > MAX_TRIAL_SIZE:
            raise InputError(
                f"One trial is too large: it holds at least {size:,} numbers, and the "
                f"limit is {MAX_TRIAL_SIZE:,}. Use fewer nodes or a smaller n."
            )


def _check_call(function: Any, name: str, *arguments: str) -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        call = f"{name}({', '.join(arguments)})"
        raise InputError(f"{name} must be a function called as {call}.") from None
    except ValueError:  # Some built-in functions do not tell their signature.
        pass


def _checked(name: str, output: Any, rows: int) -> np.ndarray:
    if isinstance(output, tuple):
        raise InputError(f"{name} must return one array, not a tuple: stack its parts.")
    try:
        array = np.asarray(output)
    except ValueError:
        raise InputError(f"{name} returned rows of different shapes.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must return real numbers, not dtype {array.dtype}.")
    if array.shape[:1] != (rows,):
        raise InputError(
            f"{name} must return an array whose first axis has its m = {rows} rows, "
            f"not one of shape {array.shape}."
        )
    if not (finite := np.isfinite(array)).all():
        raise InputError(f"{name} must return finite values, not {array[~finite][0]}.")
    return array
