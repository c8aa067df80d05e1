"""Make the runs of the pretraining study, and record them. The same command resumes."""

import argparse
import shutil
import sys
from pathlib import Path
from typing import Any

import fedlib
from fedlib import Experiment, Result
from fedlib.paper import merit

from . import design, material
from .design import Arm
from .record import Record

COMMAND = "python -m scripts.pretraining_study"


class Study:
    """The runs in `folder`. Each is a run's folder, as `fedlib train` writes it."""

    def __init__(self, folder: Path, europarl: str, ntrex: str, size: int) -> None:
        self.folder, self.size = folder, size
        self.news, self.debates = folder / "news.csv", folder / "debates.csv"
        if not self.model(0).exists():
            folder.mkdir(parents=True, exist_ok=True)
            material.write_news(ntrex, self.news)
            material.write_debates(europarl, self.debates, size)
            material.write_model(self.news, self.model(0), size)

    def model(self, dose: int) -> Path:
        return self.folder / "doses" / str(dose) / "model"

    def run(self, task: str, dose: int, out: Path, **settings: Any) -> Result:
        start = {"model": self.model(dose), "init": "pretrained" if dose else "random"}
        given = {"task": task, "data": self.debates, **start, **design.COMMON}
        given |= design.TASKS[task] | settings
        return fedlib.run(Experiment(**given, out=self.folder / out))

    def pretrain(self, dose: int) -> Result:
        """One run is given more and more rounds, and copied at each dose."""
        kept, out = self.model(dose).parent, Path("pretraining")
        if not kept.exists():
            settings = {"data": self.news, "rounds": dose, **design.PRETRAINING}
            self.run("masked-lm", 0, out, **settings)
            shutil.copytree(self.folder / out, kept)
        return Result.load(kept)

    def untrained(self, dose: int) -> Result:
        out = Path("masked-lm", f"dose{dose}-untrained")
        return self.run("masked-lm", dose, out, rounds=0, setting="centralized")

    def train(self, arm: Arm, lr: float, seed: int) -> Result:
        name = f"dose{arm.dose}-{arm.name.replace(' ', '-')}-lr{lr:g}-seed{seed}"
        settings = {"lr": lr, "seed": seed, **arm.settings}
        result = self.run(arm.task, arm.dose, Path(arm.task, name), **settings)
        rounds = f"round {result.best_round} of {len(result.history)}"
        print(f"{name}: {result.best_validation():.1f} on validation, {rounds}")
        return result


def make(study: Study, record: Record) -> None:
    """Make every run that the folder lacks, and save the record after each arm."""
    for dose in design.DOSES:
        record.add_dose(dose, study.pretrain(dose) if dose else None)
        record.add("untrained", dose, "untrained", study.untrained(dose))
    for part, arm in design.arms():
        tries = {lr: study.train(arm, lr, design.SEEDS[0]) for lr in arm.rates}
        scores = {lr: merit(arm.task, tries[lr].best_validation()) for lr in tries}
        rate = max(scores, key=scores.__getitem__)
        for result in tries.values():
            record.add_try(arm.dose, arm.name, result)
        for seed in design.SEEDS:
            record.add(part, arm.dose, arm.name, study.train(arm, rate, seed))
        record.save()


def main() -> None:
    parser = argparse.ArgumentParser(COMMAND, description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--europarl", default="europarl", help="or a local copy")
    parser.add_argument("--ntrex", default="ntrex", help="or a local copy")
    parser.add_argument(
        "--size",
        type=int,
        default=1,
        choices=range(1, 17),
        metavar="1..16",
        help="multiplies the model's width, its vocabulary and the fine-tuning text",
    )
    given = parser.parse_args()
    try:
        study = Study(given.out, given.europarl, given.ntrex, given.size)
        unigram = material.unigram_perplexity(study.debates, study.model(0))
        command = " ".join([COMMAND, *sys.argv[1:]])
        make(study, Record(given.out / "pretraining.json", command, unigram))
    except (fedlib.InputError, fedlib.RunError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
