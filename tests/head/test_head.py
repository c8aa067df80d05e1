"""The method head: when it is the default, what it fits, and what it saves."""

import json
import shutil
import stat
import warnings

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, f1_score

import fedlib
from fedbook.bridge.embedding import embed
from fedlib import Experiment, InputError
from fedlib.cli.train import train
from fedlib.data.summary import state_folder
from fedlib.federation.comparison import paired_interval
from fedlib.tasks import FrozenEncoder, TaskSpec

MINE = {"data": "mine.csv"}


@pytest.mark.parametrize(
    ("given", "method"),
    [
        (MINE, "head"),
        (MINE | {"setting": "iid", "clients": 3, "init": "pretrained"}, "head"),
        (MINE | {"rounds": None, "lr": None, "model": "m", "seed": 2}, "head"),
        ({"certify": True}, "head"),
        ({"epsilon": 4}, "head"),
        ({"certify": True, "profile": "study"}, "head"),
        ({"method": "head", "layers": 2}, "head"),
        ({}, "fine-tune"),
        ({"certify": True, "rounds": 2}, "fine-tune"),
        (MINE | {"task": "masked-lm"}, "fine-tune"),
        *(
            (MINE | {name: value}, "fine-tune")
            for name, value in {
                **{"rounds": 1, "lr": 0.1, "layers": 1, "batch_size": 4},
                **{"strategy": "fedavg", "dp_noise": 1, "lora_rank": 2},
                **{"embeddings": "train", "init": "random", "setting": "local"},
                "profile": "paper",
            }.items()
        ),
    ],
)
def test_the_method_follows_from_what_is_given(given, method):
    experiment = Experiment(**given)
    assert experiment.method == method
    assert Experiment(**experiment.settings()).settings() == experiment.settings()


def test_the_default_head_has_the_whole_model_until_rounds_are_asked_for():
    head = Experiment(**MINE)
    assert (head.layers, head.rounds, head.lr) == (None, 1, None)
    assert head.replace(rounds=3) == Experiment(**MINE, rounds=3)


@pytest.mark.parametrize(
    "ignored",
    [
        *({"rounds": 2}, {"lr": 0.1}, {"strategy": "fedadam"}, {"upload_bits": 4}),
        *({"setting": "local"}, {"task": "translation"}, {"init": "random"}),
    ],
)
def test_what_the_head_would_ignore_is_refused(ignored):
    with pytest.raises(InputError, match="The method head"):
        Experiment(method="head", **ignored)


@pytest.mark.parametrize(
    "partition", [{}, {"setting": "iid", "clients": 7, "label_skew": 0.1}]
)
def test_the_head_is_ridge_regression_on_the_pooled_rows(own, partition):
    experiment = own("run", **partition)
    result, corpus = fedlib.run(experiment), experiment.load_corpus()
    [entry], labels = result.history, corpus.labels
    task = FrozenEncoder(TaskSpec(experiment.model, labels=labels))
    features = task.features(task.encode(corpus.train))
    classes = np.eye(3)[[labels.index(row.label) for row in corpus.train]]
    pooled = Ridge(entry.penalty, fit_intercept=False).fit(features, classes)
    saved = load_file(experiment.out / "model/model.safetensors")
    for name, values in task.weights_for(entry.sharpness * pooled.coef_.T).items():
        np.testing.assert_allclose(saved[name], values, atol=2e-3)
    errors = ((pooled.predict(features) - classes) ** 2).sum(1)
    assert entry.train_loss == pytest.approx(errors.mean(), abs=1e-4)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta"])
def test_the_features_are_the_mean_of_the_tokens(kind, tiny_model, tickets):
    texts, model = list(tickets(5).text), str(tiny_model(kind))
    found = FrozenEncoder(TaskSpec(model, labels=("a", "b"))).features_of(texts)[:, :-1]
    means = embed(texts, model)
    means -= means.mean(1, keepdims=True)
    cosines = (found * means).sum(1) / np.linalg.norm([found, means], axis=2).prod(0)
    assert cosines.min() > 0.995


@pytest.mark.parametrize("kind", ["bert", "distilbert", "electra", "mpnet", "gpt2"])
def test_plain_transformers_scores_as_reported(kind, own, tiny_model, plain_answers):
    experiment = own("run", model=tiny_model(kind, 0.1))
    result, test = fedlib.run(experiment), experiment.load_corpus().test
    answers = plain_answers(experiment, [row.text for row in test]).label
    right = answers == [row.label for row in test]
    assert result.test.average == pytest.approx(100 * right.mean())
    assert answers.nunique() == 3


def test_the_encoder_is_untouched_and_fine_tuning_starts_at_its_score(own):
    experiment = own("run")
    result, folder = fedlib.run(experiment), experiment.out / "model"
    saved = load_file(folder / "model.safetensors")
    for name, weight in load_file(f"{experiment.model}/model.safetensors").items():
        assert "pooler" in name or torch.equal(saved[f"bert.{name}"], weight)
    # No option says so, but a trained head is trained further and not discarded.
    further = fedlib.run(experiment.replace(model=folder, out=None))
    assert further.config["method"] == "fine-tune"
    assert further.initial_validation == result.history[0].validation
    with pytest.warns(UserWarning, match="takes the place"):
        again = fedlib.run(experiment.replace(model=folder, method="head", out=None))
    assert again.test == result.test


