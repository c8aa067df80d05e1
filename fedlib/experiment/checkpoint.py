"""Save a run after each round, as one safetensors file with JSON in its header."""

import json
import warnings
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from flwr.app import Context
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fedlib.errors import InputError, first_line
from fedlib.experiment.files import move_into_place, scratch_in
from fedlib.experiment.manifest import CHECKPOINT
from fedlib.experiment.result import FORMAT
from fedlib.federation import ServerState, Weights
from fedlib.federation.messages import pack, unpack

_ARRAYS = ("weights", "best_weights", "rule_arrays")


def save(folder: Path, state: ServerState, nodes: Mapping[int, Context]) -> None:
    """Write the server's state and the nodes' optimizers; keep the last two."""
    number = len(state.history)
    groups = {"weights": state.weights, "rule": state.rule_arrays}
    if state.best_round != number:
        groups["best"] = state.best_weights
    for node, context in nodes.items():
        if "optimizer" in context.state:
            groups[str(node)] = unpack(context.state["optimizer"])
    tensors = {
        f"{owner}/{name}": np.asarray(values, order="C")
        for owner, group in groups.items()
        for name, values in group.items()
    }
    facts = json.dumps({k: v for k, v in vars(state).items() if k not in _ARRAYS})
    header = {"format": str(FORMAT), "state": facts, "crc32": _crc(facts, tensors)}
    with scratch_in(folder) as scratch:
        save_file(tensors, scratch / "round", header)
        move_into_place(scratch / "round", folder / f"round-{number:06}.safetensors")
    drop_before(folder, number - 1)


def drop_before(folder: Path, number: int) -> None:
    """Remove the checkpoints of the rounds before `number`."""
    for old in _newest_first(folder):
        if _number(old) < number:
            old.unlink()


def restore(folder: Path, nodes: Mapping[int, Context]) -> ServerState:
    """The newest whole state in `folder`, or a fresh one."""
    state, paths = ServerState(), _newest_first(folder)
    for path in paths:
        try:
            state = _read(path, nodes)
            break
        except InputError:
            raise
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            cause = first_line(error)
            warnings.warn(f"Skipping damaged checkpoint {path}: {cause}.", stacklevel=1)
    if paths:
        state.repeated += _number(paths[0]) - len(state.history)
    return state


def _read(path: Path, nodes: Mapping[int, Context]) -> ServerState:
    with safe_open(path, "numpy") as file:
        header, names = file.metadata(), file.keys()
        if int(header["format"]) > FORMAT:
            raise InputError(
                f"{path} was written by a newer fedlib. Upgrade to read it."
            )
        tensors = {name: file.get_tensor(name) for name in names}
    if _crc(header["state"], tensors) != header["crc32"]:
        raise ValueError("its checksum does not match")
    groups: dict[str, Weights] = defaultdict(dict)
    for key in names:
        owner, name = key.split("/", 1)
        groups[owner][name] = tensors.pop(key)
    for node, context in nodes.items():
        if str(node) in groups:
            context.state["optimizer"] = pack(groups[str(node)])
    best, facts = groups.get("best", groups["weights"]), json.loads(header["state"])
    return ServerState(groups["weights"], best, rule_arrays=groups["rule"], **facts)


def _number(path: Path) -> int:
    return int(path.stem.removeprefix("round-"))


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob(CHECKPOINT), reverse=True)


def _crc(facts: str, tensors: Mapping[str, np.ndarray]) -> str:
    checksum = zlib.crc32(facts.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].data, zlib.crc32(name.encode(), checksum))
    return str(checksum)
