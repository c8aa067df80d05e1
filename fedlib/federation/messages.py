"""Weights, optimizer state and settings as Flower records. Nothing is pickled."""

import warnings
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from flwr.common.constant import SType
from numpy.lib import format as npy
from pydantic import TypeAdapter

from fedlib.errors import RunError
from fedlib.federation.fedavg import Weights
from fedlib.tasks import Recipe, TaskSpec, trainable


@dataclass(frozen=True)
class Instructions:
    """What the server tells every client, with every message."""

    task: TaskSpec
    recipe: Recipe
    # The name of the client's update rule, and FedProx's weight.
    client_rule: str = "fedavg"
    proximal_mu: float = 0.0
    upload_bits: int | None = None
    # A private client sends its weights, and nothing else about its data.
    private: bool = False
    # For a private head: the noise's deviation, and whether it follows the seed.
    record_noise: float = 0.0
    repeatable_noise: bool = False
    # Whether a client may prefer a model of its own to the shared head.
    may_choose: bool = True

    def to_record(self, **extra: int | str) -> ConfigRecord:
        """The instructions as a message's "config" record, with `extra` beside them."""
        settings = _INSTRUCTIONS.dump_json(self).decode()
        return ConfigRecord({"instructions": settings, **extra})

    @staticmethod
    def from_content(content: RecordDict) -> "Instructions":
        """The instructions in a message."""
        return _INSTRUCTIONS.validate_json(str(content["config"]["instructions"]))


_INSTRUCTIONS = TypeAdapter(Instructions)


def pack(weights: Weights) -> ArrayRecord:
    """`weights` as an ArrayRecord. Its values become views of that, to save memory."""
    arrays = {}
    for name, values in weights.items():
        arrays[name] = _to_array(values)
        weights[name] = _view(arrays[name])
    return _record_of(arrays)


def copy_of(record: ArrayRecord) -> ArrayRecord:
    """A shallow copy of an ArrayRecord, which shares the immutable bytes."""
    return _record_of({name: _like(old, old.data) for name, old in record.items()})


def unpack(record: object) -> Weights:
    """An ArrayRecord's arrays by name, as read-only NumPy views with no copy."""
    if not isinstance(record, ArrayRecord):
        raise RunError("A message's record holds no arrays.")
    return {name: _view(array) for name, array in record.items()}


def _view(array: Array) -> np.ndarray:
    if isinstance(array.data, _Lent):
        return array.data.values
    # An .npy file gives its header's length in bytes 8 and 9.
    end = 10 + int.from_bytes(array.data[8:10], "little")
    shape, fortran, dtype = _read_header(array.data[:end])
    flat = np.frombuffer(array.data, dtype, offset=end)
    return flat.reshape(shape, order="F" if fortran else "C")


# A small model's headers would take longer to read and write than its training.
@lru_cache(1024)
def _read_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file = BytesIO(header)
    npy.read_magic(file)
    return npy.read_array_header_1_0(file)


@lru_cache(1024)
def _empty_array(dtype: np.dtype, shape: tuple[int, ...]) -> Array:
    """An array whose data is only the header."""
    file, kind = BytesIO(), npy.dtype_to_descr(dtype)
    npy.write_array_header_1_0(
        file, {"descr": kind, "fortran_order": False, "shape": shape}
    )
    return Array(str(dtype), shape, SType.NUMPY, file.getvalue())


# Flower's checks on each array and entry would take a quarter of a small client's time.
def _like(array: Array, data: bytes) -> Array:
    new = object.__new__(Array)
    vars(new).update(dtype=array.dtype, shape=array.shape, stype=array.stype, data=data)
    return new


def _record_of(arrays: dict[str, Array]) -> ArrayRecord:
    record = ArrayRecord()
    vars(record)["_data"].update(arrays)
    return record


def _to_array(values: np.ndarray) -> Array:
    """Flower's `Array(values)`, with one copy, or none for what `_view` returned."""
    values = np.asarray(values, order="C")
    empty = _empty_array(values.dtype, values.shape)
    header, data = empty.data, getattr(values.base, "base", None)
    whole = isinstance(data, bytes) and len(data) == len(header) + values.nbytes
    if not (isinstance(data, bytes) and whole and data.startswith(header)):
        data = b"".join([header, values.reshape(-1).data])
    return _like(empty, data)


def size_in_bytes(content: RecordDict) -> int:
    """A message's size. Flower's own count fails on a setting that is empty."""
    return sum(
        len(record.deflate())
        if isinstance(record, ConfigRecord)
        else record.count_bytes()
        for record in content.values()
    )


def pack_tensors(tensors: Mapping[str, torch.Tensor]) -> ArrayRecord:
    """A record with a copy of each tensor."""
    return _record_of({k: _to_array(t.numpy(force=True)) for k, t in tensors.items()})


def lend_tensors(tensors: Mapping[str, torch.Tensor]) -> ArrayRecord:
    """A record with no copy, for `unpack` in this process before the tensors change."""
    lent: dict[str, Any] = {k: _Lent(t.numpy(force=True)) for k, t in tensors.items()}
    return _record_of({k: _like(data.empty, data) for k, data in lent.items()})


class _Lent:
    """Wraps a NumPy array in place of its serialized bytes, with the same length."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.empty = values, _empty_array(values.dtype, values.shape)

    def __len__(self) -> int:
        return len(self.empty.data) + self.values.nbytes


def weights_of(model: torch.nn.Module) -> Weights:
    """A copy of the weights that are trained."""
    return unpack(pack_tensors(trainable(model)))


def load_weights(model: torch.nn.Module, weights: Weights) -> None:
    """Copy `weights` into the parameters that are trained."""
    load_tensors(trainable(model), weights)


@torch.no_grad()
def load_tensors(tensors: Mapping[str, torch.Tensor], weights: Weights) -> None:
    """Copy `weights` into the tensors of the same names."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        for name, parameter in tensors.items():
            values = torch.from_numpy(weights[name])
            if values.shape != parameter.shape:  # copy_ would broadcast.
                raise RunError(f"The model's {name} has another shape here.")
            parameter.copy_(values)


def frozen_checksum(model: torch.nn.Module) -> str:
    """A checksum of the weights that are never sent, and so must already agree."""
    checksum = 0
    for name, weight in sorted(model.named_parameters()):
        # Random draws, such as LoRA's, may round differently on another processor.
        if not weight.requires_grad and "lora_" not in name:
            checksum = zlib.crc32(weight.cpu().contiguous().numpy().data, checksum)
    return str(checksum)


def pack_optimizer(optimizer: torch.optim.Optimizer) -> ArrayRecord:
    """An optimizer's state, for a client to keep between rounds."""
    return pack_tensors(
        {
            f"{index}.{name}": tensor
            for index, state in optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }
    )


def load_optimizer(optimizer: torch.optim.Optimizer, record: object) -> None:
    """The inverse of `pack_optimizer`."""
    state: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    for key, values in unpack(record).items():
        index, name = key.split(".")
        state[int(index)][name] = torch.tensor(values)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
