from pathlib import Path

import pandas as pd
import pytest
from pydantic import ValidationError

from fedbook.runs import recorded
from fedlib import Experiment, InputError


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"round": 3}, "Unknown parameter 'round'. Did you mean 'rounds'"),
        ({"learning_rate": 0.1}, "Did you mean 'lr'"),
        ({"batchsize": 8}, "Did you mean 'batch_size'"),
        ({"zzz": None}, "Choose from: task, profile"),
        ({"setting": "noniid"}, "Did you mean 'non-iid'"),
        ({"task": "classify"}, "Invalid task='classify'.* Did you mean"),
        ({"profile": "quik"}, "Did you mean 'quick'"),
        ({"rounds": "many"}, "Invalid rounds='many'.*integer"),
        ({"rounds": 2.5}, "Invalid rounds=2.5"),
        ({"rounds": -1}, "Invalid rounds=-1"),
        ({"rounds": True}, "Invalid rounds=True"),
        ({"lr": 0}, "greater than 0"),
        ({"lr": "nan"}, "Invalid lr"),
        ({"lr": float("inf")}, "finite"),
        ({"languages": ["en", False]}, "quotes round words such as no"),
        ({"languages": ""}, "Invalid languages"),
        ({"languages": 3}, "Invalid languages"),
        ({"out": ""}, "it is empty"),
        ({"strategy": "fedadm"}, r"Did you mean 'fedadam'\?$"),
        ({"server_lr": 0.1}, "applies only to fedavgm, fedadam, fedyogi"),
        ({"beams": 4}, "applies only to translation"),
        ({"dp_clip": 2}, "needs dp_noise"),
        ({"dp_noise": 1, "strategy": "fedmedian"}, "not fedmedian"),
        ({"dp_noise": 1, "optimizer_state": "keep"}, "without noise"),
        ({"dp_noise": 1, "setting": "local"}, "no server, so dp_noise"),
        ({"labels": "spam"}, "Invalid labels"),
        ({"clients": 10**9}, "less than or equal to 100000"),
    ],
)
def test_bad_parameters_name_their_cause(parameters, message):
    with pytest.raises(InputError, match=message):
        Experiment(**parameters)


@pytest.mark.parametrize(
    "given", ["en,no", "EN, no", "['en', 'no']", ["en", "no", "en"]]
)
def test_languages_are_read_as_papermill_and_shells_pass_them(given):
    assert Experiment(languages=given).languages == ("en", "no")


def test_yamls_strings_and_numbers_are_converted():
    experiment = Experiment(lr="1e-4", rounds="3", out=2026, model=Path("a/b"))
    assert (experiment.lr, experiment.rounds) == (1e-4, 3)
    assert (experiment.out, experiment.model) == (Path("2026"), "a/b")


def test_a_named_model_is_used_whole():
    default = Experiment()
    assert default.layers is not None
    assert Experiment(model=default.model).layers is None
    assert default.replace(model="other").layers is None
    assert default.replace(seed=1).layers == default.layers
    assert Experiment(model="other", layers=3).layers == 3


@pytest.mark.parametrize("task", ["masked-lm", "translation"])
def test_the_quick_sizes_and_rate_are_only_for_the_default_corpus_and_model(task):
    own = Experiment(task=task, data="mine.csv")
    assert (own.languages, own.train_size, own.eval_size) == (None, None, None)
    assert own.lr == Experiment(task=task, model="other").lr == 5e-5


def test_the_quick_rates_are_within_a_point_of_the_best_in_the_recorded_search():
    search = recorded("classification-rates")
    default = Experiment()
    assert search["data_digest"] == default.load_corpus().digest()
    for name, value in search["config"].items():
        assert default.model_dump(mode="json")[name] == value
    runs = pd.DataFrame(search["runs"]).set_index("lr")
    rows = runs.groupby(["init", "setting"])["validation"]
    assert len(rows) == 6
    for (init, setting), scores in rows:
        assert scores[default.replace(init=init, setting=setting).lr] > scores.max() - 1
    assert default.replace(model="a/whole-model").lr == 5e-5
    assert Experiment(layers="01").lr == default.lr
    assert Experiment(lr=0.5).replace(setting="centralized").lr == 0.5


def test_an_experiment_is_frozen_and_survives_json():
    experiment = Experiment(setting="iid", languages="en,fr", rounds=0)
    assert experiment.rounds == 0
    assert Experiment(**experiment.model_dump(mode="json")) == experiment
    with pytest.raises(ValidationError, match="frozen"):
        experiment.rounds = 1
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        experiment.replace(sed=1)
