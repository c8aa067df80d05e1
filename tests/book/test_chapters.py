"""What every stored chapter must have, and what must stay in step with the code."""

import ast
import re
import tomllib
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fedbook.site.cells import configured_repository, tidy
from fedbook.site.options import with_options
from fedlib import Experiment
from fedlib.cli.main import cli

ROOT = Path(__file__).parents[2]
CHAPTERS = sorted(ROOT.glob("book/*/[0-9]*.ipynb"), key=lambda path: path.name)
NOTEBOOKS = sorted(ROOT.glob("book/*/*.ipynb"))  # With the unnumbered ones.
INTERLUDE = sorted(ROOT.glob("book/theory/[a-z]*.ipynb"))


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def prose_cells(path):
    cells = nbformat.read(path, 4).cells
    return [cell.source for cell in cells if cell.cell_type == "markdown"]


def labels_of(path):
    return set(re.findall(r"^:label: (\S+)$", "\n".join(prose_cells(path)), re.M))


def parameters_of(path):
    body = ast.parse(code_cells(path)[0].source).body
    return {line.targets[0].id: ast.literal_eval(line.value) for line in body}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_chapter_checks_its_parameters_and_asserts_its_claims(path):
    cells = code_cells(path)
    assert "parameters" in cells[0].metadata.tags and parameters_of(path)
    assert cells[0].source.startswith("# Parameters: ")
    assert re.search(r"(check_parameters|experiment_from)\(\s*globals", cells[2].source)
    assert any("assert " in cell.source for cell in cells)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_stored_outputs_are_fit_to_publish(path):
    for cell in code_cells(path):
        assert not any(output.get("name") == "stderr" for output in cell.outputs)
        figures = [o for o in cell.outputs if "image/png" in o.get("data", {})]
        alts = [figure.data["text/plain"] for figure in figures]
        assert alts == ([cell.metadata.mystnb.image.alt] if figures else [])
        tags = cell.metadata.get("tags", [])
        assert "skip-execution" not in tags  # `make book` would keep its old output.
        if re.search(r"^slider\(", cell.source, re.MULTILINE):
            assert any(tag.startswith("tolerance-") for tag in tags)
            assert len(cell.outputs[-1].data["text/html"]) < 250_000
        if "corpus-text" in tags:
            assert "stores none" in cell.outputs[0].data["text/markdown"]


@pytest.mark.parametrize("path", [*CHAPTERS, *INTERLUDE], ids=lambda path: path.stem)
def test_a_chapter_opens_with_its_run_time(path):
    time = r"(30 seconds|a minute|\w+ minutes)"
    opening = " ".join(prose_cells(path)[0].split())
    assert re.search(rf"\*This chapter runs in under {time} on two cores\b", opening)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_solutions_folded_code_says_what_it_is(path):
    for before, cell in pairwise(nbformat.read(path, 4).cells):
        folded = "hide-cell" in cell.metadata.get("tags", [])
        if folded and "{solution}" in before.source:
            assert "solution" in cell.metadata.mystnb.code_prompt_show


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_references_read_in_jupyterlab(path):
    """It resolves a label only within one notebook, but follows links between them."""
    prose = "\n".join(prose_cells(path))
    cited = set(re.findall(r"\{prf:ref\}`(?:[^`]*<)?([^`>]+)>?`", prose))
    assert cited <= labels_of(path)
    result = r"(?:thm|lem|cor|prop|def|asm|alg)-[\w-]+"
    for page, label in re.findall(rf"\]\((\S+\.ipynb)#({result})\)", prose):
        assert label in labels_of(path.parent / page)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_can_install_fedlib_and_folds_in_jupyterlab(path):
    tidied = nbformat.read(path, 4)
    tidy(tidied, configured_repository())
    assert tidied == nbformat.read(path, 4), "Run `python -m fedbook.site.cells` on it."


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_open_cells_are_short_and_hold_no_plumbing(path):
    for cell in code_cells(path):
        if {"hide-input", "hide-cell"}.isdisjoint(cell.metadata.get("tags", [])):
            assert len(cell.source.splitlines()) <= 30
            assert not re.search(r"\b(say|show|slider|show_source)\(", cell.source)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_an_open_listing_is_as_short_as_an_open_cell(path):
    for cell in code_cells(path):
        if "hide-cell" not in cell.metadata.get("tags", []):
            shown = (o.get("data", {}).get("text/markdown", "") for o in cell.outputs)
            for listing in re.findall(r"````python\n(.*?)````", "".join(shown), re.S):
                assert len(listing.splitlines()) <= 30, listing


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_figure_and_table_outside_a_solution_has_its_caption(path):
    for cell, after in pairwise(nbformat.read(path, 4).cells):
        if {"hide-cell", "corpus-text"}.intersection(cell.metadata.get("tags", [])):
            continue
        shown = []
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            page = data.get("text/html", "")
            if "image/png" in data or 'class="slider' in page:
                shown.append("Figure")
            elif page.startswith("<table"):
                shown.append("Table")
        prose = re.sub(r"\|\n\n\*\*Table", "", after.source)  # The next test's.
        captions = re.findall(r"^\*\*(Figure|Table)\.\*\* ", prose, re.M)
        assert captions == shown, cell.source


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_markdown_table_has_its_caption(path):
    for prose in prose_cells(path):
        for block, after in pairwise([*prose.split("\n\n"), ""]):
            if re.search(r"^[ :|-]*\|[ :]*---", block, re.M):
                assert after.startswith("**Table.** "), block


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_citation_is_a_link_that_gives_its_entrys_year(path):
    prose = "\n".join(prose_cells(path))
    entries = (ROOT / "book/references.bib").read_text()
    years = dict(re.findall(r"@\w+\{(\w+),.*?year *= \{(\d+)", entries, re.DOTALL))
    cited = re.findall(r"\[([^]]*)\]\(\S*bibliography\.md#(\w+)\)", prose)
    assert cited and "{cite" not in prose
    assert cited == [(years[key], key) for _, key in cited]


