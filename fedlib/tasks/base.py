"""What a task provides: a model, a loss, and sums for its metric."""

import inspect
import math
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from fedlib.data.examples import Example
from fedlib.errors import InputError, kind_and_cause
from fedlib.tasks import fast
from fedlib.tasks.fast import products
from fedlib.tasks.fast.vocabulary import PartialEmbedding
from fedlib.tasks.lora import add_adapters
from fedlib.tasks.pretrained import (
    ModelSpec,
    load_pretrained,
    longest_input,
    quiet_transformers,
    token_tables,
    vocabulary_size,
)
from fedlib.tasks.runtime import (
    TOKENS_AN_EXAMPLE,
    bucket_by_length,
    fill_batches,
    indices_by,
    pick_device,
    seeded,
    uses_bf16,
)

_SAMPLE = "the text is a sample of the kind of text that the model is to read in a run"
_TINY_STEP = 1 << 27  # Multiplications in a forward pass.


@dataclass(frozen=True)
class TaskSpec(ModelSpec):
    """Everything from which the server and each client build the same task."""

    task: str = "classification"
    labels: tuple[str, ...] = ()
    max_length: int = 512
    device: str = "cpu"
    precision: str = "fp32"
    lora_rank: int | None = None
    lora_factor: str | None = None
    mask_seeds: int = 5
    beams: int | None = None
    # "frozen" leaves every token-embedding table as it was loaded.
    embeddings: str = "train"
    fast_path: bool = True
    # "head" freezes all but a classifier's last layer, and embeds in micro-batches.
    method: str = "fine-tune"
    micro_batch_size: int = 32


class Row(NamedTuple):
    """An example as the model sees it."""

    tokens: list[int]
    targets: list[int]
    truncated: bool = False
    # Where in `tokens` a masked LM predicts its targets.
    positions: Sequence[int] = ()


class Outcome(NamedTuple):
    """One example's metric statistics, to be summed, and its local prediction."""

    sums: list[float]
    prediction: str = ""


