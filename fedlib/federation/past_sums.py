"""A site's record of past secure aggregations, to prevent differencing attacks."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Part(NamedTuple):
    """One site's values in a sum. `data` is a tag that changes when its rows do."""

    name: str
    site: str
    data: str
    # The fewest sites among which it must stay hidden. It is 1 if the site consents.
    among: int


Sum = Sequence[Part]


def exposed(sums: Sequence[Sum]) -> list[str]:
    """The names of the sites that `sums`, taken together, could single out.

    No combination of the sums tells apart values that lie in just the same ones. So
    each such group must be large enough, and no site may come or go without consent.
    """
    parts = [part for each in sums for part in each]
    consenting = {part.site for part in sums[-1] if part.among == 1}
    among: dict[tuple[str, str], int] = {}
    lies_in = defaultdict(set)
    for number, each in enumerate(sums):
        for _, site, data, least in each:
            among[site, data] = min(least, among.get((site, data), least))
            lies_in[site, data].add(number)
    groups = defaultdict(set)
    for (site, _), numbers in lies_in.items():
        groups[frozenset(numbers)].add(site)
    always = set.intersection(*({part.site for part in each} for each in sums))

    def is_hidden(site: str, data: str) -> bool:
        if site in consenting or among[site, data] == 1:
            return True
        group = groups[frozenset(lies_in[site, data])]
        return site in always and len(group) >= among[site, data]

    return sorted({part.name for part in parts if not is_hidden(part.site, part.data)})


def recall(path: Path) -> list[Sum]:
    """The sums that `remember` wrote to `path`."""
    lines = path.read_text().splitlines() if path.exists() else []
    return [[Part(*part) for part in json.loads(line)] for line in lines]


def remember(path: Path, opened: Sum) -> None:
    """Append a sum to the record. A site's consent also covers its earlier sums."""
    consenting = {part.site for part in opened if part.among == 1}
    lines = (
        json.dumps([p._replace(among=1) if p.site in consenting else p for p in each])
        for each in [*recall(path), opened]
    )
    new = path.with_suffix(".new")
    new.write_text("\n".join(dict.fromkeys(lines)))
    new.replace(path)