@pytest.mark.parametrize("path", CHAPTERS[9:], ids=lambda path: path.stem)
def test_a_chapter_of_practice_ends_with_a_command_for_the_readers_data(path):
    sections = "\n".join(prose_cells(path)).split("\n## ")
    assert sections[-3].startswith("On your own data") and "```bash" in sections[-3]


@pytest.mark.parametrize(
    ("reader", "pages"),
    [
        ("Student", "0.|1[0128]|many"),
        ("Researcher", "1[0-5]|lag"),
        ("Engineer", "1[679]|20|one"),
    ],
)
def test_the_landing_page_gives_each_paths_length(reader, pages):
    card = rf"{reader}\n\*(\d+) chapters, (\d+),000 words"
    [(count, thousands)] = re.findall(card, (ROOT / "book/intro.md").read_text())
    path = [page for page in NOTEBOOKS if re.match(pages, page.name)]
    words = sum(len(cell.split()) for page in path for cell in prose_cells(page))
    assert int(count) == len(path) and abs(words / 1000 - int(thousands)) < 1


def test_no_page_or_record_names_a_folder_outside_the_repository():
    files = [*NOTEBOOKS, *ROOT.glob("book/results/**/*.json")]
    assert [path.name for path in files if "../shared" in path.read_text()] == []


def test_the_site_numbers_chapters_as_their_files_do():
    parts = yaml.safe_load((ROOT / "_toc.yml").read_text())["parts"]
    listed = [c["file"] for p in parts if p.get("numbered") for c in p["chapters"]]
    assert [ROOT / f"{name}.ipynb" for name in listed] == CHAPTERS
    assert [int(path.name[:2]) for path in CHAPTERS] == list(range(1, len(listed) + 1))


def test_the_classification_chapter_has_the_experiments_parameters_and_defaults():
    parameters = parameters_of(ROOT / "book/practice/12-classification.ipynb")
    assert parameters.pop("compare") is True
    assert set(parameters) == set(Experiment.model_fields)
    assert Experiment(**parameters) == Experiment()


def test_the_manual_explains_every_parameter_and_option():
    page = with_options((ROOT / "book/reference/parameters.md").read_text())
    rows = dict(re.findall(r"^\| `([\w-]+).*?` \| (\w.*) \|$", page, re.MULTILINE))
    assert "<!--" not in page and rows["max_length"].endswith("default is `512`.")
    assert "`--superlink`" in rows["--nodes"]
    for command in cli.commands.values():
        for option in command.params:
            if option.opts[0].startswith("--"):
                assert option.name in rows or option.opts[0] in rows


def test_every_requirement_is_pinned_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = (ROOT / "constraints.txt").read_text().split()
    pins = {canonicalize_name(a): b for a, b in (pin.split("==") for pin in lines)}
    for line in [*project["dependencies"], *extras["book"], *extras["test"]]:
        wanted = Requirement(line)
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier
