"""`serve` and `join` over TLS on loopback, as threads, so that each test is quick."""

import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pandas as pd
import pytest
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.proto import fleet_pb2
from safetensors.numpy import load_file

import fedlib
from fedlib.deploy import link, node_data, server, site, supernode
from fedlib.deploy.credentials import Invitation, invite
from fedlib.deploy.node import Limits, Node
from fedlib.deploy.processes import LOOPBACK, free_port
from fedlib.deploy.supernode import SuperNode
from fedlib.experiment.plan import plan_of
from fedlib.federation.grid import as_the_server

SITES = {"berlin": "en", "oslo": "fr", "paris": "ru"}
TUNE = {"rounds": 2, "lr": 0.01, "batch_size": 8}


class Federation:
    """Three sites with a file each, and what their server and they have said."""

    def __init__(self, folder, corpus, model):
        self.folder, self.model, self.port, self.said = folder, model, free_port(), []
        self.labels = corpus.labels
        for name, language in SITES.items():
            rows = [row for row in corpus.train if row.language == language][:60]
            table = [(row.text, row.label, language, name) for row in rows]
            columns = ["text", "label", "language", "client"]
            pd.DataFrame(table, columns=columns).to_csv(self.file(name), index=False)
        self.invited = invite(folder / "keys", LOOPBACK, self.port, SITES)

    def file(self, name):
        return self.folder / f"{name}.csv"

    def link(self, names=SITES, **settings):
        fixed = {"model": self.model, "device": "cpu", "out": self.folder / "run"}
        experiment = fedlib.Experiment(data="nodes", **fixed | settings)
        invited = {name: self.invited[name] for name in names}
        where = (LOOPBACK, self.port), self.folder / "keys"
        return link.Link(*where, invited, experiment, self.said.append)

    def join(self, name, invitation=None, keys=None, timeout=60, **limits):
        out = self.folder / name
        site.join(
            invitation or self.invited[name],
            lambda asked: node_data.read_own(str(self.file(name)), asked, None),
            self.folder / (keys or f"{name}-keys"),
            out / "sent.log",
            Limits(**limits),
            self.said.append,
            out=out,
            timeout=timeout,
        )

    def line(self, name, keys=None):
        keys = self.folder / (keys or f"{name}-keys")
        return SuperNode(self.invited[name], keys, self.folder / "line.log")

    def run(self, limits=None, secure=True, **settings):
        """The server's result. Each site's ending is in `endings`."""
        with ThreadPoolExecutor(3) as pool, self.link(**settings) as opened:
            jobs = [pool.submit(self.join, n, timeout=0, **limits or {}) for n in SITES]
            try:
                return server.serve(opened, secure)
            finally:
                self.endings = [job.exception(120) for job in jobs]


@pytest.fixture
def sites(tmp_path, corpus, tiny_model, monkeypatch):
    # The threads share one model, so they take turns.
    answer, turn = site._Session.answer, threading.Lock()

    def in_turn(self, message):
        with turn:
            return answer(self, message)

    monkeypatch.setattr(site._Session, "answer", in_turn)
    monkeypatch.setenv("no_proxy", LOOPBACK)
    return Federation(tmp_path, corpus, tiny_model())


def model_bytes(folder):
    return (folder / "model/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    "settings",
    [{}, {"certify": True}, {"epsilon": 2}, TUNE | {"lora_rank": 2}],
    ids=["head", "certified", "private", "lora"],
)
def test_each_site_ends_with_the_model_and_its_own_verdict(settings, sites):
    result = sites.run(labels=sites.labels, **settings)
    assert sites.endings == [None] * 3
    assert result.secure_aggregation
    for name in SITES:
        own = fedlib.Result.load(sites.folder / name)
        assert model_bytes(sites.folder / name) == model_bytes(sites.folder / "run")
        assert own.comparison == {
            k: v for k, v in result.comparison.items() if k == name
        }
        assert (own.certificate, own.privacy) == (result.certificate, result.privacy)
        here = fedlib.predict(sites.folder / name, sites.file(name))
        assert here.equals(fedlib.predict(sites.folder / "run", sites.file(name)))
        log = (sites.folder / name / "sent.log").read_text("utf-8")
        kinds = [line.split()[1] for line in log.splitlines()]
        assert kinds[:4] == ["join", "join", "query.survey", "query"]
        assert kinds.count("query.mask") == kinds.count("query.open") > 0
        assert not any(text in log for text in here.text if " " in text)


