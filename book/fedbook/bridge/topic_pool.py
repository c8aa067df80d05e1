"""Labelled sentences as a finite population, so that every risk is an exact mean."""

from dataclasses import dataclass

import numpy as np

from fedbook.bridge.embedding import embed
from fedbook.bridge.messages import unit
from fedlib.data import Corpus, one_language_each
from fedlib.errors import InputError

FEATURES = 40
# A code's basis has (classes * FEATURES)^2 entries.
MOST_CLASSES = 100


@dataclass(frozen=True)
class Pool:
    """Sentences in rows. Client k draws from `homes[k % len(homes)]`."""

    features: np.ndarray
    labels: np.ndarray
    classes: int
    homes: tuple[np.ndarray, ...]  # The rows of each language.
    unseen: np.ndarray  # Rows that no client can draw.
    names: np.ndarray | None = None  # The features of the classes' names.

    def draw(self, clients: int, n: int, rng: np.random.Generator) -> np.ndarray:
        """Each client's rows, drawn with replacement."""
        samples, step = np.empty((clients, n), int), len(self.homes)
        for first, home in enumerate(self.homes):
            samples[first::step] = rng.choice(home, samples[first::step].shape)
        return samples

    def shares(self, clients: int) -> np.ndarray:
        """Each client's distribution over the rows."""
        chances = np.zeros((len(self.homes), len(self.labels)))
        for row, home in zip(chances, self.homes, strict=True):
            row[home] = 1 / len(home)
        return chances[np.arange(clients) % len(self.homes)]

    def majority(self) -> float:
        """The best accuracy of one constant answer, with the languages equal."""
        weights = self.shares(len(self.homes)).mean(axis=0)
        return float(np.bincount(self.labels, weights).max())


def build_pool(corpus: Corpus, model: str, seed: int) -> Pool:
    """Training sentences are the population, and test sentences are unseen.

    The projection is fitted to the validation sentences, without their labels.
    """
    if len(corpus.labels) > MOST_CLASSES:
        raise InputError(
            f"The corpus has {len(corpus.labels)} labels, but the votes take at most "
            f"{MOST_CLASSES}. Merge or drop the rarest."
        )
    public, held, unseen = (
        one_language_each(split, seed)
        for split in (corpus.validation, corpus.train, corpus.test)
    )
    if len(public) < 2:
        raise InputError("The projection needs at least two validation sentences.")
    rows = [*held, *unseen]
    texts = [e.text for e in [*public, *rows]]
    vectors = unit(np.vstack([embed(texts, model), embed(corpus.labels, model)]))
    features = _project(vectors[len(public) :], vectors[: len(public)])
    languages = np.array([e.language for e in held])
    return Pool(
        features=features[: len(rows)],
        labels=np.array([corpus.labels.index(e.label) for e in rows]),
        classes=len(corpus.labels),
        homes=tuple(np.flatnonzero(languages == name) for name in np.unique(languages)),
        unseen=np.arange(len(held), len(rows)),
        names=features[len(rows) :],
    )


def _project(vectors: np.ndarray, public: np.ndarray) -> np.ndarray:
    """Unit vectors in the leading principal directions of `public`."""
    centre = public.mean(axis=0)
    directions = np.linalg.svd(public - centre, full_matrices=False).Vh
    directions = directions[: min(FEATURES, len(public) - 1)]
    # Libraries disagree on a singular vector's sign.
    directions *= np.sign(directions.sum(axis=1, keepdims=True))
    return unit((vectors - centre) @ directions.T)
