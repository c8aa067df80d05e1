"""The runs behind each of the paper's tables: list them, and execute them."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedlib.chapters import book_root
from fedlib.data import CORPORA, identify
from fedlib.errors import InputError, RunError, first_line
from fedlib.experiment import Experiment, read_versioned, write_text
from fedlib.experiment.checks import resolve
from fedlib.experiment.result import FORMAT
from fedlib.experiment.run_folder import check_folder
from fedlib.paper.table import NO_SCORES, SETTINGS, UNTRAINED

CHAPTERS = {
    "classification": "12-classification",
    "masked-lm": "13-masked-language-modelling",
    "translation": "14-translation",
}
# Beside a run: the command and commit that executed it, for its later record.
ORIGIN, UNKNOWN = "origin.json", "unknown"
_RATES = (1e-4, 5e-5, 1e-5)
# What a setting has no use for: only non-IID and local clients have languages to mix.
UNUSED_IN = {"iid": {"mix": None}, "centralized": {"mix": None, "label_skew": None}}
_NO_TRAINING = {"rounds": 0, "setting": "centralized", "lr": None}
_NO_TRAINING |= UNUSED_IN["centralized"]


@dataclass(frozen=True)
class Design:
    """What a table varies, by Experiment's names. With no start, it trains nothing."""

    task: str
    data: tuple[str, ...]
    init: tuple[str, ...] = ("pretrained", "random")
    lr: tuple[float, ...] = _RATES
    seed: tuple[int, ...] = (0,)
    baseline: bool = True
    setting: tuple[str, ...] = SETTINGS


DESIGNS = {
    "1": Design("masked-lm", ("europarl", "un")),
    "2": Design("translation", ("mtnt", "un"), ("pretrained",), (5e-5,)),
    "3": Design("classification", ("xglue-nc",), seed=(0, 1, 2), baseline=False),
    "4": Design("masked-lm", ("europarl",)),
    "5": Design("masked-lm", ("un",)),
    "B": Design("translation", ("mtnt",), ("random",), (5e-5,), baseline=False),
}
STUDY = "study"
_TOPICS = Design("classification", ("sib200",), seed=(0, 1, 2), baseline=False)
# The cheapest table comes first.
_STUDY_DESIGNS = (
    Design("translation", ("ntrex",), ("pretrained",)),
    Design("masked-lm", ("europarl",)),
    Design("masked-lm", ("ntrex",), init=()),
    _TOPICS,
    replace(_TOPICS, init=("pretrained",), setting=("local",)),
)


@dataclass(frozen=True)
class Run:
    """One run of a table. Tables that share a run share its folder."""

    corpus: str
    folder: Path
    experiment: Experiment

    @property
    def name(self) -> str:
        """Its corpus and folder, after its task where two tasks share a corpus."""
        task = f"{self.experiment.task}/" if self.experiment.profile == STUDY else ""
        return f"{task}{self.corpus}/{self.folder.name}"

    def state(self) -> str:
        """Whether it is done, begun or to do. `refuse_stale` checks what is there."""
        if (path := self.folder / "result.json").exists():
            rounds = read_versioned(path)["config"]["rounds"]
            return "done" if rounds == self.experiment.rounds else "begun"
        return "begun" if (self.folder / "experiment.json").exists() else "to do"


def refuse_stale(runs: Iterable[Run]) -> None:
    """Stop if a folder's run had other settings, or another model, code or data."""
    samples = defaultdict(list)
    for run in (run for run in runs if run.folder.exists()):
        check_folder(made := run.experiment)
        # A begun run checks its own data, and a named corpus is downloaded only once.
        if run.state() == "done" and made.data not in CORPORA:
            samples[made.task, made.data, made.seed].append(made)
    for experiments in samples.values():
        corpus = experiments[0].load_corpus()
        for experiment in experiments:
            check_folder(experiment, corpus)


def list_runs(
    table: str, out: str | Path, data: Sequence[str] = (), **overrides: Any
) -> list[Run]:
    """The runs of `table`, in an order that nothing on disk changes.

    `overrides` replace the table's values. `init`, `setting`, `lr` and `seed` may
    list several, with commas. Another profile brings its own corpus and rates.
    """
    given = {name: value for name, value in overrides.items() if value is not None}
    if "dp_noise" in given:
        raise InputError(NO_SCORES)
    if table == STUDY:
        return _study_runs(out, data, given)
    design = DESIGNS[table]
    if given.setdefault("task", design.task) != design.task:
        raise InputError(f"Table {table}'s task is {design.task}, not {given['task']}.")
    is_paper = given.setdefault("profile", "paper") == "paper"
    return _runs_of(design, out, data or (design.data if is_paper else [None]), given)


def by_table(runs: Iterable[Run]) -> list[list[Run]]:
    """The runs of each task on each corpus."""
    tables = defaultdict(list)
    for run in runs:
        tables[run.experiment.task, run.corpus].append(run)
    return list(tables.values())


def _study_runs(
    out: str | Path, data: Sequence[str], given: dict[str, Any]
) -> list[Run]:
    """The study's runs. `task` picks its tables, and `data` names local copies."""
    if given.setdefault("profile", STUDY) != STUDY:
        raise InputError(f"The study's profile is study, not {given['profile']}.")
    only = given.get("task") and Experiment(task=given["task"]).task
    names = sorted({name for design in _STUDY_DESIGNS for name in design.data})
    copies: dict[str, str] = {}
    for source in data:
        if (name := identify(source)) is None or name not in names:
            raise InputError(
                f"{source} is no copy of the study's corpora, which are "
                f"{', '.join(names)}. For other data, run a table with --profile study."
            )
        if copies.setdefault(name, source) != source:
            raise InputError(f"{copies[name]} and {source} are both copies of {name}.")
    runs: dict[Path, Run] = {}
    for design in _STUDY_DESIGNS:
        if only in (None, design.task):
            sources = [copies.get(name, name) for name in design.data]
            found = _runs_of(design, out, sources, given | {"task": design.task})
            runs |= {run.folder: run for run in found}
    return list(runs.values())


