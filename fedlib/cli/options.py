"""An experiment's parameters as command-line options."""

from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import click

from fedlib.experiment.config import Experiment

secure_option = click.option(
    "--secure-aggregation/--no-secure-aggregation",
    default=True,
    help="Have real nodes mask their updates, so that the server learns only the mean. "
    "It is on by default.",
)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def experiment_options(command: Callable[..., None]) -> Callable[..., None]:
    """One option for each field of Experiment, which also does the checking."""
    for name, field in reversed(Experiment.model_fields.items()):
        is_choice = get_origin(field.annotation) is Literal
        is_switch = field.annotation is bool
        default = (
            ""
            if is_switch or field.default is None
            else f"  [default: {field.default}]"
        )
        command = click.option(
            f"{flag(name)}/{flag('no_' + name)}"
            if field.default is True
            else flag(name),
            metavar="|".join(get_args(field.annotation)) if is_choice else name.upper(),
            is_flag=is_switch,
            # To click, even a default of None fills a required option.
            **dict[str, Any](
                {"required": True} if name == "out" else {"default": None}
            ),
            help=f"{field.description}{default}",
        )(command)
    return command
