"""A reader's own rule, task and callback, and more rounds for a finished run."""

from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import fedlib
from fedlib import InputError
from fedlib.cli.train import train
from fedlib.federation import ClientRule

pytestmark = pytest.mark.usefixtures("last_round_wins")
EXAMPLES = Path(__file__).parents[1] / "examples"
RULE = f"{EXAMPLES / 'l1_proximal.py'}:L1Proximal"


def test_the_example_rule_adds_its_force_to_the_second_step(small, saved_weights):
    """The first step starts at the global model, where the force is zero."""

    def after(steps, name, **changes):
        recipe = {"optimizer": "sgd", "lr": 0.1, "batch_size": 99, "rounds": 1}
        experiment = small(name, setting="centralized", **recipe | changes)
        fedlib.run(experiment.replace(local_epochs=steps))
        return saved_weights(experiment)["classifier.weight"]

    first_move = after(1, "one") - after(1, "start", rounds=0)
    force = after(2, "own", strategy=RULE) - after(2, "plain")
    torch.testing.assert_close(force, -0.1 * 0.01 * first_move.sign())


def test_a_rule_may_be_an_object_and_share_any_tensors(small):
    means = []

    class Counting(ClientRule):
        def share(self, client):
            return {"rows": torch.tensor([float(len(client.rows))])}

        def update(self, client, mean):
            means.append(mean["rows"].item())
            return client.train()

    result = fedlib.run(small(clients=4, rounds=1), Counting())
    sizes = result.data["clients"].values()
    assert means == pytest.approx([sum(n * n for n in sizes) / sum(sizes)] * 4)


def test_a_node_runs_a_named_file_only_if_its_owner_lists_it(
    small, served, model_bytes
):
    here, there = (small(name, strategy=RULE) for name in ("here", "there"))
    with pytest.raises(fedlib.RunError, match=r"client en failed.*--code"):
        served(there)
    fedlib.run(here), served(there, code=RULE)
    assert model_bytes(here) == model_bytes(there)


def test_scaffold_gives_the_same_model_on_nodes(small, served, model_bytes):
    here, there = (small(n, strategy="scaffold", optimizer="sgd") for n in "ab")
    ours, theirs, plain = fedlib.run(here), served(there), fedlib.run(small())
    assert model_bytes(here) == model_bytes(there)
    uploads = [result.history[0].upload_bytes for result in (ours, theirs, plain)]
    assert uploads[0] == uploads[1] == pytest.approx(2 * uploads[2], rel=0.01)


def test_the_command_trains_the_example_task(small, tiny_model, flags, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

    tokenizer = AutoTokenizer.from_pretrained(tiny_model())
    shape = {"n_embd": 16, "n_layer": 1, "n_head": 2}
    config = GPT2Config(vocab_size=len(tokenizer), **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "gpt")
    tokenizer.save_pretrained(tmp_path / "gpt")
    task = f"{EXAMPLES / 'causal_lm.py'}:CausalLM"
    experiment = small("run", task=task, model=tmp_path / "gpt", lr=0.01)
    assert CliRunner().invoke(train, flags(experiment)).exit_code == 0
    result = fedlib.Result.load(experiment.out)
    assert result.history[-1].validation.average < result.initial_validation.average


def test_a_callback_gets_each_rounds_record(small):
    seen = []
    assert fedlib.run(small(), on_round=seen.append).history == seen


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"strategy": "fedadam", "optimizer_state": "keep"},
        {"setting": "local"},
        {"dp_noise": 0.1, "dp_repeatable": True},
    ],
)
@pytest.mark.parametrize("first", [0, 2])
def test_more_rounds_give_the_run_that_had_them_from_the_start(small, changes, first):
    whole, grown = (small(name, rounds=3, **changes) for name in ("whole", "grown"))
    expected, seen = fedlib.run(whole), []
    fedlib.run(grown.replace(rounds=first))
    result = fedlib.run(grown, on_round=seen.append)
    assert {entry.round for entry in seen} == set(range(first + 1, 4))
    assert result.privacy == expected.privacy and len(result.history) == 3
    models = list(whole.out.glob("model/**/*.safetensors"))
    for path in models:
        assert (
            path.read_bytes() == (grown.out / path.relative_to(whole.out)).read_bytes()
        )
    assert models
    with pytest.raises(InputError, match="rounds is 3 there and 2 here"):
        fedlib.run(grown.replace(rounds=2))


@pytest.mark.parametrize("name", ["l1_proximal.py", "causal_lm.py"])
def test_the_manual_shows_the_examples_that_are_tested(name):
    page = (EXAMPLES.parents[1] / "book/reference/extending.md").read_text()
    assert (EXAMPLES / name).read_text() in page
