"""A table in the paper's shape, for a notebook and for a terminal."""

from html import escape

from IPython.display import display

from fedbook.study.quoted import quoted
from fedlib.paper import (
    MISSING,
    UNTRAINED,
    Cell,
    Row,
    Table,
    as_text,
    row_name,
    subject,
)


def show_paper_table(table: Table, caption: str) -> None:
    """Display a table. The caption says whether it is computed, recorded or quoted.

    The plain form has no marks, which another processor's last digits may move.
    """
    caption = f"{caption} {table.notes}"
    plain = f"{as_text(table, marks=False)}\n{caption}"
    display({"text/html": as_html(table, caption), "text/plain": plain}, raw=True)


def show_quoted(number: int, corpus: str | None = None) -> None:
    """Display one of the paper's tables, or its part on one corpus."""
    tables = quoted(number)
    for table in [tables[corpus]] if corpus else tables.values():
        source = f"Quoted from Weller et al., Table {number}"
        show_paper_table(table, f"{source}: {subject(table.task, table.corpus)}.")


def as_html(table: Table, caption: str) -> str:
    headings = "".join(f'<th scope="col">{escape(c)}</th>' for c in table.columns)
    lines = [
        '<table class="dataframe tex2jax_ignore mathjax_ignore"',
        'style="margin-bottom: 1.5em">',
        f"<caption>{escape(caption)}</caption>",
        f"<thead><tr><td></td>{headings}</tr></thead><tbody>",
    ]
    start = None
    for row, cells in table.rows.items():
        if row.init != start and table.section(row) != UNTRAINED:
            start = row.init
            span = f'colspan="{len(table.columns) + 1}" style="text-align: left"'
            heading = f"<em>{start.capitalize()} start</em>"
            lines.append(f"<tr><td {span}>{heading}</td></tr>")
        scores = "".join(f"<td>{_html(cells.get(c))}</td>" for c in table.columns)
        # With no heading above it, "No training" means the pretrained model.
        name = "Random weights" if row == Row("random", UNTRAINED) else row_name(row)
        lines.append(f'<tr><th scope="row">{escape(name)}</th>{scores}</tr>')
    return "\n".join([*lines, "</tbody></table>"])


def _html(cell: Cell | None) -> str:
    if cell is None:
        return MISSING
    text = f"{'*' * cell.asterisk}{cell.score:.1f}"
    if cell.bold:
        text = f"<strong>{text}</strong>"
    if cell.deviation is not None:
        text += f" <small>±{cell.deviation:.1f}</small>"
    return text
