"""The algorithm alone, on arrays, and the server on toy clients."""

import weakref

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity

from fedlib.federation import (
    InProcessGrid,
    Nodes,
    Update,
    federated_averaging,
    weighted_average,
)
from fedlib.federation.messages import lend_tensors, pack, pack_tensors, unpack

NAMES = ["fr", "de", "ru", "en"]


def grid_of(answer):
    """Nodes that reply with answer(index): their weights and their size."""
    app = ClientApp()

    @app.train()
    def train(message, context):
        weights, size = answer(context.node_config["index"])
        metrics = MetricRecord({"num-examples": size})
        content = {"arrays": ArrayRecord([weights]), "metrics": metrics}
        message.content.clear()  # A careless client must not harm the next.
        return Message(RecordDict(content), reply_to=message)

    return InProcessGrid(app, [{"index": index} for index in range(len(NAMES))])


def one_round(grid, start, seen=lambda reply: None):
    nodes = Nodes(grid, dict(zip(NAMES, grid.get_node_ids(), strict=True)))

    def read(name, reply):
        seen(reply)
        return Update(unpack(reply["arrays"]), reply["metrics"]["num-examples"])

    def train(drawn, weights, number):
        asked = nodes.address("train", RecordDict({"arrays": pack(weights)}), drawn)
        yield from nodes.collect("Now", asked, read)
        assert "arrays" in asked[0].content

    [mean] = federated_averaging({"0": start}, NAMES, train, [1])
    return mean["0"]


@pytest.mark.parametrize("seed", range(10))
def test_the_average_is_flowers_and_numpys(seed):
    rng, start = np.random.default_rng(seed), np.zeros((3, 4), "f4")
    weights, sizes = rng.standard_normal((4, 3, 4), "f4"), rng.integers(1, 99, 4)
    with grid_of(lambda k: (weights[k], int(sizes[k]))) as grid:
        ours = one_round(grid, start)
        stock = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord([start]), 1).arrays
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, stock["0"].numpy(), atol=1e-6)
    np.testing.assert_allclose(ours, np.average(weights, 0, sizes), atol=1e-6)


def test_it_settles_where_the_closed_form_says():
    """Curvatures 1 and 3, minima 0 and 1, two steps of 1/4: at 3/4 - 3/44."""

    def train(drawn, weights, number):
        for curvature, minimum in ((1, 0), (3, 1)):
            w = minimum + (1 - curvature / 4) ** 2 * (weights["w"] - minimum)
            yield Update({"w": w}, 1)

    *_, last = federated_averaging({"w": np.ones(1)}, ["a", "b"], train, range(60))
    assert last["w"] == pytest.approx(3 / 4 - 3 / 44)


def test_replies_are_released_as_they_are_added():
    seen, alive = [], []

    def watch(reply):
        seen.append(weakref.ref(reply["arrays"]))
        alive.append(sum(ref() is not None for ref in seen))

    with grid_of(lambda k: (np.ones((3, 4)), 1)) as grid:
        one_round(grid, np.zeros((3, 4)), watch)
    assert alive == [1, 1, 1, 1]


def test_a_thousand_small_moves_survive_float32():
    rng = np.random.default_rng(0)
    models = (1 + 1e-5 * (1 + rng.standard_normal((1000, 50)))).astype("f4")
    updates = (Update({"w": model}, 7) for model in models)
    mean = weighted_average(updates, {"w": np.ones(50, "f4")})
    np.testing.assert_allclose(mean["w"], models.mean(0, float), rtol=1.2e-7)


def test_packing_holds_a_model_once_and_never_sends_the_wrong_view():
    square = np.arange(9.0).reshape(3, 3)
    weights = {"w": square.copy()}
    first, second = pack(weights), pack(weights)
    assert first["w"].data is second["w"].data
    for view in (np.transpose, np.flipud, np.ravel, lambda w: w[1:]):
        sent = pack({"w": view(weights["w"])})["w"].numpy()
        np.testing.assert_array_equal(sent, view(square), strict=True)


@pytest.mark.parametrize("shape", [(), (3, 5)])
def test_a_lent_tensor_is_no_copy_and_counts_as_flowers_array_does(shape):
    tensor = torch.ones(shape)
    lent, packed = lend_tensors({"w": tensor}), pack_tensors({"w": tensor})
    assert lent.count_bytes() == ArrayRecord({"w": tensor}).count_bytes()
    tensor.zero_()
    assert not unpack(lent)["w"].any() and unpack(packed)["w"].all()


def test_pushed_messages_are_answered_once_and_the_identity_is_given_back():
    with grid_of(lambda k: (np.full(1, k), 1)) as grid:
        node = grid.get_node_ids()[2]
        ids = grid.push_messages([grid.create_message(RecordDict(), "train", node, "")])
        [reply] = grid.pull_messages(ids)
        assert reply.metadata.reply_to_message_id == ids[0]
        assert reply.content["arrays"]["0"].numpy() == [2]
        assert grid.pull_messages(ids) == []
    with pytest.raises(RuntimeError, match="not set"):
        _ = TaskIdentity.run_id
