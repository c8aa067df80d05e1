"""The corpora that have names: how to find one, fetch its files and read them."""
# ruff: noqa: PTH110, PTH111, PTH112  (pathlib raises on a name that is no valid path)

import gzip
import os
import pkgutil
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import permutations, zip_longest
from pathlib import Path
from typing import NamedTuple

from fedlib.data.examples import SPLITS, Corpus, Example, corpus_of
from fedlib.data.languages import find
from fedlib.data.splits import HELD_OUT_TOO, OTHER_LABEL, fingerprint
from fedlib.errors import InputError, explained, suggest

SHORT = "under 3 words"
_LONGEST = 2**20  # Bytes in a line.
TASKS = ("classification", "masked-lm", "translation")
_UNLABELLED = ("masked-lm", "translation")


class Entry(NamedTuple):
    """A corpus's loader, its tasks, and the globs that mark a folder as its copy."""

    loader: str
    tasks: tuple[str, ...]
    marks: str = ""


CORPORA = {
    "plone": Entry("plone:load", TASKS),
    "europarl": Entry(
        "parallel:europarl",
        _UNLABELLED,
        "europarl-v[0-9]*.[a-z][a-z] europarl-v[0-9]*.[a-z][a-z].gz "
        "europarl-sample.[a-z][a-z] europarl-sample.[a-z][a-z].gz",
    ),
    "un": Entry("parallel:un", _UNLABELLED, "UNv1.0.*.?? */UNv1.0.*.??"),
    "mtnt": Entry(
        "small:mtnt", ("translation",), "valid/valid.en-ja.tsv MTNT/valid/valid.*.tsv"
    ),
    "xglue-nc": Entry(
        "small:xglue",
        ("classification", "masked-lm"),
        "xglue.nc.??.dev NC/xglue.nc.??.dev",
    ),
    "sib200": Entry(
        "small:sib200",
        TASKS,
        "???_[A-Z]???/dev.tsv data/???_[A-Z]???/dev.tsv "
        "data/annotated/???_[A-Z]???/dev.tsv",
    ),
    "ntrex": Entry(
        "small:ntrex",
        _UNLABELLED,
        "newstest2019-src.eng.txt NTREX-128/newstest2019-src.eng.txt",
    ),
}


@dataclass(frozen=True)
class Request:
    """The arguments of `load_corpus`. `folder` is a named corpus's local copy."""

    data: str
    task: str
    languages: Sequence[str] = ()
    train_size: int | None = None
    eval_size: int | None = None
    seed: int = 0
    folder: Path | None = None
    allow_missing: bool = False

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise InputError(f"Unknown task {self.task!r}. {suggest(self.task, TASKS)}")
        for what in ("train_size", "eval_size"):
            if (size := getattr(self, what)) is not None and size < 1:
                raise InputError(f"{what} must be at least 1, not {size}.")

    def size(self, split: str) -> int | None:
        return self.train_size if split == "train" else self.eval_size

    def choose(self, known: Collection[str], usual: Sequence[str] = ()) -> list[str]:
        """The languages asked for, as `known` names them; else `usual`, or all."""
        if not self.languages:
            return list(usual or known)
        direction = self.task == "translation"
        found = {code: find(code, known, direction) for code in self.languages}
        chosen = [name for names in found.values() for name in names]
        missing = [code for code, names in found.items() if not names]
        if missing and not (chosen and self.allow_missing):
            start = missing[0].lower().partition("-")[0] + "-"
            listed = sorted(known, key=lambda name: not name.startswith(start))
            raise InputError(
                f"{self.data} has no {'direction' if direction else 'language'} "
                f"{missing[0]!r}. It has {', '.join(listed[:40])}"
                + (" and more." if len(listed) > 40 else ".")
            )
        return list(dict.fromkeys(chosen))

    def choose_aligned(
        self, known: Collection[str], usual: Sequence[str] = ()
    ) -> list[str]:
        """`choose` for aligned text, where any two languages make a direction."""
        if self.task != "translation":
            return self.choose(known, usual)
        pairs = ["-".join(pair) for pair in permutations(known, 2)]
        if not pairs:
            raise InputError(f"Translation needs two languages; {self.data} has one.")
        from_english = [f"en-{code}" for code in usual or known]
        return self.choose(pairs, [pair for pair in from_english if pair in pairs])


def identify(data: str) -> str | None:
    """The corpus that `data` means: a name, NAME=FOLDER, or a publisher's folder."""
    return _locate(data)[0] or None


def load_named(request: Request, columns: str | None) -> Corpus:
    """Load the corpus that `identify` has found."""
    name, folder = _locate(request.data)
    entry = CORPORA[name]
    if request.task not in entry.tasks:
        tasks = " or ".join(entry.tasks)
        raise InputError(f"{name} is for {tasks}, not for {request.task}.")
    if columns:
        raise InputError(f"columns is for your own tables; {name} has a fixed layout.")
    if folder and not entry.marks:
        raise InputError(f"{name} is installed with fedlib, and takes no folder.")
    if folder and not os.path.isdir(folder):
        raise InputError(f"There is no folder {folder} to read {name} from.")
    load = pkgutil.resolve_name(f"{__name__}.{entry.loader}")
    return load(replace(request, folder=folder))


