import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pydantic import PositiveInt

from fedlib import InputError
from fedlib.experiment.result import ExampleOutcome
from fedlib.paper import interval, resampled_scores
from fedlib.report import check_parameters, experiment_from, show_table

OWN_CELL = "# Parameters: edit them here.\n"


def test_a_misspelling_stops_the_notebook_until_it_is_mended():
    namespace = {"n": "3", "In": [OWN_CELL + "n = '3'\nsed = 1"], "seed": 0}
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        check_parameters(namespace, n=PositiveInt, seed=int)
    namespace["In"] += ["other = 2", OWN_CELL + "n = ", OWN_CELL + "n = '3'\nseed = 0"]
    check_parameters(namespace, n=PositiveInt, seed=int)
    assert namespace["n"] == 3


def test_a_notebooks_own_parameters_are_typed_too():
    with pytest.raises(InputError, match="Invalid compare='perhaps'"):
        experiment_from({"compare": "perhaps"}, compare=bool)
    with pytest.raises(InputError, match="'compare' is not set"):
        experiment_from({}, compare=bool)


def test_text_stays_text_in_a_table(monkeypatch):
    shown = []
    monkeypatch.setattr("fedlib.report.display", lambda data, raw: shown.append(data))
    show_table(pd.DataFrame({"<i>": ["<script>" + "x" * 200]}), "<b>")
    page = shown[0]["text/html"]
    assert "&lt;script&gt;" + "x" * 200 in page
    assert not any(tag in page for tag in ("<script>", "<i>", "<b>"))


def result_with(hits, languages):
    outcomes = [
        ExampleOutcome(language=code, client=code, group=str(group), sums=[hit, 1])
        for code in languages
        for group, hit in enumerate(hits)
    ]
    return SimpleNamespace(outcomes=outcomes, config={"task": "classification"})


def test_the_bootstrap_is_binomial_and_counts_translations_once():
    hits = np.arange(400) < 280
    alone = resampled_scores(result_with(hits, ["en"]))
    copied = resampled_scores(result_with(hits, ["en", "fr", "de"]))
    half_width = 1.96 * 100 * np.sqrt(0.7 * 0.3 / 400)
    assert interval(alone) == pytest.approx(
        (70, 70 - half_width, 70 + half_width), abs=0.6
    )
    assert interval(copied - alone) == pytest.approx((0, 0, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("fresh", "agrees"),
    [
        ("en  9.5 of 1,000", True),
        ("en 20.1 of 1,000", False),
        ("fr 12.0 of 1,000", False),
        ("en nan of 1,000", False),
        ("en 12.0 of 2,000", False),
    ],
)
def test_nbvals_tolerance_can_fail(fresh, agrees):
    hooks = runpy.run_path(Path(__file__).parents[2] / "conftest.py")
    stored = [{"text": "en 12.0 of 1,000"}]
    assert (
        hooks["agree_within"](5, SimpleNamespace(), [{"text": fresh}], stored) is agrees
    )
