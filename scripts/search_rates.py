"""Record the validation score of a task's quick runs at each rate.

The quick profile's rates are held against this table. Test scores are not kept.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import fedlib
from fedlib.paper import commit

RESULTS = Path(__file__).parents[1] / "book/results"
RATES = {"classification": (1e-4, 3e-4, 1e-3, 3e-3), "translation": (3e-4, 1e-3, 3e-3)}
_SETTINGS = ("centralized", "iid", "non-iid")
# The starts and settings. As in the paper, translation's settings share one rate.
ROWS = {
    "classification": (("pretrained", "random"), _SETTINGS),
    "translation": (("pretrained",), ("non-iid",)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=RATES, nargs="?", default="classification")
    task, at = parser.parse_args().task, commit()
    runs = []
    for init, setting, lr in product(*ROWS[task], RATES[task]):
        result = fedlib.run(
            fedlib.Experiment(task=task, init=init, setting=setting, lr=lr)
        )
        best = max(entry.validation.average for entry in result.history)
        runs.append({"init": init, "setting": setting, "lr": lr, "validation": best})
        print(runs[-1], flush=True)
    record = {
        "command": f"python scripts/search_rates.py {task}",
        "commit": at,
        "environment": result.environment,
        "data_digest": result.data["digest"],
        "config": {k: v for k, v in result.config.items() if k not in runs[0]},
        "runs": runs,
    }
    (RESULTS / f"{task}-rates.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
