"""The reference pages say what the package and the chapters do."""

import doctest
import pkgutil
import re
from pathlib import Path

import nbformat
import pytest

from fedlib import theory

REFERENCE = Path(__file__).parents[2] / "book/reference"
PAPER = (REFERENCE / "theory-paper.md").read_text(encoding="utf-8")
API = (REFERENCE / "theory-api.md").read_text(encoding="utf-8")
CHAPTERS = dict(re.findall(r"^\[(\d)\]: (\S+)$", PAPER, re.MULTILINE))
STATEMENTS = [
    *(f"Assumption {i}" for i in (1, 2)),
    *(f"Theorem {i}" for i in (1, 2, 3, "4 (i)", "4 (ii)", 5)),
    *(f"Corollary {i}" for i in (1, 2, 3, 4)),
    *(f"Figure {i}" for i in (1, 2)),
    "Gaussian example",
    "Section 4",
]


def cells(chapter):
    return nbformat.read(REFERENCE / CHAPTERS[chapter], as_version=4).cells


def test_every_function_on_the_papers_page_exists():
    names = set(re.findall(r"(?<!})`(\w+)`", PAPER))
    assert names and all(callable(getattr(theory, name)) for name in names)


def test_the_examples_in_docstrings_are_right():
    modules = pkgutil.iter_modules(theory.__path__, "fedlib.theory.")
    results = [doctest.testmod(pkgutil.resolve_name(m.name)) for m in modules]
    assert sum(r.attempted for r in results) and not any(r.failed for r in results)


@pytest.mark.parametrize("statement", STATEMENTS)
def test_each_statement_has_a_function_and_is_in_its_chapter(statement):
    (row,) = re.findall(rf"^\| {re.escape(statement)} \| .*", PAPER, re.M)
    assert re.search(r"(?<!})`\w+`", row)
    (chapter,) = re.findall(r"\[Chapter (\d)\]\[\1\]", row)
    text = "".join(cell.source for cell in cells(chapter))
    for label in re.findall(r"\{prf:ref\}`(.+?)`", row):
        assert f":label: {label}\n" in text


def test_the_quoted_results_are_in_the_chapters_outputs():
    number = r"\d+/\d\d+|\d+\.\d+"
    outputs = [cell.get("outputs") for c in CHAPTERS for cell in cells(c)]
    printed = "".join(
        output.get("text", "") + output.get("data", {}).get(kind, "") + " "
        for found in filter(None, outputs)
        for output in found
        for kind in ("text/plain", "text/markdown")
    )
    quoted = set(re.findall(number, PAPER))
    assert quoted and quoted <= set(re.findall(number, printed))


def test_the_api_page_names_every_export():
    assert set(theory.__all__) <= set(re.findall(r"`(\w+)`", API))


def test_the_api_pages_program_prints_what_the_page_shows(capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", API, re.DOTALL)), {})
    (shown,) = re.findall(r"```text\n(.*?)```", API, re.DOTALL)
    assert capsys.readouterr().out == shown
