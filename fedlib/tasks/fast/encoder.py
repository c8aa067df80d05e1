"""BERT and its relatives on packed texts, computed with the model's own modules.

The model is left as it is. Its last layer runs only at the positions that the head
reads, since no later layer attends to the others.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn.functional import gelu

from fedlib.tasks.fast.packing import (
    Packing,
    attend,
    attention_groups,
    dropout,
    rate_of,
)
from fedlib.tasks.fast.vocabulary import embed

# Where each part of a layer lies: in BERT and RoBERTa, and in DistilBERT.
_PARTS = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "attention_dropout": ("attention.self.dropout", "attention.dropout"),
    "output": ("attention.output.dense", "attention.out_lin"),
    "output_dropout": ("attention.output.dropout", ""),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "up": ("intermediate.dense", "ffn.lin1"),
    "activation": ("intermediate.intermediate_act_fn", "ffn.activation"),
    "down": ("output.dense", "ffn.lin2"),
    "down_dropout": ("output.dropout", "ffn.dropout"),
    "final_norm": ("output.LayerNorm", "output_layer_norm"),
}


def layers_of(model: Any) -> Any:
    """An encoder's list of layers."""
    body, distilled = model.base_model, model.config.model_type == "distilbert"
    return body.transformer.layer if distilled else body.encoder.layer


def parts_of(model: Any, layer: Any) -> SimpleNamespace:
    """A layer's modules, under the same names in every architecture."""
    column, parts = int(model.config.model_type == "distilbert"), {}
    for name, paths in _PARTS.items():
        # A module's attributes are several times slower to read than this table.
        steps = paths[column].split(".")
        parts[name] = reduce(lambda module, key: module._modules.get(key), steps, layer)
    return SimpleNamespace(**parts)


def states_at(
    model: Any, texts: Sequence[list[int]], positions: Sequence[Sequence[int]]
) -> torch.Tensor:
    """The final states at one or more positions of each text, as [read, width]."""
    layers, lengths = layers_of(model), [len(text) for text in texts]
    groups, heads = attention_groups(lengths), model.config.num_attention_heads
    everywhere = Packing(lengths, groups, heads)
    starts = accumulate(lengths[:-1], initial=0)
    read = [s + at for s, some in zip(starts, positions, strict=True) for at in some]
    states = _embeddings(model.base_model.embeddings, texts)
    for layer in layers:
        parts = parts_of(model, layer)
        key, value, queries = parts.key(states), parts.value(states), everywhere
        if layer is layers[-1]:
            states = states.index_select(0, torch.tensor(read))
            queries = Packing([len(some) for some in positions], groups, heads)
        scale, rate = (key.shape[1] // heads) ** -0.5, rate_of(parts.attention_dropout)
        mixed = attend(
            [parts.query(states), key, value], queries, everywhere, scale, rate
        )
        states = _after_attention(parts, states, mixed)
    return states


def class_logits(model: Any, states: torch.Tensor) -> torch.Tensor:
    """A classifier's head, on the state of each text's first token."""
    if model.config.model_type == "distilbert":
        return model.classifier(model.dropout(model.pre_classifier(states).relu()))
    if model.config.model_type == "bert":
        return model.classifier(model.dropout(model.bert.pooler(states[:, None])))
    return model.classifier(states[:, None])


def word_features(model: Any, states: torch.Tensor) -> torch.Tensor:
    """A masked LM's head, up to its output layer."""
    if model.config.model_type == "distilbert":
        return model.vocab_layer_norm(model.activation(model.vocab_transform(states)))
    if model.config.model_type == "bert":
        return model.cls.predictions.transform(states)
    return model.lm_head.layer_norm(gelu(model.lm_head.dense(states)))


def _embeddings(module: Any, texts: Sequence[list[int]]) -> torch.Tensor:
    if (padding := getattr(module, "padding_idx", None)) is None:
        places = [np.arange(len(text)) for text in texts]
    else:  # RoBERTa counts from its padding token, and gives that no place.
        real = [np.not_equal(text, padding) for text in texts]
        places = [mask.cumsum() * mask + padding for mask in real]
    words = embed(module.word_embeddings, torch.from_numpy(np.concatenate(texts)))
    positions = torch.from_numpy(np.concatenate(places))
    return module(None, inputs_embeds=words[None], position_ids=positions[None])[0]


def _after_attention(
    parts: SimpleNamespace, states: torch.Tensor, mixed: torch.Tensor
) -> torch.Tensor:
    change = parts.output(mixed)
    if parts.output_dropout:
        change = dropout(change, rate_of(parts.output_dropout))
    states = parts.attention_norm(states + change)
    change = parts.down(parts.activation(parts.up(states)))
    return parts.final_norm(states + dropout(change, rate_of(parts.down_dropout)))
