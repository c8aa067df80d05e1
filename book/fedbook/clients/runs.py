"""A federated experiment, its two baselines, and a folder for them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from fedbook.clients.standings import comparison_path
from fedlib.data import Corpus
from fedlib.errors import InputError
from fedlib.experiment import Experiment, file_names
from fedlib.experiment.checks import resolve
from fedlib.experiment.run_folder import check_folder

_SERVER_OPTIONS = (
    *("strategy", "proximal_mu", "server_lr", "server_momentum"),
    *("clients_per_round", "quorum", "timeout", "upload_bits"),
)
_PARTITION_OPTIONS = ("clients", "mix", "label_skew")


def runs_to_compare(federated: Experiment) -> dict[str, Experiment]:
    """`federated` as it is, then the same training with no server, and in one place.

    The baselines save to subfolders of its `out`. A head's result has its own.
    """
    if federated.setting in ("local", "centralized"):
        raise InputError(
            f"The comparison makes its own {federated.setting} run. Here setting "
            "describes the federated one, so leave it as non-iid, or choose iid."
        )
    if federated.private:
        raise InputError(
            "A private run reports no scores, so there is nothing to compare. Unset "
            "dp_noise or epsilon here, and train the private model with fedlib train."
        )
    if (federated := resolve(federated)).method == "head":
        return {"federated": federated}
    if federated.certify:
        raise InputError(
            "A certificate is for one model, and clients alone have one each. Unset "
            "certify here, and train the certified model with fedlib train."
        )
    # IID clients hold shuffled rows. Alone, each owner has only its own.
    shuffling = _PARTITION_OPTIONS if federated.setting == "iid" else ()

    def baseline(name: str, setting: str, *unset: str) -> Experiment:
        out = federated.out and federated.out / name
        defaults = dict.fromkeys((*_SERVER_OPTIONS, *unset)) | {"method": "fine-tune"}
        return federated.replace(setting=setting, out=out, **defaults)

    return {
        "federated": federated,
        "alone": baseline("alone", "local", *shuffling),
        "pooled": baseline("pooled", "centralized", *_PARTITION_OPTIONS),
    }


def folder_for(experiment: Experiment, corpus: Corpus) -> Path:
    """A folder under runs/ that only the same settings on the same rows share."""
    identity = json.dumps([experiment.settings(), corpus.digest()])
    [name] = file_names([Path(experiment.data).stem or "data"]).values()
    return Path("runs", f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}")


def check_folders(ways: Mapping[str, Experiment], corpus: Corpus) -> None:
    """Stop, before any training, if a run or comparison.json has no room."""
    for experiment in ways.values():
        if experiment.out:
            check_folder(experiment, corpus)
    if "alone" in ways and (folder := ways["federated"].out):
        comparison_path(folder)


def copy_into(folder: Path, file: Path) -> Path:
    """Copy `file` into `folder`, unless another file there has its name."""
    copy, content = folder / file.name, file.read_bytes()
    if copy.exists() and copy.read_bytes() != content:
        raise InputError(f"{copy} is another file. Move it, or choose another out.")
    folder.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(content)
    return copy
