"""Folders that the first release wrote, with a model of 26 letters, still open."""

import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file

import fedlib
from fedlib.cli.train import train
from fedlib.deploy import Loopback
from fedlib.paper import resampled_scores

pytestmark = pytest.mark.filterwarnings("ignore:.* kept no digest")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    return json.loads(Path("finished/result.json").read_text())


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return all(holds(a, b) for a, b in zip(new, old, strict=True))
    return new == old


def test_a_finished_run_is_read_back_whole(stored):
    result = fedlib.run(fedlib.Experiment(**stored["config"], out="finished"))
    assert holds(result.model_dump(mode="json"), stored)
    assert resampled_scores(result)[0] == pytest.approx(stored["test"]["average"])


def test_an_interrupted_run_goes_on_to_the_same_model(stored):
    result = fedlib.run(fedlib.Experiment(**stored["config"], out="interrupted"))
    losses = [entry["train_loss"] for entry in stored["history"]]
    assert result.history[0].train_loss == losses[0]
    assert [entry.train_loss for entry in result.history] == pytest.approx(losses, 1e-4)
    ours, theirs = (
        load_file(f"{name}/model/model.safetensors")
        for name in ("interrupted", "finished")
    )
    for name in theirs:
        if not name.endswith("key.bias"):  # AdamW moves it by rounding noise alone.
            torch.testing.assert_close(ours[name], theirs[name], rtol=0, atol=1e-4)


@pytest.fixture
def started(stored):
    """started(name): the command that began a stored run, and all its losses."""

    def find(name):
        run = json.loads(Path("expected.json").read_text())[name]
        return fedlib.Experiment(**run["parameters"], out=name), run.get("train_loss")

    return find


@pytest.mark.parametrize("name", ["own", "local", "nodes", "head", "lora", "ignored"])
def test_the_same_command_resumes_with_the_settings_it_began_with(
    started, served, name
):
    """Today's defaults would freeze the embeddings, keep the head or refuse `mix`."""
    experiment, losses = started(name)
    run = served if name == "nodes" else fedlib.run
    result = run(experiment)
    assert [entry.train_loss for entry in result.history] == pytest.approx(losses, 1e-4)
    assert run(experiment) == result
    assert len(run(experiment.replace(rounds=4)).history) == 4


def test_a_stored_federations_changed_data_is_noticed(started):
    experiment, _ = started("nodes")
    Loopback(experiment)
    Path("own.csv").write_text(Path("own.csv").read_text() + "abc,en,a,train\n")
    with pytest.raises(fedlib.InputError, match="the data has changed"):
        Loopback(experiment)


def test_a_stored_epsilon_stays_and_todays_is_printed(started, flags):
    experiment, _ = started("private")
    before = Path("private/result.json").read_text()
    printed = CliRunner().invoke(train, flags(experiment)).output
    assert (
        "epsilon = 20.2 at" in printed
        and Path("private/result.json").read_text() == before
    )
    assert fedlib.Result.load("private").privacy == json.loads(before)["privacy"]


def test_a_stored_run_without_its_model_is_refused(stored):
    shutil.rmtree("finished/model")
    with pytest.raises(fedlib.InputError, match="no checkpoint from which to restore"):
        fedlib.run(fedlib.Experiment(**stored["config"], out="finished"))


def test_a_stored_certificate_opens_by_the_same_command(stored):
    before = json.loads(Path("certified/result.json").read_text())
    command = "--data own.csv --model encoder --certify --out certified"
    printed = CliRunner().invoke(train, command.split()).output
    percent = math.ceil(1000 * before["certificate"]["bound"]) / 10
    assert f"error is at most {percent}%" in printed and "bits" in printed
    assert holds(fedlib.Result.load("certified").model_dump(mode="json"), before)
    again = fedlib.Experiment(**before["config"], out="certified")
    assert fedlib.run(again) == fedlib.Result.load("certified")
    Path("own.csv").write_text(Path("own.csv").read_text() + "abc,en,a,train\n")
    with pytest.raises(fedlib.InputError, match="the data has changed"):
        fedlib.run(again)


def test_an_unfinished_certified_run_is_explained(stored):
    Path("certified/result.json").unlink()
    shutil.copytree("interrupted/checkpoints", "certified/checkpoints")
    settings = {"data": "own.csv", "model": "encoder", "out": "certified"}
    with pytest.raises(fedlib.InputError, match="unfinished certified run"):
        fedlib.run(fedlib.Experiment(**settings, certify=True))


def test_an_old_run_with_no_options_goes_on_fine_tuning(stored):
    claim = json.loads(Path("own/experiment.json").read_text())
    claim["config"] |= {"rounds": 5, "lr": 5e-5, "batch_size": 16, "strategy": "fedavg"}
    Path("own/experiment.json").write_text(json.dumps(claim))
    result = fedlib.run(fedlib.Experiment(data="own.csv", model="encoder", out="own"))
    assert (result.config["method"], len(result.history)) == ("fine-tune", 5)


def test_a_stored_run_keeps_its_merged_varieties_and_the_readers_files(started):
    experiment, losses = started("local")
    table = Path("own.csv").read_text().replace(",en,a", ",en-GB,a")
    Path("own.csv").write_text(table.replace(",en,b", ",en-US,b"))
    (mine := Path("local/model/en/my-epoch3.bin")).write_text("mine")
    result = fedlib.run(experiment)
    assert [entry.train_loss for entry in result.history] == pytest.approx(losses, 1e-4)
    assert mine.read_text() == "mine"


def test_a_stored_local_run_resumes_between_two_clients(started):
    experiment, losses = started("local")
    shutil.rmtree("local/checkpoints/fr")
    history = fedlib.run(experiment).history
    assert [entry.train_loss for entry in history] == pytest.approx(losses, 1e-4)
