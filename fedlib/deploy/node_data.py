"""Each node's name and examples, and the checks on them before any node starts."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path
from typing import Any

from fedlib.data import SPLITS, Corpus, Example, identify, with_labels
from fedlib.data.summary import DataSummary
from fedlib.deploy.app_config import check_federated
from fedlib.errors import InputError, suggest
from fedlib.experiment import Experiment, Result
from fedlib.experiment.checks import check_summary, load_partitions, resolve
from fedlib.experiment.manifest import CHECKPOINT, migrate
from fedlib.experiment.run_folder import RunFolder

# A node may put these in place of the server's.
OWN_SETTINGS = ("model", "device")
_KEYS = ("client", "data", "columns", "code", "consent")
_OF_THE_ENGINE = ("partition-id", "num-partitions")


def find_data(config: Mapping[str, Any], experiment: Experiment) -> tuple[str, Corpus]:
    """This node's client: its name and its examples."""
    if unknown := config.keys() - {*_KEYS, *OWN_SETTINGS, *_OF_THE_ENGINE}:
        key = min(unknown)
        hint = suggest(key, _KEYS + OWN_SETTINGS)
        raise InputError(f"The node configuration has no key {key!r}. {hint}")
    if "client" in config and "data" in config:
        columns = config.get("columns", experiment.columns)
        return str(config["client"]), read_own(str(config["data"]), experiment, columns)
    if "partition-id" in config and "data" not in config:  # The simulation engine.
        parts, count = _partitions(experiment), config.get("num-partitions")
        if count != len(parts):
            raise InputError(
                f"The experiment has {len(parts)} clients, but there are {count} "
                f"nodes. Set num-supernodes={len(parts)}."
            )
        return parts[int(config["partition-id"])]
    raise InputError('The node configuration needs client="NAME" and data="FILE".')


def read_own(data: str, experiment: Experiment, columns: str | None) -> Corpus:
    """A site's file, which need hold only some of the experiment's languages."""
    corpus = migrate(experiment).read(data, columns, allow_missing_languages=True)
    # The names of its classes leave the site, so they must not be its texts.
    single = [*Counter(row.label for row in corpus).values()].count(1)
    if not experiment.labels and single > max(len(corpus.labels) / 2, 5):
        raise InputError(
            f"{data}: {single:,} of its {len(corpus.labels):,} classes have one row. "
            "Its label column may hold texts, which every site would see. Check "
            "--columns, or have the server list the classes with --labels."
        )
    return with_labels(corpus, experiment.labels)


def partition_for_nodes(experiment: Experiment) -> tuple[Experiment, dict[str, Corpus]]:
    """What a server without data is to run, and the clients of `fedlib.run`."""
    corpus, partitions = load_partitions(experiment)
    labels = check_summary(experiment, DataSummary.of(corpus))
    # Private nodes do not reveal their classes, but a named corpus's are public.
    if experiment.private and labels and identify(experiment.data):
        experiment = experiment.replace(labels=labels)
    return experiment, partitions


@lru_cache(maxsize=1)  # One of Ray's workers plays many nodes.
def _partitions(experiment: Experiment) -> list[tuple[str, Corpus]]:
    return list(partition_for_nodes(experiment)[1].items())


def refuse_early(
    experiment: Experiment, partitions: Mapping[str, Corpus] | None = None
) -> None:
    """Refuse now what the server would refuse only once the nodes are up."""
    out, parts = check_federated(experiment), dict(sorted((partitions or {}).items()))
    check_summary(
        experiment, DataSummary.pooled([*map(DataSummary.of, parts.values())])
    )
    with RunFolder(resolve(experiment)) as folder:
        folder.check_partitions(parts)
    refuse_lost_state(experiment, out)


def refuse_lost_state(experiment: Experiment, out: Path) -> None:
    """Optimizers that nodes kept in memory are gone when a run resumes."""
    saved = sorted(out.glob(f"checkpoints/{CHECKPOINT}"))
    if experiment.optimizer_state != "keep" or not saved:
        return
    finished = (out / "result.json").exists() and Result.load(out).config["rounds"]
    if experiment.rounds not in (finished, int(saved[-1].stem.removeprefix("round-"))):
        raise InputError(
            f"The run in {out} cannot resume: with optimizer_state 'keep', the "
            "optimizers were in the nodes' memory. Choose another folder."
        )


def encode(shard: Corpus) -> bytes:
    """A partition as it is. Read as a table, it would be cleaned and split anew."""
    splits = {name: [astuple(row) for row in shard.split(name)] for name in SPLITS}
    return json.dumps({"splits": splits, "labels": shard.labels}).encode()


def decode(content: bytes) -> Corpus:
    """The inverse of `encode`."""
    stored = json.loads(content)
    train, validation, test = (
        tuple(Example(*row) for row in stored["splits"][name]) for name in SPLITS
    )
    return Corpus(train, validation, test, tuple(stored["labels"]))
