"""The book's own files: read a recorded run, or copy them all to a folder."""

import shutil
from pathlib import Path

from fedlib.errors import InputError, explained

_PACKAGE = Path(__file__).parent
# fedbook is installed, so a copy would only mislead whoever edited it.
_LEFT_OUT = {
    "fedbook",
    ".ipynb_checkpoints",
    "__pycache__",
    ".ruff_cache",
    "_build",
    "runs",
}


def book_root() -> Path:
    """A wheel carries the book inside the package; a checkout has it alongside."""
    return _PACKAGE / "_book" if (_PACKAGE / "_book").is_dir() else _PACKAGE.parent


def write_book(folder: Path) -> list[Path]:
    """Copy the chapters, and return the notebooks. An edited file is never lost."""
    root = book_root()
    sources = [root / "_config.yml", root / "_toc.yml", *(root / "book").rglob("*")]
    copies = {
        folder / source.relative_to(root): source
        for source in sorted(sources)
        if source.is_file() and _LEFT_OUT.isdisjoint(source.relative_to(root).parts)
    }
    with explained(f"Cannot write to {folder}"):
        for copy, source in copies.items():
            if copy.exists() and copy.read_bytes() != source.read_bytes():
                raise InputError(
                    f"{copy} differs from the book's own, so nothing was written. "
                    "Choose another folder."
                )
        for copy, source in copies.items():
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
    return [copy for copy in copies if copy.suffix == ".ipynb"]