def trainable(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    """The parameters that are trained and sent, by name. Tied ones appear once."""
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


class Task(ABC):
    """A model, a loss, and a metric computed from sums that add up over clients.

    A subclass sets `data`, `metric` and `auto_class`, and writes the four abstract
    methods. They can use `tokenize`, `forward` and `pad`.
    """

    # The shape of the data it reads: "classification", "masked-lm" or "translation".
    data: ClassVar[str]
    metric: ClassVar[str]
    higher_is_better: ClassVar[bool] = True
    auto_class: ClassVar[Any]
    fast_architectures: ClassVar[tuple[str, ...]] = ()

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec
        self.device = pick_device(spec.device)
        self.bf16 = uses_bf16(spec.precision, self.device)
        labels = spec.labels if self.data == "classification" else ()
        self.tokenizer, self.model = load_pretrained(spec, self.auto_class, labels)
        config = self.model.config
        # The model's classes: those of `spec`, then any others of a trained head.
        self.labels = tuple(config.id2label.values()) if labels else ()
        self.pad_id = config.pad_token_id
        self.max_length = min(spec.max_length, longest_input(self.model))
        if self.max_length <= self.tokenizer.num_special_tokens_to_add():
            raise InputError(
                f"A max_length of {self.max_length} leaves no room for text."
            )
        self._token_types = _token_types(self.tokenizer, self.model)
        listed = fast.supports(config, self.fast_architectures)
        self.fast = spec.fast_path and listed and not self._token_types
        # Packing suits a CPU. A GPU takes transformers' own, fused layers.
        self.packs = self.fast and self.device.type == "cpu"
        self.on_cuda = self.device.type == "cuda"
        # The most examples that CUDA's memory allows, by whether gradients are on.
        self.batch_limits: dict[bool, int] = {}
        # Whether padding leaves a text's result alone, and the fewest tokens to pass.
        self.can_pad, self._shortest = True, 1
        self.model.to(self.device)
        self._adapters = None
        if spec.lora_rank:
            rank, factor = spec.lora_rank, spec.lora_factor or "B"
            self._adapters = add_adapters(self.model, rank, spec.seed, factor)
        if spec.fast_path and self.device.type == "cpu":
            products.use_in(self.model)
        layers = (m for m in self.model.modules() if isinstance(m, torch.nn.Linear))
        self._linear_weights = sum(layer.weight.numel() for layer in layers)
        self._all_weights = sum(weight.numel() for weight in self.model.parameters())
        if spec.embeddings == "frozen":
            for table in token_tables(self.model):
                table.requires_grad_(False)

    @abstractmethod
    def encode(self, examples: Sequence[Example]) -> list[Row]:
        """Tokenize examples."""

    @abstractmethod
    def loss_sum(self, rows: Sequence[Row]) -> torch.Tensor:
        """The loss of a batch, summed over its targets."""

    @abstractmethod
    def outcomes(self, rows: Sequence[Row]) -> list[Outcome]:
        """Evaluate a batch."""

    @staticmethod
    @abstractmethod
    def score(sums: np.ndarray) -> float:
        """Turn the sums of any set of examples into the metric."""

    def prepare(self, rows: Sequence[Row], rng: np.random.Generator) -> list[Row]:
        """Transform a training batch before each step, as masking does."""
        return list(rows)

    def micro_batches(self, rows: Sequence[Row], most: int) -> list[list[int]]:
        """Cut rows into micro-batches of at most `most`, given by their indices."""
        training, batches = torch.is_grad_enabled(), []
        padding_costs = training and not (self.packs or self.on_cuda)
        cut = bucket_by_length if padding_costs else fill_batches
        most_tokens = math.inf if self.on_cuda else most * TOKENS_AN_EXAMPLE
        lengths = [max(len(row.tokens), len(row.targets) * training) for row in rows]
        for group in indices_by(map(self.batch_key, rows)).values():
            for batch in cut([lengths[index] for index in group], most, most_tokens):
                batches.append([group[index] for index in batch])
        return batches

    def batch_key(self, row: Row) -> Hashable:
        """Only rows with equal keys share a micro-batch.

        Plain scoring never pads, so that it equals scoring one text at a time.
        """
        may_pad = self.fast or (self.can_pad and torch.is_grad_enabled())
        return None if may_pad else len(row.tokens)

    def final_outcomes(self, rows: Sequence[Row]) -> list[Outcome]:
        """Evaluate a test batch. Override it to do more than validation does."""
        return self.outcomes(rows)

    def autocast(self) -> torch.autocast:
        """The context in which the model runs. Its weights stay fp32."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def details(self, sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Extra metrics for the result, such as chrF, from each language's sums."""
        return {}

    @cached_property
    def weights(self) -> dict[str, Any]:
        """The model's `trainable` weights, which every message needs."""
        return trainable(self.model)

    def is_tiny(self, rows: Sequence[Row], batch_size: int) -> bool:
        """Whether a step on these rows is too small to gain from a second thread."""
        tokens = sum(len(row.tokens) for row in rows) / max(1, len(rows) / batch_size)
        # The optimizer's work on a weight is about that of four tokens.
        return tokens * self._linear_weights + 4 * self._all_weights < _TINY_STEP

    @property
    def can_train_rows(self) -> bool:
        """Whether `train_only_rows` applies. An output layer would move all rows."""
        if not self.fast or self.model.get_output_embeddings() is not None:
            return False
        table = self.model.get_input_embeddings()
        return any(weight.requires_grad for weight in table.parameters())

    def train_only_rows(self, token_ids: np.ndarray, decays: bool) -> None:
        """Train only these rows of the embedding table, where that is exact.

        Weight decay needs `decays`, and is then exact only under a plain average.
        """
        table = self.model.get_input_embeddings() if self.can_train_rows else None
        if table and not isinstance(table, PartialEmbedding):
            self.model.set_input_embeddings(PartialEmbedding(table, token_ids, decays))
            self.weights = trainable(self.model)

    def save(self, folder: Path) -> None:
        """Write the model and tokenizer for plain transformers. Training ends here."""
        self.tokenizer.model_max_length = self.max_length
        # It remembers whether its last text was cut, which is a fact about the data.
        if self.tokenizer.is_fast:
            self.tokenizer.backend_tokenizer.no_truncation()
        with quiet_transformers():
            try:
                self.plain_model().save_pretrained(folder)
                self.tokenizer.save_pretrained(folder)
            except Exception as error:  # Rust libraries raise no OSError of their own.
                if "os error" in str(error):
                    raise OSError(str(error)) from error
                raise
        # safetensors writes for the owner alone, whatever the user's umask.
        for weights in folder.glob("model*.safetensors"):
            shutil.copymode(folder / "config.json", weights)

    def plain_model(self) -> Any:
        """Merge LoRA and trained embedding rows into the model. Training ends here."""
        for module in list(self.model.modules()):
            if isinstance(module, PartialEmbedding):
                self.model.set_input_embeddings(module.restored())
        if self._adapters:
            self._adapters.merge_and_unload()
        self.model.zero_grad()  # Frees the gradients' memory.
        return self.model

    def tokenize(
        self, texts: Sequence[str], side: str = "text"
    ) -> list[tuple[list[int], bool]]:
        """Each text's token ids, and whether it was truncated. Special tokens stay.

        As under `pipeline`, a string such as `</s>` in a text becomes that token.
        """
        if not texts:
            return []
        size = vocabulary_size(self.model.config)
        if side == "text_target":
            size = len(self.model.get_output_embeddings().weight)
        cut = {"truncation": True, "max_length": self.max_length}
        whole = self.tokenizer(**{side: list(texts)}, verbose=False)["input_ids"]
        found = []
        for text, tokens in zip(texts, whole, strict=True):
            if too_long := len(tokens) > self.max_length:
                tokens = self.tokenizer(**{side: text}, **cut)["input_ids"]
            if max(tokens, default=0) >= size:
                token = self.tokenizer.convert_ids_to_tokens(max(tokens))
                raise InputError(
                    f"The tokenizer of {self.spec.model} gives the token {token!r}, "
                    f"which is beyond the {size} rows of the model's embedding table. "
                    "Call resize_token_embeddings on the model, and save it again."
                )
            found.append((tokens or [self.pad_id], too_long))
        return found

    def inputs(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        """The model's arguments for a batch, padded on the right to its longest row."""
        tokens = [row.tokens for row in rows]
        columns = {
            "input_ids": self.pad(tokens, self.pad_id),
            "attention_mask": self.pad([[1] * len(row) for row in tokens], 0),
        }
        if types := self._token_types:
            columns["token_type_ids"] = self.pad([types(len(row)) for row in tokens], 0)
        return columns

    def forward(self, rows: Sequence[Row], **extra: Any) -> torch.Tensor:
        """The logits of a batch, by transformers' own forward pass."""
        return self.model(**self.inputs(rows), **extra).logits

    def pad(self, rows: Sequence[list[int]], value: int) -> torch.Tensor:
        """Lists of numbers as one tensor on the device, filled up with `value`."""
        width = max(self._shortest, *map(len, rows))
        return self.tensor([row + [value] * (width - len(row)) for row in rows])

    def tensor(self, values: Sequence[Any]) -> torch.Tensor:
        """Integers on the device, sent without waiting for CUDA to finish its work."""
        numbers = torch.tensor(values, dtype=torch.long)
        return numbers.to(self.device, non_blocking=self.on_cuda)

    @torch.no_grad()
    def try_model(self, forward: Callable[[list[Row]], torch.Tensor]) -> None:
        """Refuse a model that fails on a sample text, and learn how to batch for it."""
        if self.fast:
            return

        def logits(*texts: list[int]) -> torch.Tensor:
            return forward([Row(tokens, []) for tokens in texts])[0]

        [(tokens, _)] = self.tokenize([_SAMPLE])
        with seeded(0, self.device), quiet_transformers():
            try:
                for training in (True, False):
                    self.model.train(training)
                    alone = logits(tokens[-8:])
                padded = logits(tokens[-8:], tokens)[: len(alone)]
            except Exception as error:  # Each architecture has errors of its own.
                raise InputError(
                    f"{self.spec.model} is a {self.model.config.model_type} model, "
                    f"which fails on a sample text: {kind_and_cause(error)}."
                ) from error
            self.can_pad = bool((padded - alone).norm() <= 1e-4 * alone.norm())
            for length in range(7, 0, -1):
                try:
                    logits(tokens[-length:])
                except (RuntimeError, IndexError, ValueError):  # It pools over more.
                    self._shortest = length + 1
                    break


def _token_types(tokenizer: Any, model: Any) -> Callable[[int], list[int]] | None:
    """The tokenizer's token types for a text of a given length, where they matter."""
    sample = tokenizer(_SAMPLE, return_special_tokens_mask=True, verbose=False)
    types = sample.get("token_type_ids")
    if not types or "token_type_ids" not in inspect.signature(model.forward).parameters:
        return None
    # To BERT, no types mean type 0. GPT-2 would embed that as a token.
    if not any(types) and "type_vocab_size" in model.config.to_dict():
        return None
    middle = len(types) // 2
    marks = sample["special_tokens_mask"]
    before = types[: sum(marks[:middle])]
    after = types[len(types) - sum(marks[middle:]) :]
    return lambda n: before + [types[middle]] * (n - len(before + after)) + after
