"""Search the study's learning rates for one task, on validation alone.

A pilot is a short centralized run. All the settings of a start then share its best
rate.
"""

import argparse
import json
import shlex
import sys

import fedlib
from fedlib.chapters import book_root
from fedlib.experiment import write_text
from fedlib.paper import commit, merit

RATES = {
    "masked-lm": {"pretrained": (5e-5, 1e-4, 2e-4), "random": (3e-4, 1e-3, 3e-3)},
    "translation": {"pretrained": (1e-4, 3e-4, 1e-3)},
    "classification": {"pretrained": (1e-4, 3e-4, 1e-3), "random": (1e-4, 3e-4, 1e-3)},
}
SHRUNK = {
    "masked-lm": {"train_size": 48, "eval_size": 12, "mask_seeds": 1},
    "translation": {"train_size": 32, "eval_size": 32},
    "classification": {},
}
# After one round, this start still guesses the largest class at every rate.
LONGER = {("classification", "random"): 3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=RATES)
    parser.add_argument("--data", help="a local copy of the task's corpus")
    arguments = parser.parse_args()
    task, at = arguments.task, commit()
    pilot = fedlib.Experiment(
        profile="study", task=task, data=arguments.data, setting="centralized"
    ).replace(**SHRUNK[task])
    runs = []
    for init, rates in RATES[task].items():
        for lr in rates:
            varied = {"init": init, "lr": lr, "rounds": LONGER.get((task, init), 1)}
            result = fedlib.run(pilot.replace(**varied))
            before, *scores = result.validation_curve()
            # Not the round that was kept, which for a ruinous rate is the start.
            after = max(scores, key=lambda score: merit(task, score))
            runs.append(varied | {"before": before, "validation": after})
            print(runs[-1], flush=True)
    record = {
        "command": shlex.join(["python", "scripts/pilot_study.py", *sys.argv[1:]]),
        "commit": at,
        "environment": result.environment,
        "data_digest": result.data["digest"],
        "config": {k: v for k, v in result.config.items() if k not in varied},
        "runs": runs,
    }
    path = book_root() / f"book/results/study-rates-{task}.json"
    write_text(path, json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
