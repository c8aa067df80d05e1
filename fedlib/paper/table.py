"""A table in the paper's shape, its rules for bold and asterisks, and its text."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from fedlib.errors import printable

AVERAGE = "Avg"
UNTRAINED = "untrained"
STARTS = ("random", "pretrained")
SETTINGS = ("centralized", "iid", "non-iid")
NO_SCORES = "A run with dp_noise reports no scores, so it has no place in a table."
MISSING = "missing"
_METRICS = {
    "masked-lm": "perplexity (lower is better)",
    "translation": "BLEU",
    "classification": "accuracy (%)",
}
_CORPORA = {
    "europarl": "Europarl",
    "un": "UN",
    "mtnt": "MTNT",
    "xglue-nc": "XGLUE NC",
    "ntrex": "NTREX",
    "plone": "Plone",
    "sib200": "SIB-200",
}
_NAMES = {"iid": "IID", "non-iid": "Non-IID", UNTRAINED: "No training"}


class Row(NamedTuple):
    """A table row's key: the initialisation, and the setting or UNTRAINED."""

    init: str
    setting: str


BASELINE = Row("pretrained", UNTRAINED)
# Whether a row cannot be told from the best row in a column.
IsClose = Callable[[Row, Row, str], bool]


@dataclass(frozen=True)
class Cell:
    """A score, its standard deviation, and its marks."""

    score: float
    deviation: float | None = None
    bold: bool = False
    asterisk: bool = False


@dataclass(frozen=True)
class Table:
    """One task on one corpus. A row with no cells is missing.

    `notes` say how to read the marks. They never depend on a score.
    """

    task: str
    corpus: str
    columns: tuple[str, ...]
    rows: dict[Row, dict[str, Cell]]
    notes: str = ""

    def score(self, init: str, setting: str, column: str = AVERAGE) -> float:
        return self.rows[Row(init, setting)][column].score

    def section(self, row: Row) -> str:
        """The section in which a row competes for bold: its init, or UNTRAINED.

        In translation, as in Table 2, the untrained baseline competes too.
        """
        apart = row.setting == UNTRAINED and self.task != "translation"
        return UNTRAINED if apart else row.init

    def within_two_deviations(self, row: Row, best: Row, column: str) -> bool:
        """Whether `row` is within two deviations of `best`, by `best`'s (Table 3)."""
        ours, theirs = self.rows[row][column], self.rows[best][column]
        if theirs.deviation is None:
            return False
        # Rounded, or 4.3 - 3.9 <= 2 * 0.2 would turn on the last binary digit.
        return round(abs(ours.score - theirs.score) - 2 * theirs.deviation, 9) <= 0

    def marked(self, is_close: IsClose | None = None) -> Self:
        """Bold for the best of a section's column, and asterisks for those close.

        Scores that print the same are equally best.
        """
        is_close = is_close or self.within_two_deviations
        rows = {row: dict(cells) for row, cells in self.rows.items()}
        for section in {self.section(row) for row in rows} - {UNTRAINED}:
            rivals = [row for row in rows if rows[row] and self.section(row) == section]
            if len(rivals) < 2:
                continue
            for column in self.columns:
                scores = {row: rows[row][column].score for row in rivals}
                best = max(rivals, key=lambda row: merit(self.task, scores[row]))
                for row, score in scores.items():
                    finite = math.isfinite(score)
                    bold = finite and f"{score:.1f}" == f"{scores[best]:.1f}"
                    close = finite and not bold and is_close(row, best, column)
                    cell = rows[row][column]
                    rows[row][column] = replace(cell, bold=bold, asterisk=close)
        return replace(self, rows=rows)


def merit(task: str, score: float) -> float:
    """A sort key: higher is better, even for perplexity, and NaN is worst."""
    if math.isnan(score):
        return -math.inf
    return -score if task == "masked-lm" else score


def row_of(config: Mapping[str, Any]) -> Row:
    """The row of a run with these parameters."""
    return Row(config["init"], config["setting"] if config["rounds"] else UNTRAINED)


def rows_of(task: str, starts: tuple[str, ...]) -> list[Row]:
    """The paper's rows, in its order. An untrained classifier is no baseline."""
    rows = [Row(init, setting) for init in starts for setting in SETTINGS]
    has_baseline = task != "classification" and "pretrained" in starts
    return [BASELINE, *rows] if has_baseline else rows


def subject(task: str, corpus: str) -> str:
    """What a table's numbers are, such as "BLEU on MTNT"."""
    return f"{_METRICS[task]} on {corpus_title(corpus)}"


def corpus_title(corpus: str) -> str:
    """A corpus's name as the paper prints it."""
    return _CORPORA.get(corpus, corpus)


def as_text(table: Table, marks: bool = True) -> str:
    """Aligned columns. Brackets stand for bold, which a log would lose."""
    grid = [["", *map(printable, table.columns)]]
    for row, cells in table.rows.items():
        name = f"{row.init.capitalize()}, {row_name(row)}"
        grid.append([name, *(_text(cells.get(c), marks) for c in table.columns)])
    first, *widths = (max(map(len, column)) for column in zip(*grid, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, words, widths)]).rstrip()
        for name, *words in grid
    )


def row_name(row: Row) -> str:
    """A row's setting as the paper prints it."""
    return _NAMES.get(row.setting, row.setting.capitalize())


def _text(cell: Cell | None, marks: bool) -> str:
    if cell is None:
        return MISSING + " " * marks
    text = f"{cell.score:.1f}"
    if cell.deviation is not None:
        text += f" ± {cell.deviation:.1f}"
    if not marks:
        return text
    return f"[{text}]" if cell.bold else f"{'*' * cell.asterisk}{text} "
