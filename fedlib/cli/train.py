"""`fedlib train`."""

import shlex
from decimal import ROUND_CEILING, Context
from typing import Any

import click

import fedlib
from fedlib.cli.options import experiment_options
from fedlib.errors import printable
from fedlib.experiment.config import Experiment
from fedlib.experiment.result import Result

_MOST_CLIENTS = 12


@click.command()
@experiment_options
def train(**parameters: Any) -> None:
    """Train and test a model. The same command resumes an interrupted run."""
    experiment = Experiment(**parameters)
    show_result(fedlib.run(experiment), experiment.out)


def show_result(result: Result, out: object) -> None:
    """Print the scores, and last of all any reason to doubt the model."""
    lines = _privacy(result, out) if result.privacy else _scores(result)
    lines += _comparison(result)
    lines += [f"The result and the model are in {out}.", *result.remarks()]
    for line in lines:  # Names come from the reader's data, and from other machines.
        click.echo(printable(line))


def _scores(result: Result) -> list[str]:
    alone = result.config["setting"] == "local"
    source = "each client's own model" if alone else f"round {result.best_round}"
    if result.config.get("method") == "head":
        source = "the shared head"
    if result.certificate:
        source = "the certified model"
    scores = [*result.test.languages.items(), ("average", result.test.average)]
    return [
        f"Test {result.test.metric}, from {source}:",
        *(f"  {language:<8}{score:8.1f}" for language, score in scores),
    ]


def _comparison(result: Result) -> list[str]:
    """A table and a verdict for each of the largest clients."""
    entries = sorted(result.comparison.items(), key=lambda e: -e[1].test_examples)
    lines = []
    for name, entry in sorted(entries[:_MOST_CLIENTS], key=lambda e: e[0]):
        title = f"Client {name}, {entry.test_examples:,} test rows"
        lines += ["", f"{title:<31} accuracy macro-F1"]
        for model, scores in entry.models.items():
            mark = "  <- used by fedlib predict" if model == entry.chosen else ""
            shown = f"{scores['accuracy']:9.1f}{scores['macro_f1']:9.1f}"
            lines.append(f"  {model:<29}{shown}{mark}")
        lines.append(f"  {entry.verdict}")
    if more := len(entries[_MOST_CLIENTS:]):
        lines += ["", f"result.json compares {more:,} smaller clients too."]
    return [*lines, ""] if lines else []


def _privacy(result: Result, out: object) -> list[str]:
    from fedlib.federation import epsilon_spent  # Slow to import.

    spent = result.privacy or {}
    noise, delta = spent.get("noise") or result.config["dp_noise"], spent["delta"]
    # Afresh, since a result with no adjacency holds the epsilon of a weaker guarantee.
    epsilon = epsilon_spent(noise, spent["rounds"], delta)
    rounded_up = Context(3, ROUND_CEILING).create_decimal(epsilon)
    whose = "Each client's privacy, between any two data sets that it holds"
    promise = f"epsilon = {rounded_up:f} at delta = {delta:g}"
    if asked := result.config.get("epsilon"):
        whose = "Each record's privacy, when one row is added or removed"
        promise = (
            f"epsilon = {asked} at delta = {delta:g}. When one is "
            f"replaced, it is {rounded_up:f}. Copies, and rows of one group, are "
            "several records. Names of clients and classes are public"
        )
    again = ["--task", result.config["task"], "--model", f"{out}/model"]
    if labels := result.data["labels"]:  # Other classes would get a new head.
        again += ["--labels", ",".join(f'"{x}"' if "," in x else x for x in labels)]
    return [
        f"{whose}: {promise}."
        if spent["secret_noise"]
        else f"NOT private: the noise follows the seed. Secret noise gives {promise}.",
        "No score is reported, since it would escape the noise. To score the model on "
        f"data that you may disclose, train with {shlex.join(again)} --rounds 0.",
    ]
