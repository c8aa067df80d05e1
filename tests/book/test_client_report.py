"""Chapter 16's comparison, on made-up outcomes and on tiny models."""

import io
import json
import math
import warnings

import numpy as np
import pytest
from scipy.stats import binom

import fedlib
from fedbook import drawable
from fedbook.clients.runs import check_folders, copy_into, folder_for, runs_to_compare
from fedbook.clients.standings import (
    WAYS,
    compare_clients,
    standings_table,
    write_comparison,
)
from fedlib import Experiment, InputError
from fedlib.data import Corpus, Example
from fedlib.experiment.result import ExampleOutcome, Result, Round, Scores
from fedlib.report import figure, show_table

SETTINGS = {"alone": "local", "federated": "non-iid", "pooled": "centralized"}
METRICS = {"classification": "accuracy", "masked-lm": "perplexity"}


def made_up(clients, task="classification", copies=1, rounds=()):
    """`clients` gives each one's sums alone and federated; pooled is federated."""
    rows = [
        (name, pair, f"{name}-{number}")
        for name, lists in clients.items()
        for number, pair in enumerate(zip(*lists, strict=True))
        for _ in range(copies)
    ]
    scores = Scores(metric=METRICS[task], languages={}, average=0)
    cost = {"train_loss": 0, "train_tokens": 1, "train_seconds": 2}
    results = {}
    for way, setting in SETTINGS.items():
        outcomes = [
            ExampleOutcome(
                language="fr" if at % 7 == 0 else "en",
                client="all" if way == "pooled" else name,
                group=group,
                sums=pair[way != "alone"],
                index=at,
            )
            for at, (name, pair, group) in enumerate(rows)
        ]
        results[way] = Result(
            config={"task": task, "setting": setting},
            environment={},
            data={"clients": dict.fromkeys(clients, 5), "test_digest": "same"},
            initial_validation=scores,
            history=[
                Round(
                    round=1, clients=names, upload_bytes=size, validation=scores, **cost
                )
                for names, size in rounds
            ],
            best_round=0,
            test=scores,
            outcomes=outcomes[::-1] if way == "pooled" else outcomes,
        )
    return results


def right(correct, wrong):
    return [[1, 1]] * correct + [[0, 1]] * wrong


def by_name(results):
    return {standing.client: standing for standing in compare_clients(results)}


def test_intervals_are_the_binomials_and_differences_are_paired():
    a = by_name(made_up({"a": (right(50, 50), right(60, 40))}))["a"]
    assert a.scores["alone"].estimate == 50  # Not the mean over its languages.
    assert a.scores["alone"][1:] == pytest.approx(binom.interval(0.95, 100, 0.5), abs=1)
    change = a.scores["federated - alone"]
    assert change == pytest.approx((10, *binom.interval(0.95, 100, 0.1)), abs=1)
    assert a.scores["federated"].low < a.scores["alone"].high
    assert a.verdict == "federate"
    assert a.scores["pooled - federated"] == (0, 0, 0)


def test_copies_in_a_group_are_no_more_evidence():
    clients = {"a": (right(10, 10), right(12, 8))}
    once, often = (by_name(made_up(clients, copies=n))["a"] for n in (1, 30))
    assert (often.test_examples, often.test_groups) == (600, 20)
    assert often.scores == once.scores and often.verdict == "cannot tell"


def test_each_verdict_and_the_file(tmp_path):
    clients = {
        "gains": (right(0, 10), right(10, 0)),
        "loses": (right(20, 0), right(5, 15)),
        "ties": (right(6, 6), right(6, 6)),
        "few": (right(0, 9), right(9, 0)),
        "none": ([], []),
    }
    results = made_up(clients, rounds=[(["gains", "few"], 200), (["few"], 100)])
    write_comparison(compare_clients(results), results, tmp_path)
    stored = json.loads((tmp_path / "comparison.json").read_bytes())
    found = {entry["client"]: entry for entry in stored["clients"]}
    assert {name: (e["verdict"], e["upload_bytes"]) for name, e in found.items()} == {
        "gains": ("federate", 100),
        "loses": ("stay alone", 0),
        "ties": ("cannot tell", 0),
        "few": ("cannot tell: too few test examples", 200),
        "none": ("cannot tell: no test examples", 0),
    }
    assert found["few"]["scores"]["pooled"] == {
        "estimate": 100,
        "low": None,
        "high": None,
    }
    assert found["none"]["scores"]["alone"]["estimate"] is None
    assert stored["all"]["scores"]["alone"]["estimate"] == pytest.approx(100 * 26 / 51)
    assert stored["costs"]["federated"]["upload_bytes"] == 300
    assert stored["costs"]["pooled"] == {
        "upload_bytes": 0,
        "train_seconds": 4,
        "seconds": 0,
    }


def test_lower_perplexity_is_better_and_an_unmasked_text_has_none():
    high, low, unmasked = [[6, 2]] * 12, [[4, 2]] * 12, [[0, 0]] * 12
    clients = {"gains": (high, low), "loses": (low, high), "none": (unmasked, unmasked)}
    found = by_name(made_up(clients, "masked-lm"))
    change = found["gains"].scores["federated - alone"].estimate
    assert change == pytest.approx(math.exp(2) - math.exp(3))
    assert (found["gains"].verdict, found["loses"].verdict) == (
        "federate",
        "stay alone",
    )
    assert math.isnan(found["none"].scores["federated"].estimate)


def test_examples_that_one_run_did_not_score_count_for_none():
    results = made_up(
        {"a": (right(3, 0), right(3, 0)), "b": (right(0, 2), right(2, 0))}
    )
    del results["federated"].outcomes[3:]
    found = by_name(results)
    assert found["b"].verdict == "cannot tell: no test examples"
    assert found[None].scores["alone"].estimate == 100


