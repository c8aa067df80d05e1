"""Secure aggregation, on the nodes' real app, against the plain run."""

from dataclasses import replace

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from scipy.stats import kstest

import fedlib
from fedlib.experiment import checkpoint
from fedlib.federation import record_noise
from fedlib.federation.masking import (
    Card,
    add_mask,
    from_fixed_point,
    to_fixed_point,
)
from fedlib.federation.messages import unpack
from fedlib.federation.nodes import error_reply
from fedlib.federation.past_sums import Part, exposed

HEAD = {"method": "head", "rounds": None, "batch_size": None}


@pytest.fixture(autouse=True)
def _sites_with_no_past(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def last_weights(experiment):
    return checkpoint.restore(experiment.out / "checkpoints", {}).weights


def assert_close(first, second, tolerance):
    assert first.keys() == second.keys()
    assert max(abs(first[name] - second[name]).max() for name in first) <= tolerance


class Tap:
    """Keeps each reply that the server gets. `drop` is a site and a kind of message."""

    def __init__(self, drop=None):
        self.replies, self.asked, self._drop = [], [], drop

    def __call__(self, name, ask, reply):
        kind = ask.metadata.message_type
        self.asked.append((name, kind, ask.content))
        if (name, kind) == self._drop:
            return error_reply(ask, "unplugged")
        if reply.has_content():
            self.replies.append((name, kind, reply.content))
        return reply

    def of(self, kind):
        return [(name, content) for name, at, content in self.replies if at == kind]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("kind", "step"), [("<u4", 2.0**-27), ("<u8", 2.0**-32)])
def test_masks_cancel_and_leave_the_sum_to_half_a_step_a_site(seed, kind, step):
    rng = np.random.default_rng(seed)
    sites = [{"w": rng.normal(0, 0.01, (3, 5))} for _ in "abc"]
    sent = [to_fixed_point(values, 1, kind) for values in sites]
    for first, second in [(0, 1), (0, 2), (1, 2)]:
        add_mask(sent[first], key := rng.bytes(32))
        add_mask(sent[second], key, -1)
    total = from_fixed_point({"w": sum(each["w"] for each in sent)})
    assert abs(total["w"] - sum(each["w"] for each in sites)).max() <= 1.75 * step


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"strategy": "scaffold", "optimizer": "sgd"},
        {"strategy": "fedavgm"},
        {"dp_noise": 0.01, "dp_clip": 0.05, "dp_repeatable": True},
        {"clients_per_round": 2, "setting": "iid", "label_skew": 1.0},
    ],
)
def test_a_masked_round_is_the_plain_one(changes, small, served, corpus):
    settings = {"rounds": 1, "lr": 0.01, "labels": corpus.labels} | changes
    plain, masked, tap = small("plain", **settings), small("masked", **settings), Tap()
    expected, found = served(plain), served(masked, tap, secure=True)
    assert_close(last_weights(plain), last_weights(masked), 2e-7)
    assert found.secure_aggregation
    assert found.history[0].clients == expected.history[0].clients
    for _, _, content in tap.replies:
        assert not content.keys() & {"arrays", "share"}


def test_what_the_server_receives_is_uniform(small, served):
    served(small("out", rounds=1, lr=0.01), tap := Tap(), secure=True)
    keys = {name: content["open"]["key"] for name, content in tap.of("query.open")}
    assert len(keys) == 3
    for name, content in tap.of("query.mask"):
        steps = {k: v.copy() for k, v in unpack(content["masked"]).items()}
        add_mask(steps, keys[name], -1)  # All that the server can take off.
        flat = np.concatenate([each.ravel() for each in steps.values()])
        assert kstest(flat / 2**32, "uniform").pvalue > 1e-9


def test_the_masked_head_gives_the_verdicts_of_one_process(small, served):
    here = fedlib.run(small("here", **HEAD))
    there = served(small("there", **HEAD), tap := Tap(), secure=True)
    assert there.comparison == here.comparison
    assert there.test.languages == here.test.languages
    assert not any("sums" in content for _, content in tap.of("query.statistics"))
    assert not any("sums" in content for _, content in tap.of("query.losses"))


@pytest.mark.parametrize("step", ["train", "query.mask"])
def test_a_site_that_drops_out_is_left_out_and_never_opened(step, small, served):
    settings = {"rounds": 1, "lr": 0.01, "quorum": 0.6}
    plain, masked = small("plain", **settings), small("masked", **settings)
    served(plain, Tap(("fr", "train")))
    result = served(masked, tap := Tap(("fr", step)), secure=True)
    assert_close(last_weights(plain), last_weights(masked), 2e-7)
    assert list(result.history[0].failed) == ["fr"]
    assert [name for name, kind, _ in tap.asked if kind == "query.open"] == ["en", "ru"]
    uploads = [
        c["masked"].object_id for name, c in tap.of("query.mask") if name == "en"
    ]
    assert len(set(uploads)) == len(uploads) == (2 if step == "query.mask" else 1)


