"""Send only the rows that training changed. The server gets the same bits back."""

import numpy as np

from fedlib.federation.fedavg import Weights


def changed_rows(weights: Weights, origin: Weights) -> tuple[Weights, Weights]:
    """`weights` with each mostly unchanged matrix cut down, and the rows' indices."""
    cut, indices = dict(weights), Weights()
    for name, values in weights.items():
        if values.ndim == 2:
            rows = np.flatnonzero((values != origin[name]).any(axis=1))
            if len(rows) < len(values) / 2:
                cut[name], indices[name] = values[rows], rows
    return cut, indices


def whole_matrices(cut: Weights, indices: Weights, origin: Weights) -> Weights:
    """The inverse of `changed_rows`."""
    weights = dict(cut)
    for name, rows in indices.items():
        weights[name] = origin[name].copy()
        weights[name][rows] = cut[name]
    return weights
