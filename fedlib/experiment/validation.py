"""Refuse parameters that are misspelt, ill-typed or at odds, in a reader's words."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError

from fedlib.errors import InputError, suggest

# Names that other tools use, too far from ours for a spelling match.
_SYNONYMS = {
    "learning_rate": "lr",
    "epochs": "rounds",
    "num_epochs": "rounds",
    "dataset": "data",
    "model_name": "model",
    "output": "out",
    "output_dir": "out",
    "nodes": "clients",
    "clients": "nodes",
}

_TASK_OPTIONS = {
    "labels": "classification",
    "label_skew": "classification",
    "beams": "translation",
}
_SERVER_OPTIONS = ("clients_per_round", "upload_bits", "dp_noise")
_SERVER_OPTIMIZERS = ("fedavgm", "fedadam", "fedyogi")
_MEAN_STRATEGIES = ("fedavg", "fedprox", *_SERVER_OPTIMIZERS)
# Each does nothing under any other strategy.
_STRATEGY_OPTIONS = {
    "proximal_mu": ("fedprox",),
    "server_lr": _SERVER_OPTIMIZERS,
    "server_momentum": _SERVER_OPTIMIZERS,
}
_VOIDS_A_CERTIFICATE = {
    "dp_noise": "clients report exact counts of errors, which would escape the noise",
    "epsilon": "clients report exact counts of errors, which would escape the noise",
    "quorum": "every client's errors must be counted",
    "precision": "the errors must be those of the saved fp32 model",
}
# The method head would ignore these. Its result shows the two values below.
FINE_TUNING_OPTIONS = (
    *("rounds", "patience", "local_epochs", "batch_size", "lr", "weight_decay"),
    *("optimizer", "optimizer_state", "strategy", *_STRATEGY_OPTIONS, *_SERVER_OPTIONS),
    *("dp_clip", "lora_rank", "lora_factor", "embeddings", "init", "precision"),
)
HEAD_VALUES = {"rounds": 1, "embeddings": "frozen"}


def nearest_parameter(name: str, known: Collection[str]) -> str:
    """Suggest the parameter that `name` was probably meant to be."""
    synonym = _SYNONYMS.get(name)
    return suggest(synonym if synonym in known else name, known)


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    """Stop at the first name that is not a parameter."""
    for name in names:
        if name not in known:
            hint = nearest_parameter(name, known)
            raise InputError(f"Unknown parameter {name!r}. {hint}")


@contextmanager
def validating(values: Mapping[str, Any], schema: type[BaseModel]) -> Iterator[None]:
    """Build `schema` from `values` in this block, to get an error of one sentence."""
    for name, value in values.items():
        # pydantic would read True as 1, and YAML reads Norwegian's `no` as False.
        items = value if isinstance(value, list | tuple) else [value]
        is_switch = schema.model_fields[name].annotation is bool
        if not is_switch and any(isinstance(item, bool) for item in items):
            raise InputError(
                f"Invalid {name}={value!r}: it is not a true-or-false parameter. "
                "In YAML, put quotes round words such as no."
            )
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        name, value = str(fault["loc"][0]), fault["input"]
        annotation = schema.model_fields[name].annotation
        if get_origin(annotation) is Literal:
            hint = suggest(value, map(str, get_args(annotation)))
            raise InputError(f"Invalid {name}={value!r}. {hint}") from None
        cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
        cause = cause[0].lower() + cause[1:] + ("" if cause.endswith("?") else ".")
        raise InputError(f"Invalid {name}={value!r}: {cause}") from None


def conflicts(values: Mapping[str, Any], changed: set[str]) -> Iterator[str]:
    """Why `values` cannot go together. `changed` names those that are not defaults.

    A parameter that would be ignored is a conflict too: its user expects an effect.
    """
    if values["method"] == "head":
        yield from _head_conflicts(values, changed)
    elif values["epsilon"]:
        yield "epsilon needs the method head. To fine-tune, use dp_noise."
    for name, task in _TASK_OPTIONS.items():
        if name in changed and values["task"] != task and ":" not in values["task"]:
            yield f"{name} applies only to {task}."
    for name, strategies in _STRATEGY_OPTIONS.items():
        if name in changed and values["strategy"] not in strategies:
            yield f"{name} applies only to {', '.join(strategies)}."
    if values["model"] is None:
        yield "Your own task has no default model. Set model."
    if values["embeddings"] == "train" and values["lora_rank"]:
        yield "lora_rank freezes the embeddings. Leave that unset."
    if values["lora_factor"] and not values["lora_rank"]:
        yield "lora_factor needs lora_rank, which turns LoRA on."
    if values["certify"]:
        yield from _needs_one_classifier("certify", values)
        for name in sorted(changed & _VOIDS_A_CERTIFICATE.keys()):
            yield f"certify cannot take {name}: {_VOIDS_A_CERTIFICATE[name]}."
    if values["setting"] == "local":
        for name in sorted(changed & {*_SERVER_OPTIONS, "strategy", "quorum"}):
            yield f"Local clients have no server, so {name} does not apply."
    if values["dp_noise"]:
        yield from _privacy_conflicts(values["strategy"], values["optimizer_state"])
    elif not values["epsilon"]:
        for name in sorted(changed & {"dp_clip", "dp_delta", "dp_repeatable"}):
            yield f"{name} needs dp_noise, which turns privacy on."


def _needs_one_classifier(asked: str, values: Mapping[str, Any]) -> Iterator[str]:
    if values["task"] != "classification":
        yield f"{asked} applies only to classification."
    if values["setting"] == "local":
        yield f"{asked} needs one shared model, and local clients have none."


def _head_conflicts(values: Mapping[str, Any], changed: set[str]) -> Iterator[str]:
    asked = "epsilon" if values["epsilon"] else "The method head"
    yield from _needs_one_classifier(asked, values)
    for name in FINE_TUNING_OPTIONS:
        if name in changed and values[name] != HEAD_VALUES.get(name):
            yield (
                f"{asked} fits a head in one round on a frozen, pretrained encoder, "
                f"so {name} does not apply. It is for the method fine-tune."
            )
    drawn = changed & {"clients", "mix", "label_skew", "train_size"}
    if values["epsilon"] and (drawn or values["setting"] == "iid"):
        yield (
            f"With {min(drawn, default='iid')}, one more record would change which "
            "others a client holds, and epsilon would be untrue. Leave it out."
        )


def _privacy_conflicts(strategy: str, optimizer_state: str) -> Iterator[str]:
    if strategy not in _MEAN_STRATEGIES:
        yield (
            f"Privacy adds its noise to a mean, so it needs one of "
            f"{', '.join(_MEAN_STRATEGIES)}, not {strategy}."
        )
    if optimizer_state == "keep":
        yield (
            "A kept optimizer would reach the checkpoints without noise. "
            "Under privacy, use optimizer_state 'restart'."
        )
