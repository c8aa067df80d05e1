"""Europarl and the UN corpus, which are sampled as they stream past.

A sample keeps the sentences of lowest hash. That ranks them at random wherever they
stand in a file, and gives every copy of a sentence the same rank. Pairs of languages
repeat one another's sentences, so the English version decides a sentence's split in
them all, and a direction without English is joined from two pairs with it.
"""

import hashlib
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pyarrow.parquet import ParquetFile
from pydantic import TypeAdapter
from tqdm.auto import tqdm

from fedlib import __version__
from fedlib.data import corpora
from fedlib.data.corpora import Aligned, Request, is_short, lines
from fedlib.data.examples import SPLITS, Corpus, corpus_of
from fedlib.data.splits import HELD_OUT_TOO, fingerprint, split_in_order
from fedlib.errors import InputError, explained
from fedlib.seeds import derive_seed

# A table reads the languages that it is asked for, and is filed under all that it has.
Table = Callable[[Sequence[str]], Iterator[list[str]]]
Tables = Mapping[tuple[str, ...], Table]
# A row is its versions by language, the first of which identifies it, and its place:
# a split, a cause to drop it, or None to leave the split to the hash.
Stream = Callable[[], Iterable[tuple[dict[str, str], str | None]]]
_EUROPARL = "de bg cs da el es et fi fr hu it lt lv nl pl pt ro sk sl sv"
_RANKS = 2**64
_SCRAMBLE = 0x9E3779B97F4A7C15  # Odd, so multiplying by it permutes the ranks.
_BY_HASH = split_in_order(range(100))
_REST, _BETWEEN = "repeated or not sampled", "between splits"


def europarl(request: Request) -> Corpus:
    """The proceedings of the European Parliament (Koehn 2005)."""
    tables = _tables(request, "Helsinki-NLP/europarl", _EUROPARL.split())
    if request.folder and not tables:
        return _sample(request, _unaligned(request, request.folder), 20_000)
    paper = () if request.folder else ("en", "cs", "lt", "es", "pl", "fi", "pt", "de")
    languages = request.choose_aligned(_languages(tables), paper)
    return _sample(request, {n: _streams(tables, n) for n in languages}, 20_000)


def un(request: Request) -> Corpus:
    """The United Nations Parallel Corpus (Ziemski et al. 2016)."""
    tables = _tables(request, "Helsinki-NLP/un_pc", ["fr", "es", "ru", "zh", "ar"])
    if not tables:
        raise InputError(
            f"{request.folder} is not in the publisher's layout: it has no aligned "
            "files such as UNv1.0.en-fr.en and UNv1.0.en-fr.fr."
        )
    languages = request.choose_aligned(_languages(tables))
    translating = request.task == "translation"
    if translating and not request.languages and len(_languages(tables)) == 6:
        languages = ["en-fr", "ar-es", "ru-zh"]
    streams = {name: _streams(tables, name) for name in languages}
    return _sample(request, streams, 10_000 if translating else 50_000)


def _tables(request: Request, repository: str, others: Sequence[str]) -> Tables:
    """The hub's pairs of English and `others`, or what a local copy has.

    English alone is read from the earliest table, so those with `others[0]` lead.
    """

    def from_hub(other: str, languages: Sequence[str]) -> Iterator[list[str]]:
        pair = "-".join(sorted(["en", other]))
        root = corpora.from_hub(request.data.lower(), repository, f"{pair}/*.parquet")
        return _parquet(root / pair, languages)

    if not (folder := request.folder):
        return {("en", other): partial(from_hub, other) for other in others}
    stems: dict[Path, dict[str, Path]] = defaultdict(dict)
    aligned = re.compile(r"(.+\.(?:6way|[a-z]{2}-[a-z]{2}))\.([a-z]{2})(\.gz)?")
    for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
        if match := aligned.fullmatch(path.name):
            stems[path.with_name(match[1])].setdefault(match[2], path)
    tables: dict[tuple[str, ...], Table] = {
        tuple(files): partial(_text, files)
        for files in stems.values()
        if len(files) > 1
    }
    shards = folder.glob("[a-z][a-z]-[a-z][a-z]/*.parquet")
    for pair in sorted({path.parent for path in shards}):
        tables.setdefault(tuple(pair.name.split("-")), partial(_parquet, pair))
    return dict(sorted(tables.items(), key=lambda table: others[0] not in table[0]))


def _languages(tables: Tables) -> list[str]:
    return list(dict.fromkeys(code for held in tables for code in held))


