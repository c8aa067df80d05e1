"""The manual's tables of options, read from the commands so that none goes stale."""

import re

import click

from fedlib.cli.main import cli


def with_options(page: str) -> str:
    """Put a table in place of each `<!-- options: COMMAND FIRST..LAST -->`."""
    return re.sub(r"<!-- options: (\w+) (\w+)\.\.(\w+) -->", _table, page)


def _table(mark: re.Match[str]) -> str:
    command = cli.commands[mark[1]]
    names = [option.name for option in command.params]
    rows = ["| Name | Meaning |", "|---|---|"]
    for option in command.params[names.index(mark[2]) : names.index(mark[3]) + 1]:
        _, text = option.get_help_record(click.Context(command)) or ("", "")
        text = re.sub(r"\[default: ([^];]+).*", r"The default is `\1`.", text)
        text = re.sub(r"--[\w-]+", r"`\g<0>`", text)  # Or it would become a dash.
        flags = "`, `".join(option.opts + option.secondary_opts)
        name = option.name if mark[1] == "train" else flags  # Python's names.
        rows.append(f"| `{name}` | {text.partition('  [')[0]} |")
    return "\n".join(rows)
