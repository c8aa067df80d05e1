"""Label or translate new rows with the models that a run saved."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from fedlib.data import Example, NewRow, read_unlabelled
from fedlib.data.languages import as_tag, find
from fedlib.errors import InputError, explained, suggest
from fedlib.experiment.checks import trained_classes
from fedlib.experiment.files import file_names, write_text
from fedlib.experiment.manifest import read_manifest
from fedlib.experiment.progress import progress_bar
from fedlib.experiment.result import Comparison, Result
from fedlib.federation.comparison import SHARED, TUNED, OwnModel, folder_at_node
from fedlib.tasks import (
    Classification,
    FrozenEncoder,
    Row,
    Task,
    TaskSpec,
    evaluate,
    load_task,
)

Answer = tuple[str, float | None]
_TEXTS_AT_ONCE = 256
# What `columns` said of the training file alone.
_FILE_OPTIONS = re.compile(r"\b(encoding|sheet|subset)\s*=[^,;]*[,;]?", re.IGNORECASE)
# A spreadsheet would run such a cell as a formula. A plain number is none.
_FORMULA = re.compile(r"(?![-+]?\d*[.,]?\d+\Z)(\s*[-=+@＝＋－＠]|[\t\r])")  # noqa: RUF001


def predict(
    run: str | Path,
    data: str | Path,
    out: str | Path | None = None,
    *,
    columns: str | None = None,
    client: str | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """Every row of `data`, in order, with a `prediction` and a `confidence`.

    A row gets the model that its client chose, or else the shared one. Its client is
    `client`, or in its client column, or named after its language. `columns` is the
    run's if unset. With `out`, the table is also written there, as a new CSV file.
    """
    folder, path = Path(run).expanduser(), Path(out).expanduser() if out else None
    if path and os.path.lexists(path):
        raise InputError(f"{path} exists, and is never overwritten. Choose another.")
    if path and path.suffix.lower() != ".csv":
        raise InputError(f"The answers are a CSV file, so {path} must end in .csv.")
    result = Result.load(folder)
    if manifest := read_manifest(folder):
        manifest.refuse_edited(folder)
    task, names = result.config["task"], list(result.data["clients"])
    if task not in ("classification", "translation"):
        raise InputError(f"predict needs a classifier or a translator, not {task}.")
    if client is not None and client not in names:
        raise InputError(f"The run has no client {client!r}. {suggest(client, names)}")
    columns = columns or _FILE_OPTIONS.sub("", result.config["columns"] or "")
    rows = read_unlabelled(os.fspath(data), task, columns)
    table = pd.DataFrame([row.cells for row in rows]).fillna("")
    table = table.rename(
        columns={n: f"earlier {n}" for n in ("prediction", "confidence")}
    )
    answers: list[Answer] = [("", None)] * len(rows)
    groups = _rows_by_client(rows, result, client or result.site)
    with progress_bar("predicting", len(rows), " rows") as bar:
        for at, answer in _answers(folder, result, groups, device):
            answers[at] = answer
            bar.update()
    table["prediction"] = [answer for answer, _ in answers]
    table["confidence"] = pd.Series([chance for _, chance in answers], dtype=float)
    if path:
        safe = table.map(_escape_formula).rename(columns=_escape_formula)
        text = safe.to_csv(index=False, float_format="%.4f", lineterminator="\r\n")
        with explained(f"Cannot write {path}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(exist_ok=False)  # It may have come in the meantime.
            write_text(path, f"\ufeff{text}")  # Excel needs this mark to read UTF-8.
    return table


def _escape_formula(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _rows_by_client(
    rows: Sequence[NewRow], result: Result, client: str | None
) -> dict[str, dict[int, Example]]:
    """The rows that have a text, by client and row number. "" is no known client."""
    names, config = result.data["clients"], result.config
    known = tuple(result.data["train"] or config["languages"] or ())
    translates = config["task"] == "translation"
    keys = ("source_language", "target_language") if translates else ("language",)
    groups: dict[str, dict[int, Example]] = defaultdict(dict)
    for at, (roles, _) in enumerate(rows):
        if not (text := roles.get("source") or roles.get("text")):
            continue
        ends = [roles.get(key, "") for key in keys]
        language = _language(known, *ends)
        if translates and not language:
            raise InputError(
                f"Row {at + 1} must be in one of the directions {', '.join(known)}. "
                "Give it as with --columns source_language=en,target_language=fr."
            )
        name = client or roles.get("client") or language
        is_other = roles.get("client") or (any(ends) and not language)
        if len(names) == 1 and (config["setting"] == "centralized" or not is_other):
            [name] = names
        groups[name if name in names else ""][at] = Example(text, language)
    return groups


@lru_cache(maxsize=1024)
def _language(known: tuple[str, ...], *ends: str) -> str:
    """The one of a run's languages or directions that fits; a blank end fits any."""
    if not known:  # A private run tells none.
        tags = [as_tag(end) or "" for end in ends]
        return "-".join(tags) if all(tags) else ""
    for side, end in enumerate(ends):
        if end:
            fit = find(end, {name.split("-")[side] for name in known})
            known = tuple(name for name in known if name.split("-")[side] in fit)
    return known[0] if len(known) == 1 else ""


