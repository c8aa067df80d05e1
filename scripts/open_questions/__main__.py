"""Record the runs of "What the paper leaves open". The same command resumes."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from fedlib import paper
from fedlib.errors import InputError, RunError
from fedlib.experiment import write_text
from fedlib.experiment.assembly import describe_environment
from fedlib.experiment.result import FORMAT, read_versioned

from . import plan
from .corpus import balanced
from .observe import observe

COMMAND = "python -m scripts.open_questions"
ROOT = Path(__file__).parents[2]


def record(path: Path) -> None:
    """Make the plan's runs that `path` lacks, and save it after each."""
    heading: dict[str, Any] = {
        "format": FORMAT,
        "command": COMMAND,
        "environment": describe_environment(torch.device("cpu")),
        # Each run's settings go on top of these.
        "config": plan.COMMON.settings(),
        "size": plan.SIZE,
    }
    whole = plan.COMMON.load_corpus()
    heading["data_digest"] = whole.digest()
    stored = read_versioned(path) if path.exists() else heading | {"runs": []}
    # A parameter that fedlib has gained since then makes no other experiment.
    stored["config"] = plan.COMMON.settings() | stored.get("config", {})
    for name, value in heading.items():
        if stored.get(name) != value:
            raise InputError(f"{path} has another {name}. Choose another --out.")
    done = stored["runs"]
    commit = paper.commit()
    heading["commit"] = stored.get("commit", commit)

    def measure(run: plan.Run) -> plan.Run:
        for old in done:
            if run.items() <= old.items():
                return old
        print(run["arm"], run["settings"], flush=True)
        experiment = plan.COMMON.replace(**run["settings"])
        corpus = balanced(whole, plan.SIZE, run["shared"], experiment.seed)
        found = observe(experiment, corpus, run["checkpoints"])
        done.append(run | found | {"commit": commit, "data_digest": corpus.digest()})
        _save(path, heading, done)
        return done[-1]

    _save(path, heading, list(plan.follow(measure)))


def _save(path: Path, heading: Mapping[str, Any], runs: Sequence[plan.Run]) -> None:
    """A line for each run keeps the file short."""
    top = json.dumps(heading, indent=1).removesuffix("\n}")
    lines = ",\n  ".join(map(json.dumps, runs))
    write_text(path, f'{top},\n "runs": [\n  {lines}\n ]\n}}\n')


def main() -> None:
    parser = argparse.ArgumentParser(COMMAND, description=__doc__)
    default = ROOT / "book/results/open-questions.json"
    parser.add_argument("--out", type=Path, default=default, help="the record")
    try:
        record(parser.parse_args().out)
    except (InputError, RunError) as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


if __name__ == "__main__":
    main()
