"""T5 on packed texts, computed with the model's own modules, and greedy decoding.

Each block of a layer adds f(norm(states)) to the states.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from fedlib.tasks.directions import Pair
from fedlib.tasks.fast.packing import Packing, attend, attention_groups, dropout
from fedlib.tasks.fast.vocabulary import embed


class Texts(NamedTuple):
    """The states of some texts as [tokens, width], and where each text lies."""

    states: Tensor
    packing: Packing


def target_states(model: Any, rows: Sequence[Pair]) -> Tensor:
    """The decoder's final state before each target token, row after row."""
    groups = attention_groups([max(len(row.tokens), len(row.targets)) for row in rows])
    source = _run_stack(model.encoder, [row.tokens for row in rows], groups)
    read = [row.decoder_inputs for row in rows]
    return _run_stack(model.decoder, read, groups, source).states


def _run_stack(
    stack: Any,
    texts: Sequence[list[int]],
    groups: Sequence[list[int]],
    source: Texts | None = None,
) -> Texts:
    """Run the encoder, or with `source` the decoder."""
    lengths, rate = [len(text) for text in texts], _rate(stack)
    packing = Packing(lengths, groups, stack.config.num_heads)
    bias = _position_bias(stack, max(lengths))
    if source:  # A decoder must not see the tokens that it has yet to write.
        bias = bias + torch.full_like(bias[0], -torch.inf).triu(1)
    tokens = torch.tensor([token for text in texts for token in text])
    states = dropout(embed(stack.embed_tokens, tokens), rate)
    for own, *cross, last in (block.layer for block in stack.block):
        here = Texts(own.layer_norm(states), packing)
        states = states + _attention(own.SelfAttention, here, here, rate, bias)
        if source:
            here = Texts(cross[0].layer_norm(states), packing)
            states = states + _attention(cross[0].EncDecAttention, here, source, rate)
        states = states + _feed_forward(stack, last, states)
    return Texts(_finish(stack, states), packing)


def _rate(stack: Any) -> float:
    return stack.config.dropout_rate * stack.training


def _position_bias(stack: Any, length: int) -> Tensor:
    """T5's relative position bias for attention scores: [heads, length, length]."""
    return stack.block[0].layer[0].SelfAttention.compute_bias(length, length)[0]


def _attention(
    block: Any, here: Texts, there: Texts, rate: float, bias: Tensor | None = None
) -> Tensor:
    inputs = block.q(here.states), block.k(there.states), block.v(there.states)
    mixed = attend(inputs, here.packing, there.packing, 1.0, rate, bias)
    return dropout(block.o(mixed), rate)


def _feed_forward(stack: Any, block: Any, states: Tensor) -> Tensor:
    dense, states = block.DenseReluDense, block.layer_norm(states)
    if stack.config.is_gated_act:
        wide = dense.act(dense.wi_0(states)) * dense.wi_1(states)
    else:
        wide = dense.act(dense.wi(states))
    return dropout(dense.wo(dropout(wide, _rate(stack))), _rate(stack))


def _finish(stack: Any, states: Tensor) -> Tensor:
    states = dropout(stack.final_layer_norm(states), _rate(stack))
    scaled = stack.is_decoder and getattr(stack.config, "scale_decoder_outputs", False)
    return states * stack.config.d_model**-0.5 if scaled else states


def decode_greedily(
    model: Any, rows: Sequence[Pair], limits: Sequence[int], end: int
) -> list[list[int]]:
    """Greedy decoding: each row's token ids, without the start tokens and EOS."""
    decoder = _Decoder(model, rows, max(limits))
    written = [list(row.direction.opening) for row in rows]
    live = list(range(len(rows)))
    for step in range(max(limits) - 1):
        best = decoder.advance([written[index][step] for index in live], step)
        # Backwards, so that the row moved into a free slot has had its turn.
        for slot in reversed(range(len(live))):
            tokens = written[live[slot]]
            if len(tokens) > step + 1:  # Its opening already holds this token.
                continue
            if best[slot] != end:
                tokens.append(best[slot])
            if best[slot] == end or len(tokens) == limits[live[slot]]:
                decoder.move(len(live) - 1, slot, step + 1)
                live[slot] = live[-1]
                live.pop()
        if not live:
            break
    return [
        tokens[len(row.direction.opening) :]
        for row, tokens in zip(rows, written, strict=True)
    ]


class _Decoder:
    """T5's decoder with a key-value cache. Unfinished rows fill the first slots."""

    def __init__(self, model: Any, rows: Sequence[Pair], longest: int) -> None:
        self.stack, self.head = model.decoder, model.get_output_embeddings()
        self.layers = [tuple(block.layer) for block in self.stack.block]
        texts = [row.tokens for row in rows]
        lengths = [len(text) for text in texts]
        source = _run_stack(model.encoder, texts, attention_groups(lengths)).states
        packing = Packing(lengths, [list(range(len(rows)))], model.config.num_heads)
        self.real = packing.masks[0][:, :, None] == 0
        self.bias = _position_bias(self.stack, longest)
        # For each layer, keys then values, as [slots, heads, tokens, width of a head].
        self.sources = [
            [
                packing.padded(matrix(source))[0].unflatten(0, (len(rows), -1))
                for matrix in (block.k, block.v)
            ]
            for block in (cross.EncDecAttention for _, cross, _ in self.layers)
        ]
        like = self.sources[0][0]
        shape = (len(self.sources), 2, *like.shape[:2], longest, like.shape[3])
        self.past = like.new_empty(shape)

    def advance(self, tokens: list[int], step: int) -> list[int]:
        """Read one more token of each live sentence; give the likeliest next."""
        count, states = len(tokens), self.stack.embed_tokens(torch.tensor(tokens))
        bias = self.bias[None, :, step : step + 1, : step + 1].contiguous()
        pasts = self.past[:, :, :count, :, : step + 1]
        for (own, cross, last), (keys, values), source in zip(
            self.layers, pasts, self.sources, strict=True
        ):
            block, normed = own.SelfAttention, own.layer_norm(states)
            keys[:, :, step] = block.k(normed).view(count, block.n_heads, -1)
            values[:, :, step] = block.v(normed).view(count, block.n_heads, -1)
            states = states + _attend_cached(block, normed, keys, values, bias)
            block, normed = cross.EncDecAttention, cross.layer_norm(states)
            keys, values, real = (part[:count] for part in (*source, self.real))
            states = states + _attend_cached(block, normed, keys, values, real)
            states = states + _feed_forward(self.stack, last, states)
        logits = self.head(_finish(self.stack, states)).float()
        return logits.numpy().argmax(-1).tolist()  # Ten times as fast as PyTorch's.

    def move(self, old: int, new: int, length: int) -> None:
        """Give slot `new` to the sentence in slot `old`."""
        if old != new:
            self.past[:, :, new, :, :length] = self.past[:, :, old, :, :length]
            for part in (self.real, *(part for both in self.sources for part in both)):
                part[new] = part[old]


def _attend_cached(
    block: Any, states: Tensor, keys: Tensor, values: Tensor, mask: Tensor
) -> Tensor:
    query = block.q(states).view(len(states), block.n_heads, 1, -1)
    mixed = scaled_dot_product_attention(query, keys, values, mask, scale=1.0)
    return block.o(mixed.flatten(1))
