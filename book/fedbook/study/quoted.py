"""Tables 1 to 5 of Weller et al. (2022), with numbers and asterisks as printed.

They are in book/results/quoted.json. Table 1 repeats the means of Tables 4 and 5, so
each is stored once. Rows are in the order of `rows_of`, and end with the average.
"""

from fedbook import recorded
from fedlib.errors import InputError
from fedlib.experiment import Experiment
from fedlib.paper import AVERAGE, STARTS, Cell, Table, rows_of

_TASKS = {2: "translation", 3: "classification"} | dict.fromkeys((1, 4, 5), "masked-lm")
_CORPUS = {4: "europarl", 5: "un"}
_NOTES = {
    1: "Means over 5 mask seeds. * Within two deviations of the best, as printed.",
    2: "* Not separable from the best by a paired bootstrap, as printed.",
    3: "± Over 3 training seeds. * Within two deviations of the best, as printed.",
    4: "± Over 5 mask seeds.",
    5: "± Over 5 mask seeds.",
}


def quoted(number: int) -> dict[str, Table]:
    """One of the paper's tables, as a `Table` for each of its corpora.

    Bold is not quoted: it marks the best of the printed numbers.
    """
    if number not in _TASKS:
        raise InputError(f"The paper has Tables 1 to 5, and no Table {number!r}.")
    task = _TASKS[number]
    blocks = recorded("quoted")[task]
    starts = ("pretrained",) if task == "translation" else STARTS
    tables = {}
    for corpus in [_CORPUS[number]] if number in _CORPUS else blocks:
        languages = Experiment(profile="paper", task=task, data=corpus).languages
        columns = (*(languages or ()), AVERAGE)
        lines = zip(rows_of(task, starts), blocks[corpus], strict=True)
        rows = {
            row: dict(zip(columns, _cells(line, number), strict=True))
            for row, line in lines
        }
        tables[corpus] = _in_bold(Table(task, corpus, columns, rows, _NOTES[number]))
    return tables


def _cells(line: str, number: int) -> list[Cell]:
    cells = []
    for word in line.split():
        score, _, deviation = word.lstrip("*").partition("±")
        spread = float(deviation) if deviation and number != 1 else None
        asterisk = word.startswith("*") and number <= 3
        cells.append(Cell(float(score), spread, asterisk=asterisk))
    return cells


def _in_bold(table: Table) -> Table:
    """Mark the best scores, and keep the asterisks as printed."""
    return table.marked(lambda row, _, column: table.rows[row][column].asterisk)
