"""What every runtime settles and checks of its data and model before training."""

import json
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedlib.data import Corpus, identify
from fedlib.data.corpora import Request
from fedlib.data.summary import DataSummary
from fedlib.errors import InputError
from fedlib.experiment.config import Experiment
from fedlib.experiment.manifest import migrate
from fedlib.experiment.profiles import AT_THE_NODES


def resolve(experiment: Experiment) -> Experiment:
    """`experiment` with the defaults that follow from its folder and its model."""
    experiment = migrate(experiment)
    chosen = "method" in experiment.model_fields_set or experiment.epsilon
    if chosen or experiment.method != "head":
        return experiment
    # A trained classifier goes on training. LABEL_0 is only a placeholder.
    classes = trained_classes(experiment.model)
    if all(re.fullmatch(r"LABEL_\d+", name) for name in classes):
        return experiment
    is_here = experiment.data != AT_THE_NODES
    unrelated = is_here and classes.isdisjoint(experiment.load_corpus().labels)
    return experiment.replace(method="head" if unrelated else "fine-tune")


def load_partitions(experiment: Experiment) -> tuple[Corpus, dict[str, Corpus]]:
    """The experiment's corpus, and each client's part of it."""
    experiment = migrate(experiment)
    corpus = experiment.load_corpus()
    if experiment.dp_noise:
        mingled = experiment.setting == "iid" or experiment.mix or experiment.train_size
        if mingled and corpus.train[0].client:
            raise InputError(
                "Privacy protects one client's update, and iid, mix and train_size let "
                "a named client's rows change the others' updates. Leave them out."
            )
    return corpus, experiment.deal(corpus)


def check_summary(experiment: Experiment, summary: DataSummary) -> list[str]:
    """Refuse what the data's counts show cannot work. Returns the model's classes."""
    kind, held = experiment.data_kind(), summary.languages("train")
    # A node's own file may lack a language, but not every node's.
    if held and experiment.data == AT_THE_NODES:
        Request("The data", kind, experiment.languages or ()).choose(held)
    if kind != "classification":
        return []
    # A named corpus's classes are public.
    known = experiment.labels or (identify(experiment.data) and summary.labels)
    if experiment.private and not known:
        raise InputError(
            "A private model must not show its data's classes. Set labels."
        )
    labels = sorted(experiment.labels or summary.labels)
    summary.refuse_one_class(labels, training=experiment.rounds > 0)
    return labels


def check_start(experiment: Experiment, labels: list[str]) -> None:
    """Raise if `certify` or `epsilon` starts from a model trained on `labels`.

    For any other head, warn that it replaces the model's own.
    """
    model, matters = experiment.model, experiment.certify or experiment.method == "head"
    is_loaded = matters and experiment.init != "random"
    if not (is_loaded and trained_classes(model) & {*labels}):
        return
    if experiment.certify:
        raise InputError(
            f"{model} was trained on these classes, so it may have seen the test rows, "
            "and a certificate would be void. Use the model it started from."
        )
    if experiment.epsilon:
        raise InputError(
            f"{model} was trained on these classes, and a noisy head would replace its "
            "own with no way to tell which is better. Use the model it started from."
        )
    warnings.warn(f"The new head takes the place of that of {model}.", stacklevel=1)


def trained_classes(model: str) -> set[str]:
    """The classes of a model that was saved as a classifier."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with suppress(Exception):  # Loading the model will say what is wrong with it.
        path: Any = Path(model, "config.json")
        if not Path(model).is_dir():
            cached = try_to_load_from_cache(model, path.name)
            path = Path(cached or hf_hub_download(model, path.name))
        config = json.loads(path.read_bytes())
        if any(name.endswith("Classification") for name in config["architectures"]):
            return set(config["id2label"].values())
    return set()
