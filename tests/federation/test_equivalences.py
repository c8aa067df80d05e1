"""Whole runs against plain PyTorch, plain transformers and stock Flower."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from flwr.serverapp.strategy import FedAvg
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import fedlib
from fedlib.seeds import derive_seed

pytestmark = pytest.mark.usefixtures("last_round_wins")


def plain_model(folder):
    model = AutoModelForSequenceClassification.from_pretrained(folder / "model")
    return model, AutoTokenizer.from_pretrained(folder / "model")


def starting_point(experiment):
    """The untrained model of an experiment, as plain transformers loads it."""
    start = experiment.replace(rounds=0, out=f"{experiment.out}-start")
    fedlib.run(start)
    return plain_model(start.out)


def plain_step(model, tokenizer, optimizer, examples):
    batch = tokenizer([e.text for e in examples], padding=True, return_tensors="pt")
    labels = torch.tensor([model.config.label2id[e.label] for e in examples])
    loss = model(**batch, labels=labels).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item() * len(examples)


def assert_same(saved, model, atol):
    for name, expected in model.state_dict().items():
        # Softmax ignores a key's bias, so AdamW moves it by rounding noise alone.
        if not name.endswith(("key.bias", "k_lin.bias")):
            torch.testing.assert_close(saved[name], expected, rtol=0, atol=atol)


@pytest.mark.parametrize(
    ("architecture", "pad_token_id", "optimizer_state"),
    [
        ("bert", 1, "restart"),
        ("bert", 1, "keep"),
        ("bert", 0, "restart"),  # As in MiniLM, whose "padding" row is really <s>.
        ("roberta", 1, "restart"),
        ("xlm-roberta", 1, "restart"),
        ("distilbert", 1, "restart"),
        ("electra", 1, "restart"),  # Takes neither shortcut.
    ],
)
def test_one_client_equals_a_plain_pytorch_loop(
    small, tiny_model, saved_weights, architecture, pad_token_id, optimizer_state
):
    experiment = small(
        "run",
        model=tiny_model(architecture, pad_token_id=pad_token_id),
        setting="centralized",
        optimizer_state=optimizer_state,
        lr=3e-3,
        rounds=3,
        micro_batch_size=3,
    )
    result, rows = fedlib.run(experiment), experiment.load_corpus().train
    model, tokenizer = starting_point(experiment)
    losses = []
    for number in range(1, 4):
        if number == 1 or optimizer_state == "restart":
            optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0)
        rng = np.random.default_rng(derive_seed(0, "train", number, "all"))
        shuffled = [rows[index] for index in rng.permutation(len(rows))]
        batches = [shuffled[at : at + 5] for at in range(0, len(rows), 5)]
        losses.append(sum(plain_step(model, tokenizer, optimizer, b) for b in batches))
        if number == result.best_round:
            # A tenth of one step. Adam magnifies the rounding of a gradient near zero.
            assert_same(saved_weights(experiment), model, atol=3e-4)
    reported = [entry.train_loss * len(rows) for entry in result.history]
    assert reported == pytest.approx(losses, rel=1e-5)


@pytest.mark.parametrize("setting", ["iid", "non-iid"])
def test_one_full_batch_sgd_step_each_equals_one_centralized_step(
    small, saved_weights, setting
):
    # Unequal clients, so that the weights of the average matter.
    experiment = small(
        "run",
        setting=setting,
        clients=5,
        optimizer="sgd",
        lr=0.5,
        batch_size=1000,
        rounds=1,
    )
    result = fedlib.run(experiment)
    assert len(set(result.data["clients"].values())) > 1
    model, tokenizer = starting_point(experiment)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    plain_step(model, tokenizer, optimizer, experiment.load_corpus().train)
    assert_same(saved_weights(experiment), model, atol=1e-6)


def test_the_average_equals_stock_flowers_fedavg(
    small, tiny_model, saved_weights, stock_weights
):
    """Stock FedAvg drives the same ClientApp, with every embedding row trained."""
    recipe = {"lr": 0.1, "batch_size": 4, "optimizer": "sgd", "rounds": 3}
    experiment = small("run", model=tiny_model(dropout=0.1), clients=4, **recipe)
    fedlib.run(experiment)
    expected = stock_weights(experiment, FedAvg())
    torch.testing.assert_close(saved_weights(experiment), expected, rtol=0, atol=1e-5)
    assert not torch.allclose(expected["classifier.bias"], torch.zeros(1), atol=1e-2)


def gradient_of(model, tokenizer, examples):
    batch = tokenizer([e.text for e in examples], padding=True, return_tensors="pt")
    labels = torch.tensor([model.config.label2id[e.label] for e in examples])
    loss = model(**batch, labels=labels).loss
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("strategy", ["scaffold", "fedprox"])
def test_a_client_rule_equals_its_formula_in_plain_pytorch(
    small, saved_weights, strategy
):
    steps = {"optimizer": "sgd", "lr": 0.3, "batch_size": 1000, "local_epochs": 3}
    mu = 0.5 if strategy == "fedprox" else None
    experiment = small("run", strategy=strategy, proximal_mu=mu, clients=4, **steps)
    fedlib.run(experiment)
    model, tokenizer = starting_point(experiment)
    corpus, weights = experiment.load_corpus(), list(model.parameters())
    for _ in range(experiment.rounds):
        start = [w.detach().clone() for w in weights]
        pooled, mean = gradient_of(model, tokenizer, corpus.train), [0] * len(start)
        for part in experiment.deal(corpus).values():
            first = gradient_of(model, tokenizer, part.train)
            for _ in range(3):
                now = gradient_of(model, tokenizer, part.train)
                for k, w in enumerate(weights):
                    extra = mu * (w.data - start[k]) if mu else pooled[k] - first[k]
                    w.data -= 0.3 * (now[k] + extra)
            for k, w in enumerate(weights):
                mean[k] = mean[k] + w.data * len(part.train) / len(corpus.train)
                w.data = start[k].clone()
        for w, average in zip(weights, mean, strict=True):
            w.data = average
    assert_same(saved_weights(experiment), model, atol=1e-5)


def test_reported_numbers_are_those_of_the_saved_model(small):
    experiment = small("run", setting="iid", train_size=100, eval_size=40, lr=0.01)
    result, corpus = fedlib.run(experiment), experiment.load_corpus()
    model, tokenizer = plain_model(experiment.out)
    best = result.history[result.best_round - 1]
    for scores, rows in [
        (result.test, corpus.test),
        (best.validation, corpus.validation),
    ]:
        hits = defaultdict(list)
        for row in rows:
            guess = model(**tokenizer(row.text, return_tensors="pt")).logits.argmax()
            hits[row.language].append(model.config.id2label[int(guess)] == row.label)
        expected = {code: 100 * np.mean(found) for code, found in hits.items()}
        assert scores.languages == pytest.approx(expected)
        assert list(scores.languages) == ["en", "fr", "ru"]
        assert scores.average == pytest.approx(np.mean(list(expected.values())))
    tokens = tokenizer([row.text for row in corpus.train])["input_ids"]
    assert best.train_tokens == sum(map(len, tokens))
    table = model.get_input_embeddings().weight
    unused = len(table) - len({token for row in tokens for token in row})
    each = 4 * (model.num_parameters() - unused * table.shape[1])
    # Names and array headers come on top of the numbers.
    assert 0 < best.upload_bytes / 3 - each < 200 * len(model.state_dict())