def test_runs_on_other_test_sets_are_refused():
    results = made_up({"a": (right(1, 1), right(1, 1))})
    results["pooled"].data["test_digest"] = "other"
    with pytest.raises(InputError, match="same examples"):
        compare_clients(results)


def test_names_stay_text_among_many_clients(monkeypatch, tmp_path):
    odd = ["$\\nope{$", "<b>x</b>", "=1+1", "All clients", "\x1b[2J", "A" * 300]
    names = [*odd, *(f"site {n:03}" for n in range(200))]
    results = made_up(dict.fromkeys([*names, "東京"], (right(1, 1), right(2, 0))))
    results["alone"].data["clients"]["東京"] = 6
    standings, shown = compare_clients(results), []
    monkeypatch.setattr("fedlib.report.display", lambda d, raw: shown.append(d))
    show_table(standings_table(standings), "")
    page = shown[0]["text/html"]
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "\x1b" not in page
    assert page.count("All clients") == 2 and "site 199" in page

    fig, ax = figure()
    labels = [drawable(name, "Row") for name in [*odd, "東京"]]
    ax.set_yticks(range(len(labels)), labels)
    with warnings.catch_warnings(action="error"):  # As for a missing glyph.
        fig.savefig(io.BytesIO())
    assert labels[1:3] == odd[1:3] and labels[-1] == "Row"

    write_comparison(standings, results, tmp_path)
    stored = json.loads((tmp_path / "comparison.json").read_bytes())
    assert {entry["client"] for entry in stored["clients"]} == {*names, "東京"}


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "fedprox", "proximal_mu": 0.5, "upload_bits": 4, "quorum": 0.5},
        {"strategy": "fedadam", "server_lr": 0.1, "server_momentum": 0.5},
        {"clients_per_round": 2, "timeout": 5},
        {"setting": "iid", "clients": 2, "label_skew": 0.3},
    ],
)
def test_baselines_lose_the_federated_options_and_take_their_own_rates(options):
    experiment = Experiment(out="run", lora_rank=2, **options)
    assert runs_to_compare(experiment) == {
        "federated": experiment,
        "alone": Experiment(setting="local", lora_rank=2, out="run/alone"),
        "pooled": Experiment(setting="centralized", lora_rank=2, out="run/pooled"),
    }


def test_only_a_fine_tuned_run_has_baselines_and_they_are_fine_tuned(tmp_path):
    head = Experiment(data="tickets.csv", out=tmp_path)
    (tmp_path / "comparison.json").write_text("mine")  # A head writes none.
    assert runs_to_compare(head) == {"federated": head}
    check_folders(runs_to_compare(head), Corpus((), (), ()))
    tuned = runs_to_compare(head.replace(strategy="fedprox"))
    assert [run.method for run in tuned.values()] == ["fine-tune"] * 3


def test_clients_hold_the_same_rows_alone_and_federated(corpus):
    ways = runs_to_compare(Experiment(clients=30, mix=0.3, label_skew=1, lr=0.02))
    assert ways["alone"].deal(corpus) == ways["federated"].deal(corpus)
    assert {run.lr for run in ways.values()} == {0.02}


@pytest.mark.parametrize(
    "options",
    [{"dp_noise": 1}, {"epsilon": 1}, {"setting": "local"}, {"setting": "centralized"}],
)
def test_what_cannot_be_compared_is_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        runs_to_compare(Experiment(**options))


def test_only_the_same_run_gets_the_same_folder():
    one, other = (Corpus((Example(text, "en"),), (), ()) for text in "ab")
    experiment = Experiment(data="../exports/May $1.csv")
    folder = folder_for(experiment, one)
    assert folder.as_posix().startswith("runs/May__1-")
    assert folder == folder_for(experiment.replace(), one)
    assert folder != folder_for(experiment, other)
    assert folder != folder_for(experiment.replace(rounds=1), one)


def test_translation_scores_are_each_directions_bleu(tiny_t5):
    experiment = Experiment(
        task="translation",
        model=tiny_t5(),
        setting="iid",
        clients=3,
        train_size=6,
        eval_size=12,
        rounds=1,
        max_length=16,
    )
    results = {way: fedlib.run(run) for way, run in runs_to_compare(experiment).items()}
    standings = compare_clients(results)
    for standing in standings[:-1]:
        found = [standing.scores[way].estimate for way in WAYS]
        assert found == [results[way].test.languages[standing.client] for way in WAYS]
        assert standing.upload_bytes is None
    assert np.isfinite(standings[-1].scores["federated - alone"]).all()


@pytest.mark.parametrize(
    "name", ["comparison.json", "alone/result.json", "pooled/model/notes.txt"]
)
@pytest.mark.parametrize("text", ["mine", '{"format": 1, "clients": []}'])
def test_a_users_file_in_the_way_is_refused_before_training(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="Move it away"):
        check_folders(runs_to_compare(Experiment(out=tmp_path)), Corpus((), (), ()))
    assert [p.read_text() for p in tmp_path.rglob("*") if p.is_file()] == [text]


def test_the_chapter_replaces_only_its_own_files(tmp_path):
    results = made_up({"a": ([[1, 1]], [[0, 1]])})
    for _ in range(2):
        write_comparison(compare_clients(results), results, tmp_path)
        copy = copy_into(tmp_path / "out", tmp_path / "comparison.json")
    copy.write_text("mine")
    with pytest.raises(InputError, match="is another file"):
        copy_into(copy.parent, tmp_path / "comparison.json")
    with pytest.raises(InputError, match=r"comparison\.json"):
        write_comparison(compare_clients(results), results, copy.parent)
    assert copy.read_text() == "mine"
