"""Expected risks on a finite problem, by summing over every possible sample.

The setting and the leave-one-out expansion are those of Barnes, Dytso and Poor,
Entropy 24(9):1178, 2022.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cache
from itertools import product
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from fedlib.errors import InputError
from fedlib.theory.checks import Number, distribution, finite_number, positive_integer

Vector = tuple[Number, ...]
Sample = tuple[Any, ...]
Learner = Callable[[Sample], Any]
Loss = Callable[[Any, Any], Any]

MAX_STEPS = 5_000_000


class Randomized:
    """What a randomized learner returns: its possible models and their chances.

    `Randomized([w, 1 - w], [0.75, 0.25])` flips the bit `w` one time in four.
    Each node makes its own draw, independently of the others.
    """

    def __init__(self, models: Iterable[Any], probabilities: Iterable[Any]) -> None:
        pairs = distribution("models", models, probabilities)
        self._outcomes: list[tuple[Any, Number]] = [
            (model, chance * inner_chance)
            for output, chance in pairs
            for model, inner_chance in outcomes_of(output)
        ]

    def __repr__(self) -> str:
        models, chances = map(list, zip(*self._outcomes, strict=True))
        return f"Randomized({models}, {chances})"


class Risks(NamedTuple):
    """A learned model's expected loss on a fresh point and on its training data."""

    population: Number
    training: Number

    @property
    def gap(self) -> Number:
        """The expected generalization gap."""
        return self.population - self.training


def exact_gap(
    points: Iterable[Any],
    probabilities: Iterable[Any],
    learner: Learner,
    loss: Loss,
    n: int,
    nodes: int = 1,
) -> Number:
    """The expected generalization gap of the plain average of `nodes` models.

    Each node draws `n` independent `points` with these `probabilities`, and learns
    `learner(sample)` from the tuple of its draws. The average is scored by
    `loss(w, z)`, and its training loss is taken over the data of all the nodes.

    A learner draws no random numbers itself: it returns a model or a `Randomized`.
    With one node a model may be anything. With more it is a number, or a tuple,
    list or array of numbers, and `loss` receives the average in the same form.

    The result is a Fraction if no probability, model or loss is a float. Integer
    models are averaged as Fractions, or as floats if `probabilities` are floats.
    NumPy's `exp`, `log` and `sqrt` refuse Fractions; those of `math` accept them.

    Raises `InputError` on a bad argument, on a loss that is not finite, and if
    the samples, or the averages of their models, need more than 5,000,000 steps.
    A step is one point given to the learner, one loss, or one sum of two models, so
    two points allow `n` up to 17. `probabilities` must sum to 1: exactly if they
    are Fractions, and within 1e-9 if one is a float.

    >>> coin = [0, 1], [Fraction(1, 2), Fraction(1, 2)]
    >>> exact_gap(*coin, max, lambda w, z: (w - z) ** 2, n=2, nodes=3)
    Fraction(1, 12)
    """
    return exact_risks(points, probabilities, learner, loss, n, nodes).gap


def exact_risks(
    points: Iterable[Any],
    probabilities: Iterable[Any],
    learner: Learner,
    loss: Loss,
    n: int,
    nodes: int = 1,
) -> Risks:
    """The two terms of `exact_gap`: `.population` minus `.training` is `.gap`."""
    nodes = positive_integer("nodes", nodes)
    problem = Problem(points, probabilities, learner, loss, n)
    return _one_node(problem) if nodes == 1 else _many_nodes(problem, nodes)


def leave_one_out_gap(
    points: Iterable[Any],
    probabilities: Iterable[Any],
    learner: Learner,
    loss: Loss,
    n: int,
) -> Number:
    """The expected generalization gap, computed by the leave-one-out expansion."""
    problem = Problem(points, probabilities, learner, loss, n)
    total: Number = 0
    for sample, fresh, chance in problem.samples_with_fresh_point():
        unseen = problem.loss_after_training(sample, fresh)
        for i in range(n):
            swapped = (*sample[:i], fresh, *sample[i + 1 :])
            seen = problem.loss_after_training(swapped, fresh)
            total += chance * (unseen - seen)
    return total / problem.n


