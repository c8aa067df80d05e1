"""Tiny models in local folders, so that most tests need no download."""

import gc
import os
import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

import fedlib

SMALL = {"languages": "en,fr,ru", "train_size": 12, "eval_size": 8, "rounds": 2}
SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def pytest_collection_finish():
    """The libraries' objects stay to the end, so no collection need search them."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _quiet(monkeypatch):
    monkeypatch.setenv("TQDM_DISABLE", "1")


@pytest.fixture(autouse=True, scope="session")
def _own_state_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def last_round_wins(monkeypatch):
    """A tiny model may never beat its start, and then no saved weight is trained."""
    monkeypatch.setattr("fedlib.federation.server._beats_the_best", lambda *_: True)


@pytest.fixture(scope="session")
def corpus():
    from fedlib.data import load_corpus

    return load_corpus()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, corpus):
    """tiny_model(architecture, dropout) is a folder that holds a small encoder."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

    splitter = pre_tokenizers.Whitespace()
    words = {
        word
        for example in corpus
        if example.language in ("en", "fr", "ru")
        for word, _ in splitter.pre_tokenize_str(example.text)
    }
    entries = ["<s>", "<pad>", "<unk>", *sorted(words)]
    vocabulary = {word: index for index, word in enumerate(entries)}
    backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = splitter
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, cls_token="<s>", pad_token="<pad>", unk_token="<unk>"
    )

    @cache
    def build(architecture="bert", dropout=0.0, pad_token_id=1):
        config = AutoConfig.for_model(
            architecture, vocab_size=len(entries), pad_token_id=pad_token_id, **SHAPE
        )
        for name, value in config.to_dict().items():
            if "dropout" in name and value is not None:
                setattr(config, name, dropout)
            if name in ("intermediate_size", "hidden_dim", "embedding_size"):
                setattr(config, name, 16)
        config.initializer_range = 0.2
        folder = tmp_path_factory.mktemp(architecture)
        torch.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return build


@pytest.fixture
def small(tiny_model, tmp_path):
    """small(name, **changes) is a one-second experiment that saves to `name`."""

    def make(name=None, **changes):
        settings = SMALL | {"model": tiny_model(), "batch_size": 5, "device": "cpu"}
        return fedlib.Experiment(**settings | changes, out=name and tmp_path / name)

    return make


@pytest.fixture
def saved_weights():
    from safetensors.torch import load_file

    return lambda experiment: load_file(experiment.out / "model/model.safetensors")


@pytest.fixture
def flags():
    def as_flags(experiment):
        settings = experiment.model_dump(mode="json", exclude_unset=True)
        for name in {"languages", "labels"} & settings.keys():
            settings[name] = ",".join(settings[name])
        return [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in settings.items()
        ]

    return as_flags


@pytest.fixture
def command():
    """Run the `fedlib` command in a process of its own."""

    def run(*arguments, **environment):
        return subprocess.run(
            [sys.executable, "-m", "fedlib", *map(str, arguments)],
            env={k: v for k, v in (os.environ | environment).items() if v is not None},
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run


@pytest.fixture(scope="session")
def translators():
    """The module tiny_translators.py, which builds small translation models."""
    path = Path(__file__).with_name("tiny_translators.py")
    return SimpleNamespace(**runpy.run_path(str(path)))


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory, corpus, translators):
    """tiny_t5(dropout, **config) is a folder with a T5 for en, fr, de and ro."""
    vocabulary = translators.latin_vocabulary(corpus)

    @cache
    def build(dropout=0.0, **config):
        folder = tmp_path_factory.mktemp("t5")
        return translators.save_t5(folder, vocabulary, dropout, **config)

    return build


@pytest.fixture(scope="session")
def tiny_m2m(tmp_path_factory, corpus, translators):
    """tiny_m2m(dropout, **config) is a folder with an M2M-100 for any language."""
    tokenizer = translators.m2m_tokenizer(tmp_path_factory.mktemp("pieces"), corpus)

    @cache
    def build(dropout=0.0, **config):
        folder = tmp_path_factory.mktemp("m2m")
        return translators.save_bart_like(folder, tokenizer, dropout, **config)

    return build


@pytest.fixture
def served(monkeypatch):
    """served(experiment, spoil) runs a server with no data on real nodes' apps."""
    from fedlib.deploy import apps, node
    from fedlib.experiment.clients import Clients
    from fedlib.experiment.running import run_with
    from fedlib.federation import InProcessGrid

    class SpoiltGrid(InProcessGrid):
        """`spoil(name, ask, reply)` returns the reply, or None for silence."""

        def pull_messages(self, message_ids):
            [key] = message_ids
            if (ask := self._inbox.get(key)) is None:
                return []
            [reply] = super().pull_messages([key])
            name = self.contexts[ask.metadata.dst_node_id].node_config["client"]
            reply = self.spoil(name, ask, reply)
            return [] if reply is None else [reply]

    def run(
        experiment,
        spoil=lambda name, ask, reply: reply,
        shards=None,
        secure=None,
        **config,
    ):
        shards = shards or experiment.deal(experiment.load_corpus())
        monkeypatch.setattr(apps, "read_experiment", lambda _: experiment)
        monkeypatch.setattr(
            apps, "find_data", lambda at, _: (at["client"], shards[at["client"]])
        )
        node.cached_task.cache_clear()
        nodes = [{"client": name, **config} for name in reversed(shards)]
        grid = SpoiltGrid(apps.client_app, nodes)
        grid.spoil = spoil
        with grid:
            return run_with(Clients(grid, len(shards), secure), experiment)

    return run
