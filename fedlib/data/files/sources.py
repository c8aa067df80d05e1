"""Find the files of a folder or hub data set, and what their paths say of them."""
# ruff: noqa: PTH110, PTH111, PTH112  (pathlib raises on a name that is no valid path)

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fedlib.data.corpora import CORPORA
from fedlib.data.files.rows import SPLIT_NAMES, Reader, check
from fedlib.data.languages import valid_tag
from fedlib.errors import InputError, explained, suggest

JSON = ("jsonl", "ndjson", "json")
ARROW = ("parquet", "pq", "arrow")
TABLES = ("csv", "tsv", "tab", "xlsx", "xlsm", *ARROW, *JSON)
# These hold data too, so they are refused rather than passed over.
_ARCHIVES = ("zip", "tar", "tgz", "bz2", "xz", "zst", "7z")
REFUSED = ("xls", "ods", "numbers", "pkl", *_ARCHIVES)
_SUFFIXES = (*TABLES, *REFUSED, "txt", "text", "gz")
_HIDDEN = (".", "~$", "__MACOSX", "__pycache__")
_PAPERWORK = re.compile(r"(readme|licen[cs]e|changelog)\b", re.IGNORECASE)
_NOT_DATA = re.compile(
    r".*\.(md|py|sh|ipynb)|thumbs\.db|desktop\.ini"
    r"|(dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow",
    re.IGNORECASE,
)
# What fedlib writes beside a run's claim, whatever else the claim lists.
_OF_A_RUN = ("result.json", "outcomes.json", "timings.json", "model", "checkpoints")
# Files of fedlib's, each known by its keys.
_MARKS = {
    "experiment.json": {"format", "config", "data_digest"},
    "comparison.json": {"format", "metric", "clients"},
    "origin.json": {"format", "command", "commit"},
}


class Layout(NamedTuple):
    """The parts of a path: `others` are those that are no language or split."""

    split: str = ""
    direction: tuple[str, ...] = ()
    languages: tuple[str, ...] = ()
    others: tuple[str, ...] = ()

    def implied(self) -> dict[str, str]:
        """What the path gives a table that has no such columns."""
        ends = ("source_language", "target_language")
        roles = dict(zip(ends, self.direction, strict=False))
        if len(set(self.languages)) == 1:
            roles["language"] = self.languages[0]
        return roles | ({"split": self.split} if self.split else {})


class Source(NamedTuple):
    """A file, its name in messages, and the names behind its columns' numbers."""

    path: Path
    name: str
    layout: Layout
    classes: Mapping[str, Sequence[str]] = {}

    @property
    def suffix(self) -> str:
        return _suffix(self.path)


def layout_of(parts: Iterable[str]) -> Layout:
    """Sort folders' names, and the parts of a file's name between its dots.

    A language or direction must be a whole part, but for a split's name beside it.
    """
    split, direction, languages, others = "", tuple[str, ...](), [], []
    for part in (re.sub(r"-\d+-of-\d+.*", "", part) for part in parts):
        words = re.split(r"[-_ ]", part)
        if found := [word for word in words if word.lower() in SPLIT_NAMES]:
            split = SPLIT_NAMES[found[0].lower()]
            words.remove(found[0])
        is_pair = list(map(len, words)) == [2, 2] and words[1].islower()
        if is_pair and all(valid_tag(word, rare=False) for word in words):
            direction = tuple(map(str.lower, words))
        elif valid_tag("-".join(words), rare=False):
            languages.append("-".join(words))
        elif words:
            others.append(part)
    if sure := [word for word in languages if len(word) != 3]:  # en/may.csv is English.
        languages, others = sure, others + [w for w in languages if len(w) == 3]
    elif not languages and valid_tag("-".join(direction), rare=False):
        languages = ["-".join(direction)]  # Such as pt-br.
    return Layout(split, direction, tuple(languages), tuple(others))


def name_parts(path: Path) -> list[str]:
    """The parts of a file's name between its dots, without the format's suffixes."""
    parts = path.name.split(".")
    while len(parts) > 1 and parts[-1].lower() in _SUFFIXES:
        parts.pop()
    return parts


