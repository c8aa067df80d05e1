"""A Flower Strategy's attributes as JSON and arrays, so that a run can resume."""

import hashlib
import json
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import FedAvgM, Strategy
from flwr.serverapp.strategy.fedopt import FedOpt

from fedlib.errors import InputError
from fedlib.federation.fedavg import Weights
from fedlib.federation.messages import pack, unpack

# Where a strategy keeps the fingerprint that it had before its first run.
FIRST_SEEN = "_fedlib_fingerprint"


def fingerprint(strategy: Strategy) -> str:
    """A digest of the attributes that `capture` finds."""
    arrays: Weights = {}
    digest = hashlib.sha256(json.dumps(capture(strategy, arrays)).encode())
    for values in arrays.values():
        digest.update(values.tobytes())
    return digest.hexdigest()


def refuse_reuse(strategy: Strategy) -> None:
    """Raise if an earlier run left state, such as momentum, in `strategy`."""
    now = fingerprint(strategy)
    if vars(strategy).setdefault(FIRST_SEEN, now) != now:
        raise InputError(
            f"This {type(strategy).__name__} has changed since an earlier run began "
            "with it. Make a new one for each run."
        )
    for part in [strategy, *vars(strategy).values()]:
        if isinstance(part, FedAvgM):  # It keeps the first model that it ever saw.
            part.current_arrays = None


def capture(strategy: Strategy, arrays: Weights) -> dict[str, Any]:
    """Describe `strategy` in JSON, and put its arrays into `arrays`."""
    attributes = {k: v for k, v in vars(strategy).items() if k != FIRST_SEEN}
    if isinstance(strategy, FedAvgM | FedOpt):  # They take it from the next round.
        attributes.pop("current_arrays", None)
    found = {}
    for name, value in attributes.items():
        try:
            found[name] = _describe(value, arrays)
        except TypeError:  # Functions and other objects are settings, not state.
            continue
    return found


def apply(strategy: Strategy, found: dict[str, Any], arrays: Weights) -> None:
    """Give a new `strategy` the attributes that `capture` found."""
    for name, (kind, value) in found.items():
        if kind == "strategy":
            apply(getattr(strategy, name), value, arrays)
        else:
            setattr(strategy, name, _build(kind, value, arrays))


def _describe(value: Any, arrays: Weights) -> tuple[str, Any]:
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        arrays[key := str(len(arrays))] = np.array(value, order="C")
        return "array" if isinstance(value, np.ndarray) else "scalar", key
    if value is None or type(value) in (bool, int, float, str):
        return "plain", value
    if isinstance(value, np.random.Generator):
        if not isinstance(value.bit_generator, np.random.PCG64):
            raise TypeError
        return "generator", value.bit_generator.state
    if isinstance(value, Strategy):
        return "strategy", capture(value, arrays)
    if isinstance(value, ArrayRecord):
        return "record", _describe(unpack(value), arrays)
    if type(value) is dict:
        return "dict", _describe(list(value.items()), arrays)
    if type(value) in (list, tuple):
        if any(isinstance(item, Strategy) for item in value):
            raise TypeError
        return type(value).__name__, [_describe(item, arrays) for item in value]
    raise TypeError


def _build(kind: str, value: Any, arrays: Weights) -> Any:
    if kind in ("array", "scalar"):
        values = np.array(arrays[value])
        return values if kind == "array" else values[()]
    if kind == "generator":
        rng = np.random.default_rng(0)
        rng.bit_generator.state = value
        return rng
    if kind in ("list", "tuple"):
        items = [_build(inner, item, arrays) for inner, item in value]
        return items if kind == "list" else tuple(items)
    if kind in ("dict", "record"):
        built = dict(_build(value[0], value[1], arrays))
        return pack(built) if kind == "record" else built
    return value
