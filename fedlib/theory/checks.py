"""Check the arguments of the theory's functions, keeping exact numbers exact."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from fractions import Fraction
from numbers import Integral, Rational, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedlib.errors import InputError

Number = Fraction | float

# Room for rounding in a sum of floats. Fractions get none.
_SUM_TOLERANCE = 1e-9
# A product of three such counts still fits in a float.
_MAX_COUNT = 10**100


def positive_integer(name: str, value: Any) -> int:
    """`value` as a Python int from 1 to 1e100."""
    if isinstance(value, Integral) and abs(int(value)) > _MAX_COUNT:
        raise InputError(f"{name} must be a positive integer of at most 1e100.")
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be a positive integer, not {value!r}.")
    return int(value)


def finite_number(name: str, value: Any) -> Number:
    """`value` as a Python int, Fraction or float. NumPy's integers overflow."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    try:  # Even an exact number must fit in a float, since it may meet one later.
        is_finite = isinstance(value, Real) and math.isfinite(value)
    except OverflowError:
        raise InputError(f"{name} is too large for a float.") from None
    if not is_finite:
        raise InputError(f"{name} must be a finite number, not {reprlib.repr(value)}.")
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    return float(value)


def non_negative(name: str, value: Any) -> Number:
    """`value` as a finite number of at least 0."""
    if (number := finite_number(name, value)) < 0:
        raise InputError(f"{name} cannot be negative, but it is {number}.")
    return number


def positive_number(name: str, value: Any) -> float:
    """`value` as a finite float above 0."""
    number = float(finite_number(name, value))
    if isinstance(value, bool | np.bool_) or number <= 0:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return number


def real_array(name: str, values: ArrayLike) -> np.ndarray:
    """`values` as an array of floats whose squares are finite."""
    if not (abs(array := _floats(name, values)) <= 1e100).all():
        raise InputError(f"{name} must be finite, and at most 1e+100 in size.")
    return array


def non_negative_array(name: str, values: ArrayLike) -> np.ndarray:
    """`values` as an array of floats of at least 0. Infinity is allowed."""
    if not ((array := _floats(name, values)) >= 0).all():
        raise InputError(f"{name} must be non-negative, but one is {array.min()}.")
    return array


def _floats(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values)
        # Text and complex numbers would convert, and lose their meaning.
        return array.astype(float, casting="unsafe" if array.dtype == "O" else "safe")
    except (TypeError, ValueError, OverflowError):
        cause = "real numbers that fit in a float, in rows of one shape"
        raise InputError(f"{name} must be {cause}.") from None


def distribution(
    name: str, values: Iterable[Any], probabilities: Iterable[Any]
) -> list[tuple[Any, Number]]:
    """Pair each value with its probability, and drop those that never occur.

    The probabilities come back as Fractions, or all as floats if one was a float.
    """
    outcomes = ordered_list(name, values)
    chances = [
        finite_number("Each probability", chance)
        for chance in ordered_list("probabilities", probabilities)
    ]
    if len(chances) != len(outcomes):
        raise InputError(
            f"{name} and probabilities must have the same length, "
            f"not {len(outcomes)} and {len(chances)}."
        )
    if min(chances) < 0:
        raise InputError(
            f"A probability cannot be negative, but one is {min(chances)}."
        )
    exact = not any(isinstance(chance, float) for chance in chances)
    total = Fraction(sum(chances)) if exact else math.fsum(chances)
    slack = 0 if exact else _SUM_TOLERANCE
    if not 1 - slack <= total <= 1 + slack:
        raise InputError(f"probabilities must sum to 1, not {total}.")
    pairs = zip(outcomes, chances, strict=True)
    return [(outcome, chance / total) for outcome, chance in pairs if chance > 0]


def ordered_list(name: str, values: Iterable[Any]) -> list[Any]:
    """`values` as a list of at least one item."""
    # A set would be paired in an arbitrary order, and a dict by its keys.
    unordered = isinstance(values, set | frozenset | Mapping)
    if unordered or not np.iterable(values):
        kind = type(values).__name__
        raise InputError(f"{name} must be a list, tuple or array, not of type {kind}.")
    items = list(values)
    if not items:
        raise InputError(f"{name} must not be empty.")
    return items