def _suffix(path: Path) -> str:
    """Such as csv for a.CSV.gz, and gz only where there is no other."""
    name = path.name.lower()
    return Path(name.removesuffix(".gz")).suffix[1:] or "gz" * name.endswith(".gz")


def find_sources(data: str, reader: Reader) -> list[Source]:
    """The files of `data`, which is a file, a folder or a hub data set."""
    path = Path(os.path.expanduser(data))
    if data and os.path.isdir(path):
        sources = _data_files(path, _walk(path), reader)
        return _by_card(path, sources, _local_card(path), reader)
    if data and os.path.exists(path):
        # Alone, test.csv is not a test set, and may.csv is not in Malay.
        layout = layout_of(name_parts(path))._replace(split="")
        if re.match(r"\w{3}\.", path.name) and _suffix(path) in TABLES:
            layout = layout._replace(languages=())
        return [Source(path, str(path), layout)]
    if word := re.fullmatch(r"([\w-]*)(=.*)?", data):
        raise InputError(
            f"Unknown data {word[1]!r}: it is no file, folder or corpus. "
            + suggest(word[1], CORPORA)
        )
    # owner/name is on the hub, unless it looks like a mistyped path.
    on_hub = re.fullmatch(r"(\w[\w.-]{,98})/\w[\w.-]{,98}", data, re.ASCII)
    if on_hub and _suffix(path) not in _SUFFIXES and not os.path.exists(on_hub[1]):
        return _from_hub(data, reader)
    raise InputError(f"{data}: no such file or folder.")


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.")

    seen: set[Path] = set()  # A link may lead back to a folder already read.
    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        if real in seen or (seen and "model_type" in _json(real / "config.json")):
            folders.clear()
            continue
        seen.add(real)
        ours = _outputs_in(real)
        folders[:] = sorted(n for n in {*folders} - ours if not n.startswith(_HIDDEN))
        of_a_run = real.name == "logs" and (real.parent / ".fedlib.lock").exists()
        for name in sorted({*files} - ours):
            if not (of_a_run and name.endswith(".log")):
                yield Path(parent, name).relative_to(root)


def _outputs_in(folder: Path) -> set[str]:
    """The names that a run has written in `folder`, which may hold data as well."""
    ours = {n for n, keys in _MARKS.items() if keys <= _json(folder / n).keys()}
    if "experiment.json" in ours:
        claim = _json(folder / "experiment.json")
        ours |= {*_OF_A_RUN, *(name.split("/")[0] for name in claim.get("files", ()))}
        if claim["config"].get("task") == "translation":
            ours |= {"hypotheses", "references"}
    return ours


def _json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        if path.stat().st_size < 2**26:  # A larger one is data.
            return {**json.loads(path.read_bytes())}
    return {}


def _data_files(root: Path, files: Iterable[Path], reader: Reader) -> list[Source]:
    """The data among the files under `root`, in order of name."""
    sources = []
    for count, file in enumerate(files, 1):
        check("files", count, root)
        if any(part.startswith(_HIDDEN) for part in file.parts):
            continue
        layout = layout_of([*file.parent.parts, *name_parts(file)])
        suffix = _suffix(file)
        is_named = suffix in SPLIT_NAMES or valid_tag(suffix, rare=False)
        is_data = suffix in _SUFFIXES or (is_named if suffix else layout.languages)
        # But licence-plates.csv is a table, and en/licence.txt may be a class.
        paperwork = _PAPERWORK.match(file.name) and suffix not in TABLES
        if _NOT_DATA.fullmatch(file.name) or (paperwork and not layout.languages):
            reader.notes.append(f"{root / file} was not read.")
        elif paperwork or not is_data:
            reader.skip("file", str(root / file))
        else:
            sources.append(Source(root / file, str(root / file), layout))
    if not sources:
        raise InputError(f"{root} holds no tables or text files.")
    # Beside hau/ and yor/, the folder nij/ is a language, though raw/ alone is not.
    beside = {
        s.path.parent.parent for s in sources if valid_tag(s.path.parent.name, False)
    }
    for at, (path, _, layout, _) in enumerate(sources):
        code, others = path.parent.name, layout.others
        if path.parent.parent in beside and valid_tag(code) and code in others:
            others = tuple(part for part in others if part != code)
            layout = layout._replace(languages=(code, *layout.languages), others=others)
            sources[at] = sources[at]._replace(layout=layout)
    return sorted(sources, key=lambda source: source.path)


