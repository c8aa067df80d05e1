"""What the site shows is current, and what it links to exists."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import nbformat
import pytest
from PIL import Image

from fedbook.site import pictures
from fedbook.site.launch import launch_options
from fedlib import InputError
from fedlib.chapters import write_book

ROOT = Path(__file__).parents[2]
CHAPTER = "book/practice/12-classification.ipynb"
REPOSITORY = "https://github.com/owner/name"
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def shown_in(picture):
    with Image.open(picture) as image:
        return json.loads(image.info["Description"])


def test_the_pictures_show_todays_numbers():
    today = pictures.numbers()
    assert len(today["pretraining"]) == len(today["one-round"]) == 12
    for name, panels in pictures.FILES.items():
        shown = shown_in(ROOT / pictures.FOLDER / name)
        for panel in panels:
            wanted = {key: pytest.approx(value) for key, value in today[panel].items()}
            assert shown[panel] == wanted, "Run `python -m fedbook.site.pictures .`"


def test_a_copy_of_the_book_holds_every_file_that_its_pages_link_to(tmp_path):
    write_book(tmp_path)
    links = []
    for page in [*tmp_path.rglob("*.md"), *tmp_path.rglob("*.ipynb")]:
        found = re.findall(r"\]\(([\w./-]+\.[a-z]+)[#)]", page.read_text("utf-8"))
        links += [page.parent / link for link in found]
    assert links and [link for link in links if not link.exists()] == []


@pytest.mark.slow
@pytest.mark.skipif(joblib.cpu_count() == 1, reason="One core runs one chapter.")
def test_a_failed_chapter_is_reported_and_ends_the_one_beside_it(tmp_path):
    cells = {
        "a": "import os, time\nwhile not os.path.exists('on'): time.sleep(0.1)\n1 / 0",
        "b": "import time\nopen('on', 'w').close()\ntime.sleep(9999)",
    }
    for name, source in cells.items():
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
        nbformat.write(notebook, tmp_path / f"{name}.ipynb")
    command = [sys.executable, ROOT / "scripts/execute.py", tmp_path]
    # The pipes close only when both kernels have ended too.
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 1
    assert "a.ipynb failed" in ended.stderr and "ZeroDivisionError" in ended.stderr


@pytest.mark.slow
def test_progress_goes_to_the_terminal_and_not_into_the_page(tmp_path):
    source = "import sys\nprint('Round 1/1', file=sys.stderr)\nprint('Result')"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    nbformat.write(notebook, tmp_path / "a.ipynb")
    command = [sys.executable, ROOT / "scripts/execute.py", tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    [cell] = nbformat.read(tmp_path / "a.ipynb", 4).cells
    assert [output.text for output in cell.outputs] == ["Result\n"]
    assert "Round 1/1" in ended.stderr


def clone_with(remote, folder):
    (folder / "fedlib").mkdir(exist_ok=True)
    (folder / "postBuild").touch()
    subprocess.run(["git", "init", "-q", folder], check=True)
    if remote:
        subprocess.run(["git", "remote", "add", "origin", remote], cwd=folder)
    return folder


@needs_git
@pytest.mark.parametrize(
    ("remote", "url"),
    [
        (REPOSITORY, REPOSITORY),
        ("git@github.com:owner/name.git", REPOSITORY),
        ("ssh://git@github.com:22/owner/name.git", REPOSITORY),
        ("https://user:secret@github.com/owner/name.git/", REPOSITORY),
        ("git@gitlab.com:owner/a.b.git", "https://gitlab.com/owner/a.b"),
        ("https://git.example.invalid/owner/name.git", None),
        ("/srv/github.com/owner/name", None),
        (None, None),
    ],
)
def test_launch_links_come_from_a_remote_that_binder_can_reach(remote, url, tmp_path):
    options = launch_options("", clone_with(remote, tmp_path))
    assert options.get("repository_url") == url
    assert bool(options["launch_buttons"]) is bool(url)
    assert "colab_url" not in options["launch_buttons"]


@needs_git
def test_the_setting_wins_and_another_projects_remote_is_ignored(tmp_path):
    clone_with("git@github.com:other/project.git", tmp_path)
    options = launch_options(REPOSITORY, tmp_path)
    assert options["repository_url"] == REPOSITORY
    assert "colab_url" in options["launch_buttons"]
    with pytest.raises(InputError, match=r"repository\.url"):
        launch_options("name", tmp_path)
    (tmp_path / "postBuild").unlink()
    assert launch_options("", tmp_path) == {"launch_buttons": {}}


def one_chapter_book(folder):
    """The real Makefile and package, and a chapter whose stored output is stale."""
    for name in ("fedlib", "scripts", "book/_static", "book/results"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("Makefile", "_config.yml", "book/references.bib"):
        shutil.copy(ROOT / name, folder / name)
    page = CHAPTER.removesuffix(".ipynb")
    (folder / "_toc.yml").write_text(f"format: jb-book\nroot: {page}\n")
    code = nbformat.v4.new_code_cell(
        "import pandas as pd\n"
        "from fedlib.probe import SCORE\n"
        "from fedlib.report import show_table\n"
        "table = pd.DataFrame({'Average': {'Random, IID': SCORE}})\n"
        "show_table(table, 'Computed just now: test accuracy (%).')",
        outputs=[nbformat.v4.new_output("stream", text="Stale number")],
    )
    notebook = nbformat.read(ROOT / CHAPTER, 4)
    [install] = (cell for cell in notebook.cells if cell.id == "install")
    notebook.cells = [nbformat.v4.new_markdown_cell("# Probe"), install, code]
    (folder / page).parent.mkdir()
    nbformat.write(notebook, folder / CHAPTER)
    return folder / f"_build/html/{page}.html"


@needs_git
@pytest.mark.slow
def test_make_book_serves_fresh_numbers_or_none_and_needs_no_npm(tmp_path):
    def make_book(probe):
        (tmp_path / "fedlib/probe.py").write_text(probe)
        tools = [f"BIN={Path(sys.executable).parent}", "NPM=false"]
        return subprocess.run(
            ["make", "--old-file=setup", "book", *tools],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path), "MAKEFLAGS": ""},
            capture_output=True,
            text=True,
        )

    page = one_chapter_book(tmp_path)
    clone_with("git@github.com:owner/name.git", tmp_path)
    done = make_book("SCORE = 61.7")
    assert done.returncode == 0, done.stdout + done.stderr
    text = page.read_text("utf-8")
    assert "<td>61.7</td>" in text and "Stale number" not in text
    assert f"/v2/gh/owner/name/HEAD?urlpath=lab/tree/{CHAPTER}" in text
    download = nbformat.read(tmp_path / "_build/html/_sources" / CHAPTER, 4)
    assert f'FEDLIB = "git+{REPOSITORY}"' in download.cells[1].source

    done = make_book("raise ArithmeticError")
    assert "ArithmeticError" in done.stderr and not page.exists()
