"""Parse CSV, JSON, xlsx, Parquet and Arrow, keeping each row's place for messages."""

import csv
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from fedlib.data.files.rows import LIMITS, Columns, Reader, Record, check, fold
from fedlib.data.files.sources import ARROW, JSON, REFUSED, TABLES, Source, layout_of
from fedlib.data.files.text import TextFile
from fedlib.errors import InputError

Numbered = tuple[int, Sequence[Any]]
_HEADER_ROWS = 50  # How far down a header may be.
_QUOTED = re.compile(r' *"(?:[^"]|"")*+" *')
_NEXT = re.compile(r"[^\s,]|\Z")
_WRAPPER = re.compile(r'\{[^\[\]]*?"\s*:\s*\[(?=\s*\{)')  # {"data": [{
# An object comes as a tuple of its pairs, so that a key given twice is seen.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, strict=False)


def open_table(source: Source, reader: Reader) -> Callable[[], None] | TextFile:
    """Count a table's rows and return the call that reads them, or a plain file."""
    suffix, columns = source.suffix, reader.columns
    with source.path.open("rb") as opened:
        start = opened.read(8)
    if suffix in REFUSED or start.startswith((b"\xd0\xcf\x11\xe0", b"%PDF")):
        raise InputError(
            f"{source.name} is in a format that is not read, or has a password. "
            "Unpack it, or save it as xlsx, CSV, JSON Lines or Parquet."
        )
    if start.startswith(b"PK\x03\x04"):
        return partial(_read_workbook, source, reader)
    if start.startswith(b"PAR1") or suffix in ARROW:
        reader.reserve(source.name, *_arrow_size(source))
        return partial(_read_arrow, source, reader, start)
    file = TextFile(source, columns.given.get("encoding"))
    reader.reserve(file.name, file.size)
    if not file.size:
        raise InputError(f"{file.name} is empty.")
    if not file.encoding.startswith("utf-8"):
        reader.notes.append(f"{file.name} was read as {file.encoding}.")
    if suffix in JSON or re.match(rb'\[?\s*\{\s*"', start):
        return partial(_read_json, file, _json_values(file, reader), reader)
    header = _find_header(file, columns)
    found = columns.match(header.cells)
    # A sentence may hold the word "text" between commas, or a tab.
    is_table = len(found) > (header.delimiter != "\t") or columns.positions
    if not (is_table or suffix in TABLES or found.keys() & columns.given.keys()):
        return file
    reader.reserve(file.name, rows=_count_records(file, header) - header.above - 1)
    return partial(_read_delimited, file, header, reader)


def _read_grid(
    source: Source,
    place: str,
    rows: Iterable[Numbered],
    header: Numbered,
    implied: Mapping[str, str],
    reader: Reader,
) -> None:
    """Take the rows of a sheet or a CSV file, those above the header included."""
    top, names = header
    at = reader.columns.require(names, implied, f"{place} {top}")
    first, width = next(iter(at.values())), max(at.values()) + 1
    # With one column, a repeated header cannot be told from a text.
    folded = [] if reader.columns.positions or len(names) < 2 else [*map(fold, names)]

    def records() -> Iterator[Record]:
        for number, cells in rows:
            if len(cells) < width:
                cells = [*cells, *[None] * width]
            is_short = folded and len(str(cells[first])) < len(folded[first]) + 9
            if number < top + (not reader.columns.positions):
                # A title is no loss, but a whole row sorted above the header is.
                if number < top and len(at) > 1 and all(cells[n] for n in at.values()):
                    reader.drop("above the header", f"{place} {number}")
            elif all(cell is None or not str(cell).strip() for cell in cells):
                yield number, None
            elif is_short and all(map(str.__eq__, map(fold, cells), folded)):
                reader.drop("repeated header", f"{place} {number}")
            else:
                yield number, {role: cells[n] for role, n in at.items()}

    if top > 1:
        reader.notes.append(f"{place} {top}: the table starts here.")
    reader.add(place, records(), implied, source.classes)


class _Header(NamedTuple):
    above: int
    delimiter: str
    cells: list[str]


