"""The package works away from its checkout, from a wheel and from a git URL."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import nbformat
import pytest

from fedlib import Result

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def call(*arguments, cwd):
    clean = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    done = subprocess.run(arguments, cwd=cwd, env=clean, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def wheel(source):
    call(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    return next((source / "dist").glob("*.whl"))


def git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    call("git", "init", cwd=source)
    call("git", "add", ".", cwd=source)
    call("git", *author, "commit", "--no-gpg-sign", "-m", "All", cwd=source)
    # Older pips take a named requirement only if its git URL has a host.
    return f"git+file://localhost{source}"


def run_a_downloaded_chapter(python, package, folder, whole):
    """Its own cell installs fedlib, once it is told where from."""
    chapter = nbformat.read(ROOT / "book/theory/03-averaging-models.ipynb", 4)
    [install] = (cell for cell in chapter.cells if cell.id == "install")
    install.source = re.sub(r"FEDLIB = \".*", f"FEDLIB = '{package}'", install.source)
    # As if pip were about to replace a library that every kernel has imported.
    stale = "import packaging.version; del packaging.version.parse\n"
    install.source = stale + install.source
    if not whole:  # The next cell imports the package.
        del chapter.cells[chapter.cells.index(install) + 2 :]
    nbformat.write(chapter, folder / "downloaded.ipynb")
    # The libraries are borrowed, so pip is to fetch nothing.
    offline = ["PIP_NO_DEPS=1", "PIP_NO_BUILD_ISOLATION=0", "PIP_IGNORE_INSTALLED=1"]
    path = f"PATH={python.parent}{os.pathsep}{os.environ['PATH']}"
    papermill = [python, "-m", "papermill", "downloaded.ipynb", "executed.ipynb"]
    call("env", *offline, path, *papermill, cwd=folder)


@pytest.mark.parametrize("package", [wheel, git_url])
def test_train_and_book_work_when_installed(package, tmp_path):
    litter = shutil.ignore_patterns(
        ".venv", ".git", ".*_cache", "__pycache__", "_build", "runs", "dist"
    )
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=litter)
    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python, fedlib = tmp_path / "env/bin/python", tmp_path / "env/bin/fedlib"
    # Borrow this environment's libraries. Its link to the checkout is not followed.
    [site] = (tmp_path / "env/lib").glob("python*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run_a_downloaded_chapter(python, package(source), tmp_path, package is wheel)
    shutil.rmtree(source)
    where = call(python, "-c", "import fedbook; print(fedbook.__file__)", cwd=tmp_path)
    assert Path(where).resolve().parent == site.resolve() / "fedbook"
    for folder, installed in [("fedlib", "fedlib"), ("book/fedbook", "fedbook")]:
        for path in [*(ROOT / folder).rglob("*.py"), *(ROOT / folder).rglob("*.css")]:
            assert (site / installed / path.relative_to(ROOT / folder)).exists()
    assert not (site / "book").exists(), "List the book's new files in pyproject.toml."

    if package is wheel:  # The other way installs the same files.
        train = "train --task classification --out run --rounds 1 --train-size 8"
        train += " --eval-size 4"
        call(fedlib, *train.split(), cwd=tmp_path)
        assert len(Result.load(tmp_path / "run").test.languages) == 5
        shutil.rmtree(tmp_path / "run")

    call(fedlib, "book", "copy", cwd=tmp_path)
    chapters = ROOT.glob("book/*/*.ipynb")
    others = ["_config.yml", "_toc.yml", "book/references.bib", "book/_static/book.css"]
    for name in [*others, *(path.relative_to(ROOT) for path in chapters)]:
        assert (tmp_path / "copy" / name).read_bytes() == (ROOT / name).read_bytes()
    assert not (tmp_path / "copy/book/fedbook").exists()


@pytest.mark.parametrize("after", ["1", "2"])
def test_the_install_cell_asks_for_a_restart_if_a_loaded_library_changes(
    after, tmp_path, monkeypatch
):
    def install(version):
        metadata.write_text(f"Name: loaded\nVersion: {version}\n")

    metadata = tmp_path / "loaded.dist-info/METADATA"
    metadata.parent.mkdir()
    install("1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("subprocess.run", lambda *_, **__: install(after))
    cells = nbformat.read(ROOT / "book/theory/03-averaging-models.ipynb", 4).cells
    [source] = (cell.source for cell in cells if cell.id == "install")
    asked = pytest.raises(ImportError, match="Restart the kernel")
    # None in sys.modules hides a package.
    modules = patch.dict(sys.modules, loaded=sys, fedbook=None)
    with modules, nullcontext() if after == "1" else asked:
        exec(re.sub(r'FEDLIB = ".*', 'FEDLIB = "a.whl"', source), {})
    assert metadata.read_text().endswith(f"Version: {after}\n")
