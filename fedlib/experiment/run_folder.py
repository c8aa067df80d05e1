"""A run's folder belongs to one experiment, and to one process at a time.

Its claim, experiment.json, says what the run depends on and which files it wrote. A
run returns a stored result only if none of the first has changed, and it removes or
replaces no file but the second and its own checkpoints.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from fedlib.data import Corpus
from fedlib.errors import InputError
from fedlib.experiment.config import DEFAULTS, STRATEGIES, Experiment
from fedlib.experiment.files import (
    SCRATCH_PREFIX,
    file_names,
    move_into_place,
    write_text,
)
from fedlib.experiment.profiles import AT_THE_NODES
from fedlib.experiment.result import FORMAT, Result, read_versioned
from fedlib.experiment.sources import (
    code_digests,
    file_digest,
    is_model_file,
    model_digest,
    trained_classes,
)

CHECKPOINT = f"round-{'[0-9]' * 6}.safetensors"
_CLAIM, _RESULT = "experiment.json", "result.json"
_OUTPUTS = (_RESULT, "outcomes.json", "timings.json", "model")
_IN_EVERY_MODEL = ("config.json", "model.safetensors", "tokenizer_config.json")
_TRANSLATIONS = ("hypotheses", "references")
# What release 0.1.0 gave a certified run, whose only model was the whole encoder.
_ONCE_CERTIFIED = {"rounds": 20, "batch_size": 16, "lr": 3e-3, "embeddings": "frozen"}
# A run may move to another machine, need less memory or allow for a flaky node,
# and remain the same run.
_FREE_TO_CHANGE = ("device", "micro_batch_size", "quorum", "timeout")
_ADVICE = "Choose another folder, or remove this one."


class Claim(BaseModel):
    """The contents of experiment.json."""

    format: int = FORMAT
    config: dict[str, Any]
    data_digest: str
    # Random. Those who hold private data keep its digest under this key.
    key: str = ""
    # Digests by what they are of, such as "the model".
    sources: dict[str, str] = {}
    # The run's outputs, each with its digest if that is known.
    files: dict[str, str] = {}
    predates_digests: bool = False


def read_claim(folder: Path | None) -> Claim | None:
    """The claim of the run in `folder`, unless it has saved no round or result."""
    if folder is None or not (folder / _CLAIM).is_file():
        return None
    try:
        claim = Claim(**read_versioned(folder / _CLAIM))
    except ValidationError:
        raise InputError(f"{folder / _CLAIM} was not written by fedlib.") from None
    tops = {Path(name).parts[0] if Path(name).parts else "" for name in claim.files}
    climbs = any(".." in Path(name).parts for name in claim.files)
    if not {"setting", "rounds"} <= claim.config.keys():
        raise InputError(f"{folder / _CLAIM} was not written by fedlib.")
    if climbs or not tops <= {*_OUTPUTS, *_TRANSLATIONS, "clients", "checkpoints"}:
        raise InputError(f"{folder / _CLAIM} lists a file that no run writes.")
    if "files" not in claim.model_fields_set:
        _migrate(claim, folder)
    has_work = any((folder / name).exists() for name in claim.files)
    return claim if has_work or _checkpoints(folder) else None


def _migrate(claim: Claim, folder: Path) -> None:
    """Fill in the claim of a folder from release 0.1.0, which listed no files."""
    claim.predates_digests, config = True, claim.config
    config["method"] = "fine-tune"
    config["lora_factor"] = "B" if config.get("lora_rank") else None
    frozen = config.get("lora_rank") or config.get("certify")
    config["embeddings"] = "frozen" if frozen else "train"
    models = []
    if finished := (folder / _RESULT).exists():
        models = ["model"]
        if config["setting"] == "local":
            clients = file_names(Result.load(folder).data["clients"])
            models = [f"model/{file}" for file in clients.values()]
    elif config["setting"] == "local":  # Each client that had finished left a note.
        models = [f"model/{note.stem}" for note in folder.glob("checkpoints/*.json")]
    for model in models:
        # Which other files are the tokenizer's is not known, so none is ever removed.
        found = filter(is_model_file, (folder / model).glob("*"))
        names = {*_IN_EVERY_MODEL, *(path.name for path in found)}
        claim.files |= {f"{model}/{name}": "" for name in sorted(names)}
    if finished:
        claim.files[_RESULT] = ""


def predates_digests(folder: Path | None) -> bool:
    """Whether `folder` holds a run that release 0.1.0 started."""
    claim = read_claim(folder)
    return bool(claim and claim.predates_digests)


def as_started(experiment: Experiment) -> Experiment:
    """`experiment` with the defaults that follow from its folder and its model."""
    claim, old = read_claim(experiment.out), dict[str, Any](method="fine-tune")
    if experiment.epsilon:
        return experiment
    if not (claim and claim.predates_digests):
        # A trained classifier goes on training. LABEL_0 is only a placeholder.
        by_default = (
            experiment.method == "head" and "method" not in experiment.model_fields_set
        )
        classes = trained_classes(experiment.model) if by_default else ()
        if all(re.fullmatch(r"LABEL_\d+", name) for name in classes):
            return experiment
        is_here = experiment.data != AT_THE_NODES
        if is_here and set(classes).isdisjoint(experiment.load_corpus().labels):
            return experiment.replace(method="head")
    elif claim.config.get("certify") and not claim.files:
        raise InputError(
            f"{experiment.out} holds an unfinished certified run of release 0.1.0, "
            f"whose coded head has given way to a bound from held-out rows. {_ADVICE}"
        )
    elif experiment.certify:
        old |= _ONCE_CERTIFIED | {"model": experiment.model}
    elif experiment.lora_rank:
        old["lora_factor"] = "B"
    else:
        old["embeddings"] = claim.config["embeddings"]
    unset = old.keys() - experiment.model_fields_set
    return experiment.replace(**{name: old[name] for name in unset})


def check(experiment: Experiment, data: Corpus | None = None) -> None:
    """Raise InputError unless `experiment.out` is free or holds this very run."""
    folder = RunFolder(as_started(experiment))
    folder.compare()
    if data and not experiment.private:
        folder.check_data(data)


def refuse_edited(folder: Path, files: Mapping[str, str]) -> None:
    """Stop if one of a claim's `files` is no longer what the run wrote."""
    for name, digest in files.items():
        if (
            digest
            and (path := folder / name).exists()
            and _output_digest(path) != digest
        ):
            raise InputError(
                f"{path} has changed since the run wrote it. Put the run's own back, "
                "or move it away and repeat the run's command."
            )


