"""The one progress bar. Set TQDM_DISABLE=1 to silence it."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from fedlib.data import SPLITS
from fedlib.federation import Plan, ServerState, Site
from fedlib.tasks import FrozenEncoder

Show = Callable[[ServerState], object]


def progress_bar(description: str, total: int | None, unit: str) -> Any:
    """A text bar on stderr, which a terminal, JupyterLab and papermill all show."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        leave=False,
        # A log keeps every redraw, so redraw less often there.
        mininterval=0.2 if sys.stderr.isatty() else 3.0,
        miniters=1,
    )


@contextmanager
def training_bar(title: str, plan: Plan, sites: Collection[Site]) -> Iterator[Show]:
    """A progress bar that the sites advance. Yields a callback for each round's end."""
    private = plan.instructions.private
    # A notebook stores the bar, so a private run's shows no count of examples.
    before, a_round, after = (0, 1, 0) if private else _examples(plan, sites)
    total = before + plan.rounds * a_round + after
    with progress_bar(title, total, " rounds" if private else " examples") as bar:
        if not private:
            for site in sites:
                site.on_step = bar.update

        def show(state: ServerState) -> None:
            done, scores = len(state.history), state.validation[-1]
            bar.update(before + done * a_round - getattr(bar, "n", 0))
            score = f"{scores['metric']} {scores['average']:.1f}"
            bar.set_postfix_str(f"round {done}/{plan.rounds}, {score}")

        yield show


@contextmanager
def embedding_bar(
    task: FrozenEncoder, plan: Plan, sites: Collection[Site]
) -> Iterator[Show]:
    """A progress bar for embedding the texts. A private run shows no count."""
    private = plan.instructions.private
    splits = ("train",) if private else SPLITS
    total = sum(len(site.corpus.split(name)) for site in sites for name in splits)
    with progress_bar(
        "embedding", 100 if private else total, " %" if private else " texts"
    ) as bar:
        task.on_embedded = bar.update
        if private:
            task.on_embedded = lambda texts: bar.update(100 * texts // total)
        yield lambda state: bar.set_description_str("comparing")


def _examples(plan: Plan, sites: Collection[Site]) -> tuple[int, int, int]:
    """The examples processed before training, in an average round, and in the test."""
    train, validation, test = (
        sum(len(site.corpus.split(name)) for site in sites) for name in SPLITS
    )
    share = min(1, (plan.clients_per_round or len(sites)) / len(sites))
    trained = round(share * plan.instructions.recipe.local_epochs * train)
    return validation, trained + validation, test
