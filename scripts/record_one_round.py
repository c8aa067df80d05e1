"""Record the one-round head beside fine-tuning by FedAvg, on three corpora.

Every run has fedlib's default rate, and keeps its best round on validation.
AfriSenti is a table of text, language, label and split. Ours has 500 training, 125
validation and 250 test tweets in each of four languages.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import fedlib
from fedlib.experiment import write_text
from fedlib.paper import commit, interval, resampled_scores

RECORD = Path(__file__).parents[1] / "book/results/one-round.json"
COMMAND = "python -m scripts.record_one_round --sib200 FOLDER --afrisenti FILE"
ENGLISH_AT_FIVE_CLIENTS = {"languages": "en", "setting": "iid", "clients": 5}


def summary(result: fedlib.Result, head: fedlib.Result) -> dict[str, Any]:
    """A run's test score, its paired gain over `head`, and what a client uploaded."""
    sent = sum(entry.upload_bytes for entry in result.history)
    gain = interval(resampled_scores(result) - resampled_scores(head))
    return {
        "config": {k: result.config[k] for k in ("layers", "rounds", "lr", "seed")},
        "validation": [entry.validation.average for entry in result.history],
        "test": result.test.average,
        "over_head": gain._asdict(),
        "upload_bytes": sent // len(result.data["clients"]),
    }


def record(experiment: fedlib.Experiment, whole: bool) -> dict[str, Any]:
    """With `whole`, every layer is also fine-tuned, starting from the head."""
    with TemporaryDirectory() as folder:
        head = fedlib.run(experiment.replace(method="head", out=folder))
        tuned = experiment.replace(method="fine-tune")
        runs = {"head": head, "one layer": fedlib.run(tuned)}
        if whole:
            start = Path(folder, "model")
            runs["whole"] = fedlib.run(tuned.replace(model=start, rounds=3))
    baselines = {
        name: np.mean([c.models[name]["accuracy"] for c in head.comparison.values()])
        for name in ("majority class", "n-grams alone", "head alone")
    }
    return {
        "environment": head.environment,
        "clients": head.data["clients"],
        "baselines": baselines,
        "runs": {name: summary(run, head) for name, run in runs.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sib200", default="sib200", help="a name, or a local copy")
    parser.add_argument("--afrisenti", required=True, help="a table of its tweets")
    given, at = parser.parse_args(), commit()
    corpora: dict[str, dict[str, Any]] = {
        "sib200": {"data": given.sib200} | ENGLISH_AT_FIVE_CLIENTS,
        "afrisenti": {"data": given.afrisenti},
        "plone": {},
    }
    found = {
        name: record(fedlib.Experiment(**options, device="cpu"), name == "plone")
        for name, options in corpora.items()
    }
    environment, *_ = [entry.pop("environment") for entry in found.values()]
    header = {"format": 1, "command": COMMAND, "commit": at, "environment": environment}
    write_text(RECORD, json.dumps(header | {"corpora": found}, indent=1) + "\n")


if __name__ == "__main__":
    main()
