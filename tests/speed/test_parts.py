"""The benchmark's parts, on tiny models: what they count, never how long it takes."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
import transformers as hf
from torch.utils.flop_counter import FlopCounterMode

import fedlib
from benchmarks.speed import (
    flower,
    isolation,
    models,
    ours,
    parts,
    plain,
    report,
    simulators,
    worker,
)
from benchmarks.speed.__main__ import measure_part
from benchmarks.speed.flops import useful_flops
from benchmarks.speed.jobs import PFL_FOLDER, PROTOCOLS, Job
from benchmarks.speed.parts import HELD_OUT, Bench
from benchmarks.speed.sentences import load_sentences
from fedlib.federation import InProcessGrid


class InThisProcess:
    def __init__(self, name, job, **_):
        assert name != "flower.run", "Ray must not start here."
        self.readings, self.usage = worker.start(name, job), {"bytes": 1e9}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def read(self):
        return json.loads(json.dumps(next(self.readings)))


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    whole = load_sentences("plone")
    short = [entry for entry in whole.parallel if len(entry["en"]) < 30]
    sentences = replace(whole, parallel=short[:100])
    folder, tasks = (
        str(tmp_path_factory.mktemp("models")),
        ",".join([*PROTOCOLS, "small"]),
    )
    job = Job(tasks, "tiny", texts=sentences.texts(), folder=folder)
    found = next(models.prepare(job))["models"]
    return Bench(sentences, found, "cpu", 2, 3, 4, 8, 3, 20, side=InThisProcess)


def count_tokens(model, texts):
    return sum(map(len, hf.AutoTokenizer.from_pretrained(model)(texts)["input_ids"]))


def printed(part, found):
    setup = "processor device threads system python torch transformers flwr"
    record = dict.fromkeys(("command", "commit", "sentences", "models"), "")
    record |= {"environment": dict.fromkeys(setup.split(), ""), "clock": "wall"}
    return report.markdown(record | {"parts": {part: found}})


@pytest.mark.parametrize("task", PROTOCOLS)
def test_both_sides_count_the_real_tokens_after_the_warm_up(bench, task):
    found = bench.training(task)
    prefix = "translate English to French: "
    expected = [
        count_tokens(
            bench.models[task],
            [row.get("text") or prefix + row["source"] for row in block],
        )
        for block in bench.sentences.blocks(task, [PROTOCOLS[task].batch] * 3)[1:]
    ]
    for side in ("plain", "fedlib"):
        assert [reading["tokens"] for reading in found[side]] == expected
    assert "tokens/s" in printed(task, found)


def test_unequal_work_fails_the_part(bench, monkeypatch):
    monkeypatch.setattr(plain, "_PREFIX", "")
    assert "Failed: the baseline read" in measure_part(bench, "translation")["problem"]


def test_both_sides_decode_to_the_same_limit(bench):
    sample = bench.sentences.blocks("translation", [3])
    job = Job("translation", bench.models["translation"], blocks=sample)
    assert all(next(plain.decode(job))["outputs"])
    assert "6/6 outputs equal" in printed("decoding", bench.decoding())


@pytest.mark.parametrize("task", PROTOCOLS)
def test_useful_flops_are_what_torch_counts_with_no_padding(bench, task):
    model = plain.Plain(Job(task, bench.models[task])).model
    model.set_attn_implementation("eager")
    for module in model.modules():  # T5's two stacks have their own configurations.
        if hasattr(module, "config"):
            module.config._attn_implementation = "eager"
    tokens = list(range(5, 16))
    labels = {"masked-lm": tokens, "classification": 1, "translation": tokens[:7]}[task]
    with FlopCounterMode(display=False) as counter:
        model(torch.tensor([tokens]), labels=torch.tensor([labels])).loss.backward()
    counted, row = counter.get_total_flops(), {"input_ids": tokens, "labels": labels}
    if task == "classification":  # Ten of the last layer's 11 tokens are never read.
        counted -= 10 * 6 * (4 * 16 * 16 + 2 * 16 * 32 + 2 * 11 * 16)
    elif task == "masked-lm":  # Of 11 tokens, 15% of the 10 ordinary ones have labels.
        counted -= (11 - 1.5) * 6 * (16 * 16 + 16 * 1000)
        del row["labels"]
    assert useful_flops(model.config, row, special=1) == pytest.approx(counted)


def test_stock_flower_does_the_work_that_fedlib_does(bench, tmp_path, monkeypatch):
    table = bench.sentences.table(4, HELD_OUT)
    (tmp_path / "table.jsonl").write_text("\n".join(map(json.dumps, table)))
    job = Job(model=bench.models["masked-lm"], folder=str(tmp_path))
    seen = {True: 0, False: 0}

    def count(model, _, inputs):
        seen[model.training] += len(inputs["input_ids"])

    client = plain.Plain(job)
    client.model.register_forward_pre_hook(count, with_kwargs=True)
    monkeypatch.setattr(flower, "_plain", lambda *_: client)
    stock, nodes = {}, [{"partition-id": index} for index in range(5)]
    with InProcessGrid(flower.client_app(job), nodes) as grid:
        grid.serve(flower.server_app(job, stock))
    # Two rounds; three validations with one mask, and the test set with five.
    assert seen == {True: 2 * 5 * 4, False: (3 + 5) * 5 * HELD_OUT}
    trained = [row["text"] for row in table if row["split"] == "train"]
    found = next(ours.run(job))
    assert stock["tokens"] == found["tokens"] == 2 * count_tokens(job.model, trained)
    assert found["clients"] == [4] * 5
    assert math.isclose(stock["perplexity"], found["perplexity"], rel_tol=0.1)
    assert (tmp_path / "model/model.safetensors").exists()


def test_the_same_text_is_dealt_to_2_clients_and_to_16(bench):
    found = bench.many_clients()
    assert [len(run["clients"]) for run in found.values()] == [2, 16]
    assert found["2"]["tokens"] == found["16"]["tokens"]
    assert "a round of 16 clients" in printed("many-clients", found)


def test_scaling_has_ten_times_as_many_clients_of_one_size(bench):
    found = bench.scaling()
    assert [(run["clients"], run["examples"]) for run in found.values()] == [
        (2, 2),
        (20, 20),
    ]
    assert "20 clients against 2" in printed("scaling", found)


def test_the_busy_machine_repeats_the_quiet_machines_steps(bench):
    parallel = load_sentences("plone").parallel
    sentences = replace(bench.sentences, parallel=parallel[:256])
    found = replace(bench, sentences=sentences, steps=1).busy()
    quiet, busy = ([r["tokens"] for r in found[key]] for key in ("quiet", "busy"))
    assert quiet == busy
    assert len(set(quiet)) == 3
    assert "Busy machine against quiet" in printed("busy", found)


@pytest.mark.usefixtures("last_round_wins")
@pytest.mark.parametrize("peer", ["loop", "pfl"])
@pytest.mark.parametrize(
    "job", [parts.TINY_CLIENT, parts.REAL_CLIENT], ids=["sgd", "adamw"]
)
def test_without_dropout_the_peers_reach_fedlibs_weights(bench, tmp_path, peer, job):
    if peer == "pfl" and not PFL_FOLDER.is_dir():
        pytest.skip("`make bench` installs pfl-research.")
    load = hf.AutoModelForSequenceClassification.from_pretrained
    folder = shutil.copytree(bench.models["tiny"], tmp_path / "model")
    start = load(folder, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    start.config.save_pretrained(folder)
    table = bench.sentences.clients(3, job.batch)
    (tmp_path / "table.jsonl").write_text("\n".join(map(json.dumps, table)))
    job = replace(job, model=str(folder), folder=str(tmp_path), rounds=2)
    _, theirs = getattr(simulators, peer)(job)
    fedlib.run(ours.classifier(job).replace(out=tmp_path / "run"))
    trained, apart, moved = load(tmp_path / "run/model"), 0, 0
    for name, weight in trained.named_parameters():
        apart += (weight - torch.tensor(theirs[name])).square().sum()
        moved += (weight - start.get_parameter(name)).square().sum()
    assert apart < 1e-4 * moved


@pytest.mark.parametrize("lack", [("FENCE", ("false",)), ("find_spec", lambda _: None)])
def test_without_ray_or_a_namespace_the_row_says_so(bench, monkeypatch, lack):
    monkeypatch.setattr(isolation, *lack)
    found = measure_part(bench, "whole-run")
    assert "Skipped: " in printed("whole-run", found)
    assert "Ray" in found["problem"]


def test_ray_is_refused_where_there_is_a_network(monkeypatch):
    up = psutil.net_if_stats().popitem()[1]._replace(isup=True)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: {"lo": up, "eth0": up})
    monkeypatch.setattr("flwr.simulation.run_simulation", pytest.fail)
    with pytest.raises(RuntimeError, match="loopback-only"):
        next(flower.run(Job()))


def test_the_baselines_import_no_fedlib():
    for name in ("plain", "flower", "flops", "jobs", "worker", "simulators"):
        source = Path(plain.__file__).with_name(f"{name}.py").read_text()
        assert "import fedlib" not in source and "from fedlib" not in source