def test_scaffold_and_a_kept_optimizer_give_the_model_of_one_process(
    sites, last_round_wins
):
    settings = TUNE | {
        "lora_rank": 2,
        "strategy": "scaffold",
        "optimizer_state": "keep",
    }
    result = sites.run({"min_sites": 1}, secure=False, **settings)
    assert "The server saw each site's own update, unmasked." in result.remarks()
    experiment = fedlib.Experiment(
        **settings, model=sites.model, data=sites.file("oslo")
    )
    parts = {n: node_data.read_own(str(sites.file(n)), experiment, None) for n in SITES}
    from fedlib.data import Corpus
    from fedlib.experiment.clients import InProcessClients
    from fedlib.experiment.running import run_with

    splits = [sum((p.split(s) for p in parts.values()), ()) for s in fedlib.data.SPLITS]
    pooled = Corpus(*splits, tuple(result.data["labels"]))
    here = experiment.replace(out=sites.folder / "here", device="cpu")
    run_with(InProcessClients(parts, pooled), here)
    assert model_bytes(here.out) == model_bytes(sites.folder / "paris")


@pytest.mark.parametrize(
    ("limits", "settings", "cause"),
    [
        ({}, TUNE | {"strategy": "fedmedian"}, "nothing unmasked"),
        ({}, TUNE | {"upload_bits": 4}, "nothing unmasked"),
        ({"min_sites": 4}, {}, "at least 4 sites"),
        ({"partners": ("0" * 32,)}, {}, "not among its partners"),
        ({"max_epsilon": 1}, {"epsilon": 1.1}, "would be 1.1 .* allows 1"),
    ],
)
def test_a_limit_stops_the_run_before_any_value_leaves(limits, settings, cause, sites):
    with pytest.raises(fedlib.RunError, match=cause):
        sites.run(limits, labels=sites.labels, **settings)
    for name, ending in zip(SITES, sites.endings, strict=True):
        assert "The server stopped" in str(ending)
        assert "arrays" not in (sites.folder / name / "sent.log").read_text("utf-8")


def test_the_greatest_epsilon_covers_all_runs(sites):
    sites.run({"max_epsilon": 1}, epsilon=1, labels=sites.labels)
    for name in SITES:
        (sites.folder / name).rename(sites.folder / f"{name}-first")
    with pytest.raises(fedlib.RunError, match="over all its runs"):
        again = {"seed": 1, "out": sites.folder / "again", "labels": sites.labels}
        sites.run({"max_epsilon": 1}, epsilon=0.5, **again)


@pytest.mark.parametrize(
    ("limits", "settings", "cause"),
    [
        ({"tasks": ("masked-lm",)}, {}, "allows only masked-lm"),
        ({"models": ("other",)}, {}, "allows only other"),
        ({"max_epsilon": 1}, {}, "needs an epsilon of at most 1"),
        ({}, {"task": "planted.py:Task"}, "only if its owner lists that"),
    ],
)
def test_a_site_that_stays_out_says_why_at_both_ends(limits, settings, cause, sites):
    with sites.link(["oslo", "paris"], **settings) as opened:
        with pytest.raises(fedlib.InputError, match=cause):
            sites.join("oslo", **limits)
        with pytest.raises(
            fedlib.RunError, match=f"oslo .*{cause}.*paris has not come"
        ):
            opened.wait_for_sites(0)


