"""The benchmark's text: NTREX's news sentences, or else the default corpus."""

import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.jobs import CLASSES, LANGUAGES, ROOT, Row
from fedlib.errors import InputError

_BESIDE = ROOT.parent / "shared/data/ntrex128"
_FILES = ("src.eng", "ref.spa", "ref.fra", "ref.deu", "ref.rus")


@dataclass(frozen=True)
class Sentences:
    """Each entry of `parallel` is one sentence in all five languages."""

    name: str
    parallel: list[dict[str, str]]

    def texts(self) -> list[str]:
        return [text for entry in self.parallel for text in entry.values()]

    def blocks(self, task: str, sizes: list[int]) -> list[list[Row]]:
        """French text, or English to French. Labels cost the same whatever they are."""
        rows = [
            {"source": entry["en"], "target": entry["fr"]}
            if task == "translation"
            else {"text": entry["fr"], "language": "fr", "label": str(index % CLASSES)}
            for index, entry in enumerate(self._first(sum(sizes)))
        ]
        return [[rows.pop() for _ in range(size)] for size in sizes]

    def table(self, train: int, held_out: int) -> list[Row]:
        """A masked-LM table with these many rows a language in each split."""
        splits = ["train"] * train + ["validation", "test"] * held_out
        return [
            {"text": text, "language": language, "split": split}
            for split, entry in zip(splits, self._first(len(splits)), strict=True)
            for language, text in entry.items()
        ]

    def clients(self, count: int, size: int, words: int | None = None) -> list[Row]:
        """A classifier's table. Only the first client has texts to score."""
        places = [(client, "train") for client in range(count) for _ in range(size)]
        places += [
            (0, split) for split in ("validation", "test") for _ in range(CLASSES)
        ]
        texts = self._enough(len(places), words)
        return [
            {"text": text, "language": "en", "label": str(index % CLASSES)}
            | {"client": f"client-{client:05}", "split": split}
            for index, (text, (client, split)) in enumerate(
                zip(texts, places, strict=True)
            )
        ]

    def _enough(self, count: int, words: int | None) -> list[str]:
        """Distinct texts of so many `words`. Shuffled words make up any shortfall."""
        sentences, rng = (
            [text.split()[:words] for text in self.texts()],
            random.Random(0),
        )
        found = {text.casefold(): text for text in map(" ".join, sentences)}
        while len(found) < count:
            chosen = rng.choice(sentences)
            text = " ".join(rng.sample(chosen, len(chosen)))
            found[text.casefold()] = text
        return list(found.values())[:count]

    def _first(self, count: int) -> list[dict[str, str]]:
        if count > len(self.parallel):
            raise InputError(
                f"These settings need {count} sentences a language, and {self.name} "
                f"has {len(self.parallel)}."
            )
        return self.parallel[:count]


def load_sentences(data: str | None) -> Sentences:
    """From an NTREX folder, or "plone"; with None, from the best that is here."""
    if data == "plone" or (data is None and not _BESIDE.is_dir()):
        name, parallel = "the default corpus", _default_corpus()
    else:
        name, parallel = "NTREX-128", _ntrex(Path(data or _BESIDE))
    # fedlib drops a repeated text, which would leave the sides with unequal work.
    seen, distinct = set[str](), []
    for entry in parallel:
        texts = {text.casefold() for text in entry.values() if len(text.split()) >= 3}
        if len(texts - seen) == len(LANGUAGES):
            distinct.append({code: " ".join(entry[code].split()) for code in LANGUAGES})
            seen |= texts
    random.Random(0).shuffle(distinct)
    return Sentences(name, distinct)


def _ntrex(folder: Path) -> list[dict[str, str]]:
    try:
        columns = [
            (folder / f"newstest2019-{name}.txt").read_text("utf-8-sig").split("\n")
            for name in _FILES
        ]
        lines = list(zip(*columns, strict=True))
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not an NTREX-128 folder: {error}.") from error
    return [dict(zip(LANGUAGES, texts, strict=True)) for texts in lines]


def _default_corpus() -> list[dict[str, str]]:
    from fedlib.data.corpora.plone import read_messages

    entries: dict[str, dict[str, str]] = defaultdict(dict)
    for row in read_messages():
        if row.language in LANGUAGES:
            entries[row.group].setdefault(row.language, row.text)
    return list(entries.values())