def _output_digest(path: Path) -> str:
    """A result that an editor has only saved again is the same result."""
    if path.name in _OUTPUTS:
        with suppress(ValueError):
            content = json.dumps(json.loads(path.read_bytes()), sort_keys=True)
            return hashlib.sha256(content.encode()).hexdigest()
    return file_digest(path)


def _checkpoints(folder: Path) -> list[Path]:
    """Those of a federation, or of each local client, oldest first."""
    patterns = (f"checkpoints/{CHECKPOINT}", f"checkpoints/*/{CHECKPOINT}")
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


class RunFolder:
    """The folder `experiment.out`, locked and checked within a `with` block."""

    def __init__(self, experiment: Experiment, strategy: object = None) -> None:
        assert experiment.out
        self.path, self._experiment = experiment.out, experiment
        self._code = code_digests(experiment, strategy)
        self._claimed = False

    def __enter__(self) -> Self:
        # The system frees the lock if this process dies.
        self._lock = FileLock(self.path / ".fedlib.lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(f"Another run is writing to {self.path}.") from None
        except OSError as error:
            cause = f"Cannot use {self.path} as a folder: {error.strerror}."
            raise InputError(cause) from None
        try:
            self.compare()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def compare(self) -> None:
        """Stop unless the folder is free, or holds this very experiment."""
        settings, stored = self._experiment.settings(), read_claim(self.path)
        self._resumed = stored is not None
        self.claim = stored or Claim(config=settings, data_digest="")
        began = DEFAULTS | self.claim.config
        more_rounds = settings["rounds"] > began["rounds"]
        free = (*_FREE_TO_CHANGE, "rounds" if more_rounds else "")
        if changes := [
            f"{name} is {began[name]!r} there and {value!r} here"
            for name, value in settings.items()
            if began[name] != value and name not in free
        ]:
            raise InputError(self.other_experiment("; ".join(changes)))
        if not stored:
            self._refuse_other_files()
        model = model_digest(self._experiment.model)
        self.check_sources({"the model": model} | self._code)

    def other_experiment(self, difference: str) -> str:
        """The message for a folder whose run differs from this one."""
        return f"{self.path} holds another experiment: {difference}. {_ADVICE}"

    @property
    def identity(self) -> tuple[str, bool]:
        """The run's key, and whether an earlier command has given it out."""
        known = bool(self.claim.key)
        self.claim.key = self.claim.key or secrets.token_hex(16)
        return self.claim.key, known

    def check_sources(self, digests: Mapping[str, str]) -> None:
        """Compare digests with those recorded, and record the new ones."""
        for what, digest in digests.items():
            if digest and self.claim.sources.setdefault(what, digest) != digest:
                raise InputError(self.other_experiment(f"{what} has changed"))

    def check_data(self, corpus: Corpus) -> None:
        """Compare data that may be known to the folder's owner with the run's."""
        digest = corpus.digest()
        if self._resumed and self.claim.data_digest != digest:
            raise InputError(self.other_experiment("the data has changed"))
        self.claim.data_digest = digest
        groups = json.dumps([example.group for example in corpus.test]).encode()
        self.check_sources({"the data's grouping": hashlib.sha256(groups).hexdigest()})

    def finished_result(self) -> Result | None:
        """The stored result, or None if there is work to do and room to do it."""
        files, experiment = self.claim.files, self._experiment
        for parent in ("", "checkpoints/", "checkpoints/*/"):
            for scratch in self.path.glob(f"{parent}{SCRATCH_PREFIX}*"):
                shutil.rmtree(scratch)  # What a killed run left behind.
        refuse_edited(self.path, files)
        lost = [name for name in files if not (self.path / name).exists()]
        trained = self.claim.config["rounds"]
        if _RESULT in files and not lost:
            result = Result.load(self.path)
            if result.config["rounds"] == experiment.rounds:
                self._warn_if_unchecked()
                return result
        # A head is fitted again. To do so under privacy would spend epsilon twice.
        refit = experiment.method == "head" and not experiment.private
        no_state = trained and not refit and not _checkpoints(self.path)
        if _RESULT in files and (no_state or not files[_RESULT]):
            need = f"restore {lost[0]}" if lost else "train for more rounds"
            raise InputError(
                f"{self.path} has no checkpoint from which to {need}. {_ADVICE} "
                "fedlib.Result.load reads a result without these checks."
            )
        self._refuse_other_files()
        self._warn_if_unchecked()
        return None

    def write_claim(self, again: bool = False) -> None:
        """Claim the folder, just before the first thing that is saved in it."""
        if self._claimed and not again:
            return
        self.claim.config = self._experiment.settings()
        if "the model" not in self.claim.sources:  # It has only now been downloaded.
            self.check_sources({"the model": model_digest(self._experiment.model)})
        write_text(self.path / _CLAIM, self.claim.model_dump_json(indent=2) + "\n")
        self._claimed = True

    def publish(self, scratch: Path, texts: Mapping[str, str]) -> None:
        """Put the files in `scratch`, and `texts`, in place of the earlier outputs."""
        for name, text in texts.items():
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_text(text, encoding="utf-8", newline="\n")
        found = (path for path in sorted(scratch.rglob("*")) if path.is_file())
        new = {path.relative_to(scratch).as_posix(): path for path in found}
        old = self.claim.files
        refuse_edited(self.path, old)
        for name in new.keys() - old.keys():
            if os.path.lexists(self.path / name):  # It has come since the run began.
                raise InputError(self._not_ours(name))
        # result.json goes first and comes last, since it marks a finished run.
        for name in sorted(old, key=lambda name: name != _RESULT):
            if old[name]:
                (self.path / name).unlink(missing_ok=True)
        self.claim.files = {name: _output_digest(path) for name, path in new.items()}
        self.write_claim(again=True)
        for name in sorted(new, key=lambda name: name == _RESULT):
            move_into_place(new[name], self.path / name)

    def _refuse_other_files(self) -> None:
        ours = {name.partition("/")[0] for name in self.claim.files}
        translates = self._experiment.task == "translation"
        extras = ("clients",) if self._experiment.method == "head" else ()
        for name in (*_OUTPUTS, *(_TRANSLATIONS if translates else extras)):
            path = self.path / name
            is_empty = path.is_dir() and not any(p.is_file() for p in path.rglob("*"))
            if os.path.lexists(path) and not is_empty and name not in ours:
                raise InputError(self._not_ours(name))
        saved = self.path / "checkpoints"
        is_no_folder = os.path.lexists(saved) and not saved.is_dir()
        if is_no_folder or (not self._resumed and _checkpoints(self.path)):
            raise InputError(self._not_ours("checkpoints"))

    def _not_ours(self, name: str) -> str:
        return (
            f"{self.path} already holds {name!r}, which this run did not write. "
            "Move it away, or choose another folder."
        )

    def _warn_if_unchecked(self) -> None:
        experiment = self._experiment
        local_code = experiment.strategy not in STRATEGIES
        unseen_data = experiment.dp_noise or experiment.data == AT_THE_NODES
        unknown = unseen_data or local_code or Path(experiment.model).is_dir()
        if self.claim.predates_digests and unknown:
            warnings.warn(
                f"{self.path} is from a release that kept no digest of a model's "
                "folder, a strategy or unseen data. A change in those may go unseen.",
                stacklevel=1,
            )