def _streams(tables: Tables, language: str) -> list[Stream]:
    """Where to read a language or direction: with its English, if at all possible."""

    def rows(codes: Sequence[str]) -> Iterator[tuple[dict[str, str], None]]:
        table = next(tables[held] for held in tables if set(codes) <= set(held))
        return ((dict(zip(codes, row, strict=True)), None) for row in table(codes))

    sides = language.split("-")
    with_english = list(dict.fromkeys(["en", *sides]))
    for plan in ([with_english], [["en", side] for side in sides], [sorted(sides)]):
        if all(any(set(codes) <= set(held) for held in tables) for codes in plan):
            return [partial(rows, codes) for codes in plan]
    held = ", ".join("-".join(codes) for codes in tables)
    raise InputError(f"No files align {language}. There are files for {held}.")


def _text(files: Mapping[str, Path], languages: Sequence[str]) -> Iterator[list[str]]:
    return corpora.aligned_lines([files[code] for code in languages])


def _parquet(folder: Path, languages: Sequence[str]) -> Iterator[list[str]]:
    needs = f"a column translation that holds {' and '.join(languages)}"
    for path in sorted(folder.glob("*.parquet")):
        with explained(f"Cannot read {path} as Parquet", f"It needs {needs}."):
            for batch in ParquetFile(path).iter_batches(10_000, None, ["translation"]):
                columns = [batch[0].field(code).to_pylist() for code in languages]
                for row in zip(*columns, strict=True):
                    yield [(text or "").strip() for text in row]


class _Pool(NamedTuple):
    """For each split, every sentence up to some rank. `cut` splits have more."""

    rows: dict[str, dict[int, Aligned]]
    cut: set[str]
    counts: Counter[str]


def _sample(
    request: Request, streams: Mapping[str, Sequence[Stream]], train_size: int
) -> Corpus:
    """Sample each language's streams. A download's sample is cached."""
    sizes = {name: request.size(name) or 5_000 for name in SPLITS}
    sizes["train"] = request.train_size or train_size
    key = derive_seed(0, __version__, repr((list(streams), sizes, request.seed)))
    path = corpora.cache_folder(request.data.lower()) / f"samples/{key:x}.json"
    as_json = TypeAdapter(Corpus)
    if not request.folder:
        with suppress(OSError, ValueError):  # Absent, or cut short.
            return as_json.validate_json(path.read_bytes())
    corpus, spare = None, 2
    while not corpus:
        pools = {}
        for language, parts in streams.items():
            room = {name: size * spare * len(parts) for name, size in sizes.items()}
            read = [_lowest(part, language, room, request.seed) for part in parts]
            pools[language] = _join(read[0], read[-1])
        corpus = _take(pools, sizes)
        spare *= 4  # The same rows come first, so the sample does not depend on this.
    if not request.folder:
        with suppress(OSError):  # The cache may be read-only.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(as_json.dump_json(corpus))
    return corpus


def _lowest(stream: Stream, language: str, room: Mapping[str, int], seed: int) -> _Pool:
    """Sample a stream: keep at least the `room` sentences of lowest hash per split."""
    pool = _Pool({name: {} for name in SPLITS}, set(), Counter())
    salts = {s: derive_seed(seed if s == "train" else 0, language) for s in SPLITS}
    limits, sides = dict.fromkeys(SPLITS, _RANKS), language.split("-")
    for texts, split in tqdm(stream(), language, unit=" lines", delay=5, leave=False):
        first = fingerprint(next(iter(texts.values())))
        if not first or any(is_short(texts[s], s) for s in sides if s in texts):
            split = corpora.SHORT
        key = int.from_bytes(hashlib.blake2b(first.encode(), digest_size=8).digest())
        split = split or _BY_HASH[key % len(_BY_HASH)]
        pool.counts[_REST if split in limits else split] += 1
        if split not in limits:
            continue
        rank, rows = (key ^ salts[split]) * _SCRAMBLE % _RANKS, pool.rows[split]
        if rank < limits[split] and rank not in rows:
            rows[rank] = Aligned(texts, split, f"{key:x}")
            if len(rows) > 2 * room[split]:
                surplus = sorted(rows)[room[split] :]
                limits[split] = surplus[0]
                pool.cut.add(split)
                for rank in surplus:
                    del rows[rank]
    return pool


def _join(first: _Pool, last: _Pool) -> _Pool:
    """The sentences that both pools have, with the versions of both."""
    rows = {
        name: {
            rank: row._replace(texts={**last.rows[name][rank].texts, **row.texts})
            for rank, row in first.rows[name].items()
            if rank in last.rows[name]
        }
        for name in SPLITS
    }
    return _Pool(rows, first.cut | last.cut, first.counts)


