"""A run's folder belongs to one experiment, and to one process at a time.

A stored result is returned only if nothing that it depends on has changed. No file is
removed or replaced but the outputs in its manifest, and its own checkpoints.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from fedlib.data import Corpus
from fedlib.errors import InputError, RunError, first_line
from fedlib.experiment.checks import resolve
from fedlib.experiment.config import DEFAULTS, MACHINE_OPTIONS, Experiment
from fedlib.experiment.digests import code_digests, model_digest
from fedlib.experiment.files import (
    SCRATCH_PREFIX,
    move_into_place,
    scratch_in,
    write_text,
)
from fedlib.experiment.manifest import (
    ADVICE,
    MANIFEST,
    OUTPUTS,
    RESULT,
    TRANSLATIONS,
    Manifest,
    has_checkpoints,
    old_nodes_differ,
    output_digest,
    read_manifest,
    warn_if_old,
)
from fedlib.experiment.result import Result


def check_folder(experiment: Experiment, data: Corpus | None = None) -> None:
    """Raise InputError unless `experiment.out` is free or holds this very run."""
    folder = RunFolder(resolve(experiment))
    folder.compare()
    if data and not experiment.private:
        folder.check_data(data)


class RunFolder:
    """The folder `experiment.out`, locked and checked within a `with` block."""

    def __init__(self, experiment: Experiment, strategy: object = None) -> None:
        assert experiment.out
        self.path, self._experiment = experiment.out, experiment
        self._code = code_digests(experiment.task, experiment.strategy, strategy)
        self._written = False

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
        settings, stored = self._experiment.settings(), read_manifest(self.path)
        self._resumed = stored is not None
        self.manifest = stored or Manifest(config=settings, data_digest="")
        began = DEFAULTS | self.manifest.config
        more_rounds = settings["rounds"] > began["rounds"]
        free = (*MACHINE_OPTIONS, "rounds" if more_rounds else "")
        if changes := [
            f"{name} is {began[name]!r} there and {value!r} here"
            for name, value in settings.items()
            if began[name] != value and name not in free
        ]:
            raise InputError(self.other_experiment("; ".join(changes)))
        if not stored:
            self._refuse_other_files()
        model = model_digest(self._experiment.model)
        self.check_digests({"the model": model} | self._code)

    def other_experiment(self, difference: str) -> str:
        """The message for a folder whose run differs from this one."""
        return f"{self.path} holds another experiment: {difference}. {ADVICE}"

    @property
    def identity(self) -> tuple[str, bool]:
        """The run's random key, made on first use, and whether it already existed."""
        known = bool(self.manifest.key)
        self.manifest.key = self.manifest.key or secrets.token_hex(16)
        return self.manifest.key, known

    def check_digests(self, digests: Mapping[str, str]) -> None:
        """Compare digests with those recorded, and record the new ones."""
        for what, digest in digests.items():
            if digest and self.manifest.sources.setdefault(what, digest) != digest:
                raise InputError(self.other_experiment(f"{what} has changed"))

    def check_data(self, corpus: Corpus) -> None:
        """Record the corpus's digest, and raise if it differs from the stored run's."""
        digest = corpus.digest()
        if self._resumed and self.manifest.data_digest != digest:
            raise InputError(self.other_experiment("the data has changed"))
        self.manifest.data_digest = digest
        groups = json.dumps([example.group for example in corpus.test]).encode()
        self.check_digests({"the data's grouping": hashlib.sha256(groups).hexdigest()})

    def check_partitions(self, partitions: Mapping[str, Corpus]) -> None:
        """Raise if the partitions differ from those of a run of release 0.1.0."""
        if partitions and old_nodes_differ(self.manifest, partitions):
            raise InputError(self.other_experiment("the data has changed"))

    def finished_result(self) -> Result | None:
        """The stored result, or None if the run must train. Raises if it cannot."""
        files, experiment = self.manifest.files, self._experiment
        for parent in ("", "checkpoints/", "checkpoints/*/"):
            for scratch in self.path.glob(f"{parent}{SCRATCH_PREFIX}*"):
                shutil.rmtree(scratch)  # What a killed run left behind.
        self.manifest.refuse_edited(self.path)
        warn_if_old(self.manifest, experiment)
        lost = [name for name in files if not (self.path / name).exists()]
        trained = self.manifest.config["rounds"]
        if RESULT in files and not lost:
            result = Result.load(self.path)
            if result.config["rounds"] == experiment.rounds:
                return result
        # A head is fitted again. To do so under privacy would spend epsilon twice.
        refit = experiment.method == "head" and not experiment.private
        no_state = trained and not refit and not has_checkpoints(self.path)
        if RESULT in files and (no_state or not files[RESULT]):
            need = f"restore {lost[0]}" if lost else "train for more rounds"
            raise InputError(
                f"{self.path} has no checkpoint from which to {need}. {ADVICE} "
                "fedlib.Result.load reads a result without these checks."
            )
        self._refuse_other_files()
        return None

    def write_manifest(self, again: bool = False) -> None:
        """Write experiment.json, just before the first thing that is saved here."""
        if self._written and not again:
            return
        self.manifest.config = self._experiment.settings()
        if "the model" not in self.manifest.sources:  # It has only now been downloaded.
            self.check_digests({"the model": model_digest(self._experiment.model)})
        write_text(self.path / MANIFEST, self.manifest.model_dump_json(indent=2) + "\n")
        self._written = True

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Within this block, outputs gather in the folder `scratch` until `publish`."""
        try:
            with scratch_in(self.path) as self.scratch:
                yield
        except (OSError, SafetensorError) as error:
            raise RunError(
                f"Cannot write to {self.path}: {first_line(error)}. "
                "The same command resumes from the last saved round."
            ) from error

    def publish(self, texts: Mapping[str, str]) -> None:
        """Put the files in `scratch`, and `texts`, in place of the earlier outputs."""
        scratch = self.scratch
        for name, text in texts.items():
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_text(text, encoding="utf-8", newline="\n")
        found = (path for path in sorted(scratch.rglob("*")) if path.is_file())
        new = {path.relative_to(scratch).as_posix(): path for path in found}
        old = self.manifest.files
        self.manifest.refuse_edited(self.path)
        for name in new.keys() - old.keys():
            if os.path.lexists(self.path / name):  # It has come since the run began.
                raise InputError(self._foreign_file(name))
        # result.json goes first and comes last, since it marks a finished run.
        for name in sorted(old, key=lambda name: name != RESULT):
            if old[name]:
                (self.path / name).unlink(missing_ok=True)
        self.manifest.files = {name: output_digest(path) for name, path in new.items()}
        self.write_manifest(again=True)
        for name in sorted(new, key=lambda name: name == RESULT):
            move_into_place(new[name], self.path / name)

    def _refuse_other_files(self) -> None:
        ours = {name.partition("/")[0] for name in self.manifest.files}
        translates = self._experiment.task == "translation"
        extras = ("clients",) if self._experiment.method == "head" else ()
        for name in (*OUTPUTS, *(TRANSLATIONS if translates else extras)):
            path = self.path / name
            is_empty = path.is_dir() and not any(p.is_file() for p in path.rglob("*"))
            if os.path.lexists(path) and not is_empty and name not in ours:
                raise InputError(self._foreign_file(name))
        saved = self.path / "checkpoints"
        is_no_folder = os.path.lexists(saved) and not saved.is_dir()
        if is_no_folder or (not self._resumed and has_checkpoints(self.path)):
            raise InputError(self._foreign_file("checkpoints"))

    def _foreign_file(self, name: str) -> str:
        return (
            f"{self.path} already holds {name!r}, which this run did not write. "
            "Move it away, or choose another folder."
        )
