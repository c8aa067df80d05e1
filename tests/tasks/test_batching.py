from itertools import pairwise, product

import numpy as np
import pytest

from fedlib.tasks.runtime import _PASS_COST, bucket_by_length


def cost(pieces):
    return sum(_PASS_COST + len(piece) * max(piece) for piece in pieces)


@pytest.mark.parametrize("seed", range(25))
def test_pieces_cover_the_batch_at_the_least_cost(seed):
    rng = np.random.default_rng(seed)
    lengths, most = rng.integers(1, 120, size=8).tolist(), int(rng.integers(1, 9))
    pieces = bucket_by_length(lengths, most)
    assert sorted(index for piece in pieces for index in piece) == list(range(8))
    assert max(map(len, pieces)) <= most
    ordered, costs = sorted(lengths), []
    for cuts in product([False, True], repeat=7):
        edges = [0, *(at for at, cut in enumerate(cuts, 1) if cut), 8]
        if max(np.diff(edges)) <= most:
            costs.append(cost([ordered[a:b] for a, b in pairwise(edges)]))
    assert cost([[lengths[i] for i in piece] for piece in pieces]) == min(costs)