@pytest.mark.parametrize(
    ("limits", "kind", "changes", "config"),
    [
        ({}, "train", {"strategy": "PLANTED:Rule"}, {"least": 2}),
        ({}, "query", {"task": "PLANTED:Task"}, {}),
        ({}, "train.default", {}, {"server-round": 1}),
        ({}, "query", {}, {"list-tokens": True}),
        ({}, "evaluate", {}, {"split": "train"}),
        ({"models": ("other",)}, "query", {}, {}),
        ({"max_epsilon": 9}, "evaluate", {"epsilon": 1}, {"split": "test"}),
        ({"max_epsilon": 9}, "query.losses", {"epsilon": 1}, {"least": 2}),
        (
            {"max_epsilon": 9},
            "query.statistics",
            {"epsilon": 1, "dp_repeatable": True},
            {"least": 2},
        ),
        ({}, "train", {"optimizer_state": "keep"}, {"least": 2}),
    ],
)
def test_limits_hold_for_each_message_whatever_the_server_first_said(
    limits, kind, changes, config, tmp_path, corpus
):
    planted = tmp_path / "planted.py"
    planted.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    changes = {
        k: v.replace("PLANTED", str(planted)) if isinstance(v, str) else v
        for k, v in changes.items()
    }
    told = plan_of(fedlib.Experiment(model="absent", **changes), "ab", 2).instructions
    node = Node("oslo", corpus, Limits(**limits), tmp_path, {})
    with as_the_server(1):
        asked = Message(RecordDict({"config": told.to_record(**config)}), 2, kind)
        reply = node(asked, Context(1, 2, {}, RecordDict(), {}))
    assert reply.error.reason.startswith("it ")
    assert not (tmp_path / "ran").exists()


def test_code_is_refused_however_it_is_spelt():
    with pytest.raises(fedlib.RunError, match="--code"):
        Limits().check_code("planted.mark")


def test_texts_are_never_sent_as_the_names_of_classes(sites):
    experiment = fedlib.Experiment(data="nodes")
    table = pd.read_csv(sites.file("oslo")).assign(label=lambda t: t.text)
    table.to_csv(sites.file("oslo"), index=False)
    with pytest.raises(fedlib.InputError, match="may hold texts"):
        node_data.read_own(str(sites.file("oslo")), experiment, None)


@pytest.mark.parametrize("least", [10**6, float("nan")])
def test_a_server_cannot_thin_the_noise_or_the_sum(least, tmp_path, corpus, tiny_model):
    experiment = fedlib.Experiment(model=tiny_model(), epsilon=0.001, device="cpu")
    told = plan_of(experiment, corpus.labels, 2).instructions
    rows = replace(corpus, train=corpus.train[:5])
    node = Node("oslo", rows, Limits(max_epsilon=0.001), tmp_path, {})
    context = Context(1, 2, {}, RecordDict(), {})
    with as_the_server(1):
        content = RecordDict({"config": told.to_record(least=least)})
        reply = node(Message(content, 2, "query.statistics"), context)
    assert reply.has_error() == (least != least)
    [kept] = tmp_path.glob("answer-*")  # None is marked as spent, since none has left.
    assert load_file(kept)["class_sums"].std() > told.record_noise / 2


def test_the_port_serves_only_nodes(sites):
    from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES

    trust = ssl.create_default_context(cadata=sites.invited["oslo"].authority)
    paths = {path for _, path in PROTOBUF_REQUEST_TYPES} | {"/docs", "/health", "/"}
    assert {"/v1/control/start-run", "/v1/fleet/get-fab"} <= paths
    kind = {"content-type": "application/protobuf"}
    url = f"https://{sites.invited['oslo'].address}"
    with sites.link(), httpx.Client(verify=trust, base_url=url, headers=kind) as client:
        status = {path: client.post(path).status_code for path in paths}
        assert client.get("/join").status_code == 403
        assert client.post("/join", content=iter([b"{}"])).status_code == 413
    assert {path for path in paths if status[path] != 403} == link._SERVED - {"/join"}
    assert set(status.values()) == {401, 403}


def test_a_stranger_gets_nothing(sites):
    with sites.link() as opened, sites.line("oslo") as oslo:
        oslo.hello(ready=True)
        forged = sites.invited["paris"].model_copy(update={"token": "guess"})
        with pytest.raises(fedlib.InputError, match="not one of this server's"):
            sites.join("paris", forged)
        with pytest.raises(fedlib.InputError, match="first used with another key"):
            sites.join("oslo", keys="thief")
        refused = pytest.raises(httpx.HTTPStatusError, match="401")
        with sites.line("oslo", "thief") as thief, refused:
            thief.PullMessages(fleet_pb2.PullMessagesRequest(node=oslo._node))
        assert list(opened.online()) == ["oslo"]
    at_the_server = b"".join(p.read_bytes() for p in (sites.folder / "keys").iterdir())
    secret = (sites.folder / "oslo-keys/site.key").read_bytes()
    assert secret.splitlines()[2] not in at_the_server


