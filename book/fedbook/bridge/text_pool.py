"""A corpus as a population: a finite pool, from which clients draw with replacement."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedlib.data import Corpus, Example, one_language_each
from fedlib.errors import InputError, suggest

DEALS = ("IID", "Language")


@dataclass(frozen=True, repr=False)
class TextPool:
    """A list of examples, and distributions over it.

    `by_language` has a row for each language that takes part. No client draws from
    `held_out`, which is test text in those languages, or from `absent`, which is
    test text in another.
    """

    examples: tuple[Example, ...]
    labels: tuple[str, ...]
    by_language: np.ndarray
    held_out: np.ndarray
    absent: np.ndarray

    @property
    def mixture(self) -> np.ndarray:
        """An IID client's distribution, in which the languages count equally."""
        return self.by_language.mean(axis=0)

    @property
    def one_hot(self) -> np.ndarray:
        """The labels, as [examples, classes]."""
        labels = np.array([example.label for example in self.examples])
        return (labels[:, None] == np.array(self.labels)).astype(float)

    def sources(self, deal: str) -> np.ndarray:
        """The distributions from which a client picks one, a row each."""
        if deal not in DEALS:
            raise InputError(f"Unknown deal {deal!r}. {suggest(deal, DEALS)}")
        return self.by_language if deal == "Language" else self.mixture[None]


def text_pool(corpus: Corpus, absent: str, seed: int) -> TextPool:
    """The training split, each sentence in one language, and none in `absent`."""
    present = [code for code in corpus.languages if code != absent]
    if absent not in corpus.languages or len(present) < 2:
        raise InputError(
            f"The corpus needs the absent language, {absent!r}, and two others. "
            f"It has {', '.join(corpus.languages)}."
        )
    population = one_language_each(_in(present, corpus.train), seed)
    inside, outside = _in(present, corpus.test), _in([absent], corpus.test)
    # Where there are translations, the two test sets differ only in language.
    if both := {e.group for e in inside} & {e.group for e in outside}:
        inside = [e for e in inside if e.group in both]
        outside = [e for e in outside if e.group in both]
    parts = population, *(one_language_each(side, seed) for side in (inside, outside))
    examples = tuple(example for part in parts for example in part)
    place = np.repeat(range(3), [len(part) for part in parts])
    languages = np.array([example.language for example in examples])
    by_language = [
        _uniform((place == 0) & (languages == code), f"training text in {code!r}")
        for code in present
    ]
    return TextPool(
        examples,
        corpus.labels,
        np.array(by_language),
        _uniform(place == 1, "test text in the languages that take part"),
        _uniform(place == 2, f"test text in {absent!r}"),
    )


def _in(languages: Sequence[str], examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if example.language in languages]


def _uniform(chosen: np.ndarray, what: str) -> np.ndarray:
    if not chosen.any():
        raise InputError(f"With each sentence in one language, there is no {what}.")
    return chosen / chosen.sum()
