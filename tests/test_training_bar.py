"""What a run's progress bar counts."""

import io

import pytest
from tqdm import tqdm

import fedlib


@pytest.fixture
def last_bar(monkeypatch):
    """last_bar(experiment) runs it, and gives the bar as it was at the end."""
    bars = []

    def shown(**options):
        bars.append(tqdm(**options, file=io.StringIO(), disable=False))
        return bars[-1]

    def run(experiment):
        fedlib.run(experiment)
        return bars[-1]

    monkeypatch.setattr("fedlib.experiment.progress.tqdm", shown)
    return run


@pytest.mark.parametrize(
    ("changes", "trained"),
    [({}, 36), ({"local_epochs": 2}, 72), ({"clients_per_round": 1}, 12)],
)
def test_the_bar_ends_full_having_counted_every_example(
    small, last_bar, changes, trained
):
    bar, held_out = last_bar(small(**changes)), 3 * 8
    assert bar.n == bar.total == held_out + 2 * (trained + held_out) + held_out
    assert bar.postfix.startswith("round 2/2, accuracy")


def test_a_private_runs_bar_counts_only_rounds(small, last_bar):
    bar = last_bar(small(dp_noise=1))
    assert (bar.n, bar.total, bar.unit) == (2, 2, " rounds")