def _answers(
    run: Path, result: Result, groups: dict[str, dict[int, Example]], device: str
) -> Iterator[tuple[int, Answer]]:
    config, files = result.config, file_names(result.data["clients"])
    local = config["setting"] == "local"
    if "" in groups and local:
        raise InputError(
            f"Row {min(groups['']) + 1} is from none of this run's clients, and local "
            "clients have no shared model. Add a client column, or use --client."
        )
    if "" in groups and any(map(_chose_own, result.comparison.values())):
        warnings.warn(
            f"{len(groups['']):,} rows name no client of this run, so they get the "
            "shared head. A client or language column, or --client, would name one.",
            stacklevel=1,
        )
    settings = {
        k: config[k] for k in ("task", "method", "max_length", "beams") if k in config
    }
    labels, task = tuple(result.data["labels"]), None
    for name, examples in groups.items():
        if local or not task:
            model = str((run / "model" / (files[name] if local else "")).absolute())
            if labels and trained_classes(model) != {*labels}:
                raise InputError(f"{model} is not the classifier that this run saved.")
            task = load_task(TaskSpec(model, labels=labels, device=device, **settings))
        own = None
        if _chose_own(result.comparison.get(name)):
            own = _own_model(run, name, files[name])
        places = list(examples)
        for start in range(0, len(places), _TEXTS_AT_ONCE):
            some = places[start : start + _TEXTS_AT_ONCE]
            found = _answer(task, own, [examples[at] for at in some])
            yield from zip(some, found, strict=True)


def _chose_own(entry: Comparison | None) -> bool:
    return entry is not None and entry.chosen not in (SHARED, TUNED)


def _own_model(run: Path, client: str, file: str) -> OwnModel | None:
    """Load a client's own model, from the run's folder or from its node's state."""
    manifest = read_manifest(run)
    at_node = folder_at_node(manifest.key if manifest else "", client)
    for folder in filter(Path.is_dir, (run / "clients" / file, at_node)):
        with explained(f"Cannot read {folder}"):
            return OwnModel.load(folder)
    warnings.warn(
        f"The own model of {client!r} is not here, so its rows get the shared head.",
        stacklevel=1,
    )
    return None


@torch.no_grad()
def _answer(task: Task, own: OwnModel | None, examples: list[Example]) -> list[Answer]:
    size, texts = task.spec.micro_batch_size, [example.text for example in examples]
    if not isinstance(task, Classification):
        outcomes = evaluate(task, task.encode(examples), size, int, final=True)
        return [(outcome.prediction, None) for outcome in outcomes]
    if own and isinstance(task, FrozenEncoder):
        logits = own.scores(task.features_of(texts), texts)
    else:
        task.model.eval()
        rows = [Row(tokens, []) for tokens, _ in task.tokenize(texts)]
        logits = np.empty((len(rows), len(task.labels)))
        for batch in task.micro_batches(rows, size):
            logits[batch] = (
                Classification.logits(task, [rows[at] for at in batch]).cpu().numpy()
            )
    return [(task.labels[row.argmax()], row.max()) for row in softmax(logits, 1)]
