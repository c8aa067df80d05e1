"""A user's own data: tables, folders of text files, and hub data sets.

`sources` finds the files. `tables` and `text` parse them, and hand their cells to the
one `Reader` in `rows`.
"""

import csv
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from fedlib.data.examples import Corpus
from fedlib.data.files.rows import LIMITS, OWN, Cells, Columns, Reader, as_text, check
from fedlib.data.files.sources import find_sources
from fedlib.data.files.tables import open_table
from fedlib.data.files.text import TextFile, read_plain
from fedlib.data.splits import SPLITTERS
from fedlib.errors import InputError, explained


def read_corpus(
    data: str,
    task: str,
    columns: str | None = None,
    languages: Sequence[str] = (),
    hold_out: str = "by-text",
) -> Corpus:
    """Read and split all of `data`."""
    reader = read_rows(data, task, columns, languages)
    corpus, lost, shortage = SPLITTERS[hold_out](reader.rows, data)
    if shortage:
        raise InputError(shortage)
    dropped = reader.dropped + Counter(lost.values()) + reader.unread
    return replace(corpus, dropped=dict(dropped))


def read_rows(
    data: str, task: str, columns: str | None = None, languages: Sequence[str] = ()
) -> Reader:
    """The rows of `data` in their order, not yet split.

    `languages` selects nothing. It gives the directions of aligned text files, the
    rare codes that a path may hold, and the regions to keep in a language's name.
    """
    return _read(Reader(Columns(task, columns), languages), data)


class NewRow(NamedTuple):
    """A row to predict: its values by role, such as text, and by column name."""

    roles: dict[str, str]
    cells: dict[str, str]


def read_unlabelled(data: str, task: str, columns: str | None) -> list[NewRow]:
    """Every row of `data`, in order, with all its columns. It needs only a text."""
    reader = _UnlabelledReader(_UnlabelledColumns(task, columns))
    _read(reader, data)
    return reader.found


def _read(reader: Reader, data: str) -> Reader:
    """Parse all the files of `data` into `reader`."""
    plain, tables = [], []
    with explained(f"{data} cannot be read"), ExitStack() as stack:
        before = csv.field_size_limit(LIMITS["characters in a field"])
        stack.callback(csv.field_size_limit, before)
        sources = find_sources(data, reader)
        if odd := [source.name for source in sources if not source.path.is_file()]:
            raise InputError(f"{odd[0]} is not an ordinary file.")
        check("bytes", sum(s.path.stat().st_size for s in sources), data)
        for source in sources:  # Count the rows of all, before reading any.
            with explained(f"{source.name} cannot be read"):
                file = open_table(source, reader)
            if isinstance(file, TextFile):
                plain.append(file)
            else:
                tables.append((source, file))
        for source, read in tables:
            with explained(f"{source.name} cannot be read"):
                read()
        read_plain(plain, {source.path.parent for source, _ in tables}, reader)
        reader.finish(data)
    return reader


class _UnlabelledColumns(Columns):
    fallback_language = "und"

    def __init__(self, task: str, columns: str | None) -> None:
        super().__init__(task, columns)
        self.task = "masked-lm"  # A plain file is then a text a line, with no label.

    def match(self, header: Sequence[object], where: str = "") -> dict[str, int]:
        found = super().match(header, where)
        for at, name in enumerate(header if where else ()):
            key = OWN + (str(at + 1) if self.positions else as_text(name))
            while key in found:
                key += "_"
            found[key] = at
        return found

    def missing(self, found: Collection[str], implied: Mapping[str, str]) -> list[str]:
        return [] if self.text in found else [self.text]


class _UnlabelledReader(Reader):
    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self.found: list[NewRow] = []

    def add(self, *table: Any) -> None:
        super().add(*table)
        while self.found and not self.found[-1].cells:  # Blank lines end many files.
            self.found.pop()

    def take(self, raw: Cells, cells: dict[str, str], place: str, number: int) -> None:
        own = {
            key[1:]: str(cell) if isinstance(cell, str | list | dict) else as_text(cell)
            for key, cell in (raw or {}).items()
            if key[0] == OWN
        }
        is_plain = raw and not own
        self.found.append(NewRow(cells, {"text": cells["text"]} if is_plain else own))

    def finish(self, data: str) -> None:
        if not self.found:
            raise InputError(f"{data} has no rows.")
        for cause, count in (self.dropped + self.unread).items():
            warnings.warn(f"Left out of {data}, {cause}: {count:,}.", stacklevel=1)
