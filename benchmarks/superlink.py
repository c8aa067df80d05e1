"""Time a round of multilingual DistilBERT through a real SuperLink, with two nodes.

python -m benchmarks.superlink --out book/results/superlink.json
"""

import json
import re
import shlex
import sys
import tempfile
import textwrap
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import psutil

import fedlib
from fedlib.deploy import Loopback
from fedlib.deploy.guard import descendants
from fedlib.paper import commit

KINDS = {
    "flower-superlink": "SuperLink",
    "flwr-serverapp": "ServerApp",
    "flower-supernode": "SuperNode",
    "flwr-clientapp": "ClientApp",
    "flower-superexec": "SuperExec",
}
# What a SuperNode logs about a training message, in order.
EVENTS = ("Receiving: train", "Received successfully", "Sending:", "Sent successfully")


class Watch:
    """Sample the federation's memory, and note when each node logs each event."""

    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self.peaks: Counter[str] = Counter()
        self.times: dict[Path, list[float]] = defaultdict(list)

    def sample(self) -> None:
        total = 0
        for process in descendants({psutil.Process()}):
            with suppress(psutil.Error, OSError):
                words = [Path(word).name for word in process.cmdline()[:2]]
                if kind := next((KINDS[w] for w in words if w in KINDS), None):
                    resident = process.memory_info().rss
                    total += resident
                    peak = max(resident, _high_water(process))
                    self.peaks[kind] = max(self.peaks[kind], peak)
        self.peaks["All at once"] = max(self.peaks["All at once"], total)
        for log in self.logs.glob("node-*.log"):
            times, text = self.times[log], log.read_text("utf-8", "replace")
            for index, event in enumerate(EVENTS):
                _, found, text = text.partition(event)
                if found and len(times) == index:
                    times.append(time.perf_counter())

    def between(self, first: int) -> float:
        """Seconds from one event to the next, as a mean over the nodes."""
        return fmean(times[first + 1] - times[first] for times in self.times.values())


def _high_water(process: psutil.Process) -> int:
    """Linux keeps each process's true peak, which samples can miss."""
    status = Path(f"/proc/{process.pid}/status")
    found = status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text())
    return 1024 * int(found[1]) if found else 0


def measure(experiment: fedlib.Experiment, logs: Path) -> dict[str, Any]:
    watch, start = Watch(logs), time.perf_counter()
    # The federation ends first, so that Ctrl-C does not wait for the run.
    with ThreadPoolExecutor(1) as pool, Loopback(experiment) as federation:
        started, running = time.perf_counter(), pool.submit(federation.run)
        while not running.done():
            watch.sample()
            time.sleep(0.25)
        result = running.result()
    [entry], [timing] = result.history, result.timings
    training = entry.train_seconds / len(entry.clients)
    at_a_node = sum(map(watch.between, range(3)))
    seconds = {
        "The round": timing.seconds,
        "A node downloads the model": watch.between(0),
        "Its ClientApp starts, loads and packs": watch.between(1) - training,
        "It trains": training,
        "It uploads": watch.between(2),
        "The server sends, waits, averages and saves": (
            timing.seconds - timing.evaluate_seconds - at_a_node
        ),
        "Federated evaluation": timing.evaluate_seconds,
        "Starting the federation": started - start,
        "The whole run": time.perf_counter() - start,
    }
    return {
        "config": result.config,
        "environment": result.environment | {"cores": psutil.cpu_count()},
        "upload_bytes": entry.upload_bytes,
        "train_tokens": entry.train_tokens,
        "seconds": seconds,
        "peak_bytes": dict(watch.peaks),
    }


def markdown(record: dict[str, Any]) -> str:
    """The text that the performance page holds."""
    setup, seconds, peaks = (
        record[k] for k in ("environment", "seconds", "peak_bytes")
    )
    text = (
        f"`{record['command'].partition(' --out')[0]}` at commit `{record['commit']}` "
        "trained multilingual DistilBERT on two nodes of "
        f"{record['config']['train_size']} sentences, which shared {setup['cores']} "
        f"cores with the server. A round took {seconds['The round']:.0f} s, of which "
        f"{seconds['It trains']:.0f} s were training, and all processes together "
        f"peaked at {peaks['All at once'] / 1e9:.1f} GB. Its record has each part."
    )
    return textwrap.fill(text, 88) + "\n"


@click.command(context_settings={"show_default": True})
@click.option("--model", default="distilbert/distilbert-base-multilingual-cased")
@click.option("--train-size", default=90, help="Training examples a node.")
@click.option("--eval-size", default=30, help="Validation examples a node.")
@click.option("--out", default="_build/superlink.json", type=click.Path(path_type=Path))
def main(out: Path, **settings: Any) -> None:
    """Print the time of a round and its parts, and each kind of process's memory."""
    with tempfile.TemporaryDirectory() as folder:
        experiment = fedlib.Experiment(
            task="masked-lm", languages="en,fr", rounds=1, out=folder, **settings
        )
        record = measure(experiment, Path(folder, "logs"))
    command = shlex.join(["python", "-m", "benchmarks.superlink", *sys.argv[1:]])
    record = {"command": command, "commit": commit(), **record}
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(record, indent=2) + "\n")
    click.echo(markdown(record))


if __name__ == "__main__":
    main()
