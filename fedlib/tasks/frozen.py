"""A stock classifier as a frozen sentence encoder under a linear head.

Sentence encoders are trained for the mean of their tokens, and transformers'
classifiers read the first token. One more layer, whose weights are set by hand, puts
the mean there. So the saved model needs no code of ours.
"""

import copy
import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from fedlib.data.examples import Example
from fedlib.data.summary import state_folder
from fedlib.errors import InputError
from fedlib.tasks.base import Row, TaskSpec
from fedlib.tasks.classification import Classification
from fedlib.tasks.fast import ENCODERS
from fedlib.tasks.fast.encoder import layers_of, parts_of

# The mean outweighs the token's own state by this much, and still fits in float16.
_GAIN = 1024
_TEXTS_A_SAVE = 256


class _EmbeddedRow(Row):
    embedding: np.ndarray


class FrozenEncoder(Classification):
    """Only the last layer is trained. A text's embedding is what reaches that layer."""

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self._last, self._origin = _use_mean_pooling(self.model)
        self.model.requires_grad_(False)
        self._last.requires_grad_(True)
        self.width = self._last.in_features + 1
        self.on_embedded: Callable[[int], object] = lambda texts: None
        # An architecture that keeps its own pooling has embeddings of any length.
        self._scale = 1.0
        self._scale = float(np.linalg.norm(self.features_of(["A text."])[0, :-1]))

    def encode(self, examples: Sequence[Example]) -> list[Row]:
        """Tokenize and embed examples, with the embeddings cached on disk."""
        rows: list[Row] = []
        with _cache(self._fingerprint) as cache:
            for start in range(0, len(examples), _TEXTS_A_SAVE):
                some = super().encode(examples[start : start + _TEXTS_A_SAVE])
                keys = [hashlib.sha256(repr(r.tokens).encode()).digest() for r in some]
                query = (
                    f"select * from texts where key in ({','.join('?' * len(keys))})"
                )
                known = dict(cache.execute(query, keys))
                new = {k: r for k, r in zip(keys, some, strict=True) if k not in known}
                known |= zip(new, map(bytes, self._embed([*new.values()])), strict=True)
                with cache:
                    fresh = [(key, known[key]) for key in new]
                    cache.executemany("insert or ignore into texts values (?,?)", fresh)
                for key, row in zip(keys, some, strict=True):
                    rows.append(embedded := _EmbeddedRow(*row))
                    embedded.embedding = np.frombuffer(known[key], np.float32)
                self.on_embedded(len(some))
        return rows

    def features(self, rows: Sequence[Any]) -> np.ndarray:
        """For each encoded row, an embedding of length about 1, and then a constant."""
        return self._features([row.embedding for row in rows])

    def features_of(self, texts: Sequence[str]) -> np.ndarray:
        """`features` of texts that have no label. Nothing is cached."""
        rows = [Row(tokens, []) for tokens, _ in self.tokenize(texts)]
        return self._features(list(self._embed(rows)))

    def weights_for(self, head: np.ndarray) -> dict[str, np.ndarray]:
        """The last layer's weights, by name, whose logits are `features @ head`."""
        weight = head[:-1].T / self._scale
        parts = {"weight": weight, "bias": head[-1] - self._origin * weight.sum(1)}
        return {
            name: parts[name.rpartition(".")[2]].astype(np.float32)
            for name, parameter in self.model.named_parameters()
            if parameter.requires_grad
        }

    def logits(self, rows: Sequence[Any]) -> torch.Tensor:
        embeddings = np.stack([row.embedding for row in rows])
        return self._last(torch.from_numpy(embeddings).to(self.device))

    def _features(self, embeddings: Sequence[np.ndarray]) -> np.ndarray:
        constant = float(self._last.bias is not None)  # GPT-2 has no bias to save.
        features = np.full((len(embeddings), self.width), constant)
        for row, embedding in zip(features, embeddings, strict=True):
            row[:-1] = (embedding - self._origin) / self._scale
        return features

    @torch.no_grad()
    def _embed(self, rows: Sequence[Row]) -> np.ndarray:
        """Each row's embedding: the input of the model's last linear layer."""
        self.model.eval()
        found = np.empty((len(rows), self._last.in_features), np.float32)
        with self._last.register_forward_hook(lambda _, inputs, output: inputs[0]):
            for batch in self.micro_batches(rows, self.spec.micro_batch_size):
                found[batch] = super().logits([rows[at] for at in batch]).cpu().numpy()
        return found

    @cached_property
    def _fingerprint(self) -> str:
        """The embedding cache's key: a hash of the config and the frozen weights."""
        free = ("id2label", "label2id", "problem_type", "_name_or_path")
        config = {k: v for k, v in self.model.config.to_dict().items() if k not in free}
        checksums = [
            zlib.crc32(weight.cpu().contiguous().numpy().data)
            for weight in self.model.parameters()
            if not weight.requires_grad
        ]
        return hashlib.sha256(repr([config, checksums]).encode()).hexdigest()[:32]


@contextmanager
def _cache(name: str) -> Iterator[sqlite3.Connection]:
    """Open the SQLite cache of embeddings. It is owner-only, as they reveal texts."""
    path = state_folder() / "fedlib" / "embeddings" / f"{name}.sqlite"
    place = ":memory:"
    with suppress(OSError):  # With nowhere to write, each run embeds anew.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        place = str(path)
    try:
        with closing(sqlite3.connect(place, timeout=600)) as cache:
            cache.execute("create table if not exists texts (key primary key, value)")
            yield cache
    except sqlite3.Error as error:
        raise InputError(
            f"Cannot keep embeddings in {path}: {error}. You may remove that file."
        ) from error


@torch.no_grad()
def _use_mean_pooling(model: Any) -> tuple[nn.Linear, float]:
    """Make `model` mean-pool. Returns its last layer, and that layer's input offset.

    An architecture that we do not know keeps its own pooling.
    """
    kind, body = model.config.model_type, set(model.base_model.modules())
    *inner, last = (
        module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and (module not in body or "pooler" in name)
    )
    distilled, causal = kind == "distilbert", model.config.to_dict().get("is_decoder")
    if kind in (*ENCODERS, "camembert", "electra") and not causal:
        _add_averaging_layer(model)
    for module in inner:
        # Small inputs pass through tanh, and positive ones through DistilBERT's ReLU.
        _set_diagonal(module, module.in_features**-0.5, float(distilled))
    return last, float(distilled)


def _add_averaging_layer(model: Any) -> None:
    """Append a layer that mean-pools: zero queries and keys give uniform attention."""
    layers = layers_of(model)
    if parts_of(model, layers[-1]).output.weight.diagonal().eq(_GAIN).all():
        return  # It has one.
    layer = copy.deepcopy(layers[-1])
    for module in layer.modules():
        if isinstance(module, nn.Linear):
            _set_diagonal(module, 0)
        elif isinstance(module, nn.LayerNorm):
            module.reset_parameters()
    _set_diagonal(parts_of(model, layer).value, 1)
    _set_diagonal(parts_of(model, layer).output, _GAIN)
    layers.append(layer)
    model.config.num_hidden_layers = len(layers)


def _set_diagonal(module: nn.Linear, diagonal: float, bias: float = 0) -> None:
    module.weight.zero_().fill_diagonal_(diagonal)
    if module.bias is not None:
        module.bias.fill_(bias)
