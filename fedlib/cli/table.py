"""`fedlib table`."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from fedlib import paper
from fedlib.cli.train import experiment_options, flag
from fedlib.errors import InputError, RunError, printable
from fedlib.paper import Run


@click.command()
@click.argument(
    "number",
    type=click.Choice([*paper.DESIGNS, paper.STUDY], case_sensitive=False),
    metavar="1|2|3|4|5|B|study",
)
@click.option("--list", "only_list", is_flag=True, help="Execute nothing.")
@click.option(
    "--slice",
    "share",
    metavar="I/N",
    default="1/1",
    help="Execute every Nth run, from the Ith; I starts at 1.",
)
@click.option(
    "--record",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="Write each finished table's metrics there, as one small file.",
)
@experiment_options
def table(
    number: str, only_list: bool, share: str, record: Path | None, **overrides: Any
) -> None:
    """Run a table of Weller et al. (2022), or their Appendix B, and print it.

    Each run executes its chapter through papermill. A finished run is skipped, or
    refused if its settings, model, code or data have changed.

    The options of `fedlib train` replace the table's values, and the profile is
    `paper` unless you name another. Repeat --data for each corpus. --init,
    --setting, --lr and --seed take several values, with commas.

    `study` runs the book's own, smaller tables, which need no GPU. There --task
    picks one task's tables, and --data names a local copy of a corpus.
    """
    runs = paper.list_runs(number, **overrides)
    ours = [runs[index] for index in _slice(share, len(runs))]
    paper.refuse_stale(runs)
    if record:
        for planned in paper.by_table(runs):
            paper.record_path(planned, record)  # Refuses a stranger's file early.
    for index, run in enumerate(runs, start=1):
        if run in ours:
            click.echo(f"{index:>4}  {run.state():<7}{run.name}")
    failed = [] if only_list else _execute_unfinished(ours, _command(number, overrides))
    for planned in paper.by_table(runs):
        _print_table(planned)
        if record and all(run.state() == "done" for run in planned):
            click.echo(f"\nRecorded in {paper.write_record(planned, record)}.")
    if failed:
        raise RunError(
            f"{len(failed)} of {len(ours)} runs failed. The first was {failed[0]}"
        )


# A table takes --data several times, and one run's defaults are not its own.
for option in table.params:
    if isinstance(option, click.Option):
        option.multiple = option.name == "data"
        option.help = (option.help or "").partition("  [default")[0]


def _slice(share: str, count: int) -> range:
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", share)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"Invalid slice {share!r}: write I/N, with I from 1 to N.")
    return range(int(found[1]) - 1, count, int(found[2]))


def _command(number: str, options: dict[str, Any]) -> str:
    """This command, without the options that change no run."""
    words = ["fedlib", "table", number]
    for name, given in options.items():
        for value in given if isinstance(given, tuple) else [given]:
            if isinstance(value, bool):
                words.append(flag(name if value else f"no_{name}"))
            elif value:
                words += [flag(name), value]
    return shlex.join(words)


def _execute_unfinished(runs: Sequence[Run], command: str) -> list[str]:
    """Carry on past a failed run, and return what went wrong with each."""
    failed = []
    for run in runs:
        if run.state() == "done":  # Asked anew: another job may have done it.
            continue
        click.echo(f"Running {run.name}")
        try:
            paper.execute(run, command)
        except RunError as error:
            click.echo(f"Failed. {printable(str(error))}")
            failed.append(f"{run.name}. {printable(str(error))}")
    return failed


def _print_table(planned: Sequence[Run]) -> None:
    done = [run for run in planned if run.state() == "done"]
    results = [paper.load_result(run.folder) for run in done]
    title = f"Test {paper.subject(planned[0].experiment.task, planned[0].corpus)}"
    click.echo(f"\n{title}: {len(results)} of {len(planned)} runs are done.")
    if not results:
        return
    rows = [paper.row_of(dict(run.experiment)) for run in planned]
    scores = paper.results_table(results, rows)
    click.echo(f"{paper.as_text(scores)}\n[ ] The best. {scores.notes}")
    if not (rates := paper.chosen_rates(results)).empty:
        text = rates.to_string(index=False, float_format="{:.1f}".format)
        click.echo(f"\nChosen on validation:\n{text}")
