"""Time real nodes on this machine: a default run, and a round of a whole DistilBERT.

python -m benchmarks.superlink --out book/results/superlink.json
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import Any

import click

import fedlib
from fedlib.paper import commit

DEFAULT = "--languages en,de,fr"
ROUND = "--task masked-lm --languages en,fr --rounds 1 --train-size 90 --eval-size 30"
ROUND += " --model distilbert/distilbert-base-multilingual-cased"
RUNS = {
    "one process": f"train {DEFAULT}",
    "three nodes": f"federate {DEFAULT}",
    "masked": f"federate {ROUND}",
    "plain": f"federate {ROUND} --no-secure-aggregation",
}


def measure(arguments: str) -> dict[str, Any]:
    """One command's seconds. Its state stays out of the user's own folder."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        command = [sys.executable, "-m", "fedlib", *arguments.split(), f"--out={out}"]
        fresh = os.environ | {"XDG_STATE_HOME": folder}
        start = time.perf_counter()
        subprocess.run(command, env=fresh, check=True, stdout=subprocess.DEVNULL)
        seconds, result = time.perf_counter() - start, fedlib.Result.load(out)
    entry, timing = result.history[-1], result.timings[-1]
    return {
        "command": f"fedlib {arguments}",
        "environment": result.environment | {"cores": os.cpu_count()},
        "seconds": seconds,
        "round_seconds": timing.seconds,
        "evaluate_seconds": timing.evaluate_seconds,
        "node_train_seconds": entry.train_seconds / len(entry.clients),
        "upload_bytes": entry.upload_bytes,
    }


def markdown(record: dict[str, Any]) -> str:
    """The text that the performance page holds."""
    runs = record["runs"]
    alone, nodes = runs["one process"]["seconds"], runs["three nodes"]["seconds"]

    def a_round(name: str) -> str:
        whole, training = runs[name]["round_seconds"], runs[name]["node_train_seconds"]
        return f"{whole:.0f} s, or {whole / training:.1f} times a node's training"

    text = (
        f"`python -m benchmarks.superlink` ran each command once, at commit "
        f"`{record['commit']}`, on {runs['masked']['environment']['cores']} cores. "
        f"The default run in three languages took {nodes:.0f} s on three nodes, or "
        f"{nodes / alone:.1f} times as long as in one process. A round of "
        f"multilingual DistilBERT on two nodes of 90 sentences took "
        f"{a_round('masked')}. Without masks it took {a_round('plain')}. The target "
        "for each ratio is 4 or less."
    )
    return textwrap.fill(text, 88) + "\n"


@click.command(context_settings={"show_default": True})
@click.option("--out", default="_build/superlink.json", type=click.Path(path_type=Path))
def main(out: Path) -> None:
    """Print each run's time beside its baseline. The models must be in the cache."""
    command = shlex.join(["python", "-m", "benchmarks.superlink", *sys.argv[1:]])
    runs = {name: measure(arguments) for name, arguments in RUNS.items()}
    record = {"command": command, "commit": commit(), "runs": runs}
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(record, indent=2) + "\n")
    click.echo(markdown(record))


if __name__ == "__main__":
    main()
