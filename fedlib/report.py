"""Parameters, figures and tables for notebooks. Importing this loads no PyTorch.

Every output reads the same in the book and in JupyterLab.
"""

import ast
import base64
import html
import inspect
import io
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
from IPython.display import Markdown, display
from matplotlib.figure import Figure
from pydantic import ConfigDict, create_model

from fedlib.errors import InputError
from fedlib.experiment import Experiment
from fedlib.experiment.validation import refuse_unknown, validating

__all__ = [
    "PALETTE",
    "check_parameters",
    "experiment_from",
    "figure",
    "say",
    "show",
    "show_source",
    "show_table",
]

# Okabe and Ito's colours, which stay apart under colour blindness.
PALETTE = (
    "#0072B2",  # blue
    "#D55E00",  # vermilion
    "#009E73",  # green
    "#CC79A7",  # purple
    "#E69F00",  # orange
    "#56B4E9",  # sky blue
    "#555555",  # grey
)
_SCREEN_DPI = 100
_SHARPNESS = 1.5
# papermill's cell begins with exactly this line; a chapter's own adds a remark.
_HEADER = "# Parameters"


def check_parameters(namespace: dict[str, Any], /, **types: Any) -> None:
    """Check a notebook's `globals()` against a pydantic type for each parameter.

    Values are converted in place, so YAML's string "1e-4" becomes a number.
    """
    _check(namespace, types)


def experiment_from(namespace: dict[str, Any], /, **others: Any) -> Experiment:
    """The Experiment that a notebook's parameters describe.

    `others` gives the types of the notebook's own parameters, if it has any.
    """
    _check(namespace, others, *Experiment.model_fields)
    return Experiment(**{name: namespace.get(name) for name in Experiment.model_fields})


def passed_names(namespace: dict[str, Any]) -> list[str]:
    """The parameters that papermill has set in a notebook's `globals()`."""
    cells = namespace.get("In", [])
    return _assigned_names(cell for cell in cells if cell.startswith(f"{_HEADER}\n"))


def _check(namespace: dict[str, Any], types: dict[str, Any], *known: str) -> None:
    # papermill only warns about a name it does not know, and then runs the defaults.
    refuse_unknown(_assigned_names(namespace.get("In", [])), [*known, *types])
    if unset := next((name for name in types if name not in namespace), None):
        raise InputError(f"Parameter {unset!r} is not set. Run the parameters cell.")
    values = {name: namespace[name] for name in types}
    fields: dict[str, Any] = {name: (kind, ...) for name, kind in types.items()}
    config = ConfigDict(allow_inf_nan=False)
    schema = create_model("Parameters", __config__=config, **fields)
    with validating(values, schema):
        namespace.update(schema(**values))


def _assigned_names(history: Iterable[str]) -> list[str]:
    """The names set by the latest run of the parameters cell, and by papermill."""
    names: list[str] = []
    for cell in history:
        if not cell.startswith(_HEADER):
            continue
        if cell.splitlines()[0] != _HEADER:
            names.clear()
        try:
            nodes = ast.walk(ast.parse(cell))
        except SyntaxError:  # That cell failed, and has said so itself.
            continue
        names += [
            node.id
            for node in nodes
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        ]
    return names


def say(markdown: str) -> None:
    """Display a sentence whose numbers a cell has just computed."""
    display(Markdown(markdown))


def show_source(function: Callable[..., Any]) -> None:
    """Display the live source of a function or class."""
    say(f"````python\n{textwrap.dedent(inspect.getsource(function))}````")


def show_table(
    table: pd.DataFrame, caption: str, digits: int = 1, *, index: bool = True
) -> None:
    """Display a table. The caption says whether it is computed, recorded or quoted.

    Cells are escaped, so that a reader's text stays text.
    """
    options = {"float_format": f"{{:z.{digits}f}}".format, "index": index}
    page = table.to_html(border=0, classes="tex2jax_ignore mathjax_ignore", **options)
    page = page.replace(">", f">\n<caption>{html.escape(caption)}</caption>", 1)
    text = f"{table.to_string(**options)}\n{caption}"
    display({"text/html": page, "text/plain": text}, raw=True)


def figure(
    rows: int = 1, columns: int = 1, height: float = 3.4, **options: Any
) -> tuple[Figure, Any]:
    """A page-wide figure and its axes; `options` go to `Figure.subplots`."""
    fig = Figure(figsize=(7.2, height), layout="constrained")
    axes = fig.subplots(rows, columns, **options)
    for ax in fig.axes:
        ax.set_prop_cycle(color=PALETTE)
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_axisbelow(True)
        ax.grid(color="0.92")
    return fig, axes


def show(fig: Figure, alt: str) -> None:
    """Display a figure, with `alt` for readers who cannot see it."""
    display(
        {"image/png": base64.b64encode(png_of(fig)).decode(), "text/plain": alt},
        metadata={"image/png": {"alt": alt, "width": screen_width(fig)}},
        raw=True,
    )


def png_of(fig: Figure) -> bytes:
    """A figure as a PNG file, sharp at its `screen_width`."""
    png = io.BytesIO()
    fig.savefig(png, format="png", dpi=_SCREEN_DPI * _SHARPNESS)
    return png.getvalue()


def screen_width(fig: Figure) -> int:
    """A figure's width on the page, in pixels."""
    return round(fig.get_figwidth() * _SCREEN_DPI)