class Problem:
    """Checked arguments, and the loops over samples that stay within the limit."""

    def __init__(
        self,
        points: Iterable[Any],
        probabilities: Iterable[Any],
        learner: Learner,
        loss: Loss,
        n: int,
    ) -> None:
        self.n = positive_integer("n", n)
        pairs = distribution("points", points, probabilities)
        self.points, self.chances = zip(*pairs, strict=True)
        for name, function in {"learner": learner, "loss": loss}.items():
            if not callable(function):
                raise InputError(f"{name} must be a function, not {function!r}.")
        self._learner, self._loss = learner, loss
        self._runs_per_sample = 1

    def samples(self) -> Iterator[tuple[tuple[int, ...], Sample, Number]]:
        """Every ordered sample: its points' indices, its points and its chance."""
        self._refuse_too_many_samples(models=1)
        for indices in product(range(len(self.points)), repeat=self.n):
            sample = tuple(self.points[index] for index in indices)
            counts = Counter(indices).items()
            yield indices, sample, math.prod(self.chances[i] ** c for i, c in counts)

    def samples_with_fresh_point(self) -> Iterator[tuple[Sample, Any, Number]]:
        """Every sample with every further point, for a caller that retrains n times."""
        self._runs_per_sample = len(self.points) * (self.n + 1)
        for _, sample, chance in self.samples():
            for fresh, fresh_chance in zip(self.points, self.chances, strict=True):
                yield sample, fresh, chance * fresh_chance

    def train(self, sample: Sample) -> list[tuple[Any, Number]]:
        """The models that the learner may return, each with its chance."""
        outcomes = outcomes_of(self._learner(sample))
        if len(outcomes) > 1:
            self._refuse_too_many_samples(models=len(outcomes))
        return outcomes

    def loss(self, model: Any, point: Any) -> Number:
        value = self._loss(model, point)
        try:
            return finite_number("The loss", value)
        except InputError as error:
            raise InputError(f"{error} It had w={model!r}, z={point!r}.") from None

    def loss_after_training(self, sample: Sample, point: Any) -> Number:
        """The loss at `point`, averaged over the learner's own randomness."""
        return sum(chance * self.loss(w, point) for w, chance in self.train(sample))

    def _refuse_too_many_samples(self, models: int) -> None:
        size, n = len(self.points), self.n
        steps_each = self._runs_per_sample * (n + models * size)
        # The cap spares an absurd n a power with millions of digits.
        if size ** min(n, MAX_STEPS.bit_length()) * steps_each > MAX_STEPS:
            raise InputError(
                f"The enumeration is too large: {size}^{n} samples of {steps_each:,} "
                f"steps each, and the limit is {MAX_STEPS:,} steps. "
                "Use a smaller n or fewer points."
            )


def local_models(problem: Problem) -> tuple[dict[Vector, list[Number]], Any, bool]:
    """One node's distinct models, one of them in its own form, and if they are floats.

    The entry [w][j] is E[1{W = w} * the number of times that point j was drawn].
    """
    visits: dict[Vector, list[Number]] = defaultdict(lambda: [0] * len(problem.points))
    kinds: set[type] = set()
    for indices, sample, chance in problem.samples():
        for model, model_chance in problem.train(sample):
            vector = flattened(model)
            kinds.update(map(type, vector))
            row = visits[vector]
            for index, count in Counter(indices).items():
                row[index] += chance * model_chance * count
    refuse_mixed_shapes(visits)
    inexact = isinstance(problem.chances[0], float)
    return visits, model, float in kinds or (inexact and Fraction not in kinds)


def refuse_mixed_shapes(models: Iterable[Vector]) -> None:
    """Models can be averaged only if they are equally long."""
    if len(sizes := sorted(set(map(len, models)))) > 1:
        raise InputError(
            f"Models of {sizes[0]} and {sizes[-1]} numbers cannot be averaged. "
            "All must have the same shape."
        )


