"""Packed attention, dropout and the output layer's loss, against PyTorch's own."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

from fedlib.tasks.fast.packing import Packing, attend, attention_groups, dropout
from fedlib.tasks.fast.vocabulary import token_losses
from fedlib.tasks.runtime import bucket_by_length, fill_batches, seeded


@pytest.mark.parametrize("seed", range(5))
def test_attention_equals_that_of_each_text_alone(seed):
    torch.manual_seed(seed)
    asking, offering = torch.randint(1, 60, (2, 2 * seed + 1)).tolist()
    query = torch.randn(sum(asking), 6).double().requires_grad_()
    pairs = torch.randn(2, sum(offering), 6).double().requires_grad_()
    bias = torch.randn(2, 60, 60).double().requires_grad_()
    groups = attention_groups(offering)
    packings = [Packing(lengths, groups, 2) for lengths in (asking, offering)]
    ours, alone = attend([query, *pairs], *packings, 0.7, 0.0, bias), []
    for q, (k, v) in zip(query.split(asking), pairs.split(offering, 1), strict=True):
        by_head = [x.view(-1, 2, 3).transpose(0, 1) for x in (q, k, v)]
        mask = bias[:, : len(q), : len(k)]
        mixed = scaled_dot_product_attention(*by_head, mask, scale=0.7)
        alone.append(mixed.transpose(0, 1).flatten(1))
    results = [
        (found, torch.autograd.grad(found.square().sum(), (query, pairs, bias)))
        for found in (ours, torch.cat(alone))
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.999])
def test_dropout_is_independent_and_at_its_rate(rate):
    ones = torch.ones(999, 1001, requires_grad=True)
    with seeded(0):
        first, second = dropout(ones, rate), dropout(ones, rate)
    with seeded(0):
        assert torch.equal(dropout(ones, rate), first)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert torch.equal(torch.autograd.grad(first.sum(), ones)[0], first)
    gone, gone_next = first.flatten() == 0, second.flatten() == 0
    for event, chance in [
        (gone, rate),
        (gone[:-1:2] & gone[1::2], rate**2),  # Neighbours share a 64-bit draw.
        (gone & gone_next, rate**2),
    ]:
        error = (chance * (1 - chance) / len(event)) ** 0.5
        assert abs(event.double().mean() - chance) < 4 * error
    assert torch.equal(dropout(ones, 0), ones) and not dropout(ones, 1).any()


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("size", [1, 300])  # Logits of 300 overflow a plain exp.
def test_the_loss_in_blocks_equals_cross_entropy(bias, size):
    torch.manual_seed(0)
    layer = torch.nn.Linear(4, 5000, bias).double()
    states = (size * torch.randn(6, 4)).double().requires_grad_()
    targets, weights = torch.tensor([0, 4999, 7, 7, 2048, 2047]), torch.randn(6)
    leaves = [states, *layer.parameters()]
    theirs = cross_entropy(layer(states), targets, reduction="none")
    expected = torch.autograd.grad((theirs * weights).sum(), leaves)
    for _ in range(2):  # Gradients add up over pieces.
        ours = token_losses(layer, states, targets)
        (ours * weights / 2).sum().backward()
    torch.testing.assert_close((ours, *(x.grad for x in leaves)), (theirs, *expected))


@pytest.mark.parametrize("seed", range(10))
def test_pieces_keep_to_both_limits(seed):
    rng = np.random.default_rng(seed)
    lengths, most = rng.integers(1, 120, size=20), int(rng.integers(1, 9))
    for cut, size in [
        (fill_batches, np.sum),
        (bucket_by_length, lambda x: x.max() * len(x)),
    ]:
        pieces = cut(lengths.tolist(), most, 100)
        assert sorted(index for piece in pieces for index in piece) == list(range(20))
        assert max(map(len, pieces)) <= most
        assert all(size(lengths[piece]) <= 100 or len(piece) == 1 for piece in pieces)
    assert len(fill_batches(lengths.tolist(), most, 10_000)) == -(-20 // most)