def _locate(data: str) -> tuple[str, Path | None]:
    """The corpus's name and its local folder. A name wins over a folder's name."""
    name, equals, folder = data.partition("=")
    if name.lower() in CORPORA and not (equals and os.path.exists(data)):
        return name.lower(), Path(os.path.expanduser(folder)) if equals else None
    for name, entry in CORPORA.items() if os.path.isdir(data) else ():
        if any(any(Path(data).glob(mark)) for mark in entry.marks.split()):
            return name, Path(data)
    return "", None


class Aligned(NamedTuple):
    """One sentence: `texts` maps each language to its version."""

    texts: Mapping[str, str]
    split: str
    group: str
    label: str = ""

    def example(self, language: str) -> Example:
        """The sentence in a language, or in a direction such as "en-fr"."""
        text, *target = (self.texts[side] for side in language.split("-"))
        return Example(text, language, self.label, self.group, *target)

    def fingerprints(self) -> set[str]:
        return {fingerprint(text) for text in self.texts.values() if text}


def from_aligned(
    sentences: Sequence[Aligned],
    languages: Sequence[str],
    dropped: Mapping[str, int] | None = None,
) -> Corpus:
    """Build a Corpus from aligned sentences. One in two splits stays in the later."""
    counts, splits = Counter(dropped), defaultdict(list)
    held_out: dict[str, str] = {}  # The label of each text of the later splits.
    for name in reversed(SPLITS):
        seen: dict[str, str] = {}
        for sentence in (s for s in sentences if s.split == name):
            prints = sentence.fingerprints()
            seen |= dict.fromkeys(prints, sentence.label)
            labels = {held_out[text] for text in prints if text in held_out}
            cause = OTHER_LABEL if labels - {sentence.label} else HELD_OUT_TOO
            for language in languages:
                texts = [sentence.texts.get(side) for side in language.split("-")]
                if all(texts) and not labels:
                    splits[name].append(sentence.example(language))
                elif None not in texts:
                    counts[cause if all(texts) else "empty"] += 1
        held_out |= seen
    return corpus_of(splits, dropped=+counts)


def cache_folder(corpus: str) -> Path:
    """A corpus's folder for files that are not the hub's, beside the hub's cache."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "fedlib", corpus)


def download(corpus: str, url: str, checksum: str | None = None) -> Path:
    """The cached file at `url`. `checksum` looks like "md5:8ce1"."""
    import pooch
    from filelock import FileLock
    from huggingface_hub import constants

    path = cache_folder(corpus) / url.rpartition("/")[2]
    if not path.exists():
        with fetching(corpus, url), FileLock(path.parent.with_suffix(".lock")):
            if constants.HF_HUB_OFFLINE:
                raise OSError("HF_HUB_OFFLINE is set")
            pooch.get_logger().setLevel("WARNING")
            pooch.retrieve(url, checksum, path.name, path.parent)
    return path


def from_hub(corpus: str, repository: str, pattern: str) -> Path:
    """The cached folder of a hub data set, with the files that match `pattern`."""
    from huggingface_hub import snapshot_download

    with fetching(corpus, f"the hub data set {repository}"):
        root = snapshot_download(
            repository, repo_type="dataset", allow_patterns=pattern
        )
        if not any(Path(root).glob(pattern)):
            raise OSError(f"it has no {pattern}")
    return Path(root)


def fetching(corpus: str, source: str) -> AbstractContextManager[None]:
    """Turn any failure of a download into a message that says what to do."""
    advice = f"For a copy in the publisher's layout, set data to {corpus}=FOLDER."
    return explained(f"Cannot fetch {corpus} from {source}", advice)


def folder_with(folder: Path, pattern: str, *inner: str) -> Path:
    """`folder`, or the first of its `inner` folders, where `pattern` finds a file."""
    for place in (folder, *(folder / name for name in inner)):
        if any(place.glob(pattern)):
            return place
    raise InputError(f"{folder} is not in the publisher's layout: it has no {pattern}.")


def lines(path: Path) -> Iterator[str]:
    """A UTF-8 or gzipped file's lines, split only at line feeds to keep alignment."""
    opener = gzip.open if path.suffix == ".gz" else open
    with explained(f"Cannot read {path}"), opener(path, "rb") as file:
        for n, line in enumerate(iter(lambda: file.readline(_LONGEST + 1), b""), 1):
            if len(line) > _LONGEST:
                raise InputError(f"{path}, line {n}: it is over 1 MiB long.")
            try:
                yield line.decode().removeprefix("\ufeff").rstrip("\r\n")
            except UnicodeDecodeError:
                cause = "this is not UTF-8, as the publisher's file is"
                raise InputError(f"{path}, line {n}: {cause}.") from None


def aligned_lines(paths: Sequence[Path]) -> Iterator[list[str]]:
    """The same line of each file. The files must be equally long."""
    for number, row in enumerate(zip_longest(*map(lines, paths))):
        if None in row:
            longer = next(p for p, x in zip(paths, row, strict=True) if x is not None)
            raise InputError(
                f"{paths[row.index(None)]} ends after {number} lines and {longer} "
                "goes on, so they are not aligned."
            )
        yield [text.strip() for text in row]


def is_short(text: str, language: str) -> bool:
    """Under three words, or three characters where words take no spaces."""
    return len(text if language in ("zh", "ja") else text.split(maxsplit=2)) < 3
