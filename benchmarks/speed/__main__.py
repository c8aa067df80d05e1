"""The command: choose parts, measure them, print the tables and write the record."""

import json
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from benchmarks.speed.isolation import Skipped
from benchmarks.speed.jobs import PROTOCOLS, Job
from benchmarks.speed.parts import Bench
from benchmarks.speed.processes import Failed, Side
from benchmarks.speed.report import TITLES, markdown, merged, with_results
from benchmarks.speed.sentences import load_sentences
from fedlib.errors import InputError
from fedlib.paper import commit

PARTS = ("peak", *TITLES)
_MODEL_OF = {task: task for task in PROTOCOLS} | {
    "decoding": "translation",
    "whole-run": "masked-lm",
    "many-clients": "masked-lm",
    "real-clients": "small",
    "busy": "small",
}


def _count(flag: str, default: int, text: str, least: int = 1) -> Any:
    return click.option(flag, default=default, type=click.IntRange(least), help=text)


def _choice(flag: str, choices: tuple[str, ...], text: str) -> Any:
    return click.option(flag, default=choices[0], type=click.Choice(choices), help=text)


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--data", help="An NTREX-128 folder, or plone for the default corpus.")
@_choice("--models", ("pretrained", "random", "tiny"), "The last two need no hub.")
@_choice("--device", ("auto", "cpu", "cuda"), "Where both sides run.")
@_choice("--clock", ("wall", "cpu"), "CPU time suits a busy machine, on one thread.")
@_count("--steps", 2, "Timed optimizer steps, after one of warm-up.")
@_count("--decode-size", 64, "Sentences in each of two timed blocks of decoding.")
@_count("--run-size", 30, "Sentences a client in whole-run.")
@_count("--client-size", 240, "Sentences of each of 2 clients in many-clients.", 8)
@_count("--clients", 320, "Clients in tiny-clients.", 2)
@_count("--most-clients", 10_000, "Clients in scaling, against a tenth as many.", 20)
@click.option(
    "--out",
    default=Path("_build/speed.json"),
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="The record. It keeps its readings of the parts that are not measured now.",
)
@click.option(
    "--page",
    type=click.Path(exists=True, dir_okay=False, writable=True, path_type=Path),
    help="A page whose results to replace with the record's.",
)
def main(parts: tuple[str, ...], out: Path, page: Path | None, **options: Any) -> None:
    """Time fedlib beside its peers; all parts if none is named."""
    try:
        earlier = (
            json.loads(out.read_text("utf-8")).get("runs", []) if out.exists() else []
        )
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="fedlib-bench-") as folder:
            for run in _measure(parts or PARTS, folder, **options):
                record = {"format": 2, "runs": merged(earlier, run)}
                out.write_text(json.dumps(record, indent=1) + "\n", "utf-8")
    except (InputError, OSError, json.JSONDecodeError) as error:
        raise click.UsageError(str(error)) from error
    except Failed as error:
        raise click.ClickException(str(error)) from error
    click.echo(markdown(run))
    if page:
        page.write_text(with_results(page.read_text("utf-8"), record), "utf-8")
    problems = [found.get("problem", "") for found in run["parts"].values()]
    sys.exit(any(problem.startswith("Failed") for problem in problems))


def _measure(
    parts: tuple[str, ...],
    folder: str,
    data: str | None,
    models: str,
    device: str,
    clock: str,
    **sizes: Any,
) -> Iterator[dict[str, Any]]:
    """The run after each of its parts, so that an interruption loses only one."""
    sentences, version = load_sentences(data), commit()
    click.echo(f"Sentences: {sentences.name}. Preparing {models} models.", err=True)
    tasks = ",".join({_MODEL_OF.get(part, "") for part in parts})
    job = Job(tasks, models, device, texts=sentences.texts(), folder=folder)
    with Side("models.prepare", job) as side:
        ready = side.read()
    os.environ["HF_HUB_OFFLINE"] = "1"  # No side is to be timed asking the hub.
    bench = Bench(sentences, ready["models"], ready["device"], **sizes)
    run: dict[str, Any] = {
        "command": shlex.join(["python", "-m", "benchmarks.speed", *sys.argv[1:]]),
        "commit": version,
        "environment": ready["environment"],
        "sentences": sentences.name,
        "models": models,
        "clock": clock,
        "sizes": sizes,
        "parts": {},
    }
    for part in parts:
        run["parts"][part] = measure_part(bench, part)
        yield run


def measure_part(bench: Bench, part: str) -> dict[str, Any]:
    """A part's readings, or why it has none: the other parts are still of use."""
    work: Callable[[], dict[str, Any]] = (
        partial(bench.training, part)
        if part in PROTOCOLS
        else getattr(bench, part.replace("-", "_"))
    )
    start = time.perf_counter()
    try:
        found = work()
    except Skipped as reason:
        found = {"problem": f"Skipped: {reason}"}
    except (Failed, InputError) as reason:
        found = {"problem": f"Failed: {reason}"}
    took = f"{time.perf_counter() - start:.0f} s"
    click.echo(f"{part}: {found.get('problem', took)}", err=True)
    return found


if __name__ == "__main__":
    main()
