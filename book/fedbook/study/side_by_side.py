"""The paper's tables, the study's and a reader's, side by side in chapter 15."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML, display

from fedbook.study.display import show_paper_table
from fedbook.study.doses import arms_of
from fedbook.study.findings import FINDINGS, Finding, Judged, judge, points
from fedbook.study.quoted import quoted
from fedlib import InputError, paper
from fedlib.chapters import book_root
from fedlib.experiment import Scored
from fedlib.paper import BASELINE, SETTINGS, UNTRAINED, Chosen, Table
from fedlib.report import show_table

# The paper's table of each task, and the heading of its evidence in chapter 15.
_TASKS = {
    "masked-lm": (1, "Masked language modelling"),
    "translation": (2, "Translation"),
    "classification": (3, "Classification"),
}
_ROWS = (*SETTINGS, UNTRAINED)


@dataclass(frozen=True)
class Recorded:
    """One table's results: the book's own, or those in a reader's `folder`."""

    results: Sequence[Scored]
    folder: Path | None = None
    unigram: float | None = None

    @property
    def who(self) -> str:
        return "Yours" if self.folder else "Ours"

    @cached_property
    def chosen(self) -> Chosen:
        return paper.choose(self.results)

    @cached_property
    def table(self) -> Table:
        only_untrained = list(self.chosen) == [BASELINE]
        return paper.results_table(self.results, [BASELINE] if only_untrained else ())

    @cached_property
    def judged(self) -> dict[str, Judged]:
        return {j.finding.claim: j for j in judge(self.results, self.unigram)}

    def caption(self) -> str:
        config = self.results[0].config
        cut = f", cut to depth {config['layers']}" if config["layers"] else ""
        model = config["model"] + cut
        what = f"test {paper.subject(self.table.task, self.table.corpus)}, by {model}"
        if self.folder:
            return f"Yours, recorded in {self.folder}: {what}."
        origins = dict.fromkeys(
            "{command} at commit {commit}, on {environment[processor]}".format_map(
                dict(result)
            )
            for result in self.results
        )
        return f"Ours, recorded: {what}, from {'; '.join(origins)}."


def our_tables(record: dict[str, Any]) -> list[Recorded]:
    """The tables of `record`, from no dose and the largest; then translation's."""
    arms, by_task = arms_of(record), defaultdict[str, list[Scored]](list)
    most = max(tokens for _, tokens, _ in arms)
    for (task, tokens, arm), results in arms.items():
        if (arm in SETTINGS and tokens == 0) or (arm in _ROWS and tokens == most):
            by_task[task] += results
    path = book_root() / "book/results/study/translation-ntrex.json"
    tables: list[Sequence[Scored]] = [*by_task.values(), paper.read_record(path)]
    return [Recorded(own, unigram=record["unigram_perplexity"]) for own in tables]


def your_tables(folder: Path) -> list[Recorded]:
    """The tables that the finished runs in `folder` make, at any depth."""
    paths = sorted(folder.expanduser().rglob("result.json"))
    results = [paper.load_result(path.parent) for path in paths]
    if not (scored := [result for result in results if not result.privacy]):
        raise InputError(f"{folder} holds no finished run with scores.")
    return [Recorded(results, folder) for results in kept_apart(scored)]


def kept_apart(results: Iterable[Scored]) -> list[list[Scored]]:
    """Group results that have one model and one test set."""
    groups = defaultdict(list)
    for result in results:
        groups[repr(paper.identity(result))].append(result)
    return list(groups.values())


def show_scores(tables: Sequence[Recorded], task: str) -> None:
    """A task's tables, with the rates that a reader's own runs chose."""
    for each in (each for each in tables if each.table.task == task):
        show_paper_table(each.table, each.caption())
        if each.folder and not (rates := paper.chosen_rates(each.results)).empty:
            caption = f"Yours, recorded in {each.folder}: chosen on validation."
            show_table(rates, caption, index=False)


def show_verdicts(tables: Sequence[Recorded]) -> None:
    """One grid: a row for each finding, and a column for each table that has any."""
    tables = [each for each in tables if each.judged]
    rows = [[_cell(finding, each) for each in tables] for finding in FINDINGS]
    names = [_TASKS[each.table.task][1] for each in tables]
    grid = pd.DataFrame(rows, [finding.claim for finding in FINDINGS], names)
    caption = "<caption>Computed from the paper's tables and from ours.</caption>"
    display(HTML(grid.to_html(border=0, escape=False).replace(">", f">{caption}", 1)))


def _cell(finding: Finding, each: Recorded) -> str:
    task, found = each.table.task, each.judged.get(finding.claim)
    number, heading = _TASKS[task]
    papers = []
    for table in quoted(number).values():
        scores = {row: points(task, table.score(*row)) for row in table.rows}
        if finding.signs.keys() <= scores.keys():
            papers.append(f"{finding.size(scores.__getitem__):z.1f}")
    if not (found and papers):
        return "Not run" if papers else "Not in the paper"
    anchor = heading.lower().replace(" ", "-")
    link = f'<a href="#{anchor}"><b>{found.verdict.capitalize()}</b></a>'
    ours = f"{each.who} {found.size}".replace(" (", "<br>(")
    lines = [link, found.obstacle, f"Paper {', '.join(papers)}", ours]
    return "<br>".join(filter(None, lines))
