"""Execute chapters as Binder would, and record the most memory that each takes.

python -m benchmarks.memory 13 14 --out book/results/memory.json

With no chapter named, it runs them all. It sets MEM_LIMIT to 2 GiB, without enforcing
it, and samples the kernel and all its child processes 50 times a second.
"""

import json
import os
import re
import shlex
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import nbformat
import psutil
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

ROOT = Path(__file__).parents[1]
MIB = 2**20
LIMIT_MIB = 2048
# For the Jupyter server, and for the libraries' code that is in use.
RESERVE_MIB = 300
_SAMPLE_SECONDS = 0.02
_SAMPLES_A_SEARCH = 50


class Watch(threading.Thread):
    """The peak memory, in each cell, of all the processes that this one starts."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.cell = 0
        self.held: Counter[int] = Counter()
        self.resident = 0
        self.over = threading.Event()

    def run(self) -> None:
        while not self.over.is_set():
            tree = [child.pid for child in psutil.Process().children(recursive=True)]
            for _ in range(_SAMPLES_A_SEARCH):
                self.sample(tree)
                self.over.wait(_SAMPLE_SECONDS)

    def sample(self, tree: list[int]) -> None:
        sizes: Counter[bytes] = Counter()
        for pid in tree:
            with suppress(OSError):
                status = Path(f"/proc/{pid}/status").read_bytes()
                for name, size in re.findall(rb"(\w+):\s*(\d+) kB", status):
                    sizes[name] += 1024 * int(size)
        # Under a limit Linux drops the pages of mapped files, and cannot drop these.
        held = sizes[b"RssAnon"] + sizes[b"RssShmem"] + sizes[b"VmSwap"]
        self.held[self.cell] = max(self.held[self.cell], held)
        self.resident = max(self.resident, sizes[b"VmRSS"])


def measure(chapter: Path, folder: Path) -> dict[str, Any]:
    """Execute a copy of `chapter` in `folder`, and leave it there."""
    notebook, watch = nbformat.read(chapter, as_version=4), Watch()
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]

    def enter(cell: Any, cell_index: int) -> None:
        watch.cell += 1

    client = NotebookClient(
        notebook, resources={"metadata": {"path": str(folder)}}, on_cell_execute=enter
    )
    start = time.perf_counter()
    watch.start()
    try:
        client.execute(env=os.environ | {"MEM_LIMIT": str(LIMIT_MIB * MIB)})
    finally:
        seconds = time.perf_counter() - start
        watch.over.set()
        watch.join()
        for number, cell in enumerate(code, start=1):
            cell.metadata["held_mib"] = watch.held[number] // MIB
        nbformat.write(notebook, folder / chapter.name)
    said = [o.get("data", {}).get("text/markdown", "") for c in code for o in c.outputs]
    smaller = re.search(r"smaller settings: (.*)\.", "\n".join(said))
    [(cell, held)] = watch.held.most_common(1)
    return {
        "smaller_settings": smaller and smaller[1],
        "held_mib": held // MIB,
        "peak_cell": cell,
        "resident_mib": watch.resident // MIB,
        "seconds": round(seconds),
    }


def short_name(stem: str) -> str:
    """A chapter's number, or the whole name of a page that has none."""
    return str(int(stem[:2])) if stem[:2].isdigit() else stem


def table(record: dict[str, Any]) -> str:
    """The manual's table: chapters that hold a GiB or more, or that shrink."""
    rows = [
        f"| {short_name(name)} | {found['held_mib']:,} | {found['resident_mib']:,} "
        f"| {found['smaller_settings'] or 'None'} |"
        for name, found in sorted(record["chapters"].items())
        if found["held_mib"] >= 1024 or found["smaller_settings"]
    ]
    heading = "| Chapter | Held (MiB) | Resident (MiB) | Smaller settings |"
    return "\n".join([heading, "|---|---|---|---|", *rows])


def provenance() -> dict[str, Any]:
    import torch  # Slow to import, and only this needs it.

    from fedlib.experiment.assembly import describe_environment
    from fedlib.paper import commit

    return {
        "command": shlex.join(["python", "-m", "benchmarks.memory", *sys.argv[1:]]),
        "commit": commit(),
        "environment": describe_environment(torch.device("cpu")),
    }


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1)
@click.option("--out", default="_build/memory.json", type=click.Path(path_type=Path))
def main(names: tuple[str, ...], out: Path) -> None:
    """Measure the chapters with these NAMES, or all. Other entries of --out stay.

    A name is a chapter's number, or else its file's name without .ipynb.
    The status is 1 if a chapter fails, or leaves too little room for Jupyter.
    """
    paths = sorted(ROOT.glob("book/*/*.ipynb"), key=lambda path: path.name)
    chapters = {short_name(path.stem): path for path in paths}
    names = tuple(name.lstrip("0") or name for name in names)
    if unknown := set(names) - chapters.keys():
        raise click.UsageError(f"There is no chapter {min(unknown)}.")
    if sys.platform != "linux":
        raise click.UsageError("Measuring memory needs Linux.")
    record: dict[str, Any] = {"limit_mib": LIMIT_MIB, "reserve_mib": RESERVE_MIB}
    record["chapters"] = json.loads(out.read_text())["chapters"] if out.exists() else {}
    folder, origin, faults = Path("_build/memory"), provenance(), []
    for place in (folder, out.parent):
        place.mkdir(parents=True, exist_ok=True)
    for name in names or chapters:
        chapter = chapters[name]
        click.echo(f"Executing {folder / chapter.name}", err=True)
        try:
            found = record["chapters"][chapter.stem] = measure(chapter, folder) | origin
        except (CellExecutionError, DeadKernelError):
            record["chapters"].pop(chapter.stem, None)
            faults.append(f"Chapter {name} failed. See {folder / chapter.name}.")
        else:
            if found["held_mib"] > LIMIT_MIB - RESERVE_MIB:
                faults.append(
                    f"Chapter {name} is too big in cell {found['peak_cell']}."
                )
        out.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
    click.echo(table(record))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
