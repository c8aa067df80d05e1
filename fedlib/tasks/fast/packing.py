"""Texts laid end to end, as one [tokens, width] matrix with no padding.

Every layer but attention treats each token alone, so only attention needs to know
where a text ends. It pads, within groups of texts of similar length.
"""

from collections.abc import Sequence

import numpy as np
import torch

from fedlib.tasks.runtime import bucket_by_length


def attention_groups(lengths: Sequence[int]) -> list[list[int]]:
    """Group texts of similar length, to be padded to one size for attention."""
    return bucket_by_length(lengths, len(lengths), pass_cost=32)


class Packing:
    """Moves the tokens of texts with these `lengths` to padded groups, and back."""

    def __init__(
        self, lengths: Sequence[int], groups: Sequence[list[int]], heads: int
    ) -> None:
        sizes, head = np.array(lengths), np.arange(heads)[:, None]
        starts, sources, masks = sizes.cumsum() - sizes, [], []
        for group in groups:
            places = np.arange(sizes[group].max())
            real = places < sizes[group, None, None]
            # Padding repeats token 0. Nothing reads it, so it passes no gradient back.
            sources.append((starts[group, None, None] + places) * real * heads + head)
            masks.append(real.repeat(heads, 1))
        source = np.concatenate(sources, axis=None)
        filled = np.flatnonzero(np.concatenate(masks, axis=None))
        self.heads, self._source = heads, torch.from_numpy(source)
        self._slot = torch.from_numpy(filled[source[filled].argsort()])
        # For each group, minus infinity at the padding: [texts, heads, longest].
        self.masks = [torch.from_numpy(np.where(m, 0, -np.inf)) for m in masks]

    def padded(self, states: torch.Tensor) -> list[torch.Tensor]:
        """Each group's states, as [texts * heads, longest, width of a head]."""
        width = states.shape[1] // self.heads
        rows = states.view(-1, width).index_select(0, self._source)
        sizes = [mask.numel() for mask in self.masks]
        blocks = rows.split_with_sizes(sizes) if sizes[1:] else [rows]
        pairs = zip(blocks, self.masks, strict=True)
        return [block.view(-1, mask.shape[2], width) for block, mask in pairs]

    def packed(self, blocks: Sequence[torch.Tensor]) -> torch.Tensor:
        """The inverse of `padded`."""
        flat = [block.flatten(0, 1) for block in blocks]
        rows = torch.cat(flat) if flat[1:] else flat[0]
        return rows.index_select(0, self._slot).view(-1, self.heads * rows.shape[1])


def attend(
    inputs: Sequence[torch.Tensor],
    queries: Packing,
    keys: Packing,
    scale: float,
    rate: float,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    """Attention within each text, from its queries, keys and values.

    Both packings must share their groups. `rate` is the dropout on the attention
    weights. `bias`, of shape [heads, longest query, longest key], adds to the scores.
    """
    mixed, blocks = [], (queries.padded(inputs[0]), *map(keys.padded, inputs[1:]))
    for query, key, value, mask in zip(*blocks, keys.masks, strict=True):
        offset = mask[:, :, None].to(query.dtype)
        if bias is not None:
            offset = offset + bias[:, : query.shape[1], : key.shape[1]]
        scores = torch.baddbmm(offset.flatten(0, 1), query, key.mT, alpha=scale)
        mixed.append(torch.bmm(dropout(scores.softmax(-1), rate), value))
    return queries.packed(mixed)


def dropout(states: torch.Tensor, rate: float) -> torch.Tensor:
    """Zero each entry independently with probability `rate`, and scale up the rest.

    PyTorch's generator seeds each mask, so `seeded` governs these masks too.
    """
    if not 0 < rate < 1:
        return torch.nn.functional.dropout(states, rate)
    size, seed = states.numel(), int(torch.randint(1 << 62, ()))
    draws = np.random.SFC64(seed).random_raw((size + 1) // 2).view(np.uint32)[:size]
    mask = (draws >= np.uint32(rate * 2**32)).astype(np.float32).reshape(states.shape)
    mask *= 1 / np.float32(1 - rate)
    # In bf16 the scale itself would be rounded, and bias every entry alike.
    return (states * torch.from_numpy(mask)).to(states.dtype)


def rate_of(module: torch.nn.Dropout) -> float:
    """A dropout module's rate, or 0 in evaluation mode."""
    return module.p if module.training else 0.0
