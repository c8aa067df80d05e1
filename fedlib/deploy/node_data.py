"""Each node's examples, and what is checked before any node starts."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from fedlib.data import Corpus, identify, with_labels
from fedlib.data.summary import DataSummary
from fedlib.errors import InputError
from fedlib.experiment import Experiment, Result
from fedlib.experiment.checks import check_summary, load_partitions, resolve
from fedlib.experiment.manifest import CHECKPOINT, migrate
from fedlib.experiment.profiles import AT_THE_NODES
from fedlib.experiment.run_folder import RunFolder

_PARTITIONING = ("setting", "clients", "mix", "label_skew")


def check_federated(experiment: Experiment) -> Path:
    """Refuse what no federation can run. Returns the run's folder."""
    if not isinstance(experiment, Experiment):
        raise InputError("A federation runs an Experiment: Experiment(**parameters).")
    if experiment.setting == "local":
        raise InputError(
            "Local clients never average, so there is nothing to federate. "
            "Use fedlib train."
        )
    if experiment.out is None:
        raise InputError("Set out: the server writes the result to that folder.")
    return experiment.out


def with_data_at_nodes(experiment: Experiment) -> Experiment:
    """`experiment` without the default corpus, or its languages and sizes."""
    check_federated(experiment)
    unset = Experiment(data=AT_THE_NODES)
    for name in {"data", *_PARTITIONING} & experiment.model_fields_set:
        if getattr(experiment, name) != getattr(unset, name):
            raise InputError(f"Each node brings its own file, so leave {name} out.")
    return experiment.replace(data=AT_THE_NODES)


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
    """Load and partition the data. Returns the server's experiment and the parts."""
    corpus, partitions = load_partitions(experiment)
    labels = check_summary(experiment, DataSummary.of(corpus))
    # Private nodes do not reveal their classes, but a named corpus's are public.
    if experiment.private and labels and identify(experiment.data):
        experiment = experiment.replace(labels=labels)
    return experiment, partitions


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
    """Refuse to resume with optimizer_state "keep": the nodes' optimizers are gone."""
    saved = sorted(out.glob(f"checkpoints/{CHECKPOINT}"))
    if experiment.optimizer_state != "keep" or not saved:
        return
    finished = (out / "result.json").exists() and Result.load(out).config["rounds"]
    if experiment.rounds not in (finished, int(saved[-1].stem.removeprefix("round-"))):
        raise InputError(
            f"The run in {out} cannot resume: with optimizer_state 'keep', the "
            "optimizers were in the nodes' memory. Choose another folder."
        )
