"""Turn the cells of any format into rows, and count the rows that are dropped."""

import math
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal

from fedlib.data.examples import Row
from fedlib.data.languages import as_tag, name_languages, parse, readings, valid_tag
from fedlib.errors import InputError, suggest

REQUIRED = {
    "classification": ("text", "language", "label"),
    "masked-lm": ("text", "language"),
    "translation": ("source", "target", "source_language", "target_language"),
}
OPTIONAL = ("split", "client", "group")
_TEXTS = ("text", "source", "target")
_LANGUAGE = ("lang", "languagecode", "langcode")  # Other names for that column.
_OPTIONS = ("encoding", "sheet", "subset", "varieties")
_KEYS = (*REQUIRED["classification"], *REQUIRED["translation"], *OPTIONAL, *_OPTIONS)
# book/reference/data.md states the same.
LIMITS = {
    "bytes": 2**31,
    "rows": 5_000_000,
    "characters in a field": 1_000_000,
    "characters in a line": 20_000_000,
    "labels": 10_000,
    "files": 10_000,
}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "devtest"), "test"),
}
# A row's cells by role, or None for a row with nothing in it.
Cells = Mapping[str, object] | None
Record = tuple[int, Cells]
# In Cells, this prefix marks a column that is kept under its own name.
OWN = "="
RARE = "A rare code in a path counts only if --languages names it."
_SURROGATE = re.compile("[\ud800-\udfff]")
_PADDING = "\ufeff\u200b" + "".join(c for c in map(chr, range(0x3001)) if c.isspace())


def check(what: str, count: int, where: object) -> None:
    """Refuse a count that is over its limit."""
    if count > LIMITS[what]:
        unpacked = " when unpacked" if what == "bytes" else ""
        raise InputError(
            f"{where}: more than {LIMITS[what]:,} {what}{unpacked}, which is the limit."
        )


def fold(name: object) -> str:
    """Normalise a column's name, so that case, spaces, _ and - do not matter."""
    plain = unicodedata.normalize("NFKC", "" if name is None else str(name))
    return re.sub(r"[\s_\-\ufeff\u200b]", "", plain.casefold())


class Columns:
    """The roles that a task needs, such as text and label, and their columns."""

    # The language of a plain text file for which nothing states one.
    fallback_language = ""

    def __init__(self, task: str, columns: str | None) -> None:
        self.task, self.text = task, REQUIRED[task][0]
        self.given = given = _parse(columns or "")
        names = {role: given.get(role, role) for role in REQUIRED[task] + OPTIONAL}
        # language=en is the whole file's language, unless a column has that name.
        self.constants: dict[str, str] = {}
        for role in (role for role in names if role.endswith("language")):
            text = role.removesuffix("language").rstrip("_") or "text"
            # So is a text column's name, as in source=en; but "src" is not Sardinian.
            named = "" if len(given.get(text, "")) == 3 else given.get(text, "")
            code = valid_tag(given[role]) if role in given else valid_tag(named, False)
            if code:
                self.constants[role] = code
            if fold(names[role]) == fold(names[text]):
                names[role] = ""
        self.names = {role: name for role, name in names.items() if name}
        self._folded = {role: fold(name) for role, name in self.names.items()}
        self._joined = [role for role in _TEXTS if "+" in self.names.get(role, "")]
        # text=1,label=2 numbers the columns of a file that has no header.
        numbers = {r: int(n) - 1 for r, n in self.names.items() if n.isdecimal()}
        numbered = self.text in numbers and -1 not in numbers.values()
        self.positions = numbers if numbered else {}

    def match(self, header: Sequence[object], where: str = "") -> dict[str, int]:
        """Each role's place in `header`. With `where`, a doubled name is refused."""
        if self.positions:
            return {r: at for r, at in self.positions.items() if at < len(header)}
        names = [fold(name) for name in header]
        found = {}
        for role, name in self._folded.items():
            if role not in self.given and name not in names:
                aliases = (name.replace("language", other) for other in _LANGUAGE)
                name = next((alias for alias in aliases if alias in names), name)
            if where and names.count(name) > 1:
                raise InputError(
                    f"{where}: two columns are named {self.names[role]!r}. Rename one."
                )
            if name in names:
                found[role] = names.index(name)
            elif role in _TEXTS and "+" in name:  # Subject+Body is text+0 and text+1.
                parts = dict(enumerate(name.split("+")))
                found |= {
                    f"{role}+{n}": names.index(part)
                    for n, part in parts.items()
                    if part in names
                }
                if set(parts.values()) <= set(names):
                    found[role] = found[f"{role}+0"]
        return found

    def joined(self, cells: dict[str, str]) -> dict[str, str]:
        """`cells`, with each text that is made of several columns put together."""
        for role in self._joined:
            parts = (cell for key, cell in cells.items() if key.startswith(f"{role}+"))
            cells[role] = "\n".join(filter(None, parts)) or cells.get(role, "")
        return cells

    def missing(self, found: Collection[str], implied: Mapping[str, str]) -> list[str]:
        """The roles that neither a column, `columns` nor the file's name supplies."""
        return [
            role
            for role in self.names
            if role not in found and role not in self.constants
            if role in self.given or (role not in OPTIONAL and role not in implied)
        ]

    def require(
        self, header: Sequence[object], implied: Mapping[str, str], where: str
    ) -> dict[str, int]:
        """Like `match`, but a missing column is refused."""
        found = self.match(header, where)
        if not (missing := self.missing(found, implied)):
            return found
        has = [repr(str(name)[:40]) for name in header[:20] if name not in ("", None)]
        example = ",".join(
            f"{role}={'CODE' if role.endswith('language') else 'NAME'}"
            for role in missing
        )
        hint = ""
        if "CODE" in example:
            hint = (
                " CODE is a column, or a code such as en for the whole file. A path "
                f"gives one only as a whole name, as in en.csv or en/train.csv. {RARE}"
            )
        for task, roles in REQUIRED.items():
            if task != self.task and {*map(fold, roles)} <= {*map(fold, header)}:
                hint = f" Or, if the task is not {self.task}, pass --task {task}."
                break
        raise InputError(
            f"{where}: no column {' or '.join(repr(self.names[r]) for r in missing)} "
            f"among {', '.join(has) or 'none'}. Name yours with --columns {example}."
            + hint
        )