def refuse_long(steps: int, what: str) -> None:
    """Stop before an enumeration that would pass MAX_STEPS."""
    if steps > MAX_STEPS:
        raise InputError(
            f"The enumeration is too large: {what} takes at least {steps:,} steps, and "
            f"the limit is {MAX_STEPS:,} steps. Use fewer nodes or a smaller n."
        )


def law_of_others(
    local: dict[Vector, Number], nodes: int, points: int
) -> dict[Vector, Number]:
    """The law of the sum of `nodes - 1` independent models, equal sums merged."""
    models, spent = len(local), 0
    law: dict[Vector, Number] = {(0,) * len(next(iter(local))): 1}
    for left in reversed(range(nodes - 1)):
        spent += len(law) * models
        merged: dict[Vector, Number] = defaultdict(int)
        for total, chance in law.items():
            for model, model_chance in local.items():
                merged[tuple(map(add, total, model))] += chance * model_chance
            # Merging hides the true cost, but each node still to come adds at
            # least models - 1 sums. That bound refuses long before the limit.
            to_add = left * len(merged) + math.comb(left, 2) * (models - 1)
            to_score = points * (len(merged) + left * (models - 1))
            refuse_long(spent + models * (to_add + to_score), "averaging the nodes")
        law = merged
    return law


def dot(weights: Iterable[Number], values: Iterable[Number]) -> Number:
    """An inner product that keeps Fractions exact."""
    return sum(map(mul, weights, values))


def outcomes_of(output: Any) -> list[tuple[Any, Number]]:
    """The models that a learner's output stands for, each with its chance."""
    return output._outcomes if isinstance(output, Randomized) else [(output, 1)]


def flattened(model: Any) -> Vector:
    """A model's numbers in one tuple, which can be added and used as a key."""
    if isinstance(model, np.ndarray):
        model = model.tolist()
    if isinstance(model, tuple | list):
        return tuple(x for part in model for x in flattened(part))
    return (finite_number("To be averaged, each entry of a model", model),)


def shaped_like(example: Any, numbers: Iterator[Number]) -> Any:
    """Undo `flattened`."""
    if isinstance(example, np.ndarray):
        return np.array(shaped_like(example.tolist(), numbers))
    if isinstance(example, tuple | list):
        # A named tuple is built by its `_make`.
        build = getattr(example, "_make", type(example))
        return build([shaped_like(part, numbers) for part in example])
    return next(numbers)


def _one_node(problem: Problem) -> Risks:
    """One node's risks, by direct enumeration. A model may be of any type."""
    population: Number = 0
    training: Number = 0
    for indices, sample, chance in problem.samples():
        for model, model_chance in problem.train(sample):
            losses = [problem.loss(model, point) for point in problem.points]
            population += chance * model_chance * dot(problem.chances, losses)
            training += chance * model_chance * sum(losses[i] for i in indices)
    return Risks(population, training / problem.n)


def _many_nodes(problem: Problem, nodes: int) -> Risks:
    """The risks of the nodes' average. By symmetry, only the first's data is scored.

    The others matter through the sum of their models, which is independent of it.
    """
    visits, example, as_float = local_models(problem)
    local = {model: sum(row) / problem.n for model, row in visits.items()}

    @cache
    def losses_at(total: Vector) -> tuple[list[Number], Number]:
        average = (Fraction(x) / nodes for x in total)
        model = shaped_like(example, map(float, average) if as_float else average)
        losses = [problem.loss(model, point) for point in problem.points]
        return losses, dot(problem.chances, losses)

    population: Number = 0
    training: Number = 0
    for others, chance in law_of_others(local, nodes, len(problem.points)).items():
        for own, row in visits.items():
            losses, risk = losses_at(tuple(map(add, own, others)))
            population += chance * local[own] * risk
            training += chance * dot(row, losses)
    return Risks(population, training / problem.n)