def test_a_retry_cannot_open_the_same_sum_without_one_site(small, served):
    experiment = small("out", rounds=1, quorum=0.6)
    with pytest.raises(fedlib.RunError, match="every site that uploaded"):
        served(experiment, Tap(("ru", "query.open")), secure=True)
    # The last key may have been sent after all, and so the sum may be known.
    with pytest.raises(fedlib.RunError, match=r"values of ru\..*--consent"):
        served(experiment, Tap(("ru", "train")), secure=True)
    assert served(experiment, secure=True).history[0].clients == ["en", "fr", "ru"]


def test_adding_or_removing_a_site_needs_its_consent(small, served):
    experiment = small(**HEAD)
    three = experiment.deal(experiment.load_corpus())
    two = {name: three[name] for name in ("en", "fr")}

    def run(shards, **config):
        return served(experiment, shards=shards, secure=True, **config)

    run(two)
    with pytest.raises(fedlib.InputError, match="ru accepts that"):
        run(three)
    assert list(run(three, consent=True).comparison) == ["en", "fr", "ru"]
    run(three)  # That sum is known by now.


def test_new_rows_at_one_site_or_another_cut_do_not_get_round_that(small, served):
    experiment = small(**HEAD)
    shards = experiment.deal(experiment.load_corpus())
    served(experiment, shards=shards, secure=True)
    cut = {name: replace(own, train=own.train[1:]) for name, own in shards.items()}
    with pytest.raises(fedlib.RunError, match=r"values of fr\."):
        served(experiment, shards=shards | {"fr": cut["fr"]}, secure=True)
    with pytest.raises(fedlib.RunError, match=r"values of ru\."):
        served(experiment, shards={"en": cut["en"], "fr": cut["fr"]}, secure=True)
    served(experiment, shards=cut, secure=True)


@pytest.mark.parametrize("seed", range(20))
def test_allowed_sums_never_combine_to_a_site_that_has_not_consented(seed):
    rng, opened = np.random.default_rng(seed), []
    among = rng.choice([1, 2], 5, p=[0.7, 0.3])
    for _ in range(40):
        chosen = rng.permutation(5)[: rng.integers(2, 6)]
        parts = [
            Part(str(k), str(k), str(rng.choice([0, 0, 1])), among[k]) for k in chosen
        ]
        if not exposed([*opened, parts]):
            opened.append(parts)
    rows = np.zeros((len(opened), 5, 2))
    for row, parts in zip(rows, opened, strict=True):
        for part in parts:
            row[int(part.site), int(part.data)] = 1
    rank = np.linalg.matrix_rank
    for site in np.flatnonzero(among > 1):
        # A combination in which all the others cancel would lower the rank.
        others = np.delete(rows, site, axis=1)
        assert rank(others.reshape(len(rows), -1)) == rank(rows.reshape(len(rows), -1))


def test_a_lone_survivor_is_not_summed(small, served):
    experiment = small("out", languages="en,fr", quorum=0.5)
    with pytest.raises(fedlib.RunError, match="needs two sites"):
        served(experiment, tap := Tap(("fr", "train")), secure=True)
    assert not tap.of("query.mask")


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda cards: cards[:1], "at least 3 sites"),
        (lambda cards: [*cards[:2], cards[1]], "at least 3 sites"),
        (
            lambda c: [*c[:2], c[2].model_copy(update={"mask_key": c[1].mask_key})],
            "ru did not sign",
        ),
    ],
)
def test_a_site_refuses_partners_that_would_not_hide_it(
    forge, cause, small, served, monkeypatch
):
    from fedlib.federation import Nodes

    address = Nodes.address

    def forged(self, kind, content, names=None):
        if kind == "query.mask":
            cards = [Card.model_validate_json(c) for c in content["config"]["cards"]]
            content["config"]["cards"] = [c.model_dump_json() for c in forge(cards)]
        return address(self, kind, content, names)

    monkeypatch.setattr(Nodes, "address", forged)
    with pytest.raises(fedlib.RunError, match=cause):
        served(small("out"), secure=True)


def test_a_damaged_upload_is_noticed(small, served):
    def spoil(name, ask, reply):
        if name == "fr" and ask.metadata.message_type == "query.open":
            key = RecordDict({"open": ConfigRecord({"key": bytes(32)})})
            return Message(key, reply_to=ask)
        return reply

    with pytest.raises(fedlib.RunError, match="masks did not cancel"):
        served(small("out"), spoil, secure=True)


def test_sites_share_the_noise_and_give_the_same_again(
    small, served, corpus, monkeypatch
):
    from fedlib.federation import head

    sums, solve = [], head.solve_noisy

    def solve_noisy(class_sums, variance, names):
        sums.append((class_sums, variance))
        return solve(class_sums, variance, names)

    monkeypatch.setattr(head, "solve_noisy", solve_noisy)
    # So much noise that the data is lost in it.
    experiment = small(**HEAD, epsilon=0.001, train_size=None, labels=corpus.labels)
    for _ in range(2):
        served(experiment, secure=True)
    (first, variance), (second, _) = sums
    assert (first == second).all()
    # Any two of the three sites supply the whole noise.
    assert variance == pytest.approx(1.5 * record_noise(0.001, 1e-5) ** 2)
    assert kstest(first.ravel() / variance**0.5, "norm").pvalue > 1e-9