def _parse(columns: str) -> dict[str, str]:
    given: dict[str, str] = {}
    # A comma that no key follows belongs to a column's name.
    for item in filter(None, re.split(r"[,;](?=[\w\s-]+=)", columns.strip(" ,"))):
        key, equals, value = item.partition("=")
        key = re.sub(r"[ -]", "_", key.strip().lower())
        if not equals:
            raise InputError(f"columns looks like text=Body,label=Topic, not {item!r}.")
        if key not in _KEYS:
            raise InputError(f"columns has no key {key!r}. {suggest(key, _KEYS)}")
        if key in given:
            raise InputError(f"columns gives {key} twice.")
        given[key] = value.strip().strip("'\"")
        if key == "varieties" and given[key] != "merge":
            raise InputError("In columns, varieties can only be merge.")
        if not given[key] and key not in OPTIONAL:
            raise InputError(f"columns gives no value for {key}.")
    return given


class Reader:
    """Collects the rows in order, and counts what is dropped or skipped."""

    def __init__(self, columns: Columns, languages: Sequence[str] = ()) -> None:
        self.columns, self.languages = columns, languages
        parsed = (readings(code, columns.task == "translation") for code in languages)
        self.asked_tags = {tag for ways in parsed for way in ways for tag in way}
        self.rows: list[Row] = []
        self.dropped: Counter[str] = Counter()
        self.first_dropped: dict[str, list[str]] = defaultdict(list)
        self.unread: Counter[str] = Counter()
        self.notes: list[str] = []
        self._labels: set[str] = set()
        self._records = self._bytes = self._counted = 0

    def reserve(self, where: str, size: int = 0, rows: int = 0) -> None:
        """Add a file's bytes and rows to the totals, and refuse it over a limit."""
        self._bytes, self._counted = self._bytes + size, self._counted + rows
        check("bytes", self._bytes, where)
        check("rows", self._counted, where)

    def drop(self, cause: str, where: str) -> None:
        self.dropped[cause] += 1
        if self.dropped[cause] <= 5:
            self.first_dropped[cause].append(where)

    def skip(self, kind: str, what: str) -> None:
        """Record that a whole file, sheet or split was not read."""
        self.unread[f"whole {kind}s that were not read"] += 1
        self.notes.append(f"{what} was not read.")

    def add(
        self,
        place: str,
        records: Iterable[Record],
        implied: Mapping[str, str],
        classes: Mapping[str, Sequence[str]],
    ) -> None:
        """Take a table's records. `place` and a number make "a.csv, line 3".

        `implied` fills roles that have no column. `classes` has the names behind a
        column's numbers, of which -1 is no label.
        """
        roles = self.columns.names.keys() | REQUIRED[self.columns.task]
        defaults = {role: implied[role] for role in roles & implied.keys()}
        defaults |= self.columns.constants
        decoded = {
            role: {"-1": "", **{str(n): as_text(name) for n, name in enumerate(names)}}
            for key, names in classes.items()
            for role in self.columns.match([key])
        }
        for number, record in records:
            self._records += 1
            if self._records > LIMITS["rows"]:
                check("rows", self._records, f"{place} {number}")
            try:
                given = (record or {}).items()
                cells = {role: as_text(cell) for role, cell in given if role[0] != OWN}
                for role in decoded.keys() & cells.keys():
                    cells[role] = decoded[role].get(cells[role], cells[role])
                self.take(record, defaults | self.columns.joined(cells), place, number)
            except ValueError as error:
                raise InputError(f"{place} {number}: {error}") from None

    def take(self, raw: Cells, cells: dict[str, str], place: str, number: int) -> None:
        """Keep, drop or refuse a row. `cells` has the text for each role."""
        for role in REQUIRED[self.columns.task]:
            if not cells.get(role):
                cause = "empty row" if raw is None else f"no {role.replace('_', ' ')}"
                return self.drop(cause, f"{place} {number}")
        if self.columns.task == "translation":
            text, ends = cells["source"], ("source_language", "target_language")
            language = "-".join(_language(cells[end]) for end in ends)
        else:
            text, language = cells["text"], _language(cells["language"])
        split, label = cells.get("split", ""), sys.intern(cells.get("label", ""))
        if split and split.lower() not in SPLIT_NAMES:
            raise ValueError(
                f"the split {split[:40]!r} is not train, validation or test. "
                "To ignore the column, pass --columns split=."
            )
        self._labels.add(label)
        if len(self._labels) > (n := LIMITS["labels"]):
            raise ValueError(f"more than {n:,} labels, the limit. Is the column right?")
        row = Row(
            text=text,
            language=sys.intern(language),
            label=label,
            target=cells.get("target", ""),
            split=SPLIT_NAMES.get(split.lower(), ""),
            client=sys.intern(cells.get("client", "")),
            group=cells.get("group", ""),
            aligned=cells.get("aligned", ""),
            place=place,
            number=number,
        )
        self.rows.append(row)

    def finish(self, data: str) -> None:
        """Refuse rows that contradict one another, and name the languages."""
        if not self.rows:
            causes = [f"{c} ({n})" for c, n in (self.dropped + self.unread).items()]
            why = f" Dropped: {', '.join(causes)}." if causes else ""
            raise InputError(f"{data} has no usable rows.{why}")
        for role in ("split", "client"):
            filled = next((row for row in self.rows if getattr(row, role)), None)
            blank = next((row for row in self.rows if not getattr(row, role)), None)
            if filled and blank:
                raise InputError(
                    f"{blank.where}: no {role}, though {filled.where} has one. "
                    f"Give every row one, or ignore them with --columns {role}=."
                )
        first: dict[str, Row] = {}
        for row in (row for row in self.rows if row.group):
            if (other := first.setdefault(row.group, row)).split != row.split:
                raise InputError(
                    f"{row.where}: the group {row.group[:40]!r} is in {row.split}, but "
                    f"in {other.split} at {other.where}. It must stay in one split."
                )
        found = {name: name.split("-") for name in {row.language for row in self.rows}}
        names = name_languages(set().union(*found.values()), self.asked_tags)
        if "varieties" in self.columns.given:
            names = {tag: parse(tag).name.partition("_")[0] for tag in names}
        renamed = {old: "-".join(names[t] for t in tags) for old, tags in found.items()}
        for at, row in enumerate(self.rows):
            if renamed[row.language] != row.language:
                self.rows[at] = row._replace(language=renamed[row.language])


