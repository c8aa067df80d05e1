"""The two layers as wide as the vocabulary, with no temporary of a table's size.

Autograd would build a whole table of gradients for each, and then add them. Here
both add straight into the table's `.grad`. That pays on a CPU, where fresh memory
is slow; a GPU takes PyTorch's own operations.
"""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, embedding

from fedlib.tasks.fast.products import product

# The logits of this many words stay in the processor's cache.
_BLOCK = 2048


def look_up(
    table: torch.Tensor, tokens: torch.Tensor, padding: int | None = None
) -> torch.Tensor:
    """An embedding lookup, with a sparse gradient on a CPU and none for `padding`."""
    # A GPU adds a sparse gradient in no fixed order, so a seed would not repeat.
    sparse = table.device.type == "cpu"
    if sparse and table.requires_grad and torch.is_grad_enabled():
        _gradient_of(table)  # A sparse gradient adds into it, and so turns dense.
    return embedding(tokens, table, padding, sparse=sparse)


def embed(layer: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    """`layer(tokens)`, for an input embedding."""
    if type(layer) is not nn.Embedding:
        return layer(tokens)
    return look_up(layer.weight, tokens, layer.padding_idx)


def token_losses(
    layer: nn.Module, states: torch.Tensor, targets: torch.Tensor
) -> torch.Tensor:
    """The cross-entropy of `layer(states)`, for each of [tokens, width] states."""
    on_cpu = states.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
    if not isinstance(layer, nn.Linear) or not on_cpu:
        return cross_entropy(layer(states), targets, reduction="none")
    table = layer.weight
    bias = table.new_zeros(len(table)) if layer.bias is None else layer.bias
    right = (states * look_up(table, targets)).sum(1) + bias.index_select(0, targets)
    return _LogSumExp.apply(states, table, bias, torch.is_grad_enabled()) - right


def _gradient_of(table: torch.Tensor) -> torch.Tensor:
    if table.grad is None:
        table.grad = torch.zeros_like(table)
    return table.grad


class _LogSumExp(torch.autograd.Function):
    """logsumexp(states @ table.T + bias) of each state, a block of words at a time."""

    @staticmethod
    def forward(
        ctx: Any,
        states: torch.Tensor,
        table: torch.Tensor,
        bias: torch.Tensor,
        training: bool,
    ) -> torch.Tensor:
        blocks, peaks, sums = [], [], []
        for words, offsets in zip(table.split(_BLOCK), bias.split(_BLOCK), strict=True):
            logits = product(words, states).add_(offsets[:, None])
            peaks.append(logits.amax(0))
            sums.append(logits.sub_(peaks[-1]).exp_().sum(0))
            if training:
                blocks.append(logits)
        peak = torch.stack(peaks)
        total = (peak + torch.stack(sums).log()).logsumexp(0)
        ctx.save_for_backward(states, table, (peak - total).exp(), *blocks)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        states, table, shares, *blocks = ctx.saved_tensors
        to_states, to_bias = torch.zeros_like(states), []
        for index, block in enumerate(blocks):
            words = slice(index * _BLOCK, (index + 1) * _BLOCK)
            to_logits = block * (shares[index] * gradient)
            to_states += product(to_logits.T, table[words].T)
            to_bias.append(to_logits.sum(1))
            if table.requires_grad:
                _gradient_of(table)[words].add_(product(to_logits, states.T))
        return to_states, None, torch.cat(to_bias), None


class PartialEmbedding(nn.Module):
    """An embedding table of which only `rows` are parameters.

    A row that no example uses has a zero gradient at every step, so SGD and AdamW
    only shrink it by their weight decay, and all such rows by the same factor. One
    number stands for them all, and averages as they would.
    """

    def __init__(self, full: nn.Embedding, rows: np.ndarray, decays: bool) -> None:
        super().__init__()
        # The padding row gets no gradient in the full table either.
        self.rows = torch.tensor(rows[rows != full.padding_idx]).to(full.weight.device)
        self.full = full.requires_grad_(False)
        self.trained_rows = nn.Parameter(full.weight[self.rows])
        self.shrinkage = nn.Parameter(full.weight.new_ones(1)) if decays else None
        self.slots = self.rows.new_full((full.num_embeddings,), -1)
        self.slots[self.rows] = torch.arange(len(self.rows), device=self.rows.device)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        slots = self.slots[tokens]
        if slots.is_cpu and slots.min() >= 0:  # As in training. A GPU must not be read.
            return look_up(self.trained_rows, slots)
        trained = look_up(self.trained_rows, slots.clamp(min=0))
        others = self.full(tokens)
        if self.shrinkage is not None:
            others = others * self.shrinkage.detach()
        return torch.where(slots[..., None] >= 0, trained, others)

    def restored(self) -> nn.Embedding:
        """The whole table, with the trained rows written back."""
        if self.shrinkage is not None:
            self.full.weight.mul_(self.shrinkage.detach())
        self.full.weight[self.rows] = self.trained_rows.detach()
        return self.full.requires_grad_(True)
