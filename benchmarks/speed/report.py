"""Turn a record's raw readings into Markdown. The performance page holds this text."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

Record = dict[str, Any]
Line = tuple[str, ...]

BEGIN, END = "<!-- speed: begin -->\n", "<!-- speed: end -->\n"
TITLES = {
    "masked-lm": "Masked LM",
    "classification": "Classification",
    "translation": "Translation",
    "decoding": "Decoding",
    "whole-run": "Stock Flower",
    "tiny-clients": "Tiny clients",
    "real-clients": "Real clients",
    "busy": "Busy machine",
    "many-clients": "Overhead",
    "scaling": "Scaling",
}
PEERS = {"pfl": "pfl-research", "loop": "plain loop"}
SPEED_UPS = {"masked-lm": 4, "classification": 2, "translation": 1.7, "decoding": 1.5}
LEADS = {
    ("tiny-clients", "pfl"): 1.5,
    ("tiny-clients", "loop"): 1,
    ("real-clients", "pfl"): 5,
}


def merged(earlier: list[Record], run: Record) -> list[Record]:
    """`run`, and then the earlier runs' readings of the parts that it lacks."""
    kept = [
        old
        | {"parts": {k: v for k, v in old["parts"].items() if k not in run["parts"]}}
        for old in earlier
    ]
    return [run, *(old for old in kept if old["parts"].keys() & TITLES)]


def markdown(run: Record) -> str:
    setup, found = run["environment"], run["parts"]
    caption = (
        f"Commit `{run['commit']}`, {run['sentences']}, {run['models']} models, "
        f"{run['clock']} time; {setup['processor']}, device {setup['device']}, "
        f"threads {setup['threads']}.\n"
    )
    head = ("Measure", "Baseline", "fedlib", "Ratio (range)", "Target")
    lines = [line for part in TITLES if part in found for line in _lines(run, part)]
    return "\n".join([caption, _table(head, lines)])


def _lines(run: Record, part: str) -> Iterator[Line]:
    found, clock, title = run["parts"][part], run["clock"], TITLES[part]
    if "problem" in found:
        yield title, "", "", "", found["problem"].replace("|", "\\|")
    elif part in SPEED_UPS:
        yield _tokens(part, found, clock)
        if part == "masked-lm" and "trials" in run["parts"].get("peak", {}):
            yield _share_of_peak(found, run["parts"]["peak"]["trials"], clock)
    elif part == "whole-run":
        yield from _whole_run(found, clock)
    elif part == "busy":
        yield _busy(found)
    elif part == "many-clients":
        yield from _overhead(found)
    elif part == "scaling":
        yield from _scaling(found, clock)
    else:
        yield from _beside_peers(part, found)


def _tokens(part: str, found: Record, clock: str) -> Line:
    plain, ours = found["plain"], found["fedlib"]
    rates = [_rate(side, "tokens", clock) for side in (plain, ours)]
    each = [a[clock] / b[clock] for a, b in zip(plain, ours, strict=True)]
    title = f"{TITLES[part]}, tokens/s"
    if part == "decoding":
        same, count = (sum(r[key] for r in ours) for key in ("same", "sentences"))
        title += f" ({same}/{count} outputs equal)"
    shown = [f"{rate:,.0f}" for rate in rates]
    return title, *shown, *_judge(rates[1] / rates[0], each, least=SPEED_UPS[part])


def _share_of_peak(found: Record, trials: list[Record], clock: str) -> Line:
    peak = max(trial["flops"] / trial[clock] for trial in trials)
    flops = sum(reading["flops"] for reading in found["plain"])
    rate = flops / sum(reading[clock] for reading in found["fedlib"])
    shown = [f"{speed / 1e9:,.0f}" for speed in (peak, rate)]
    return (
        "Masked LM against the peak, GFLOP/s",
        *shown,
        *_judge(rate / peak, least=0.8),
    )