def as_text(cell: object) -> str:
    """A cell as text, as a spreadsheet shows it: 1.0 is "1", and "null" stays."""
    if isinstance(cell, bytes):
        cell = cell.decode()
    if isinstance(cell, str):
        if len(cell) > (longest := LIMITS["characters in a field"]):
            raise ValueError(f"a field is over the limit of {longest:,} characters.")
        if "\r" in cell:
            cell = cell.replace("\r\n", "\n").replace("\r", "\n")
        if cell.isascii():
            return cell.strip()
        if _SURROGATE.search(cell):
            raise ValueError("a field holds half a character (a lone surrogate).")
        return unicodedata.normalize("NFC", cell.strip(_PADDING))
    if isinstance(cell, list | dict | tuple):
        raise ValueError(f"{str(cell)[:40]} is several values, where one is needed.")
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float | Decimal) and math.isfinite(cell) and cell == int(cell):
        return str(int(cell))
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell)


def _language(spelling: str) -> str:
    if spelling in ("NA", "NaN"):  # As R and pandas write a missing value.
        raise ValueError(
            f"the language {spelling!r} may mean that it is missing. Fill it in, "
            "or if it is the code, write it in lower case."
        )
    if tag := as_tag(spelling):
        return tag
    raise ValueError(f"{spelling[:40]!r} is not a language, such as en or English.")
