"""The record behind "What the paper leaves open", and the script that makes it."""

import itertools
import json
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import fedlib
from fedbook.runs import recorded
from fedlib.data import Corpus
from fedlib.tasks import TASKS
from scripts.open_questions import __main__ as command
from scripts.open_questions import plan
from scripts.open_questions.corpus import balanced
from scripts.open_questions.observe import mean_cosine, observe


@pytest.fixture(scope="module")
def whole():
    return plan.COMMON.load_corpus()


def test_the_record_holds_the_plans_runs_and_no_others(whole):
    record = recorded("open-questions")
    assert record["config"].items() <= plan.COMMON.settings().items()
    assert (record["size"], record["data_digest"]) == (plan.SIZE, whole.digest())

    def look_up(run):
        found = [old for old in record["runs"] if run.items() <= old.items()]
        assert len(found) == 1, f"Run `{command.COMMAND}`: the record lacks {run}."
        return found[0]

    assert list(plan.follow(look_up)) == record["runs"]
    for run in record["runs"]:
        corpus = balanced(whole, plan.SIZE, run["shared"], run["settings"]["seed"])
        assert run["data_digest"] == corpus.digest()
        assert len(run["validation"]) == run["settings"]["rounds"] + 1
        assert "dirty" not in run["commit"]


def test_rates_are_chosen_on_validation_and_kept_for_later_seeds():
    def measure(run):  # There is no test score to look at.
        return {"validation": [100, -abs(run["settings"]["lr"] - 5e-4), -1]}

    chosen = [run for run in plan.follow(measure) if run["chosen"]]
    assert {run["settings"]["lr"] for run in chosen} == {5e-4}
    cells = Counter((r["arm"], r["shared"], r["settings"]["init"]) for r in chosen)
    assert cells == Counter((a.name, a.shared, init) for _, init, a in plan.SCHEDULE)


def test_every_arm_takes_the_same_steps_in_a_row(whole):
    totals, halves = defaultdict(set), defaultdict(set)
    for run in plan.follow(lambda run: {"validation": [0, 0]}):
        experiment = plan.COMMON.replace(**run["settings"])
        corpus = balanced(whole, plan.SIZE, run["shared"], experiment.seed)
        [size] = {len(own.train) for own in experiment.deal(corpus).values()}
        steps = experiment.local_epochs * size / experiment.batch_size
        totals[experiment.init].add(steps * experiment.rounds)
        for number in run["checkpoints"].get("equal steps", []):
            halves[experiment.init].add(2 * steps * number)
    assert totals == halves
    assert [len(found) for found in totals.values()] == [1, 1]


@pytest.mark.parametrize("shared", [True, False])
def test_messages_are_in_every_language_or_in_one(whole, shared):
    corpus = balanced(whole, 20, shared, seed=1)
    assert Counter(e.language for e in corpus.train) == {"en": 20, "de": 20, "ru": 20}
    assert set(Counter(e.group for e in corpus.train).values()) == {3 if shared else 1}
    assert set(corpus.train) <= set(whole.train) and set(corpus.test) <= set(whole.test)
    other = balanced(whole, 20, not shared, seed=2)
    assert (corpus.validation, corpus.test) == (other.validation, other.test)
    with pytest.raises(fedlib.InputError, match="messages are needed"):
        balanced(whole, 1000, shared, seed=1)


def test_the_mean_cosine_of_known_angles():
    updates = [np.array(v, np.float32) for v in ([2, 0], [0, 5], [-1, 1])]
    assert mean_cosine(updates[1:]) == pytest.approx(0.5**0.5)
    assert mean_cosine(updates) == pytest.approx(0)


def by_message(result):
    right = Counter()
    for outcome in sorted(result.outcomes, key=lambda outcome: outcome.index):
        right[outcome.group] += int(outcome.sums[0])
    return "".join(map(str, right.values()))


@pytest.fixture
def tiny(whole, monkeypatch):
    """Scored on its training set, on which even a tiny model's rounds differ."""
    rows = balanced(whole, 20, shared=True, seed=0).train
    corpus = Corpus(rows, rows, rows, whole.labels)
    monkeypatch.setattr(fedlib.Experiment, "load_corpus", lambda self: corpus)
    return corpus


def test_watching_changes_nothing_and_tests_the_mean(small, tiny, saved_weights):
    experiment = small("watched", lr=0.02, local_epochs=3, rounds=3)
    result = fedlib.run(experiment)
    assert result.best_round > 1
    best = result.best_round
    found = observe(experiment, tiny, {"one": [best], "mean": [1, best]})
    scores = [round(entry.validation.average, 2) for entry in result.history]
    assert found["validation"][1:] == scores
    assert found["test"]["best"] == found["test"]["one"] == by_message(result)

    first = small("first", lr=0.02, local_epochs=3, rounds=1)
    fedlib.run(first)
    early, late = saved_weights(first), saved_weights(experiment)
    mean = {name: (early[name] + late[name]) / 2 for name in early}
    save_file(mean, first.out / "model/model.safetensors")
    averaged = fedlib.run(small(model=first.out / "model", rounds=0))
    assert found["test"]["mean"] == by_message(averaged) != by_message(result)


def test_the_first_cosines_are_those_of_lone_clients(
    small, tiny, saved_weights, monkeypatch
):
    # Every score beats the last, so that each client saves round 1 and not its start.
    scores = itertools.count()
    monkeypatch.setattr(TASKS["classification"], "score", lambda *_: next(scores))
    start, alone = small("start", rounds=0), small("alone", setting="local", rounds=1)
    fedlib.run(start), fedlib.run(alone)
    before = saved_weights(start)
    models = list(map(load_file, alone.out.glob("model/*/model.safetensors")))
    for part, found in observe(small(rounds=1), tiny, {})["cosine"].items():
        names = [n for n in before if ("word_embeddings" in n) == (part == "tokens")]
        a, b, c = (
            torch.cat([(model[n] - before[n]).flatten() for n in names])
            for model in models
        )
        pairs = [torch.cosine_similarity(*two, 0) for two in [(a, b), (a, c), (b, c)]]
        assert found == [pytest.approx(np.mean(pairs), abs=1e-4)]


def test_an_interrupted_record_resumes(tmp_path, monkeypatch):
    made, path = [], tmp_path / "record.json"

    def pretend(experiment, corpus, checkpoints):
        made.append(experiment)
        if len(made) == 3:
            raise KeyboardInterrupt
        return {"validation": [0, experiment.lr]}

    monkeypatch.setattr(command, "observe", pretend)
    monkeypatch.setattr(command.paper, "commit", lambda: "abc")
    monkeypatch.setattr(plan, "SCHEDULE", plan.SCHEDULE[:2])
    with pytest.raises(KeyboardInterrupt):
        command.record(path)
    command.record(path)
    text = path.read_text()
    assert len(made) == len(json.loads(text)["runs"]) + 1 == 8
    monkeypatch.setattr(plan, "SIZE", 16)
    with pytest.raises(fedlib.InputError, match="another size"):
        command.record(path)
    assert path.read_text() == text
