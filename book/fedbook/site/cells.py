"""Give notebooks the book's form: `python -m fedbook.site.cells NOTEBOOK...`.

It adds the cell that installs fedlib, and folds in JupyterLab what the site folds.
No output changes, so nothing has to be executed again.
"""

import sys
from pathlib import Path

import nbformat
import yaml
from nbformat import NotebookNode

from fedlib.chapters import book_root

# `name @ address` takes the package from that address, and never from an index.
_INSTALL = """\
# `pip install` fedlib, the book's package, unless it is here already.
import importlib.util
import pathlib
import subprocess
import sys
from importlib.metadata import distributions, version

# Its wheel, a clone of the book, or git+ and the repository's URL.
FEDLIB = "{source}"

if importlib.util.find_spec("fedbook") is None:
    if not FEDLIB:
        raise ModuleNotFoundError(
            "fedlib is not installed. In this cell, set FEDLIB to the "
            "path of its wheel or of a clone of the book, and run it."
        )
    if "://" not in FEDLIB:
        FEDLIB = pathlib.Path(FEDLIB).expanduser().resolve().as_uri()
    # pip may replace a library that the kernel has already imported.
    loaded = {{d.name for d in distributions()}} & sys.modules.keys()
    before = {{name: version(name) for name in loaded - {{"packaging"}}}}
    pip = [sys.executable, "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, f"fedlib @ {{FEDLIB}}"], check=True)
    importlib.invalidate_caches()
    for name in [m for m in sys.modules if m.split(".")[0] == "packaging"]:
        del sys.modules[name]  # Every kernel has it, and it can load anew.
    if any(version(name) != old for name, old in before.items()):
        raise ImportError("Installed. Restart the kernel, and run again.")"""
_IMPORTS = "# Imports, and the check of the parameters.\n"
_FOLDED = {"hide-input": ["source_hidden"]}
_FOLDED["hide-cell"] = ["source_hidden", "outputs_hidden"]  # A solution's result too.


def tidy(notebook: NotebookNode, repository: str) -> None:
    """Change `notebook` in place. `repository` is an address, or empty."""
    if all(cell.id != "install" for cell in notebook.cells):
        place = [cell.cell_type for cell in notebook.cells].index("code") + 1
        notebook.cells.insert(place, nbformat.v4.new_code_cell(id="install"))
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    code[1].source = _INSTALL.format(source=repository and f"git+{repository}")
    code[2].source = _IMPORTS + code[2].source.removeprefix(_IMPORTS)
    for cell, name in zip(code, ("Parameters", "Install", "Imports"), strict=False):
        tags = cell.metadata.setdefault("tags", [])
        tags += [] if "hide-input" in tags else ["hide-input"]
        cell.metadata["mystnb"] = {"code_prompt_show": name, "code_prompt_hide": name}
    for number, cell in enumerate(code, start=1):
        if cell.execution_count or cell.id == "install":  # Others have yet to run.
            cell.execution_count = number
        cell.metadata.pop("jupyter", None)
        for tag in _FOLDED.keys() & cell.metadata.get("tags", []):
            cell.metadata["jupyter"] = dict.fromkeys(_FOLDED[tag], True)


def configured_repository() -> str:
    config = yaml.safe_load((book_root() / "_config.yml").read_bytes())
    return config["repository"]["url"]


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        notebook = nbformat.read(path, as_version=4)
        tidy(notebook, configured_repository())
        nbformat.write(notebook, path)
