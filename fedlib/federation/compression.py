"""Two ways to upload less: a few bits a weight, or only the rows that changed.

Quantising rounds at random, so that it is unbiased. The changed rows lose nothing.
"""

import numpy as np

from fedlib.federation.fedavg import Weights

# Each block has its own range, which costs a quarter of a bit a weight.
BLOCK = 256


def quantise(
    weights: Weights, origin: Weights, bits: int, rng: np.random.Generator
) -> Weights:
    """Round each block of `weights - origin` to 2**bits evenly spaced levels."""
    quantised, top = Weights(), 2**bits - 1
    for name, values in weights.items():
        flat = (values - origin[name]).ravel()
        move = np.pad(flat, (0, -len(flat) % BLOCK), "edge").reshape(-1, BLOCK)
        del flat
        low = move.min(axis=1, keepdims=True)
        step = (move.max(axis=1, keepdims=True) - low) / top
        # A weight that is not finite spoils its block's range, and the server says so.
        with np.errstate(invalid="ignore"):
            move -= low
            move /= np.where(step > 0, step, 1)
            move += rng.random(move.shape, np.float32)
            levels = move.clip(0, top, out=move).astype(np.uint16).ravel()
        planes = [np.packbits(levels & (1 << bit) > 0) for bit in range(bits)]
        quantised[f"{name}/bits"] = np.stack(planes)
        quantised[f"{name}/range"] = np.stack([low, step])
    return quantised


def dequantise(quantised: Weights, origin: Weights) -> Weights:
    """The weights that a quantised update stands for."""
    weights = Weights()
    for name, start in origin.items():
        low, step = quantised[f"{name}/range"]
        levels = np.zeros((-(-start.size // BLOCK), BLOCK), np.float32)
        for bit, plane in enumerate(quantised[f"{name}/bits"]):
            levels += np.unpackbits(plane).reshape(levels.shape) * np.float32(2**bit)
        with np.errstate(invalid="ignore"):
            levels *= step
            levels += low
        move = levels.ravel()[: start.size].reshape(start.shape)
        weights[name] = (start + move).astype(start.dtype, copy=False)
    return weights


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
