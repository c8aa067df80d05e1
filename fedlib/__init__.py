"""Federated learning that you can check: theory, data, tasks and Flower apps."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedlib.errors import InputError, RunError

if TYPE_CHECKING:
    from fedlib.experiment.config import Experiment
    from fedlib.experiment.predicting import predict
    from fedlib.experiment.result import Result
    from fedlib.experiment.running import run

__version__ = "0.2.0"
__all__ = ["Experiment", "InputError", "Result", "RunError", "predict", "run"]

# Flower, Ray and Hugging Face call out by default, and may fetch code. Not here.
_SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "USE_HUB_KERNELS": "0",
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}
# These modules copy their switch on import, which may have come before ours.
_COPIES = {
    "FLWR_TELEMETRY_ENABLED": ("flwr.supercore.telemetry", "0"),
    "HF_HUB_DISABLE_TELEMETRY": ("huggingface_hub.constants", True),
}


def _turn_off_outside_calls() -> None:
    """Set every switch that the user has not set."""
    for switch in _SWITCHES.keys() - os.environ.keys():
        os.environ[switch] = _SWITCHES[switch]
        module, off = _COPIES.get(switch, ("", None))
        if module in sys.modules:
            setattr(sys.modules[module], switch, off)


_turn_off_outside_calls()
# A thread that spins while it waits takes the core from the one that it waits for,
# whenever another program runs. PyTorch reads this once, when it is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# oneDNN would keep 1,024 kernels of half a megabyte, for shapes that seldom recur.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "128")

_LAZY = {
    "Experiment": "config",
    "Result": "result",
    "run": "running",
    "predict": "predicting",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `fedlib.theory` never pays for PyTorch."""
    if name in _LAZY:
        return getattr(import_module(f"fedlib.experiment.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'fedlib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
