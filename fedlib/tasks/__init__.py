"""Models, losses, metrics and the one training loop. Nothing here knows Flower."""

import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from fedlib.errors import InputError, kind_and_cause, suggest
from fedlib.tasks.base import Outcome, Row, Task, TaskSpec
from fedlib.tasks.base import trainable as trainable
from fedlib.tasks.classification import Classification as Classification
from fedlib.tasks.directions import find_direction as find_direction
from fedlib.tasks.directions import set_languages as set_languages
from fedlib.tasks.frozen import FrozenEncoder as FrozenEncoder
from fedlib.tasks.masked_lm import MaskedLM as MaskedLM
from fedlib.tasks.metrics import bleu as bleu
from fedlib.tasks.metrics import chrf as chrf
from fedlib.tasks.metrics import count_matches as count_matches
from fedlib.tasks.metrics import one_line as one_line
from fedlib.tasks.pretrained import quiet_transformers as quiet_transformers
from fedlib.tasks.runtime import pick_device as pick_device
from fedlib.tasks.training import Recipe as Recipe
from fedlib.tasks.training import evaluate as evaluate
from fedlib.tasks.training import full_gradient as full_gradient
from fedlib.tasks.training import new_optimizer as new_optimizer
from fedlib.tasks.training import train_locally as train_locally
from fedlib.tasks.translation import Translation as Translation

__all__ = ["Outcome", "Row", "Task", "TaskSpec"]

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "masked-lm": MaskedLM,
    "translation": Translation,
}


def load_task(spec: TaskSpec) -> Task:
    """Load the model and tokenizer that `spec` describes."""
    return (FrozenEncoder if spec.method == "head" else task_class(spec.task))(spec)


def task_class(name: str) -> type[Task]:
    """A built-in task, or the subclass of `Task` that "file.py:Name" points to."""
    if name in TASKS:
        return TASKS[name]
    if ":" not in name:
        raise InputError(f"There is no task {name!r}. {suggest(name, TASKS)}")
    found = load_object(name)
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise InputError(f"{name} is not a subclass of fedlib.tasks.Task.")
    unset = {key for key in ("data", "metric", "auto_class") if not hasattr(found, key)}
    if missing := sorted(unset | found.__abstractmethods__):
        raise InputError(f"The task {name} does not define {', '.join(missing)}.")
    if found.data not in TASKS:
        raise InputError(f"{name}.data is {found.data!r}. {suggest(found.data, TASKS)}")
    return found


def load_object(name: str) -> Any:
    """What "file.py:Name" or "package.module:Name" points to. This runs that code."""
    source, _, attribute = name.rpartition(":")
    try:
        if not source.endswith(".py"):
            return pkgutil.resolve_name(name)
        # Not an import, whose cached bytecode can miss an edit.
        path = Path(source).expanduser()
        module = ModuleType(f"_fedlib_user_{path.stem}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        return getattr(module, attribute)
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"Cannot load {name!r}: {kind_and_cause(error)}.") from error