def _find_header(file: TextFile, columns: Columns) -> _Header:
    """Find the header: the line and delimiter that give the most wanted columns."""
    lines = list(islice(file.lines(), _HEADER_ROWS))
    stated = re.fullmatch(r'"?sep=([^"\n])"?\W*', lines[0], re.I) if lines else None
    options = [
        _Header(at, delimiter, _first_record(lines[at : at + 5], delimiter))
        for at in range(bool(stated), len(lines))
        for delimiter in (stated[1] if stated else "\t,;|")
        if lines[at].strip()
    ]
    if not options:
        raise InputError(f"{file.name} is empty.")
    best = max(options, key=lambda header: len(columns.match(header.cells)))
    if columns.positions or not columns.match(best.cells):
        # The first line that looks like a table's.
        wide = [header for header in options if sum(map(bool, header.cells)) > 1]
        votes = [header.delimiter for header in wide]
        best = max(wide or options, key=lambda h: (votes.count(h.delimiter), -h.above))
    return best if len(best.cells) > 1 else best._replace(delimiter="\x1f")


def _first_record(lines: list[str], delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    return []


def _count_records(file: TextFile, header: _Header) -> int:
    """The lines of a CSV file, without the line breaks that are inside quotes."""
    if not file.has_quotes:
        return file.line_ends
    rows = csv.reader(file.lines(), delimiter=header.delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # Reading it gives the line and the cause.
        return sum(1 for _ in islice(rows, LIMITS["rows"] + _HEADER_ROWS + 1))
    return 0


def _read_delimited(file: TextFile, header: _Header, reader: Reader) -> None:
    lines = enumerate(islice(file.lines(), header.above), 1)
    titles = [(n, _first_record([line], header.delimiter)) for n, line in lines]
    rows, top = chain(titles, _csv_rows(file, header)), (header.above + 1, header.cells)
    implied = file.source.layout.implied()
    _read_grid(file.source, f"{file.name}, line", rows, top, implied, reader)


def _csv_rows(file: TextFile, header: _Header) -> Iterator[Numbered]:
    """Parse CSV rows, and refuse one whose number of fields differs from the rest.

    pandas and pyarrow join two rows at a stray quote, or refuse it with no line.
    """
    rows = csv.reader(
        islice(file.lines(), header.above, None),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_NONE if _quotes_are_text(file, header) else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    number, width, first = header.above + 1, len(header.cells), None
    named = max((at + 1 for at, cell in enumerate(header.cells) if cell), default=0)
    try:
        for cells in rows:
            is_header = cells == header.cells or number == header.above + 1
            if any(map(str.strip, cells)) and not is_header:
                first = first or (number, len(cells))
                if len(cells) != first[1] or len(cells) < named or any(cells[width:]):
                    at, count = first if len(cells) == width else (number, len(cells))
                    raise InputError(
                        f"{file.name}, line {at}: {count} field(s), but the table has "
                        f"{width}. Put quotes round a text that holds a line break or "
                        f"{header.delimiter!r}, and keep the place of an empty field."
                    )
            yield number, cells
            number = header.above + rows.line_num + 1
    except csv.Error as error:
        cause = "a quote opens a field and does not close at its end"
        if "limit" in str(error):
            longest = LIMITS["characters in a field"]
            cause = f"a field is over the limit of {longest:,} characters, or {cause}"
        raise InputError(
            f'{file.name}, line {number}: {cause}. Inside quotes, write " as "".'
        ) from None


def _quotes_are_text(file: TextFile, header: _Header) -> bool:
    """Whether this is a TSV file written without quoting, as scripts write them."""
    if header.delimiter != "\t":
        return False
    stray = False
    for line in islice(file.lines(), header.above, None):
        if line.strip() and line.count("\t") < len(header.cells) - 1:
            return False
        if '"' in line and not stray and line.count("\t") == len(header.cells) - 1:
            cells = line.rstrip("\n").split("\t")
            stray = any('"' in cell and not _QUOTED.fullmatch(cell) for cell in cells)
    return stray


def _read_json(
    file: TextFile, values: Iterable[tuple[int, Any]], reader: Reader
) -> None:
    place, implied = f"{file.name}, line", file.source.layout.implied()
    matched: dict[tuple[str, ...], dict[str, int]] = {}
    keys: dict[str, None] = {}

    def records() -> Iterator[Record]:
        for number, value in values:
            if value is not None and not isinstance(value, tuple):
                raise InputError(f"{place} {number}: a row must be a JSON object.")
            if not (pairs := list(_flatten(value or ()))):
                yield number, None
                continue
            header, cells = zip(*pairs, strict=True)
            if (found := matched.get(header)) is None:
                found = reader.columns.match(header, f"{place} {number}")
                keys.update(dict.fromkeys(header))
                if len(matched) < 256:
                    matched[header] = found
            yield number, {role: cells[at] for role, at in found.items()}

    reader.add(place, records(), implied, file.source.classes)
    # Rows may spell a key in different cases, but one spelling is enough.
    if keys and reader.columns.missing(reader.columns.match([*keys]), implied):
        reader.columns.require([*keys], implied, file.name)


def _flatten(pairs: tuple[Any, ...], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Give nested keys names such as meta.lang. translation.en is plain en."""
    for key, value in pairs:
        if isinstance(value, tuple):
            inner = "" if key == "translation" else f"{prefix}{key}."
            yield from _flatten(value, inner)
        else:
            yield prefix + key, value


def _json_values(file: TextFile, reader: Reader) -> Iterator[tuple[int, Any]]:
    """The values of JSON Lines, of a list, or of {"data": [...]}, with their lines."""
    top = file.read(2**20).lstrip()
    first, _, rest = (part.strip() for part in top.partition("\n"))
    is_row = first.startswith("{") and not first.endswith(("{", "["))
    if is_row and rest and (rest.startswith("{") or not _WRAPPER.match(first)):
        reader.reserve(file.name, rows=file.line_ends)
        lines = enumerate((line.strip() or "null" for line in file.plain_lines()), 1)
        return (pair for n, line in lines for pair in _sequence(line, 0, n, file.name))
    text = file.read()
    start = len(text) - len(text.lstrip())
    wrapper = _WRAPPER.match(text, start)
    opening = wrapper.end() if wrapper else start + text.startswith("[", start)
    closing = "" if opening == start else r"\][^\[\]]*\}\s*" if wrapper else r"\]\s*"
    values = partial(_sequence, text, opening, 1, file.name, closing)
    try:  # A valid list is counted in one call, without keeping its objects.
        counter = json.JSONDecoder(object_pairs_hook=len, strict=False)
        count = len(counter.raw_decode(text, opening - 1)[0])
    except (ValueError, RecursionError):
        count = sum(1 for _ in islice(values(), LIMITS["rows"] + 1))
    reader.reserve(file.name, rows=count)
    return values()


def _sequence(
    text: str, at: int, line: int, name: str, closing: str = ""
) -> Iterator[tuple[int, Any]]:
    """The values in `text` from `at` to `closing`, each with its line."""
    counted, end = 0, re.compile(closing)
    while found := _NEXT.search(text, at):
        if end.fullmatch(text, at := found.start()):
            return
        line, counted = line + text.count("\n", counted, at), at
        if "}" in closing and text.startswith("]", at):
            raise InputError(
                f"{name}, line {line}: after the list of rows comes another list, or "
                "the file is cut short. Give each list a file of its own."
            )
        try:
            value, at = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too long or too deep").removesuffix(" at")
            message = f"{name}, line {line}: not valid JSON ({cause})."
            raise InputError(message) from None
        yield line, value


def _read_workbook(source: Source, reader: Reader) -> None:
    import openpyxl

    with zipfile.ZipFile(source.path) as archive:
        reader.reserve(source.name, sum(part.file_size for part in archive.filelist))
    # openpyxl warns about styles and extensions, which do not matter here.
    with source.path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        tables = _choose_sheets(book.worksheets, source.name, reader)
        for sheet, header in tables.items():
            implied = source.layout.implied()
            implied |= layout_of([sheet.title]).implied() if len(tables) > 1 else {}
            place = f"{source.name}, sheet {sheet.title!r}, row"
            _read_grid(source, place, _sheet_rows(sheet), header, implied, reader)


def _choose_sheets(sheets: list[Any], name: str, reader: Reader) -> dict[Any, Numbered]:
    """The sheets to read, each with its header."""
    match, asked = reader.columns.match, reader.columns.given.get("sheet")
    headers, take_all = {}, asked in (None, "*")

    def header_score(row: Numbered) -> tuple[int, bool]:
        return len(match(row[1])), sum(map(bool, row[1])) > 1

    for sheet in sheets:
        is_shown = sheet.sheet_state == "visible"
        if fold(sheet.title) == fold(asked) or (take_all and is_shown):
            top = islice(_sheet_rows(sheet), _HEADER_ROWS)
            headers[sheet] = max(top, key=header_score, default=(1, []))
    if not headers:
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise InputError(f"{name} has no sheet {asked!r}. It has {titles}.")
    # If no sheet has a text column, take the likeliest, for a message about it.
    text = reader.columns.text
    chosen = [sheet for sheet, (_, cells) in headers.items() if text in match(cells)]
    chosen = chosen or [max(headers, key=lambda sheet: header_score(headers[sheet]))]
    if chosen[1:] and not asked and any(layout_of([s.title]).others for s in chosen):
        titles = ", ".join(repr(sheet.title) for sheet in chosen)
        raise InputError(
            f"{name} has a table on each of {titles}. "
            "Choose with --columns sheet=NAME, or read all with sheet=*."
        )
    for sheet in sheets:
        if take_all and sheet not in chosen and any(_sheet_rows(sheet)):
            reader.skip("sheet", f"{name}: the sheet {sheet.title!r}")
    return {sheet: headers[sheet] for sheet in chosen}


def _sheet_rows(sheet: Any) -> Iterator[Numbered]:
    """Each row up to the last that holds something, with its number."""
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Many programs state them wrongly.
    last = 0
    for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > 2**20:
            raise ValueError("it has more rows than Excel allows")
        if any(cell is not None for cell in cells):
            yield from ((empty, []) for empty in range(last + 1, number))
            yield number, [unescape(c) if isinstance(c, str) else c for c in cells]
            last = number


def _arrow_size(source: Source) -> tuple[int, int]:
    """The unpacked bytes of a Parquet or Arrow file, and its rows if it states them."""
    from pyarrow.parquet import read_metadata

    if source.path.suffix == ".arrow":
        return source.path.stat().st_size, 0
    about = read_metadata(source.path)
    groups = map(about.row_group, range(about.num_row_groups))
    return sum(group.total_byte_size for group in groups), about.num_rows


def _read_arrow(source: Source, reader: Reader, start: bytes) -> None:
    """Parquet, and the Arrow files that `datasets` saves."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    path, name, implied = source.path, source.name, source.layout.implied()
    if parquet := path.suffix != ".arrow" and ParquetFile(path):
        schema = parquet.schema_arrow
    elif start.startswith(b"ARROW1"):
        stored = pa.ipc.open_file(path)
        batches = map(stored.get_batch, range(stored.num_record_batches))
        schema = stored.schema
    else:
        batches = pa.ipc.open_stream(path)
        schema = batches.schema
    flat = schema.empty_table().flatten().column_names
    header = [column.removeprefix("translation.") for column in flat]
    columns = reader.columns.require(header, implied, name)
    wanted = [flat[at] for at in columns.values()]
    if parquet:
        batches = parquet.iter_batches(256, columns=[*{*wanted}], use_threads=False)
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = info.get("info", {}).get("features", {})
    classes = {key: f["names"] for key, f in features.items() if "names" in f}

    def records() -> Iterator[Record]:
        number = size = 0
        for batch in batches:
            table = pa.Table.from_batches([batch]).flatten()
            cells = [table[column].to_pylist() for column in wanted]
            # A repeated value is stored once, so the stated size may be far too low.
            size += sum(len(c) for part in cells for c in part if isinstance(c, str))
            check("bytes", size, name)
            for row in zip(*cells, strict=True):
                number += 1
                empty = all(cell in (None, "") for cell in row)
                yield number, None if empty else dict(zip(columns, row, strict=True))

    reader.add(f"{name}, row", records(), implied, classes or source.classes)
