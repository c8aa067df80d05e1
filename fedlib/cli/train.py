"""`fedlib train` and `fedlib predict`, and what other commands share with them."""

import shlex
from collections.abc import Callable
from decimal import ROUND_CEILING, Context
from typing import Any, Literal, get_args, get_origin

import click

import fedlib
from fedlib.errors import printable
from fedlib.experiment import Experiment, Result

_MOST_CLIENTS = 12
device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda", "mps"]),
    default="auto",
    help="Where to run the model.",
)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def experiment_options(command: Callable[..., None]) -> Callable[..., None]:
    """One option for each field of Experiment, which also does the checking."""
    for name, field in reversed(Experiment.model_fields.items()):
        is_choice = get_origin(field.annotation) is Literal
        is_switch = field.annotation is bool
        text = field.description
        if not is_switch and field.default is not None:
            text = f"{text}  [default: {field.default}]"
        # To click, even a default of None fills a required option.
        unset: Any = {"required": True} if name == "out" else {"default": None}
        command = click.option(
            flag(name) + (f"/{flag('no_' + name)}" if field.default is True else ""),
            metavar="|".join(get_args(field.annotation)) if is_choice else name.upper(),
            is_flag=is_switch,
            help=text,
            **unset,
        )(command)
    return command


@click.command()
@experiment_options
def train(**parameters: Any) -> None:
    """Train and test a model. The same command resumes an interrupted run."""
    experiment = Experiment(**parameters)
    show_result(fedlib.run(experiment), experiment.out)


@click.command()
@click.argument("run")
@click.argument("data", metavar="FILE")
@click.option("--out", required=True, metavar="ANSWERS.csv", help="A new CSV file.")
@click.option("--columns", help="Your columns' names; those of the run if unset.")
@click.option("--client", metavar="NAME", help="Use this client's model for every row.")
@device_option
def predict(**arguments: Any) -> None:
    """Label or translate every row of FILE with the models in the folder RUN."""
    count = len(fedlib.predict(**arguments))
    click.echo(printable(f"Wrote {count:,} rows to {arguments['out']}."))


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
