"""Digests of what a result depends on besides its parameters and its data.

A name such as `model="./net"` or `strategy="mine.py:Rule"` stays the same when what
it points to changes, so a run's folder records these too.
"""

import hashlib
import inspect
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any

from numpy.random import Generator

from fedlib.experiment.config import STRATEGIES, TASKS

_MODEL_FILE = re.compile(
    r".*(config|token|vocab|merges|index).*\.(json|txt)"
    r"|.*\.(safetensors|bin|model|spm|codes|tiktoken)"
)
_INSTALLED = (*site.getsitepackages(), sysconfig.get_path("stdlib"))
_PLAIN = (bool, int, float, str, bytes, type(None))


def file_digest(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_model_file(path: Path) -> bool:
    """Whether transformers may read this file of a model's folder."""
    return path.is_file() and bool(_MODEL_FILE.fullmatch(path.name))


def model_digest(model: str) -> str:
    """A hash of a model folder's files, or a hub model's cached revision, or ""."""
    if Path(model).is_dir():
        read = sorted(filter(is_model_file, Path(model).iterdir()))
        return _digest([(path.name, file_digest(path)) for path in read])
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # No name on the hub; loading it will say so.
        if isinstance(config := try_to_load_from_cache(model, "config.json"), str):
            return Path(config).parent.name
    return ""


def code_digests(task: str, strategy: str, given: object = None) -> dict[str, str]:
    """Digests of the reader's own task and strategy, which is a name or `given`."""
    found = {}
    if task not in TASKS:
        from fedlib.tasks import task_class

        found["the task's code"] = _code(task, task_class(task))
    if strategy not in STRATEGIES:
        from fedlib.experiment.plan import load_strategy

        own = load_strategy(strategy, given)
        found["the strategy's code or settings"] = _code(strategy, own)
    return found


def _code(name: str, thing: object) -> str:
    file = Path(name.rpartition(":")[0]).expanduser()
    whole = file_digest(file) if file.suffix == ".py" and file.is_file() else ""
    return _digest([whole, *_describe(thing, {})])


def _describe(thing: Any, seen: dict[int, Any]) -> Iterator[object]:
    """What `thing` is made of: its values, and the reader's code that it reaches."""
    if isinstance(thing, _PLAIN):
        yield thing
        return
    if id(thing) in seen:
        return
    seen[id(thing)] = thing  # Held, so that no other object takes its id.
    for part in _parts(thing):
        yield from _describe(part, seen)


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if inspect.isclass(thing) or inspect.isfunction(thing) or inspect.ismodule(thing):
        return _definition(thing)
    if inspect.ismethod(thing) or isinstance(thing, staticmethod | classmethod):
        return [thing.__func__]
    if isinstance(thing, Generator):  # A huge seed was drawn, and is no setting.
        seed = getattr(thing.bit_generator.seed_seq, "entropy", None)
        return [] if isinstance(seed, int) and seed >> 64 else [repr(seed)]
    if hasattr(thing, "__array__") and hasattr(thing, "tolist"):
        return [repr(thing.tolist())]
    attributes = getattr(thing, "__dict__", None)
    if not attributes:  # Such as a Path or a functools.partial.
        return [type(thing), re.sub(r"0x[0-9A-Fa-f]+", "", repr(thing))]
    if _is_installed(type(thing)) and not _is_settings(thing):
        return [type(thing)]  # Such as a logger or a writer, which is no setting.
    state = ("_fedlib_fingerprint", "current_arrays")
    return [type(thing), {k: v for k, v in attributes.items() if k not in state}]


def _is_settings(thing: Any) -> bool:
    return type(thing).__module__.startswith(("flwr", "fedlib", "types", "argparse"))


def _is_installed(thing: Any) -> bool:
    """Whether a module, class or function is a library's, and not the reader's."""
    module = inspect.getmodule(thing)
    name = getattr(module, "__name__", "")
    if name.partition(".")[0] in ("fedlib", *sys.builtin_module_names):
        return True
    path = str(getattr(module, "__file__", ""))
    return name != "__main__" and path.startswith(_INSTALLED)


def _definition(thing: Any) -> list[Any]:
    """What to hash for a module, class or function: its code, or a library's name."""
    if _is_installed(thing):
        return [thing.__name__]
    if inspect.ismodule(thing):
        path = getattr(thing, "__file__", None)
        return [file_digest(Path(path))] if path else []
    if inspect.isclass(thing):
        skipped = ("__firstlineno__", "__module__", "__doc__", "_abc_impl")
        members = {k: v for k, v in vars(thing).items() if k not in skipped}
        return [thing.__bases__, members]
    used = {k: thing.__globals__.get(k) for k in _names(thing.__code__)}
    used |= inspect.getclosurevars(thing).nonlocals
    parts = [thing.__code__, thing.__defaults__, thing.__kwdefaults__, used]
    # A script or a notebook holds much else, which may change freely.
    in_main = thing.__module__ == "__main__"
    return parts if in_main else [*parts, inspect.getmodule(thing)]


def _names(code: CodeType) -> list[str]:
    inner = (c for c in code.co_consts if isinstance(c, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
