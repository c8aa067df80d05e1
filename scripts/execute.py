"""Execute notebooks in place, two at a time, showing each cell and training bar."""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import joblib
import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode

WIDGET = "application/vnd.jupyter.widget-view+json"
WITHHELD = (
    "*This cell prints sentences from the corpus. The repository stores none, "
    "so run the cell, or `make book`, to see them.*"
)


def show(status: str, keep: bool = False) -> None:
    """On a terminal, a status replaces the last one that is not kept."""
    if sys.stderr.isatty():
        print(f"\r\033[K{status}", end="\n" * keep, file=sys.stderr, flush=True)
    else:
        print(status, file=sys.stderr, flush=True)


class VisibleClient(NotebookClient):
    """Sends progress and warnings to the terminal, and keeps them out of the page."""

    def output(
        self, outs: list[Any], msg: dict[str, Any], display_id: Any, cell_index: int
    ) -> NotebookNode | None:
        content = msg["content"]
        if content.get("name") == "stderr":
            is_bar = content["text"].startswith("\r")
            show(content["text"].strip("\r\n"), keep=not is_bar)
            return None
        if WIDGET in content.get("data", {}):  # A model's download bar.
            show(content["data"]["text/plain"])
            return None
        return super().output(outs, msg, display_id, cell_index)


def copy_alt_text(cell: NotebookNode) -> None:
    """The site reads alt text from the cell, so a cell draws one figure."""
    for output in cell.outputs:
        if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
            cell.metadata.setdefault("mystnb", {})["image"] = {"alt": alt}


def execute(path: Path, for_commit: bool) -> str:
    """Execute a notebook, store its outputs, and say how long that took."""
    start = time.perf_counter()
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]

    def announce(cell: NotebookNode, cell_index: int) -> None:
        number = [other.id for other in code].index(cell.id) + 1
        show(f"  {path.stem}: cell {number}/{len(code)}")

    client = VisibleClient(
        notebook,
        resources={"metadata": {"path": str(path.parent)}},
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        on_cell_execute=announce,
    )
    try:
        client.execute()
    except CellExecutionError as error:
        raise ChildProcessError(f"{path} failed.\n{error}") from None
    for cell in code:
        copy_alt_text(cell)
        if for_commit and "corpus-text" in cell.metadata.get("tags", []):
            note = {"text/markdown": WITHHELD}
            cell.outputs = [nbformat.v4.new_output("display_data", note)]
    nbformat.write(notebook, path)
    return f"{path.name} took {time.perf_counter() - start:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="notebooks or folders")
    parser.add_argument(
        "--for-commit",
        action="store_true",
        help="store no output of cells tagged corpus-text",
    )
    parser.add_argument(
        "--jobs", type=int, default=2, help="notebooks that run at once, in 2 GB each"
    )
    arguments = parser.parse_args()
    notebooks = [
        notebook
        for path in arguments.paths
        for notebook in (path.rglob("*.ipynb") if path.is_dir() else [path])
        if ".ipynb_checkpoints" not in notebook.parts
    ]
    # The chapters that train go first, so that the short ones fill the last gap.
    notebooks.sort(key=lambda path: (path.parent.name == "theory", path.name))
    cores = joblib.cpu_count()  # Unlike os, it knows a container's limit.
    jobs = max(1, min(arguments.jobs, len(notebooks), cores))
    os.environ.setdefault("OMP_NUM_THREADS", str(cores // jobs))
    with ProcessPoolExecutor(jobs) as pool:
        runs = [pool.submit(execute, path, arguments.for_commit) for path in notebooks]
        try:
            for number, run in enumerate(as_completed(runs), start=1):
                show(f"[{number}/{len(runs)}] {run.result()}", keep=True)
        except ChildProcessError as error:
            sys.exit(f"\n{error}")
        finally:  # nbclient ignores a gentler signal. A kernel ends with its parent.
            for worker in multiprocessing.active_children():
                worker.kill()


if __name__ == "__main__":
    main()
