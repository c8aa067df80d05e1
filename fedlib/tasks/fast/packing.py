"""Texts laid end to end, as one [tokens, width] matrix with no padding.

Every layer but attention treats each token alone, so only attention needs to know
where a text ends. It pads, within groups of texts of similar length.
"""

from collections.abc import Sequence

import numpy as np
import torch

from fedlib.tasks.runtime import by_length


def attention_groups(lengths: Sequence[int]) -> list[list[int]]:
    """Which texts attend together."""
    return by_length(lengths, len(lengths), pass_cost=32)


class Packing:
    """Moves the tokens of texts with these `lengths` to padded groups, and back."""

    def __init__(self, lengths: Sequence[int], groups: Sequence[list[int]]) -> None:
        sizes = np.array(lengths)
        starts = sizes.cumsum() - sizes
        real = [np.arange(sizes[group].max()) < sizes[group, None] for group in groups]
        # Padding repeats token 0. Nothing reads it, so it passes no gradient back.
        sources = [
            (starts[group, None] + np.arange(mask.shape[1])) * mask
            for group, mask in zip(groups, real, strict=True)
        ]
        source = np.concatenate(sources, axis=None)
        filled = np.flatnonzero(np.concatenate(real, axis=None))
        self.padding = [torch.from_numpy(~mask) for mask in real]
        self._source = torch.from_numpy(source)
        self._slot = torch.from_numpy(filled[source[filled].argsort()])

    def padded(self, states: torch.Tensor, heads: int) -> list[torch.Tensor]:
        """Each group's states, as [texts, heads, longest, width of a head]."""
        sizes = [mask.numel() for mask in self.padding]
        blocks = states.index_select(0, self._source).split(sizes)
        return [
            block.view(*mask.shape, heads, -1).transpose(1, 2)
            for block, mask in zip(blocks, self.padding, strict=True)
        ]

    def packed(self, blocks: Sequence[torch.Tensor]) -> torch.Tensor:
        """The inverse of `padded`."""
        tokens = [block.transpose(1, 2).flatten(0, 1).flatten(1) for block in blocks]
        return torch.cat(tokens).index_select(0, self._slot)


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    queries: Packing,
    keys: Packing,
    heads: int,
    scale: float,
    rate: float,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    """Attention within each text. Both packings must share their groups.

    `bias`, of shape [heads, longest query, longest key], adds to the scores.
    `rate` is the dropout on the attention weights.
    """
    mixed = []
    for q, k, v, padding in zip(
        queries.padded(query, heads),
        keys.padded(key, heads),
        keys.padded(value, heads),
        keys.padding,
        strict=True,
    ):
        scores = (q @ k.mT).mul_(scale)
        if bias is not None:
            scores = scores + bias[:, : scores.shape[2], : scores.shape[3]]
        scores.masked_fill_(padding[:, None, None], -torch.inf)
        mixed.append(dropout(scores.softmax(-1), rate) @ v)
    return queries.packed(mixed)


def dropout(states: torch.Tensor, rate: float) -> torch.Tensor:
    """Zero each entry independently with probability `rate`, and scale up the rest.

    PyTorch's generator seeds each mask, so `seeded` governs these masks too.
    """
    if not 0 < rate < 1:
        return torch.nn.functional.dropout(states, rate)
    size, seed = states.numel(), int(torch.randint(1 << 62, ()))
    draws = np.random.SFC64(seed).random_raw((size + 1) // 2).view(np.uint32)[:size]
    kept = torch.from_numpy((draws >= np.uint32(rate * 2**32)).view(np.uint8))
    # In bf16 the scale itself would be rounded, and bias every entry alike.
    return (states * kept.view(states.shape).float().div_(1 - rate)).to(states.dtype)


def rate_of(module: torch.nn.Dropout) -> float:
    """The rate at which a module drops just now."""
    return module.p if module.training else 0.0
