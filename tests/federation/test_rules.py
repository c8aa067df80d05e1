"""Strategies by name, the reader's own, and drawing clients."""

from collections import Counter

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord
from flwr.serverapp import strategy as flower

import fedlib
from fedlib import InputError, RunError
from fedlib.experiment import checkpoint

pytestmark = pytest.mark.usefixtures("last_round_wins")

STOCK = {
    "fedprox": lambda: flower.FedProx(proximal_mu=2.0),
    "fedavgm": lambda: flower.FedAvgM(server_momentum=0.9),
    "fedadam": lambda: flower.FedAdam(eta=0.01),
    "fedyogi": lambda: flower.FedYogi(eta=0.01),
    "fedmedian": flower.FedMedian,
}


class Cooling(flower.FedAvg):
    """A reader's strategy, with state of its own."""

    def __init__(self):
        super().__init__(fraction_train=0.7)
        self.rng, self.seen = np.random.default_rng(5), []

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        self.seen.append(arrays["classifier.bias"].numpy())
        for name in arrays:
            factor = 1 - self.rng.random() / 100 / len(self.seen)
            arrays[name] = Array(arrays[name].numpy() * factor)
        return arrays, metrics


@pytest.fixture
def trained(saved_weights):
    return lambda experiment: fedlib.run(experiment) and saved_weights(experiment)


@pytest.mark.parametrize("name", STOCK)
def test_a_named_strategy_equals_stock_flowers(small, trained, stock_weights, name):
    settings = {"optimizer": "sgd", "lr": 0.1, "rounds": 3, "clients": 4}
    plain, mu = small("plain", **settings), 2 if name == "fedprox" else None
    ours = trained(small("named", **settings, strategy=name, proximal_mu=mu))
    theirs = stock_weights(plain, STOCK[name]())
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5)
    averaged = trained(plain)["classifier.weight"]
    assert (ours["classifier.weight"] - averaged).abs().max() > 1e-3


def test_weight_decay_on_shared_rows_equals_stock_flowers(
    small, trained, stock_weights
):
    settings = {"optimizer": "sgd", "lr": 0.1, "rounds": 3, "clients": 4}
    experiment = small("run", **settings, weight_decay=0.1)
    ours, theirs = trained(experiment), stock_weights(experiment, flower.FedAvg())
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5)


def test_the_median_withstands_a_client_that_ruins_the_mean(small, served):
    def spoil(name, ask, reply):
        if name == "ru" and ask.metadata.message_type == "train":
            arrays = reply.content["arrays"]
            for key in arrays:
                arrays[key] = Array(arrays[key].numpy() * 100)
        return reply

    mean, median = (
        served(small(strategy=name), spoil).history[-1].train_loss
        for name in ("fedavg", "fedmedian")
    )
    assert median < 4 < 10 < mean


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"strategy": "fedavgm", "clients_per_round": 2},
        {"strategy": "fedadam", "upload_bits": 4, "rounds": 9, "patience": 3},
        {"strategy": "fedyogi", "dp_noise": 0.01, "dp_repeatable": True},
        {"strategy": f"{__file__}:Cooling"},
        {"strategy": "scaffold", "optimizer": "sgd", "clients_per_round": 2},
        {"lora_rank": 2, "optimizer_state": "keep"},
    ],
    ids=lambda changes: str(next(iter(changes.values())))[-8:],
)
def test_any_strategy_resumes_to_the_same_state(small, monkeypatch, changes):
    whole, broken = (small(n, **{"rounds": 4, "lr": 0.01} | changes) for n in "ab")
    save, last = checkpoint.save, {}

    def save_and_stop(folder, state, nodes):
        save(folder, state, nodes)
        last[folder.parent] = {name: a.tobytes() for name, a in state.weights.items()}
        if folder.parent == broken.out and len(state.history) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "save", save_and_stop)
    expected = fedlib.run(whole)
    with pytest.raises(KeyboardInterrupt):
        fedlib.run(broken)
    resumed = fedlib.run(broken)
    assert last[whole.out] == last[broken.out]
    assert resumed.best_round == expected.best_round
    assert [r.clients for r in resumed.history] == [r.clients for r in expected.history]


def test_a_readers_strategy_object_chooses_clients_and_is_recorded(small):
    strategy = Cooling()
    result = fedlib.run(small(), strategy)
    assert len(strategy.seen) == 2 and result.config["strategy"].endswith(":Cooling")
    assert [len(entry.clients) for entry in result.history] == [2, 2]


def test_a_strategy_that_cannot_work_says_why(small):
    class Lazy(flower.FedAvg):
        def aggregate_train(self, server_round, replies):
            return ArrayRecord(), None

    with pytest.raises(RunError, match="no whole model"):
        fedlib.run(small(), Lazy())
    with pytest.raises(InputError, match="waits for more clients than the 3"):
        fedlib.run(small(), flower.FedAvg(min_available_nodes=4))
    with pytest.raises(InputError, match="not str"):
        fedlib.run(small(), "fedadam")
    with pytest.raises(InputError, match="Cannot load 'absent:Mine'"):
        fedlib.run(small(strategy="absent:Mine"))


def test_clients_are_drawn_evenly_from_the_seed(small):
    experiment = small(
        clients=6, clients_per_round=2, rounds=30, train_size=2, eval_size=1
    )
    drawn = [entry.clients for entry in fedlib.run(experiment).history]
    assert all(len(set(names)) == 2 for names in drawn)
    counts = Counter(name for names in drawn for name in names)
    assert len(counts) == 6 and max(counts.values()) < 20
    other = fedlib.run(experiment.replace(seed=1, rounds=5))
    assert [entry.clients for entry in other.history] != drawn[:5]


def test_a_strategy_object_carries_nothing_into_another_run(small):
    momentum, stateless = (
        flower.FedAvgM(server_momentum=0.9),
        flower.FedAvgM(server_learning_rate=2),
    )
    fedlib.run(small(), momentum)
    with pytest.raises(InputError, match="Make a new one"):
        fedlib.run(small(), momentum)
    first, second = (fedlib.run(small(), stateless).history[-1] for _ in "ab")
    assert first.train_loss == second.train_loss


def test_flowers_other_strategies_run_or_are_refused(small):
    def moved(strategy):
        losses = [r.train_loss for r in fedlib.run(small(lr=0.01), strategy).history]
        return losses[0] - losses[1]

    privacy = (flower.FedAvg(), 1e-9, 1e-6, 3)
    clipped = moved(flower.DifferentialPrivacyServerSideFixedClipping(*privacy))
    assert moved(flower.QFedAvg(client_learning_rate=0.01)) > clipped + 0.02
    with pytest.raises(InputError, match="leaves clipping to the clients"):
        moved(flower.DifferentialPrivacyClientSideFixedClipping(*privacy))
