"""Find the data files of a folder or hub data set, and parse their paths."""
# ruff: noqa: PTH110, PTH111, PTH112  (pathlib raises on a name that is no valid path)

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from fedlib.data.corpora import CORPORA
from fedlib.data.files.rows import LIMITS, SPLIT_NAMES, Reader, check
from fedlib.data.languages import halves, valid_tag
from fedlib.errors import InputError, explained, suggest

JSON = ("jsonl", "ndjson", "json")
ARROW = ("parquet", "pq", "arrow")
TABLES = ("csv", "tsv", "tab", "xlsx", "xlsm", *ARROW, *JSON)
# These hold data too, so they are refused rather than passed over.
_ARCHIVES = ("zip", "tar", "tgz", "bz2", "xz", "zst", "7z")
REFUSED = ("xls", "ods", "numbers", "pkl", *_ARCHIVES)
_SUFFIXES = (*TABLES, *REFUSED, "txt", "text", "tok", "gz")
# Language codes that, in a path, seldom mean the language.
_EVERYDAY = {"all", "bak", "bin", "may", "new", "old", "raw", "sms", "src", "tmp"}
_HIDDEN = (".", "~$", "__MACOSX", "__pycache__")
_DOCUMENTS = re.compile(r"(readme|licen[cs]e|changelog)\b", re.IGNORECASE)
_NOT_DATA = re.compile(
    r".*\.(md|py|sh|ipynb)|thumbs\.db|desktop\.ini"
    r"|(dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow",
    re.IGNORECASE,
)
# What every run writes, besides the files that its experiment.json lists.
_RUN_OUTPUTS = ("result.json", "outcomes.json", "timings.json", "model", "checkpoints")
# A JSON file of this name is a run's own if it has these keys.
_RUN_KEYS = {
    "experiment.json": {"format", "config", "data_digest"},
    "comparison.json": {"format", "metric", "clients"},
    "origin.json": {"format", "command", "commit"},
}


class Layout(NamedTuple):
    """A parsed path. `others` are its parts that are no language or split."""

    split: str = ""
    direction: tuple[str, ...] = ()
    languages: tuple[str, ...] = ()
    others: tuple[str, ...] = ()

    def implied(self) -> dict[str, str]:
        """The language, direction and split to use where a table lacks the column."""
        ends = ("source_language", "target_language")
        roles = dict(zip(ends, self.direction, strict=False))
        if len(set(self.languages)) == 1:
            roles["language"] = self.languages[0]
        return roles | ({"split": self.split} if self.split else {})


class Source(NamedTuple):
    """A data file, its name in messages, and the class names of numbered labels."""

    path: Path
    name: str
    layout: Layout
    classes: Mapping[str, Sequence[str]] = {}

    @property
    def suffix(self) -> str:
        return _suffix(self.path)


def _is_language(word: str, named: Collection[str] = ()) -> bool:
    """Whether a part of a path is a common language, or one of those `named`."""
    word = word.lower()
    return word in named or (word not in _EVERYDAY and bool(valid_tag(word, False)))


def layout_of(parts: Iterable[str], named: Collection[str] = ()) -> Layout:
    """Parse the folders of a path, and the parts of its file's name between dots.

    A language or direction must be a whole part, but for a split's name beside it.
    """
    split, direction, languages, others = "", tuple[str, ...](), [], []
    for part in (re.sub(r"-\d+-of-\d+.*", "", part) for part in parts):
        words = re.split(r"[-_ ]", part)
        if found := [word for word in words if word.lower() in SPLIT_NAMES]:
            # `Reader` refuses train/blood_test.csv, whose split is then "train/test".
            new = SPLIT_NAMES[found[0].lower()]
            split = f"{split}/{new}" if words[1:] and split not in ("", new) else new
            if words[0].lower() != "my" or "my" in named:  # my_test is not Burmese.
                words.remove(found[0])
        name = "-".join(words)
        ways = halves(name if found else part)
        pairs = [way for way in ways if all(_is_language(end, named) for end in way)]
        if pairs and (name.islower() or not _is_language(name)):  # fr-CA is no pair.
            direction = tuple(map(str.lower, pairs[0]))
        elif _is_language(name, named):
            languages.append(name)
        elif words:
            others.append(part)
    if sure := [word for word in languages if len(word) != 3]:  # en/war.csv is English.
        languages, others = sure, others + [w for w in languages if len(w) == 3]
    elif not languages and _is_language("-".join(direction)):
        languages = ["-".join(direction)]  # Such as pt-br.
    return Layout(split, direction, tuple(languages), tuple(others))


