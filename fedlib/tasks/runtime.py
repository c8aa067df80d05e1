"""The device, the precision, micro-batches, and PyTorch's random state."""

import os
import subprocess
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch

from fedlib.errors import InputError, first_line

Key = TypeVar("Key", bound=Hashable)
# One more pass through the model costs about as much as this many tokens.
_PASS_COST = 64
# A micro-batch of at most n examples also holds at most n times this many tokens, or
# one text alone. Long texts would otherwise take many times the memory of sentences.
TOKENS_AN_EXAMPLE = 64


def pick_device(name: str) -> torch.device:
    """Resolve "auto" to CUDA, else MPS, else the CPU; refuse what is unusable."""
    if name == "cpu":
        return torch.device(name)
    if name != "mps" and _cuda_works():
        return torch.device("cuda")
    if name != "cuda" and torch.backends.mps.is_available():
        return torch.device("mps")
    if name != "auto":
        raise InputError(f"PyTorch finds no {name} device here. Use device 'auto'.")
    return torch.device("cpu")


def _cuda_works() -> bool:
    """Whether CUDA works. With a GPU that PyTorch cannot use, warn or raise."""
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if not (available or complaints or torch.cuda.device_count() or _nvidia_gpu()):
        return False
    if not (torch.version.cuda or torch.version.hip):
        warnings.warn(
            f"This machine has a GPU, but PyTorch {torch.__version__} is built for the "
            "CPU alone. To use the GPU, install a CUDA build.",
            stacklevel=1,
        )
        return False
    try:  # Only a kernel's launch shows that the build fits the GPU's architecture.
        torch.ones(1, device="cuda").sum().item()
    except RuntimeError as error:
        cause = first_line(Exception(complaints[0].message) if complaints else error)
        raise InputError(
            f"This machine has a GPU that PyTorch {torch.__version__} cannot use: "
            f"{cause}.\nMend the driver or the build, or pass --device cpu."
        ) from error
    return True


def _nvidia_gpu() -> bool:
    """Whether the driver lists a GPU that CUDA_VISIBLE_DEVICES does not hide."""
    try:
        listing = subprocess.check_output(["nvidia-smi", "-L"], text=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return False
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    by_name = first.startswith(("GPU-", "MIG-"))
    return (first if by_name else f"GPU {first}:") in listing


def uses_bf16(precision: str, device: torch.device) -> bool:
    """Resolve "auto" to bf16 on a GPU that has it; refuse bf16 on one without."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "mps" and torch.backends.mps.is_macos_or_newer(14, 0)
    if precision == "bf16" and device.type != "cpu" and not native:
        raise InputError("This GPU has no bf16 precision. Use precision 'auto'.")
    return precision == "bf16" or (precision == "auto" and native)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed dropout and initialisation, then give the caller's state back."""
    kind = device.type if device and device.type != "cpu" else None
    with torch.random.fork_rng(
        devices=[device] if kind else [], device_type=kind or "cuda"
    ):
        torch.default_generator.manual_seed(seed)
        if kind:
            getattr(torch, kind).manual_seed(seed)
        yield


def bucket_by_length(
    lengths: Sequence[int],
    most: int,
    most_tokens: float = float("inf"),
    pass_cost: int = _PASS_COST,
) -> list[list[int]]:
    """Group indices into batches of at most `most`, at the least padded cost."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    # best[end] is the cost of the `end` shortest rows, and the last batch's start.
    best = [(0, 0)]
    for end, index in enumerate(order, start=1):
        fits = max(1, int(min(most, most_tokens / max(lengths[index], 1))))
        best.append(
            min(
                (best[start][0] + pass_cost + (end - start) * lengths[index], start)
                for start in range(max(0, end - fits), end)
            )
        )
    batches, end = [], len(order)
    while end:
        start = best[end][1]
        batches.append(order[start:end])
        end = start
    return batches


def fill_batches(
    lengths: Sequence[int], most: int, most_tokens: float
) -> list[list[int]]:
    """Group indices into full batches, for where padding costs little or nothing."""
    batches: list[list[int]] = []
    room = 0.0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or len(batches[-1]) == most or lengths[index] > room:
            batches.append([])
            room = most_tokens
        batches[-1].append(index)
        room -= lengths[index]
    return batches


def indices_by(keys: Iterable[Key]) -> dict[Key, list[int]]:
    """The indices at which each key occurs."""
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    return indices
