"""Decode text files, and read plain ones, which hold one text on each line."""

import gzip
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, permutations
from pathlib import Path
from typing import Any

from fedlib.data.files.rows import LIMITS, RARE, SPLIT_NAMES, Reader, Record, check
from fedlib.data.files.sources import Layout, Source, layout_of, name_parts
from fedlib.data.languages import as_tag, find
from fedlib.errors import InputError

# chardet chooses among these. Given all it knows, it misreads short English files.
_ENCODINGS = """
utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 cp1254
cp1255 cp1256 cp1257 cp1258 cp874 cp932 euc-jp gb18030 big5 cp949 iso8859-2 iso8859-3
iso8859-5 iso8859-6 iso8859-7 iso8859-13 iso8859-15 koi8-r koi8-u cp866 cp850 mac-roman
mac-cyrillic
"""
_CHUNK = 2**20
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_ADVICE = "Save it as UTF-8, or state its encoding, as in --columns encoding=cp1250."
_LABEL_LIST = re.compile(r"(\b|_)(labels?|classes|categories|tags)(\b|_)", re.I)
_LABEL_HINT = "Put texts and labels in one table, or remove it from the folder."


class TextFile:
    """A text file, perhaps gzipped, that is opened anew for each pass over it."""

    def __init__(self, source: Source, stated: str | None) -> None:
        self.source, self.name, self.size = source, source.name, 0
        self.has_quotes = False
        # chardet scores only the first 16 KiB that it gets, so it gets no ASCII lines.
        sample: list[bytes] = []
        with self._open() as file:
            while chunk := file.read(_CHUNK) + file.readline(_CHUNK):
                self.size += len(chunk)
                check("bytes", self.size, self.name)
                self.has_quotes |= b'"' in chunk
                if len(sample) < 1000 and _is_not_ascii(chunk):
                    sample += filter(_is_not_ascii, chunk.splitlines(keepends=True))
        self.encoding = _encoding_of(sample, stated)
        self.lfs, self.crs = self._count_line_ends()
        # Where lines end in LF, a lone CR ends none: it would shift an alignment.
        self._newline = "\n" if self.lfs > max(1, self.crs / 10) else ""
        self.line_ends = self.lfs if self._newline else max(self.lfs, self.crs)

    def lines(self, newline: str | None = None) -> Iterator[str]:
        """The lines, which end at `newline`, or at any of LF, CRLF and CR."""
        longest = LIMITS["characters in a line"]
        with self._text(newline) as file:
            for n, line in enumerate(iter(partial(file.readline, longest + 1), ""), 1):
                if len(line) > longest:
                    check("characters in a line", len(line), f"{self.name}, line {n}")
                # Files that were joined keep their BOMs, and DOS ends one with Ctrl-Z.
                yield line.lstrip("\ufeff").removesuffix("\x1a")

    def plain_lines(self) -> Iterator[str]:
        """The lines of a file that has no quoting, each with the end that it has."""
        return self.lines(self._newline)

    def read(self, size: int = -1) -> str:
        """The text, or its first `size` characters, however long its lines."""
        with self._text() as file:
            return file.read(size).lstrip("\ufeff")

    def _text(self, newline: str | None = None) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._open(), self.encoding, "surrogateescape", newline)

    def _open(self) -> Any:
        with self.source.path.open("rb") as file:
            is_packed = file.read(2) == b"\x1f\x8b"
        return (gzip.open if is_packed else open)(self.source.path, "rb")

    def _count_line_ends(self) -> tuple[int, int]:
        """Count the LFs and the CRs, and refuse bytes that are not text."""
        lfs = crs = 0
        try:
            with self._text("") as file:
                while chunk := file.read(_CHUNK):
                    is_plain = chunk.isascii() and "\0" not in chunk
                    fault = None if is_plain else _NOT_TEXT.search(chunk)
                    lfs += chunk.count("\n", 0, fault and fault.start())
                    crs += chunk.count("\r", 0, fault and fault.start())
                    if fault:
                        where = f"{self.name}, line {(lfs or crs) + 1}"
                        what = "a NUL character, which is " * (fault[0] == "\0")
                        raise InputError(
                            f"{where}: {what}not text in {self.encoding}. {_ADVICE}"
                        )
        except UnicodeError:
            cause = f"cut short, or not text in {self.encoding}"
            raise InputError(f"{self.name}: {cause}. {_ADVICE}") from None
        except LookupError:
            cause = f"Unknown encoding {self.encoding!r}. Try cp1252."
            raise InputError(cause) from None
        return lfs, crs


