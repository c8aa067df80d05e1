"""Record FedAvg, SCAFFOLD and centralized training on SIB-200 with skewed labels.

Every method tries the same rates. Validation chooses its rate and its round, and the
record keeps test scores for that choice alone.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import fedlib
from fedlib.experiment import write_text
from fedlib.paper import commit
from scripts.linear_probe import embed_once

RECORD = Path(__file__).parents[1] / "book/results/scaffold.json"
SHARED: dict[str, Any] = {
    "task": "scripts.linear_probe:LinearProbe",
    "model": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "languages": "en",
    "optimizer": "sgd",
    "weight_decay": 1e-4,
    "batch_size": 1000,  # More than anyone holds, so an epoch is one exact step.
    "local_epochs": 20,
    "rounds": 40,
    "device": "cpu",
}
SKEWED = {"setting": "iid", "clients": 10, "label_skew": 0.5}
METHODS: dict[str, dict[str, Any]] = {
    "FedAvg": SKEWED | {"strategy": "fedavg"},
    "SCAFFOLD": SKEWED | {"strategy": "scaffold"},
    "Centralized": {"setting": "centralized"},
}
RATES = (4, 8, 16, 32, 64)
SEEDS = (0, 1, 2)


def validation_curve(result: fedlib.Result) -> list[float]:
    """The global model's validation loss after each round."""
    return [round(loss, 5) for loss in result.validation_curve()[1:]]


def search(experiment: fedlib.Experiment) -> dict[str, Any]:
    """Run every rate and seed, and test the rate with the least validation loss."""
    # A seed draws only the partition, which centralized training does not have.
    seeds = SEEDS[:1] if experiment.setting == "centralized" else SEEDS
    runs = {
        rate: [fedlib.run(experiment.replace(lr=rate, seed=seed)) for seed in seeds]
        for rate in RATES
    }
    curves = {rate: [validation_curve(run) for run in runs[rate]] for rate in RATES}
    chosen = min(RATES, key=lambda rate: np.min(curves[rate], axis=1).mean())
    tests = []
    for run in runs[chosen]:
        loss, correct, _ = np.mean([each.sums for each in run.outcomes], axis=0)
        tests.append({"round": run.best_round, "loss": loss, "accuracy": 100 * correct})
    first = runs[chosen][0]
    return {
        "environment": first.environment,
        "upload_bytes": first.history[0].upload_bytes,
        "rate": chosen,
        "test": tests,
        "validation": curves,
    }


def record(experiment: fedlib.Experiment) -> dict[str, Any]:
    """Search for each method's rate on `experiment`'s corpus."""
    corpus = experiment.load_corpus()
    embed_once([example.text for example in corpus], experiment.model)
    methods = {name: search(experiment.replace(**own)) for name, own in METHODS.items()}
    environment, *_ = [found.pop("environment") for found in methods.values()]
    return {
        "environment": environment,
        "data_digest": corpus.digest(),
        "examples": [len(corpus.train), len(corpus.validation), len(corpus.test)],
        "methods": methods,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="sib200", help="a name, or a local copy")
    data, at = parser.parse_args().data, commit()
    try:
        found = record(fedlib.Experiment(data=data, **SHARED))
    except fedlib.InputError as error:
        parser.exit(2, f"{error}\n")
    header = {
        "format": 1,
        "command": "python -m scripts.record_scaffold --data FOLDER",
        "commit": at,
        "cpu_seconds": round(time.process_time()),
        "config": SHARED | SKEWED,
    }
    write_text(RECORD, json.dumps(header | found, indent=1) + "\n")


if __name__ == "__main__":
    main()