def _take(pools: Mapping[str, _Pool], sizes: Mapping[str, int]) -> Corpus | None:
    """Build the sample from `pools`, with no leak across splits; None if too few."""
    dropped = sum((pool.counts for pool in pools.values()), Counter())
    held_out, splits = set[str](), defaultdict(list)
    for name in reversed(SPLITS):
        seen = set()
        for language, pool in pools.items():
            missing = sizes[name]
            for _, row in sorted(pool.rows[name].items()):
                if not missing:
                    break
                dropped[_REST] -= 1
                if (prints := row.fingerprints()) & held_out:
                    dropped[HELD_OUT_TOO] += 1
                    continue
                splits[name].append(row.example(language))
                seen |= prints
                missing -= 1
            if missing and name in pool.cut:
                return None
        held_out |= seen
    return corpus_of(splits, dropped=+dropped)


def _unaligned(request: Request, folder: Path) -> dict[str, list[Stream]]:
    """Europarl's files of one language each, which serve masked LM only."""
    named = re.compile(r"europarl-[^.]+\.([a-z]{2})(\.gz)?")
    matches = (named.fullmatch(path.name) for path in sorted(folder.glob("*")))
    files = {match[1]: folder / match[0] for match in matches if match}
    if not files or request.task == "translation":
        alone = "" if files else ", and none such as europarl-v9.de.gz"
        raise InputError(
            f"{folder} has no aligned files such as europarl-v7.de-en.de and "
            f"europarl-v7.de-en.en, which translation needs{alone}."
        )
    chosen, first = request.choose(files), files.get("en") or min(files.values())
    guide = Blocks(first)
    cut = {c: guide if files[c] == first else Blocks(files[c], guide) for c in chosen}
    return {code: [partial(cut[code].rows, code)] for code in chosen}


class Blocks:
    """The split of each line of a file that translates others but is not aligned.

    One file, the guide, is cut into 20 blocks. The others follow it by landmarks:
    names and numbers that occur once in each of two files. Position alone will not
    do, since a file may lack some sittings, or hold them in another order.
    """

    def __init__(self, path: Path, guide: "Blocks | None" = None) -> None:
        self.path, self.guide = path, guide
        self.length = sum(1 for _ in lines(path))
        self.marks = _shared(self.landmarks, guide.landmarks) if guide else []
        placed = Counter(map(self.split, range(self.length)))
        if 2 * placed[_BETWEEN] > self.length or not all(placed[s] for s in SPLITS):
            self.guide = None  # Too little in common: cut it as the guide is cut.
        if guide:
            del self.landmarks

    @cached_property
    def landmarks(self) -> dict[str, int]:
        """The words that occur once, and their lines."""
        seen: dict[str, int] = {}
        for number, line in enumerate(lines(self.path)):
            for word in re.findall(r"\b(?:[A-Z][a-z]{3,}|\d+)\b", line):
                seen[word] = -1 if word in seen else number
        return {word: number for word, number in seen.items() if number >= 0}

    def rows(self, language: str) -> Iterator[tuple[dict[str, str], str]]:
        for number, line in enumerate(lines(self.path)):
            yield {language: line.strip()}, self.split(number)

    def split(self, line: int) -> str:
        """A line's split, from the landmarks around it; "between splits" if unclear."""
        if self.guide is None:
            return self._stretch(line)[1]
        before = bisect_right(self.marks, line, key=lambda mark: mark[0]) - 1
        after = bisect_left(self.marks, line, key=lambda mark: mark[0])
        if before < 0 or after == len(self.marks):
            return _BETWEEN
        start, end = (self.guide._stretch(self.marks[i][1]) for i in (before, after))
        return start[1] if start == end else _BETWEEN

    def _stretch(self, line: int) -> tuple[int, str]:
        cycle, place = divmod(line * 20 // self.length, 5)
        return cycle, ("train", "train", "train", "validation", "test")[place]


def _shared(own: dict[str, int], guide: dict[str, int]) -> list[tuple[int, int]]:
    """Line pairs that share a landmark, kept if a neighbour has a similar offset."""
    pairs = sorted({(line, guide[word]) for word, line in own.items() if word in guide})
    trusted = set()
    for first, second in pairwise(pairs):
        here, there = second[0] - first[0], second[1] - first[1]
        if abs(here - there) <= 3 + here / 4:
            trusted |= {first, second}
    return sorted(trusted)
