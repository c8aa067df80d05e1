"""A corpus's counts, without its text, and what they say about its classes."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from fedlib.data.examples import SPLITS, Corpus
from fedlib.errors import InputError


class DataSummary(BaseModel):
    """How many examples there are. It is all that a node tells of its data."""

    labels: list[str] = []
    # (split, language, class, examples); the class is "" in a task that has none.
    counts: list[tuple[str, str, str, int]] = []
    dropped: dict[str, int] = {}
    # Texts that occur with more than one label.
    conflicting_texts: int = 0

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        """Count a corpus."""
        counts = Counter(
            (split, row.language, row.label)
            for split in SPLITS
            for row in corpus.split(split)
        )
        labels_of = defaultdict(set)
        for row in corpus if corpus.labels else ():
            labels_of[row.language, *row.text.casefold().split()].add(row.label)
        return cls(
            labels=list(corpus.labels),
            counts=[(*key, count) for key, count in counts.items()],
            dropped=dict(corpus.dropped),
            conflicting_texts=sum(len(found) > 1 for found in labels_of.values()),
        )

    @classmethod
    def pooled(cls, parts: Collection["DataSummary"]) -> Self:
        """Add up several clients' summaries."""
        return cls(
            labels=sorted({label for part in parts for label in part.labels}),
            counts=[count for part in parts for count in part.counts],
            dropped=sum((Counter(part.dropped) for part in parts), Counter()),
            conflicting_texts=sum(part.conflicting_texts for part in parts),
        )

    def languages(self, split: str) -> Counter[str]:
        """A split's examples, by language."""
        return _added((code, n) for s, code, _, n in self.counts if s == split)

    def classes(self, split: str) -> Counter[str]:
        """A split's examples, by class."""
        return _added((k, n) for s, _, k, n in self.counts if s == split and k)

    def refuse_one_class(self, labels: Collection[str], training: bool) -> None:
        """A classifier needs two `labels`, and in `training`, examples of both."""
        found = self.classes("train") if training and self.counts else labels
        if len(found) == 1:
            raise InputError(
                f"Every training example has the class {min(found)!r}, and a "
                "classifier needs two or more. Check the label column. To score a "
                "model on one class, set rounds to 0 and labels to its classes."
            )

    def label_notes(self) -> list[str]:
        """Warnings of a single class, untrained classes and conflicting labels."""
        notes, trained = [], self.classes("train")
        if len(self.labels) == 1:
            notes.append(f"There is only one class, {self.labels[0]!r}.")
        for label in sorted(set(self.labels) - set(trained)):
            if splits := [split for split in SPLITS if label in self.classes(split)]:
                notes.append(
                    f"The class {label!r} occurs only in {' and '.join(splits)}, so "
                    "training cannot teach it."
                )
        if count := self.conflicting_texts:
            texts = "1 text has" if count == 1 else f"{count:,} texts have"
            notes.append(f"{texts} two or more different labels.")
        return notes


def majority_accuracy(
    groups: Iterable[DataSummary], languages: Collection[str]
) -> float:
    """The validation accuracy (%) if each group always gives its one best answer.

    As for a model, it is the plain mean over `languages`.
    """
    parts = list(groups)
    sizes, accuracy = DataSummary.pooled(parts).languages("validation"), 0.0
    for part in parts:
        shares: dict[str, float] = defaultdict(float)
        for split, language, label, count in part.counts:
            if split == "validation" and language in languages:
                shares[label] += 100 * count / sizes[language] / len(languages)
        accuracy += max(shares.values(), default=0.0)
    return accuracy


def state_folder() -> Path:
    """The user's state folder: $XDG_STATE_HOME, or else ~/.local/state."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")


def _added(pairs: Iterable[tuple[str, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for key, count in pairs:
        total[key] += count
    return total
