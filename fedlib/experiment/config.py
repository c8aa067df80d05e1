"""The one configuration behind `fedlib.run`, `fedlib train` and the notebooks."""

import csv
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from fedlib import data as corpora
from fedlib.data import Corpus
from fedlib.data.corpora import TASKS as TASKS
from fedlib.errors import InputError, suggest
from fedlib.experiment.profiles import dependent_defaults, fill_from_profile
from fedlib.experiment.validation import conflicts, refuse_unknown, validating

Name = Annotated[str, Field(min_length=1)]
STRATEGIES = (
    *("fedavg", "fedprox", "scaffold"),
    *("fedavgm", "fedadam", "fedyogi", "fedmedian"),
)
# A run may move to another machine, need less memory or allow for a flaky node,
# and remain the same run.
MACHINE_OPTIONS = ("device", "micro_batch_size", "quorum", "timeout")


def _about(description: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Experiment(BaseModel):
    """One training run, frozen. A parameter left as None takes its profile's value.

    A misspelt or ill-typed parameter raises `InputError`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    task: Name = _about(
        f"What to learn: {', '.join(TASKS)}, or your own as file.py:Name.",
        "classification",
    )
    profile: Literal["quick", "study", "paper"] = _about(
        "Where unset values come from: quick fits two cores, study takes hours on "
        "them, and paper needs GPUs.",
        "quick",
    )
    method: Literal["head", "fine-tune"] | None = _about(
        "head fits a linear head on the frozen encoder in one round; fine-tune trains "
        "the model. If unset, head for classifying your own data, unless you set a "
        "parameter of fine-tuning, such as rounds."
    )

    data: Name = _about("A corpus's name, a file, a folder or a hub data set.")
    columns: Name | None = _about("Your columns' names, such as text=Body,label=Topic.")
    languages: tuple[str, ...] | None = _about(
        "Language codes, such as en,fr, or directions, such as en-fr,en-de.",
        min_length=1,
    )
    labels: tuple[str, ...] | None = _about(
        "The classes, with commas; those in the data if unset.", min_length=2
    )
    train_size: PositiveInt | None = _about("Most training examples per language.")
    eval_size: PositiveInt | None = _about(
        "Most validation examples per language, and most test examples."
    )

    model: Name = _about("A Hugging Face name or a local folder.")
    layers: PositiveInt | None = _about("Keep only this many of the first layers.")
    init: Literal["pretrained", "random"] = _about(
        "The starting weights: pretrained, or random in the same shape.", "pretrained"
    )
    embeddings: Literal["train", "frozen"] | None = _about(
        "The token embeddings: train or frozen. If unset, frozen on your own data, "
        "since trained rows show your words. Masked LM and translation train them."
    )
    max_length: int = _about("Tokens kept of each text.", 512, ge=8)
    mask_seeds: PositiveInt = _about("Masks of the masked-LM test set.", 5, le=100)
    beams: PositiveInt | None = _about(
        "Beams in translation; the model's own number if unset.", le=64
    )

    setting: Literal["centralized", "iid", "non-iid", "local"] = _about(
        "The partition: centralized, iid, non-iid, or local, which never averages.",
        "non-iid",
    )
    clients: PositiveInt | None = _about(
        "Number of clients; one per language if unset. Centralized always has one.",
        le=100_000,
    )
    mix: float = _about(
        "Share of non-IID clients' examples that is shuffled among them.",
        0.0,
        ge=0,
        le=1,
    )
    label_skew: PositiveFloat | None = _about(
        "Partition each class by a Dirichlet draw of this concentration."
    )
    clients_per_round: PositiveInt | None = _about(
        "Clients drawn to train in each round; all if unset."
    )

    rounds: NonNegativeInt = _about("Rounds of training; 0 only evaluates.")
    patience: PositiveInt | None = _about(
        "Stop after this many rounds without a better validation score."
    )
    local_epochs: PositiveInt = _about("Passes over a client's data in a round.", 1)
    batch_size: PositiveInt = _about("Examples in one optimizer step.")
    micro_batch_size: PositiveInt = _about(
        "Most examples in memory at once; gradients accumulate up to a batch.", 32
    )
    lr: PositiveFloat = _about("The clients' learning rate.")
    optimizer: Literal["adamw", "sgd"] = _about("Either adamw or sgd.", "adamw")
    optimizer_state: Literal["restart", "keep"] = _about(
        "Whether clients restart their optimizers each round, or keep them.", "restart"
    )
    weight_decay: float = _about("Weight decay, on every weight.", 0.0, ge=0)

    strategy: Name = _about(
        f"The algorithm: {', '.join(STRATEGIES)}, or your own Flower strategy or "
        "client rule as file.py:Name.",
        "fedavg",
    )
    proximal_mu: PositiveFloat = _about("The weight of FedProx's term.", 0.01)
    server_lr: PositiveFloat | None = _about(
        "The server's rate in fedavgm (1 if unset), fedadam and fedyogi (0.01)."
    )
    server_momentum: float = _about("The server's momentum in those.", 0.9, ge=0, lt=1)
    quorum: float = _about(
        "Least share of the clients asked that must answer well.", 1.0, gt=0, le=1
    )
    timeout: PositiveFloat = _about("Seconds to wait for a real node.", 3600.0)
    lora_rank: PositiveInt | None = _about("Train only LoRA adapters of this rank.")
    lora_factor: Literal["A", "B"] | None = _about(
        "Which of LoRA's factors is trained: A or B. If unset, A for classification."
    )
    upload_bits: PositiveInt | None = _about(
        "Quantise each update to this many bits per weight.", le=16
    )
    epsilon: PositiveFloat | None = _about(
        "Fit a head that protects each record, at this epsilon and dp_delta.", le=1000
    )
    dp_noise: PositiveFloat | None = _about(
        "Turn on client-level privacy, with noise of this many times dp_clip."
    )
    dp_clip: PositiveFloat = _about("The longest update under privacy.", 1.0)
    dp_delta: float = _about("The delta of (epsilon, delta).", 1e-5, gt=0, lt=1)
    dp_repeatable: bool = _about(
        "Draw the noise from the seed: a demonstration that protects nothing.", False
    )
    certify: bool = _about(
        "Bound a classifier's error, from a test set that is drawn at random.", False
    )

    seed: NonNegativeInt = _about("Seed of every random choice in training.", 0)
    device: Literal["auto", "cpu", "cuda", "mps"] = _about(
        "Where to train: cuda, mps or cpu. auto takes the first that is here.", "auto"
    )
    precision: Literal["fp32", "bf16", "auto"] = _about(
        "fp32, bf16, or auto, which is bf16 on a GPU that has it. Weights stay fp32.",
        "fp32",
    )
    fast_path: bool = _about(
        "Skip needless work on supported architectures. It is on by default, and "
        "--no-fast-path runs plain transformers.",
        True,
    )
    out: Path | None = _about("Folder for the result and the model.")

    def __init__(self, /, **parameters: Any) -> None:
        refuse_unknown(parameters, Experiment.model_fields)
        given = {name: v for name, v in parameters.items() if v is not None}
        with validating(given, Experiment):
            super().__init__(**fill_from_profile(given))
        for name, value in dependent_defaults(dict(self), given).items():
            object.__setattr__(self, name, value)
        changed = {name for name, value in self if value != DEFAULTS[name]}
        if conflict := next(conflicts(dict(self), changed), None):
            raise InputError(conflict)
        # `replace` must tell the reader's values from the profile's.
        object.__setattr__(self, "__pydantic_fields_set__", set(given))

    def replace(self, **changes: Any) -> "Experiment":
        """This experiment as if it had been made with `changes` too."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return Experiment(**given | changes)

    def is_default(self) -> bool:
        """Whether this is the task's quick run, on any seed, device or folder."""
        free = {"seed", "device", "out"}
        default = Experiment(task=self.task)
        return self.model_dump(exclude=free) == default.model_dump(exclude=free)

    def settings(self) -> dict[str, Any]:
        """Every parameter but `out`, as a result stores them."""
        return self.model_dump(mode="json", exclude={"out"})

    @property
    def private(self) -> bool:
        """Whether the run uses differential privacy, for clients or for records."""
        return bool(self.dp_noise or self.epsilon)

    @property
    def hold_out(self) -> str:
        """How a reader's rows are split, as `load_corpus` takes it."""
        return "none" if self.epsilon else "random" if self.certify else "by-text"

    @property
    def may_list_tokens(self) -> bool:
        """Whether real nodes may tell the server which tokens their texts use."""
        return bool(corpora.identify(self.data))

    @property
    def keeps_other_classes(self) -> bool:
        """Whether a trained classifier keeps the classes that the data lacks."""
        return self.method != "head"

    def data_kind(self) -> str:
        """The built-in task whose kind of data this experiment's task reads."""
        if self.task in TASKS:
            return self.task
        from fedlib.tasks import task_class  # Slow to import; --help needs none of it.

        return task_class(self.task).data

    def load_corpus(self) -> Corpus:
        """The examples that this experiment trains and tests on."""
        return corpora.with_labels(self.read(self.data, self.columns), self.labels)

    def read(self, data: str, columns: str | None, **options: Any) -> Corpus:
        """Any `data`, sampled and split as this experiment's own would be."""
        return corpora.load_corpus(
            data,
            self.data_kind(),
            languages=self.languages,
            train_size=self.train_size,
            eval_size=self.eval_size,
            seed=self.seed,
            columns=columns,
            hold_out=self.hold_out,
            **options,
        )

    def deal(self, corpus: Corpus) -> dict[str, Corpus]:
        """Partition `corpus`: each client's share, by the client's name."""
        return corpora.partition(
            corpus,
            self.setting,
            clients=self.clients,
            seed=self.seed,
            mix=self.mix,
            label_skew=self.label_skew,
        )

    @field_validator("task", "strategy")
    @classmethod
    def _known_or_own(cls, value: str, info: ValidationInfo) -> str:
        known = TASKS if info.field_name == "task" else STRATEGIES
        if value not in known and ":" not in value:
            raise ValueError(
                f"it is not a name or file.py:Name. {suggest(value, known)}"
            )
        return value

    @field_validator("labels", mode="before")
    @classmethod
    def _split_labels(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = next(csv.reader([value], skipinitialspace=True), [])
        if isinstance(value, list | tuple):
            return sorted({str(label).strip() for label in value} - {""})
        return value

    @field_validator("languages", mode="before")
    @classmethod
    def _split_languages(cls, value: Any) -> Any:
        # `papermill -p` hands even "['en', 'fr']" over as a string.
        return (
            re.findall(r"[^\s,;'\"()\[\]]+", value) if isinstance(value, str) else value
        )

    @field_validator("languages")
    @classmethod
    def _distinct_codes(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(code.strip().lower() for code in value))

    @field_validator("data", "model", "out", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        if value == "":
            raise ValueError("it is empty")
        # papermill reads a folder named 2026 as a number.
        if isinstance(value, Path | int) or str(value).startswith("~/"):
            return str(Path(str(value)).expanduser())
        return value


# Before any profile is applied.
DEFAULTS = {name: field.default for name, field in Experiment.model_fields.items()}