def _from_hub(name: str, reader: Reader) -> list[Source]:
    """Fetch only the data files, to read them as local ones. So none of its code runs.

    `datasets.load_dataset` loses the language in a path, pads short rows in silence,
    and refuses a data set that has a script or two formats.
    """
    from huggingface_hub import HfApi

    api, root = HfApi(), Path(name)
    try:
        about = api.dataset_info(name, files_metadata=True, timeout=20)
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        hub = "has no such data set open to you" if status in (401, 403, 404) else None
        raise InputError(
            f"{name}: no such file or folder, and the hub {hub or 'cannot be reached'}."
        ) from error
    sizes = {Path(file.rfilename): file.size or 0 for file in about.siblings or ()}
    sources = _by_card(root, _data_files(root, sizes, reader), about.card_data, reader)
    files = [source.path.relative_to(root) for source in sources]
    check("bytes", sum(sizes[file] for file in files), name)
    fetch = partial(api.hf_hub_download, name, repo_type="dataset", revision=about.sha)
    with explained(f"{name} cannot be fetched"):
        paths = [Path(str(fetch(file.as_posix()))) for file in files]
    return [s._replace(path=path) for s, path in zip(sources, paths, strict=True)]


def _local_card(folder: Path) -> Any:
    """The card of a data set that was downloaded from the hub, if this is one."""
    readme = folder / "README.md"
    text = readme.read_text("utf-8", "replace") if readme.is_file() else ""
    if not re.match(r"---\n(.*\n)*?(configs|dataset_info):", text):
        return None
    from huggingface_hub import DatasetCard

    return DatasetCard(text).data


def _by_card(
    root: Path, sources: list[Source], card: Any, reader: Reader
) -> list[Source]:
    """The files of the subsets asked for, with the card's splits and class names."""
    asked = reader.columns.given.get("subset")
    if not card and not asked:
        return sources
    from datasets.data_files import sanitize_patterns
    from datasets.info import DatasetInfosDict
    from fsspec.utils import glob_translate

    configs = {c["config_name"]: c for c in (card or {}).get("configs") or ()}
    infos, chosen = DatasetInfosDict.from_dataset_card_data(card) if card else {}, []
    for subset in _subsets(root, configs, asked):
        config, named = configs.get(subset, {}), layout_of([subset])
        features = getattr(infos.get(subset), "features", None) or {}
        classes = {k: f.names for k, f in features.items() if hasattr(f, "names")}
        splits = sanitize_patterns(config.get("data_files", "**"))
        for split, globs in splits.items():
            if len(splits) > 1 and split not in SPLIT_NAMES:
                reader.skip("split", f"{root}: the split {split!r}")
                continue
            stated = named._replace(others=())._asdict()
            stated |= {"split": SPLIT_NAMES[split]} if len(splits) > 1 else {}
            changes = {part: value for part, value in stated.items() if value}
            paths = (Path(config.get("data_dir", ""), g).as_posix() for g in globs)
            wanted = re.compile("|".join(map(glob_translate, paths)))
            chosen += [
                Source(path, name, layout._replace(**changes), classes)
                for path, name, layout, _ in sources
                if wanted.match(path.relative_to(root).as_posix())
            ]
    if not chosen:
        raise InputError(f"{root} has none of the files that its card lists.")
    return chosen


def _subsets(root: Path, configs: dict[str, Any], asked: str | None) -> list[str]:
    names = list(configs) or ["default"]
    marked = [n for n, c in configs.items() if c.get("default") or n == "default"]
    if not asked and len(names) > 1 and not marked:
        raise InputError(
            f"{root} has {len(names)} subsets, such as {', '.join(names[:8])}. "
            f"Choose with --columns subset={'+'.join(names[:2])}."
        )
    chosen = list(dict.fromkeys(asked.split("+"))) if asked else (marked or names)[:1]
    for name in chosen:
        if name not in names:
            raise InputError(f"{root} has no subset {name!r}. {suggest(name, names)}")
    return chosen