def test_a_site_cannot_instruct_another(sites):
    with sites.link(), sites.line("oslo") as oslo, sites.line("paris") as paris:
        oslo.hello(ready=True)
        victim = paris.hello(ready=True)["node_id"]
        oslo._push(Message(RecordDict({"config": ConfigRecord()}), victim, "query"))
        asked = paris.PullMessages(fleet_pb2.PullMessagesRequest(node=paris._node))
        assert not asked.messages_list


@pytest.mark.parametrize(
    ("version", "ahead", "cause"),
    [
        ("0.0.1", 0, "it has fedlib 0.0.1"),
        (fedlib.__version__, 100, r"clock is \d+ s ahead"),
        (fedlib.__version__, -100, r"clock is \d+ s behind"),
    ],
)
def test_another_version_or_clock_is_named(version, ahead, cause, sites, monkeypatch):
    clock = SimpleNamespace(time=lambda: time.time() + ahead, strftime=time.strftime)
    monkeypatch.setattr(supernode, "time", clock)
    monkeypatch.setattr(supernode, "fedlib", SimpleNamespace(__version__=version))
    with sites.link(["oslo"]) as opened:
        with pytest.raises(fedlib.InputError, match=cause):
            sites.join("oslo")
        with pytest.raises(fedlib.RunError, match=cause):
            opened.wait_for_sites(0)


def test_another_certificate_or_no_server_is_named(sites):
    other = invite(sites.folder / "other", LOOPBACK, sites.port, ["oslo"])["oslo"]
    with sites.link(), pytest.raises(fedlib.InputError, match="certificate of"):
        sites.join("oslo", other)
    with pytest.raises(fedlib.RunError, match="has not answered for 0 s"):
        sites.join("oslo", timeout=0)


def test_a_line_that_fails_in_an_upload_loses_nothing(sites, monkeypatch):
    push, calls = SuperNode.PushObject, []

    def flaky(self, request):
        calls.append(request)
        if len(calls) in (5, 40, 41, 90):
            raise httpx.ReadError("the line failed")
        return push(self, request)

    monkeypatch.setattr(SuperNode, "PushObject", flaky)
    with ThreadPoolExecutor(3) as pool, sites.link(**TUNE, lora_rank=2) as opened:
        jobs = [pool.submit(sites.join, name) for name in SITES]
        result = server.serve(opened)
        assert [job.result() for job in jobs] == [None] * 3
        assert not len(opened._store)
    assert len(calls) > 90
    assert [entry.clients for entry in result.history] == [list(SITES)] * 2


def test_results_come_again_and_never_replace_another_runs(sites):
    sites.run()
    first = model_bytes(sites.folder / "oslo")
    (sites.folder / "oslo").rename(sites.folder / "moved")
    sites.run()
    assert model_bytes(sites.folder / "oslo") == first
    with pytest.raises(fedlib.RunError, match="another run's results"):
        sites.run(seed=1, out=sites.folder / "second")
    assert model_bytes(sites.folder / "oslo") == first


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_invitation_survives_an_editor(encoding, sites):
    path = sites.folder / "keys/oslo.invitation"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert Invitation.read(path) == sites.invited["oslo"]
    path.write_text(json.dumps({"name": "oslo"}))
    with pytest.raises(fedlib.InputError, match="no invitation"):
        Invitation.read(path)


def test_invitations_are_made_once_and_for_one_address(sites):
    keys = sites.folder / "keys"
    more = invite(keys, LOOPBACK, sites.port, [*SITES, "rome"])
    assert {name: more[name] for name in SITES} == sites.invited
    with pytest.raises(fedlib.InputError, match="another --keys"):
        invite(keys, "localhost", sites.port, SITES)
