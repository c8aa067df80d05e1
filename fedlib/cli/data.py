"""`fedlib data`."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import click

from fedlib.data import SPLITS, Preview, Row, fingerprint, preview
from fedlib.data.summary import DataSummary
from fedlib.errors import printable
from fedlib.experiment.config import Experiment

_FIELDS = Experiment.model_fields
# JSON allows these bare, but they end a line or steer a terminal.
_CONTROLS = re.compile("[\x7f-\x9f\u2028\u2029]")


@click.command()
@click.argument("path")
@click.option(
    "--task",
    default="classification",
    metavar="classification|masked-lm|translation",
    help="What the data is for.  [default: classification]",
)
@click.option("--columns", metavar="COLUMNS", help=_FIELDS["columns"].description)
@click.option("--languages", metavar="LANGUAGES", help=_FIELDS["languages"].description)
@click.option("--rows", is_flag=True, help="Print each row as JSON, one a line.")
def data(
    path: str, task: str, columns: str | None, languages: str | None, rows: bool
) -> None:
    """Show what is read from PATH, and what is dropped.

    PATH is a file, a folder, a hub data set or the name of a corpus.
    """
    asked = Experiment(task=task, data=path, columns=columns, languages=languages)
    # Not the profile's languages, but all that the data has.
    found = preview(asked.data, task, columns, (languages and asked.languages) or ())
    if rows:
        _print_rows(found.rows)
    for line in _summary(found):
        click.echo(printable(line), err=rows)


def _print_rows(rows: Sequence[Row]) -> None:
    try:
        for row in rows:
            line = json.dumps(_as_json(row), ensure_ascii=False)
            line = _CONTROLS.sub(lambda c: f"\\u{ord(c[0]):04x}", line)
            sys.stdout.buffer.write(f"{line}\n".encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # `| head` has seen enough, which is no failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _as_json(row: Row) -> dict[str, str]:
    fields = {"text": row.text, "language": row.language, "label": row.label}
    if row.target:
        source, target = row.language.split("-")
        fields = {"source": row.text, "target": row.target}
        fields |= {"source_language": source, "target_language": target}
    fields |= {"split": row.split, "client": row.client, "group": row.group}
    return {key: value for key, value in fields.items() if value}


def _summary(found: Preview) -> Iterator[str]:
    totals = Counter(row.language for row in found.rows)
    yield f"Kept {len(found.rows):,} rows and dropped {sum(found.dropped.values()):,}."
    for cause, count in found.dropped.items():
        places = found.first_dropped.get(cause, ())
        yield f"  {cause}: {count:,}" + _places(places, count)
    splits = {
        name: Counter(example.language for example in found.corpus.split(name))
        for name in SPLITS
        if found.corpus
    }
    yield f"{'language':<10}" + "".join(f"{name:>12}" for name in ("rows", *splits))
    for language in totals:
        counts = (count[language] for count in (totals, *splits.values()))
        yield f"{language:<10}" + "".join(f"{count:>12,}" for count in counts)
    yield from _values("Labels", (row.label for row in found.rows))
    if found.corpus:
        yield from DataSummary.of(found.corpus).label_notes()[:20]
    yield from _values("Clients", (row.client for row in found.rows))
    yield from found.notes[:20]
    if len(found.notes) > 20:
        yield f"And {len(found.notes) - 20:,} more notes."


def _places(places: Sequence[str], count: int) -> str:
    """Such as " (a.csv, line 3, 8, ...)": a file is named when it changes."""
    short, last = [], None
    for where in places:
        place, _, number = where.rpartition(" ")
        short.append(number if place == last else where)
        last = place
    return f" ({', '.join(short + ['...'] * (count > len(short)))})" if short else ""


def _values(title: str, values: Iterable[str]) -> Iterator[str]:
    """The commonest values, and any two that may be one."""
    if counts := Counter(filter(None, values)):
        shown = [f"{name[:40]!r} {count:,}" for name, count in counts.most_common(20)]
        shown += ["..."] * (len(counts) > 20)
        yield f"{title} ({len(counts):,}): {', '.join(shown)}"
    spellings: dict[str, str] = {}
    for name in counts:
        other = spellings.setdefault(fingerprint(name).removesuffix(".0"), name)
        if other != name:
            yield f"  {other[:40]!r} and {name[:40]!r} look alike, but count as two."
            return