def _encoding_of(lines: Sequence[bytes], stated: str | None) -> str:
    """The encoding that a byte-order mark gives, or else the user, or else chardet."""
    from chardet import detect

    raw, known = b"".join(lines), _ENCODINGS.split()
    guess = detect(raw, include_encodings=known, compat_names=False)
    found = guess["encoding"] or "utf-8"
    if stated and found not in ("utf-8-sig", "utf-16", "utf-32"):
        return stated
    # If over a fifth of the lines are valid UTF-8, the rest are faults to be refused.
    intact = sum("\ufffd" not in line.decode(errors="replace") for line in lines)
    return "utf-8" if "utf" not in found and intact > len(lines) / 5 else found


def _is_not_ascii(raw: bytes) -> bool:
    return not raw.isascii() or b"\0" in raw


def read_plain(
    files: Sequence[TextFile], table_folders: Collection[Path], reader: Reader
) -> None:
    """Read files of a text a line, whose paths give the language, split and class."""
    sets, task = _group_files(files, table_folders, reader), reader.columns.task
    if task == "classification":
        _refuse_label_files([file for members in sets.values() for file in members])
    for layout, members in sets.items():
        if task == "translation":
            _read_pairs(members, layout, reader)
            continue
        is_aligned = len(members) > 1 and len(set(_lengths(members).values())) == 1
        for file, language in members.items():
            implied = {"split": layout.split, "language": language}
            if task == "classification":
                implied["label"] = _label(file, layout.others, files)
            records = _records({"text": file}, layout if is_aligned else None)
            reader.add(f"{file.name}, line", records, implied, {})
    if sets and (asked := reader.languages) and not (reader.rows or reader.dropped):
        found = sorted({tag for members in sets.values() for tag in members.values()})
        raise InputError(
            f"The files are in {', '.join(found)}, and give no {' or '.join(asked)}. "
            "Name directions, as in --languages en-fr."
        )


def _group_files(
    files: Sequence[TextFile], table_folders: Collection[Path], reader: Reader
) -> dict[Layout, dict[TextFile, str]]:
    """Each file's language, in sets whose paths differ only in that language."""
    sets: dict[Layout, dict[TextFile, str]] = defaultdict(dict)
    stated = reader.columns.constants.get("language", reader.columns.fallback_language)
    # Beside en/sport.txt, en/it.txt is in English.
    in_paths = ({*file.source.layout.languages} for file in files)
    sure = reader.asked_tags.union([stated], *(s for s in in_paths if len(s) == 1))
    for file in files:
        is_script = file.read(3) == "#!/"  # Such as clean.pl, which is not Polish.
        if is_script or (table_folders and _is_note(file.source, table_folders)):
            reader.skip("file", file.name)
            continue
        if reader.columns.task != "translation":
            reader.reserve(file.name, rows=file.line_ends)
        split, direction, languages, others = file.source.layout
        meant = {file.source.suffix} & {*languages} or sure & {*languages}
        language, *rest = sorted(languages, key=lambda n: n not in meant) or [stated]
        if not language:
            raise InputError(
                f"{file.name} has no header with the columns needed, and as plain text "
                "it has no language. Name it like en.txt or news.en.txt, or use "
                f"--columns language=en. {RARE}"
            )
        if {*rest} - {language} and len(meant) != 1:
            raise InputError(
                f"{file.name} may be in {' or '.join(languages)}. Rename the part that "
                "is no language, or give the language with --languages."
            )
        if len(files) > 1 and _LABEL_LIST.search(file.source.path.name):
            cause = f"{file.name} is named like a list of labels"
            raise InputError(f"{cause}. {_LABEL_HINT}")
        direction = () if language == "-".join(direction) else direction  # pt-br.txt
        layout = Layout(split, direction, (), (*others, *rest))
        sets[layout][file] = str(as_tag(language))
    return sets


def _is_note(source: Source, table_folders: Collection[Path]) -> bool:
    """Whether a text file among tables is a note or label list, and so no data."""
    path, layout = source.path, source.layout
    if not layout.languages or _LABEL_LIST.search(path.name):
        return True
    own = layout_of(name_parts(path))
    return path.parent in table_folders and bool(own.others) and not own.languages


