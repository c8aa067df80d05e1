"""Quantised updates and LoRA: small, unbiased, and counted as sent."""

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import FedAvg
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import fedlib
from fedlib.federation import ClientRule
from fedlib.federation.compression import BLOCK, dequantise, quantise
from fedlib.federation.messages import pack

pytestmark = pytest.mark.usefixtures("last_round_wins")


@pytest.mark.parametrize("bits", [1, 3, 8, 16])
@pytest.mark.parametrize("shape", [(), (5,), (3, 200)])
def test_a_quantised_update_is_unbiased_and_within_one_level(bits, shape):
    rng = np.random.default_rng(bits)
    start, end = (np.array(rng.standard_normal(shape), "f4") for _ in "ab")
    origin, weights = {"0": start}, {"0": end}
    sent = [quantise(weights, origin, bits, rng) for _ in range(200)]
    errors = np.array([dequantise(s, origin)["0"] - end for s in sent])
    level = np.ptp(end - start) / (2**bits - 1)
    assert np.abs(errors).max() <= level + 1e-6
    # Rounding to the nearest level would be off by up to a half.
    assert np.abs(errors.mean(axis=0)).max() <= 0.2 * level + 1e-6
    blocks = -(-start.size // BLOCK)
    assert 0 < pack(sent[0]).count_bytes() - blocks * (BLOCK * bits / 8 + 8) < 300


def test_weights_that_did_not_move_stay_where_they_are():
    origin = {"0": np.random.default_rng(0).random(700, "f4")}
    sent = quantise(origin, origin, 1, np.random.default_rng(0))
    assert (dequantise(sent, origin)["0"] == origin["0"]).all()


def test_upload_bytes_counts_the_quantised_replies(small, served):
    payload = []

    def weigh(name, ask, reply):
        if ask.metadata.message_type == "train":
            assert set(reply.content) == {"quantised", "metrics"}
            payload.extend(len(a.data) for a in reply.content["quantised"].values())
        return reply

    whole = fedlib.run(small())
    rough = served(small(upload_bits=8), weigh)
    counted = sum(entry.upload_bytes for entry in rough.history)
    assert sum(payload) < counted < 1.15 * sum(payload)
    assert rough.history[0].upload_bytes < 0.7 * whole.history[0].upload_bytes
    assert rough.history[1].train_loss == pytest.approx(
        whole.history[1].train_loss, 1e-4
    )
    with pytest.raises(fedlib.RunError, match="diverged"):
        fedlib.run(small(upload_bits=8, optimizer="sgd", lr=1e30))


@pytest.mark.parametrize(
    ("architecture", "factor"), [("bert", None), ("distilbert", "A"), ("electra", "B")]
)
def test_the_lora_model_is_the_mean_of_the_clients_merged_models(
    small, tiny_model, saved_weights, architecture, factor
):
    settings = {
        "model": tiny_model(architecture),
        "lora_rank": 2,
        "lora_factor": factor,
        "rounds": 1,
        "lr": 0.01,
    }
    together, alone = small("a", **settings), small("b", **settings, setting="local")
    start = small(
        "c", **settings | {"lora_rank": None, "lora_factor": None, "rounds": 0}
    )
    result = fedlib.run(together)
    fedlib.run(alone), fedlib.run(start)
    load = AutoModelForSequenceClassification.from_pretrained
    own = [load(alone.out / "model" / name).state_dict() for name in ("en", "fr", "ru")]
    before, after = saved_weights(start), saved_weights(together)
    assert before.keys() == after.keys()
    ranks = set()
    for name, weight in after.items():
        mean = torch.stack([weights[name] for weights in own]).mean(0)
        torch.testing.assert_close(weight, mean, rtol=0, atol=1e-6)
        if "classifier" not in name:
            move = torch.atleast_2d(weight - before[name])
            ranks.add(int(torch.linalg.matrix_rank(move, atol=1e-5)))
    assert ranks == {0, 2}
    assert result.history[0].upload_bytes < 3 * 8000
    model = load(together.out / "model")
    tokenizer = AutoTokenizer.from_pretrained(together.out / "model")
    rows = together.load_corpus().test
    logits = model(
        **tokenizer([r.text for r in rows], padding=True, return_tensors="pt")
    )
    for outcome in result.outcomes:
        guess = model.config.id2label[int(logits.logits[outcome.index].argmax())]
        assert outcome.sums[0] == (guess == rows[outcome.index].label)


class Shrinking(FedAvg):
    """It sends another model than the server's, with every row of the table moved."""

    def configure_train(self, number, arrays, config, grid):
        halved = {k: w / 2 for k, w in arrays.to_torch_state_dict().items()}
        return super().configure_train(number, ArrayRecord(halved), config, grid)


@pytest.mark.parametrize("own", [Shrinking, ClientRule])
def test_a_readers_strategy_uploads_as_little_as_fedavg_and_loses_nothing(
    small, model_bytes, monkeypatch, own
):
    fedavg = fedlib.run(small()).history[0].upload_bytes
    sparse = fedlib.run(small("sparse"), own()).history[0].upload_bytes
    monkeypatch.setattr("fedlib.federation.client.changed_rows", lambda w, _: (w, {}))
    whole = fedlib.run(small("whole"), own()).history[0].upload_bytes
    assert sparse < fedavg < whole / 3
    assert model_bytes(small("sparse")) == model_bytes(small("whole"))