def name_parts(path: Path) -> list[str]:
    """The parts of a file's name between its dots, without the format's suffixes."""
    parts = path.name.split(".")
    while len(parts) > 1 and parts[-1].lower() in _SUFFIXES:
        parts.pop()
    return parts


def _suffix(path: Path) -> str:
    """The format's suffix: csv for a.CSV.gz, and gz only where there is no other."""
    name = path.name.lower()
    return Path(name.removesuffix(".gz")).suffix[1:] or "gz" * name.endswith(".gz")


def find_sources(data: str, reader: Reader) -> list[Source]:
    """The files of `data`, which is a file, a folder or a hub data set."""
    path = Path(os.path.expanduser(data))
    if data and os.path.isdir(path):
        sources = _data_files(path, _walk(path), reader)
        return _by_card(path, sources, _local_card(path), reader)
    if data and os.path.exists(path):
        # Alone, test.csv is not a test set, and cat.csv is not in Catalan.
        layout = layout_of(name_parts(path), reader.asked_tags)._replace(split="")
        code = re.match(r"(\w{3})\.", path.name)
        if code and code[1] not in reader.asked_tags and _suffix(path) in TABLES:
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
        is_logs = real.name == "logs" and (real.parent / ".fedlib.lock").exists()
        for name in sorted({*files} - ours):
            if not (is_logs and name.endswith(".log")):
                yield Path(parent, name).relative_to(root)


def _outputs_in(folder: Path) -> set[str]:
    """The names that a run has written in `folder`, which may hold data as well."""
    ours = {n for n, keys in _RUN_KEYS.items() if keys <= _json(folder / n).keys()}
    if "experiment.json" in ours:
        manifest = _json(folder / "experiment.json")
        listed = (name.split("/")[0] for name in manifest.get("files", ()))
        ours.update(_RUN_OUTPUTS, listed)
        if manifest["config"].get("task") == "translation":
            ours |= {"hypotheses", "references"}
    return ours


def _json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        if path.stat().st_size < 2**26:  # A larger one is data.
            return {**json.loads(path.read_bytes())}
    return {}


def _data_files(root: Path, files: Iterable[Path], reader: Reader) -> list[Source]:
    """The data among the files under `root`, in order of name."""
    files, sources = list(islice(files, LIMITS["files"] + 1)), []
    check("files", len(files), root)
    # Beside hau/, the folder nij/ is a language too. Beside en/, it may be any word.
    folders = {file.parent for file in files if len(file.parent.name) == 3}
    parents = {folder.parent for folder in folders if _is_language(folder.name)}
    codes = {folder.name.lower() for folder in folders if folder.parent in parents}
    named = reader.asked_tags | set(filter(valid_tag, codes - _EVERYDAY))
    for file in files:
        if any(part.startswith(_HIDDEN) for part in file.parts):
            continue
        layout = layout_of([*file.parent.parts, *name_parts(file)], named)
        suffix = _suffix(file)
        is_named = suffix in SPLIT_NAMES or _is_language(suffix, named)
        is_data = suffix in _SUFFIXES or (is_named if suffix else layout.languages)
        # But licence-plates.csv is a table, and en/licence.txt may be a class.
        is_doc = _DOCUMENTS.match(file.name) and suffix not in TABLES
        if _NOT_DATA.fullmatch(file.name) or (is_doc and not layout.languages):
            reader.notes.append(f"{root / file} was not read.")
        elif is_doc or not is_data:
            reader.skip("file", str(root / file))
        else:
            sources.append(Source(root / file, str(root / file), layout))
    if not sources:
        raise InputError(f"{root} has no tables, nor files like en.txt or train.en.")
    return sorted(sources, key=lambda source: source.path)


def _from_hub(name: str, reader: Reader) -> list[Source]:
    """Download only the data files of a hub data set, so that none of its code runs.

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
        config, named = configs.get(subset, {}), layout_of([subset], reader.asked_tags)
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