def _read_pairs(
    members: Mapping[TextFile, str], layout: Layout, reader: Reader
) -> None:
    """Read aligned files in the directions asked for or stated, or from English."""
    files, first = {tag: file for file, tag in members.items()}, next(iter(members))
    if len(files) < max(len(members), 2):
        raise InputError(
            f"{first.name}: translation needs a table, or one aligned file for each "
            f"language, such as en.txt and fr.txt. {RARE}"
        )
    known = ["-".join(pair) for pair in permutations(files, 2)]
    stated = layout.implied() | reader.columns.constants
    start, end = stated.get("source_language", "en"), stated.get("target_language")
    usual = [f"{start}-{tag}" for tag in ([end] if end else files)]
    asked = reader.languages
    wanted = {name for code in asked or usual for name in find(code, known, True)}
    if not wanted and not asked:
        raise InputError(
            f"{first.name}: which of {', '.join(files)} is the source? "
            "Give the directions with --languages, as in de-fr."
        )
    reader.reserve(first.name, rows=first.line_ends * len(wanted))
    lengths = _lengths(members)
    for ends in (name.split("-") for name in known if name in wanted):
        source, target = (files[tag] for tag in ends)
        if lengths[source] != lengths[target]:
            raise InputError(
                f"{source.name} has {lengths[source]} lines and {target.name} has "
                f"{lengths[target]}, so they are not aligned line by line."
            )
        ours, theirs = _bare_lfs(source), _bare_lfs(target)
        if ours and theirs and (at := min(ours ^ theirs, default=0)):
            raise InputError(
                f"{(source if at in ours else target).name}, line {at}: it ends in LF "
                "and most end in CR or CRLF, so a text may be cut in two, which shifts "
                "the pairs after it. Join the text, or give all lines one ending."
            )
        implied = stated | {"source_language": ends[0], "target_language": ends[1]}
        records = _records({"source": source, "target": target}, layout)
        reader.add(f"{target.name}, line", records, implied, {})


def _bare_lfs(file: TextFile) -> set[int]:
    """The numbers of the lines that end in LF alone, if most end in CR or CRLF."""
    lines = enumerate(file.plain_lines() if file.crs > file.lfs / 2 else (), 1)
    bare = {n for n, line in lines if line[-1:] == "\n" and line[-2:] != "\r\n"}
    return bare if len(bare) < file.line_ends / 2 else set()


def _records(files: Mapping[str, TextFile], aligned: Layout | None) -> Iterator[Record]:
    """The files' lines side by side. The nth lines of `aligned` files share a split."""
    rows = zip(*(file.plain_lines() for file in files.values()), strict=False)
    key = repr(tuple(aligned or ()))
    for number, lines in enumerate(rows, 1):
        record = dict(zip(files, lines, strict=True))
        record["aligned"] = f"{key}:{number}" if aligned else ""
        yield number, record if any(map(str.strip, lines)) else None


def _lengths(files: Collection[TextFile]) -> dict[TextFile, int]:
    """Count each file's lines. If the counts differ, final blank ones are left out."""
    lengths = {file: sum(1 for _ in file.plain_lines()) for file in files}
    for file in files if len(set(lengths.values())) > 1 else ():
        filled = (n for n, line in enumerate(file.plain_lines(), 1) if line.strip())
        lengths[file] = max(filled, default=0)
    return lengths


def _label(file: TextFile, others: Sequence[str], files: Sequence[TextFile]) -> str:
    """The class is the one part of the path that is no language and names no split."""
    words = re.split(r"[-_ ]", others[0].lower()) if others else []
    if len(files) == 1 or len(others) != 1 or SPLIT_NAMES.keys() & words:
        raise InputError(
            f"{file.name} has no labels. Use a table with the columns text, language "
            "and label, or one file for each class, such as en/sport.txt or "
            "en/train/sport.txt. Or choose another --task."
        )
    return others[0]


def _refuse_label_files(files: Sequence[TextFile]) -> None:
    """Refuse a file as long as another, but with far fewer distinct lines."""
    distinct = {file: len({*islice(file.plain_lines(), 5000)}) for file in files}
    most = {f.lfs: distinct[f] for f in sorted(files, key=distinct.__getitem__)}
    for file in files:
        if 3 * distinct[file] <= most[file.lfs]:
            cause = f"{file.name} looks like another file's labels"
            raise InputError(f"{cause}. {_LABEL_HINT}")