def test_one_more_site_is_all_that_is_embedded(own, tickets, monkeypatch):
    fedlib.run(own(table=tickets(seed=1)))
    counts, run_model = [], FrozenEncoder._embed
    monkeypatch.setattr(
        FrozenEncoder,
        "_embed",
        lambda task, rows: counts.append(len(rows)) or run_model(task, rows),
    )
    fedlib.run(own(table=tickets(clients=("north", "south", "far", "new"), seed=1)))
    assert sum(counts) == 90 + 1  # And the sample text that gives the scale.
    for file in (state_folder() / "fedlib/embeddings").iterdir():
        assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_changed_model_gets_no_stale_embedding(
    own, tiny_model, tmp_path, monkeypatch
):
    from safetensors.torch import save_file

    net = shutil.copytree(tiny_model(), tmp_path / "net")
    before = fedlib.run(own(model=net)).history[0].train_loss
    weights = load_file(net / "model.safetensors")
    weights["embeddings.word_embeddings.weight"] *= -1
    save_file(weights, net / "model.safetensors", {"format": "pt"})
    after = fedlib.run(own(model=net)).history[0].train_loss
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "empty"))
    assert (
        before
        != after
        == pytest.approx(fedlib.run(own(model=net)).history[0].train_loss)
    )


def test_a_finished_run_is_read_back_or_restored_and_spares_other_files(own):
    experiment = own("run")
    result = fedlib.run(experiment)
    assert fedlib.run(Experiment(**result.config, out=experiment.out)) == result
    shutil.rmtree(experiment.out / "clients")
    assert fedlib.run(experiment).comparison == result.comparison
    assert (experiment.out / "clients/far/ngrams.json").exists()
    other = own("other")
    (other.out / "clients").mkdir(parents=True)
    (other.out / "clients/list.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds 'clients'"):
        fedlib.run(other)


def test_the_comparison_matches_scikit_learn(own, tickets):
    table = tickets()
    table.loc[::4, "label"] = "login"  # So that no model is perfect.
    experiment = own(table=table)
    result = fedlib.run(experiment)
    for name, rows in experiment.deal(experiment.load_corpus()).items():
        ngrams = TfidfVectorizer(
            analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True
        )
        known = ngrams.fit_transform(row.text for row in rows.train).toarray()
        new = ngrams.transform(row.text for row in rows.test).toarray()
        classes = np.eye(3)[[rows.labels.index(row.label) for row in rows.train]]
        constant = result.history[0].penalty ** -0.5
        known, new = (
            np.pad(x, ((0, 0), (0, 1)), constant_values=constant) for x in (known, new)
        )
        scores = Ridge(1, fit_intercept=False).fit(known, classes).predict(new)
        pair = [row.label for row in rows.test], np.array(rows.labels)[scores.argmax(1)]
        entry = result.comparison[name]
        assert entry.models["n-grams alone"] == pytest.approx(
            {
                "accuracy": 100 * accuracy_score(*pair),
                "macro_f1": 100 * f1_score(*pair, average="macro"),
            }
        )
        right = sum(row.get(label, 0) for label, row in entry.confusion.items())
        chosen = entry.models[entry.chosen]["accuracy"]
        assert len(entry.models) == 6
        assert 100 * right / len(rows.test) == pytest.approx(chosen)


def test_it_says_where_ngrams_win_and_no_word_leaves(own, flags, replies):
    experiment = own("run")
    printed = CliRunner().invoke(train, flags(experiment)).stdout
    comparison = fedlib.Result.load(experiment.out).comparison
    assert "hardly knows" in comparison["far"].verdict
    assert "hardly knows" not in comparison["north"].verdict
    assert all(entry.verdict in printed for entry in comparison.values())
    for path in experiment.out.rglob("*.json"):
        assert ("zqbi" in path.read_text()) == (path.parent.name == "far")
    assert not any("zq" in repr(reply.content.config_records) for _, reply in replies)


def test_the_paired_interval_is_that_of_the_r_package_propcis():
    changes = np.repeat([-1, 1, 0], [40, 20, 100])
    found = paired_interval(changes, np.arange(160))
    assert (found["low"], found["high"]) == pytest.approx((-21.6017, -3.0896), abs=1e-3)


def test_the_paired_interval_covers_even_if_rows_are_copies():
    rng, groups = np.random.default_rng(0), np.arange(40).repeat(3)
    draws = rng.choice([-1, 0, 1], (2000, 40), p=[0.1, 0.7, 0.2]).repeat(3, axis=1)
    found = [paired_interval(changes, groups) for changes in draws]
    assert 0.92 < np.mean([each["low"] < 10 < each["high"] for each in found]) < 0.98


@pytest.mark.parametrize("setting", ["non-iid", "local"])
def test_a_fine_tuned_run_is_compared_with_ngrams(own, setting):
    result = fedlib.run(own(rounds=1, setting=setting))
    for name, entry in result.comparison.items():
        sums = [
            outcome.sums[0] for outcome in result.outcomes if outcome.client == name
        ]
        assert entry.models["fine-tuned"]["accuracy"] == pytest.approx(
            100 * np.mean(sums)
        )
    assert result.comparison["far"].verdict.startswith("The fine-tuned model loses")


def test_a_head_that_learns_nothing_says_so_last(own, tickets, flags):
    table = tickets(clients=["far"]).assign(text=lambda t: [f"zq{n}" for n in t.index])
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        printed = CliRunner().invoke(train, flags(own("run", table))).stdout
    assert "does not beat the majority class" in printed.splitlines()[-1]


def test_tiny_clients_are_scored_and_fit_nothing(own, tickets):
    experiment = own("run", tickets(3, [f"c{n}" for n in range(40)]))
    result = fedlib.run(experiment)
    stored = json.loads((experiment.out / "result.json").read_text())
    assert stored["comparison"].keys() == result.data["clients"].keys()
    assert {entry.chosen for entry in result.comparison.values()} == {"shared head"}
    assert not (experiment.out / "clients").exists()
