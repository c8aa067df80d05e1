"""Read experiment.json, which says what a run depends on and which files it wrote.

The second half is the one migration: all that differs in a folder of release 0.1.0.
"""

import hashlib
import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from fedlib.data import Corpus, IgnoredParameter, identify, with_independent_training
from fedlib.errors import InputError
from fedlib.experiment.config import STRATEGIES, Experiment
from fedlib.experiment.digests import file_digest, is_model_file
from fedlib.experiment.files import file_names
from fedlib.experiment.profiles import AT_THE_NODES
from fedlib.experiment.result import FORMAT, Result, read_versioned

MANIFEST, RESULT = "experiment.json", "result.json"
OUTPUTS = (RESULT, "outcomes.json", "timings.json", "model")
TRANSLATIONS = ("hypotheses", "references")
CHECKPOINT = f"round-{'[0-9]' * 6}.safetensors"
ADVICE = "Choose another folder, or remove this one."


class Manifest(BaseModel):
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
    # Whether release 0.1.0 started the run.
    predates_digests: bool = False

    def refuse_edited(self, folder: Path) -> None:
        """Stop if one of the `files` is no longer what the run wrote."""
        for name, digest in self.files.items():
            path = folder / name
            if digest and path.exists() and output_digest(path) != digest:
                raise InputError(
                    f"{path} has changed since the run wrote it. Put the run's own "
                    "back, or move it away and repeat the run's command."
                )


def read_manifest(folder: Path | None) -> Manifest | None:
    """The manifest of the run in `folder`, unless it has saved no round or result."""
    if folder is None or not (path := folder / MANIFEST).is_file():
        return None
    manifest = None
    with suppress(ValidationError):
        manifest = Manifest(**read_versioned(path))
    if not manifest or not {"setting", "rounds"} <= manifest.config.keys():
        raise InputError(f"{path} was not written by fedlib.")
    tops = {(name,) for name in (*OUTPUTS, *TRANSLATIONS, "clients", "checkpoints")}
    for file in map(Path, manifest.files):
        if ".." in file.parts or file.parts[:1] not in tops:
            raise InputError(f"{path} lists a file that no run writes.")
    if "files" not in manifest.model_fields_set:
        _complete(manifest, folder)
    has_work = any((folder / name).exists() for name in manifest.files)
    return manifest if has_work or has_checkpoints(folder) else None


def output_digest(path: Path) -> str:
    """A file's digest. A result that an editor has only saved again keeps its own."""
    if path.name in OUTPUTS:
        with suppress(ValueError):
            content = json.dumps(json.loads(path.read_bytes()), sort_keys=True)
            return hashlib.sha256(content.encode()).hexdigest()
    return file_digest(path)


def has_checkpoints(folder: Path) -> bool:
    """Whether a federation, or any local client, has saved a round."""
    return any(any(folder.glob(f"checkpoints/{at}{CHECKPOINT}")) for at in ("", "*/"))


# The migration from release 0.1.0.

_IN_EVERY_MODEL = ("config.json", "model.safetensors", "tokenizer_config.json")
# What a certified run was given. Its only model was the whole encoder.
_OLD_CERTIFIED = {"rounds": 20, "batch_size": 16, "lr": 3e-3}


def migrate(experiment: Experiment) -> Experiment:
    """`experiment` as release 0.1.0 understood it, if that started its folder."""
    manifest = read_manifest(experiment.out)
    if not (manifest and manifest.predates_digests) or experiment.epsilon:
        return experiment
    if manifest.config.get("certify") and not manifest.files:
        raise InputError(
            f"{experiment.out} holds an unfinished certified run of release 0.1.0, "
            f"whose coded head has given way to a bound from held-out rows. {ADVICE}"
        )
    old = _old_defaults(dict(experiment))
    if experiment.certify:
        old |= _OLD_CERTIFIED | {"model": experiment.model}
    return _OldExperiment(**old | experiment.model_dump(exclude_unset=True))


class _OldExperiment(Experiment):
    """An Experiment that reads, splits and trains as 0.1.0 did, to resume its runs."""

    # Its checkpoints hold just the used embedding rows, and just the data's classes.
    @property
    def may_list_tokens(self) -> bool:
        return True

    @property
    def keeps_other_classes(self) -> bool:
        return False

    @property
    def hold_out(self) -> str:
        return "by-text"

    def read(self, data: str, columns: str | None, **options: Any) -> Corpus:
        if not identify(data):
            columns = f"{columns or ''},varieties=merge"
        return super().read(data, columns, **options)

    def load_corpus(self) -> Corpus:
        corpus = super().load_corpus()
        return with_independent_training(corpus, self.seed) if self.certify else corpus

    def deal(self, corpus: Corpus) -> dict[str, Corpus]:
        try:
            return super().deal(corpus)
        except IgnoredParameter as error:  # That release did not refuse it.
            return error.shards


def old_nodes_differ(manifest: Manifest, partitions: Mapping[str, Corpus]) -> bool:
    """Whether that release's nodes had other data. It stored a digest of theirs."""
    if not manifest.predates_digests or manifest.config.get("dp_noise"):
        return False
    each = repr([(name, partitions[name].digest()) for name in sorted(partitions)])
    return hashlib.sha256(each.encode()).hexdigest() != manifest.data_digest


def warn_if_old(manifest: Manifest, experiment: Experiment) -> None:
    """Say so if the run depends on something of which that release kept no digest."""
    unseen_data = experiment.dp_noise or experiment.data == AT_THE_NODES
    own = experiment.strategy not in STRATEGIES or Path(experiment.model).is_dir()
    if manifest.predates_digests and (unseen_data or own):
        warnings.warn(
            f"{experiment.out} is from a release that kept no digest of a model's "
            "folder, a strategy or unseen data. A change in those may go unseen.",
            stacklevel=1,
        )


def _old_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """What that release did, in parameters that it did not have."""
    lora = config.get("lora_rank")
    return {
        "method": "fine-tune",
        "lora_factor": "B" if lora else None,
        "embeddings": "frozen" if lora or config.get("certify") else "train",
    }


def _complete(manifest: Manifest, folder: Path) -> None:
    """Fill in the parameters and output files that a 0.1.0 manifest lacks."""
    manifest.predates_digests = True
    manifest.config |= _old_defaults(manifest.config)
    finished = (folder / RESULT).exists()
    if manifest.config["setting"] != "local":
        models = ["model"] if finished else []
    elif finished:
        clients = file_names(Result.load(folder).data["clients"])
        models = [f"model/{file}" for file in clients.values()]
    else:  # Each client that had finished left a note.
        models = [f"model/{note.stem}" for note in folder.glob("checkpoints/*.json")]
    for model in models:
        # Which other files are the tokenizer's is not known, so none is ever removed.
        found = filter(is_model_file, (folder / model).glob("*"))
        names = {*_IN_EVERY_MODEL, *(path.name for path in found)}
        manifest.files |= {f"{model}/{name}": "" for name in sorted(names)}
    if finished:
        manifest.files[RESULT] = ""