def _runs_of(
    design: Design, out: str | Path, sources: Sequence[Any], given: dict[str, Any]
) -> list[Run]:
    varied: dict[str, Sequence[Any]] = {
        "init": design.init,
        "setting": design.setting,
        "lr": design.lr if given["profile"] == "paper" else [None],
        "seed": design.seed,
    }
    for name in varied.keys() & given.keys():
        varied[name] = [word.strip() for word in str(given.pop(name)).split(",")]
    runs: dict[Path, Run] = {}
    for source in sources:
        experiments = list(_experiments(design, given | {"data": source}, varied))
        corpus = _folder_name(experiments[0].data)
        if any(run.corpus == corpus for run in runs.values()):
            raise InputError(f"Two of the corpora would share the folder {corpus}.")
        root = Experiment(out=out).out or Path()
        for experiment in experiments:
            folder = root / design.task / corpus / _run_name(experiment)
            runs.setdefault(folder, Run(corpus, folder, experiment.replace(out=folder)))
    return list(runs.values())


def _experiments(
    design: Design, fixed: dict[str, Any], varied: dict[str, Sequence[Any]]
) -> Iterator[Experiment]:
    fixed = {"method": "fine-tune"} | fixed  # Even on your own data.
    if design.baseline:
        yield Experiment(**fixed | _NO_TRAINING)
    for values in product(*varied.values()) if design.init else ():
        chosen = dict(zip(varied, values, strict=True))
        experiment = Experiment(**fixed | chosen | UNUSED_IN.get(chosen["setting"], {}))
        yield experiment if experiment.rounds else experiment.replace(**_NO_TRAINING)


def _folder_name(data: str) -> str:
    return identify(data) or re.sub(r"[^\w-]+", "-", Path(data).resolve().name)


def _run_name(experiment: Experiment) -> str:
    trained = f"{experiment.setting}-lr{experiment.lr}"
    how = trained if experiment.rounds else UNTRAINED
    return f"{experiment.init}-{how}-seed{experiment.seed}"


def execute(run: Run, command: str) -> None:
    """Execute the run's chapter with papermill; save the notebook beside the run."""
    if not (find_spec("papermill") and find_spec("ipykernel")):
        raise InputError("A table needs papermill. Install fedlib's `book` extra.")
    notebook = run.folder.with_name(f"{run.folder.name}.ipynb")
    try:
        notebook.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(notebook.with_name(f".{run.folder.name}.lock"), timeout=0):
            if notebook.exists() and not _was_executed_for(run, notebook):
                raise RunError(f"{notebook} is not this run's notebook. Move it away.")
            _write_origin(run, command)
            _papermill(run, notebook)
    except Timeout:
        raise RunError("Another process is executing it.") from None
    except OSError as error:
        raise RunError(f"Cannot write {notebook}: {error.strerror}.") from None
    if run.state() != "done":
        raise RunError(f"The chapter stopped before the run finished. See {notebook}.")


def commit() -> str:
    """The checkout's commit, which ends in -dirty if a file has changed since."""
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    # An installed package may lie inside somebody else's repository.
    if (book_root() / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(command, cwd=book_root(), text=True).strip()
    return UNKNOWN


def _write_origin(run: Run, command: str) -> None:
    path = run.folder / ORIGIN
    origin = {"format": FORMAT, "command": command, "commit": commit()}
    if path.exists() and read_versioned(path).keys() != origin.keys():
        raise InputError(f"{path} was not written by fedlib. Move it away.")
    write_text(path, json.dumps(origin, indent=2) + "\n")


def _was_executed_for(run: Run, notebook: Path) -> bool:
    with suppress(ValueError, LookupError, TypeError):
        metadata = json.loads(notebook.read_bytes())["metadata"]
        return Path(metadata["papermill"]["parameters"]["out"]).name == run.folder.name
    return False


def _papermill(run: Run, notebook: Path) -> None:
    import papermill
    from jupyter_client import kernelspec, manager

    class OwnKernel(manager.AsyncKernelManager):
        # With no folders to search, "python3" is this interpreter and no other.
        kernel_spec_manager = kernelspec.KernelSpecManager(kernel_dirs=[])

    chapter = book_root() / "book/practice" / f"{CHAPTERS[run.experiment.task]}.ipynb"
    # papermill fills in any {name} that it finds in a path.
    paths = [str(p).replace("{", "{{").replace("}", "}}") for p in (chapter, notebook)]
    try:
        papermill.execute_notebook(
            *paths,
            resolve(run.experiment).model_dump(mode="json") | {"compare": False},
            kernel_manager_class=OwnKernel,
            kernel_name="python3",
            start_timeout=600,
            progress_bar=False,
            stderr_file=sys.stderr,  # The training bar.
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue.strip().partition("\n")[0].rstrip(".")
        raise RunError(f"{error.ename}: {cause}. See {notebook}.") from None
    except RuntimeError as error:  # The kernel died, as it does without memory.
        raise RunError(f"{first_line(error)}. See {notebook}.") from None
