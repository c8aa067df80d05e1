"""Seeds, folders and resuming."""

import gc
import json

import pytest
import torch
from filelock import FileLock

import fedlib
from fedlib import InputError, Result, RunError
from fedlib.experiment import checkpoint
from fedlib.tasks import Task


def model_bytes(experiment):
    return (experiment.out / "model/model.safetensors").read_bytes()


def last_weights(experiment):
    state = checkpoint.restore(experiment.out / "checkpoints", {})
    return {name: values.tobytes() for name, values in state.weights.items()}


def untimed(result):
    return result.model_dump(exclude={"history": {"__all__": {"train_seconds"}}})


@pytest.fixture
def noisy(small, tiny_model):
    return lambda name, **changes: small(name, model=tiny_model(dropout=0.1), **changes)


def test_one_seed_gives_one_model_in_python_and_from_the_command(noisy, command, flags):
    first = noisy("first", setting="iid", init="random")
    result = fedlib.run(first)
    again = first.replace(out=first.out.with_name("again"))
    done = command("train", *flags(again), TQDM_DISABLE=None)
    assert done.returncode == 0, done.stderr
    assert f"{result.test.average:.1f}" in done.stdout
    assert "round 2/2" in done.stderr
    assert model_bytes(first) == model_bytes(again)
    assert last_weights(first) == last_weights(again)
    assert untimed(Result.load(again.out)) == untimed(result)


@pytest.mark.parametrize("init", ["pretrained", "random"])
def test_the_seed_alone_decides_the_model(noisy, init):
    models = []
    for number, seed in enumerate([0, 0, 1]):
        experiment = noisy(f"run-{number}", setting="iid", init=init, seed=seed)
        before = torch.manual_seed(number).get_state()
        fedlib.run(experiment)
        assert torch.equal(torch.get_rng_state(), before)
        models.append(model_bytes(experiment))
    assert models[0] == models[1] != models[2]


def test_the_result_file_keeps_its_contract(small):
    experiment = small("run", max_length=8)
    result = fedlib.run(experiment)
    stored = json.loads((experiment.out / "result.json").read_text())
    assert stored["format"] == 1
    assert fedlib.Experiment(**stored["config"], out=experiment.out) == experiment
    assert stored["environment"]["torch"] == torch.__version__
    assert [entry["round"] for entry in stored["history"]] == [1, 2]
    for entry in stored["history"]:
        assert entry["clients"] == ["en", "fr", "ru"]
        assert min(entry[k] for k in ("train_tokens", "train_seconds", "upload_bytes"))
    assert stored["test"]["metric"] == "accuracy"
    assert list(stored["test"]["languages"]) == ["en", "fr", "ru"]
    assert stored["data"]["truncated"] > 0
    assert Result.load(experiment.out) == result == fedlib.run(experiment)
    kept = [path.name for path in (experiment.out / "checkpoints").iterdir()]
    assert kept == ["round-000002.safetensors"]


def test_the_best_round_is_tested_and_patience_stops_the_run(small):
    result = fedlib.run(small(rounds=40, patience=2, lr=0.01))
    scores = [result.initial_validation.average]
    scores += [entry.validation.average for entry in result.history]
    assert result.best_round == scores.index(max(scores)) == len(scores) - 3
    shorter = fedlib.run(small(rounds=result.best_round, lr=0.01))
    assert shorter.outcomes == result.outcomes


def interrupt(monkeypatch, experiment, after, error=KeyboardInterrupt):
    save = checkpoint.save

    def save_until(folder, state, nodes):
        if len(state.history) > after:
            raise error
        save(folder, state, nodes)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "save", save_until)
        fedlib.run(experiment)


def flip_a_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])


@pytest.mark.parametrize("damage", [None, flip_a_bit, lambda p: p.write_bytes(b"x")])
def test_an_interrupted_run_resumes_to_the_same_bits(noisy, monkeypatch, damage):
    whole, broken = (
        noisy(name, rounds=5, lr=0.01, optimizer_state="keep") for name in "ab"
    )
    expected = fedlib.run(whole)
    with pytest.raises(KeyboardInterrupt):
        interrupt(monkeypatch, broken, after=3)
    kept = sorted((broken.out / "checkpoints").iterdir())
    assert [path.stem for path in kept] == ["round-000002", "round-000003"]
    first_round = checkpoint.restore(kept[0].parent, {}).history[0]
    if damage:
        damage(kept[-1])
        with pytest.warns(UserWarning, match="damaged checkpoint .*round-000003"):
            resumed = fedlib.run(broken)
    else:
        resumed = fedlib.run(broken)
    assert resumed.history[0].train_seconds == first_round["train_seconds"]
    assert untimed(resumed) == untimed(expected)
    assert model_bytes(broken) == model_bytes(whole)
    assert last_weights(broken) == last_weights(whole)


def test_a_full_disk_is_a_failed_run_that_keeps_its_rounds(small, monkeypatch):
    experiment = small("run")
    with pytest.raises(RunError, match="No space left"):
        interrupt(monkeypatch, experiment, 1, OSError(28, "No space left on device"))
    assert len(checkpoint.restore(experiment.out / "checkpoints", {}).history) == 1


def test_other_settings_are_refused_and_nothing_changes(small):
    experiment = small("run")
    fedlib.run(experiment)
    before = {p: p.read_bytes() for p in experiment.out.rglob("*.*")}
    with pytest.raises(InputError, match="seed is 0 there and 1 here"):
        fedlib.run(experiment.replace(seed=1))
    assert before == {p: p.read_bytes() for p in experiment.out.rglob("*.*")}


def test_a_readers_own_files_are_never_overwritten(small):
    experiment = small("run")
    (experiment.out / "model").mkdir(parents=True)
    (experiment.out / "model/mine").touch()
    with pytest.raises(InputError, match="already holds 'model'"):
        fedlib.run(experiment)
    (experiment.out / "model/mine").unlink()
    (experiment.out / "experiment.json").write_text('{"format": 1}')
    with pytest.raises(InputError, match="not written by fedlib"):
        fedlib.run(experiment)
    assert (experiment.out / "experiment.json").read_text() == '{"format": 1}'
    with pytest.raises(InputError, match="as a folder"):
        fedlib.run(experiment.replace(out=experiment.out / "experiment.json"))


def test_a_run_that_failed_at_once_leaves_its_folder_free(small):
    with pytest.raises(RunError, match="diverged"):
        fedlib.run(small("run", optimizer="sgd", lr=1e30))
    assert len(fedlib.run(small("run")).history) == 2


def test_two_runs_cannot_share_a_folder(small):
    experiment = small("run")
    with (
        FileLock(experiment.out / ".fedlib.lock"),
        pytest.raises(InputError, match="Another"),
    ):
        fedlib.run(experiment)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "newer fedlib"),
        ('{"format": 1}', "no fedlib result: config: field required"),
        ("[]", "not written by fedlib"),
        ("{", "Cannot read"),
    ],
)
def test_an_unreadable_result_says_why(tmp_path, text, message):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Result.load(tmp_path)


def test_a_finished_run_holds_on_to_no_model(small):
    def tasks():
        gc.collect()
        return {thing for thing in gc.get_objects() if Task in type(thing).__mro__}

    before = tasks()  # Other tests leave some, such as a real node's cached one.
    fedlib.run(small())
    assert tasks() <= before
