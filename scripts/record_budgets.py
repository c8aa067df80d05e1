"""Record chapter 19's sweeps on SIB-200, for more clients and larger samples.

The argument is the corpus: its name, which downloads it, or a local copy.
"""

import argparse
import json
from pathlib import Path

import pandas as pd
import torch

import fedlib
from fedbook.bridge.topic_pool import FEATURES, build_pool
from fedbook.bridge.voting import BITS, EPSILONS, sweep
from fedlib.experiment.assembly import describe_environment
from fedlib.paper import commit

RECORD = Path(__file__).parents[1] / "book/results/budgets-sib200.json"
# Clients, examples at each, and trials.
SIZES = ((10, 20, 200), (100, 20, 50), (1000, 20, 12), (100, 200, 50))
SEED = 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="sib200")
    data = parser.parse_args().data
    at = commit()
    experiment = fedlib.Experiment(data=data, languages="en,es,fr,de,ru", seed=SEED)
    corpus = experiment.load_corpus()
    pool = build_pool(corpus, str(experiment.model), SEED)
    tables = []
    for clients, n, trials in SIZES:
        table = sweep(
            pool, clients, n, bits=BITS, epsilons=EPSILONS, trials=trials, seed=SEED
        )
        tables.append(table.assign(trials=trials))
        print(f"{clients} clients of {n} examples: done", flush=True)
    record = {
        "command": "python scripts/record_budgets.py FOLDER",
        "commit": at,
        "environment": describe_environment(torch.device("cpu")),
        "data_digest": corpus.digest(),
        "config": {"model": str(experiment.model), "features": FEATURES, "seed": SEED},
        "population": sum(map(len, pool.homes)),
        "unseen": len(pool.unseen),
        "classes": pool.classes,
        "majority": pool.majority(),
        "runs": json.loads(pd.concat(tables).to_json(orient="records")),
    }
    RECORD.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