def _whole_run(found: Record, clock: str) -> Iterator[Line]:
    theirs, runs = found["flower"], found["fedlib"]
    stock, ours = theirs["usage"][clock], [run["usage"][clock] for run in runs]
    yield (
        "Stock Flower, seconds",
        *(f"{seconds:.0f}" for seconds in (stock, fmean(ours))),
        *_judge(stock / fmean(ours), [stock / seconds for seconds in ours], least=5),
    )
    stock, ours = theirs["usage"]["bytes"], max(run["usage"]["bytes"] for run in runs)
    shown = [f"{size / 1e9:.1f}" for size in (stock, ours)]
    yield "Stock Flower, peak GB", *shown, *_judge(ours / stock, most=0.5)


def _beside_peers(part: str, found: Record) -> Iterator[Line]:
    times = {name: [r["wall"] for r in side["rounds"]] for name, side in found.items()}
    ours, count = times.pop("fedlib"), found["fedlib"]["clients"]
    for peer, theirs in times.items():
        each = [a / b for a in theirs for b in ours]
        yield (
            f"{count} {TITLES[part].lower()} against {PEERS[peer]}, seconds",
            *(f"{fmean(side):.2f}" for side in (theirs, ours)),
            *_judge(fmean(theirs) / fmean(ours), each, least=LEADS[part, peer]),
        )


def _busy(found: Record) -> Line:
    """Wall time, whatever the clock: waiting is what is measured."""
    quiet, busy = ([r["wall"] for r in found[key]] for key in ("quiet", "busy"))
    each = [b / q for q, b in zip(quiet, busy, strict=True)]
    return (
        "Busy machine against quiet, seconds",
        *(f"{fmean(side):.2f}" for side in (quiet, busy)),
        *_judge(sum(busy) / sum(quiet), each, most=2),
    )


def _overhead(found: Record) -> Iterator[Line]:
    for run, most in zip(found.values(), (0.05, 0.08), strict=True):
        (times,) = run["rounds"]
        whole = times["seconds"]
        other = whole - times["train_seconds"] - times["evaluate_seconds"]
        title = f"Overhead in a round of {len(run['clients'])} clients, seconds"
        yield title, f"{whole:.1f}", f"{other:.1f}", *_judge(other / whole, most=most)
    few, many = (run["usage"]["bytes"] / 1e9 for run in found.values())
    shown = f"{few:.1f}", f"{many:.1f}"
    yield "16 clients against 2, peak GB", *shown, *_judge(many / few, most=1.2)


def _scaling(found: Record, clock: str) -> Iterator[Line]:
    runs = found["few"], found["many"]
    title = f"{runs[1]['clients']:,} clients against {runs[0]['clients']:,}"
    costs = {
        "ms": [1e3 * run[clock] for run in runs],
        "kB": [(run["usage"]["bytes"] - run["bytes_before"]) / 1e3 for run in runs],
    }
    for unit, totals in costs.items():
        few, many = (t / run["clients"] for t, run in zip(totals, runs, strict=True))
        shown = f"{few:.1f}", f"{many:.1f}"
        yield f"{title}, {unit} each", *shown, *_judge(many / few, most=1.2)


def _judge(
    ratio: float, each: Sequence[float] = (), least: float = 0, most: float = 0
) -> Line:
    spread = f" ({min(each):.2f} to {max(each):.2f})" if len(each) > 1 else ""
    target, met = (
        (f"≥{least:g}", ratio >= least) if least else (f"≤{most:g}", ratio <= most)
    )
    return f"{ratio:.{3 if ratio < 0.2 else 2}f}{spread}", target + (
        "" if met else ", missed"
    )


def _rate(readings: list[Record], key: str, clock: str) -> float:
    return sum(r[key] for r in readings) / sum(r[clock] for r in readings)


def _table(head: Line, lines: Sequence[Line]) -> str:
    titles, *rows = (f"| {' | '.join(cells)} |\n" for cells in (head, *lines))
    return "".join([titles, "|---" * len(head), "|\n", *rows])


def with_results(page: str, record: Record) -> str:
    """`page`, with a table for each of the record's runs between its marks."""
    before, after = page.split(BEGIN)[0], page.split(END)[1]
    return "\n".join([before + BEGIN, *map(markdown, record["runs"]), END + after])
