"""The ClientApp. It holds the text, and sends back only weights, counts and sums."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedlib.data import SPLITS, Corpus, with_labels
from fedlib.errors import InputError
from fedlib.federation import comparison, head, messages
from fedlib.federation.client_rules import Client, ClientRule, FedProx
from fedlib.federation.compression import changed_rows, quantise
from fedlib.federation.messages import Instructions, pack, unpack
from fedlib.federation.survey import describe_site
from fedlib.seeds import derive_seed, generator
from fedlib.tasks import (
    FrozenEncoder,
    Outcome,
    Row,
    Task,
    TaskSpec,
    evaluate,
    new_optimizer,
)

# Far below float32's limit, so that nothing the server does with it overflows.
_LARGEST_WEIGHT = 1e30


@dataclass
class Site:
    """What stays at one client: its text, tokens, test outcomes and own model."""

    name: str
    corpus: Corpus
    on_step: Callable[[int], object] = lambda examples: None
    test_outcomes: list[Outcome] = field(default_factory=list)
    own_model: comparison.OwnModel | None = None
    _rows: dict[str, list[Row]] = field(default_factory=dict)

    def rows(self, task: Task, split: str) -> list[Row]:
        """A split's examples, tokenized once."""
        if split not in self._rows:
            self._rows[split] = task.encode(self.corpus.split(split))
        return self._rows[split]

    def tokens(self, task: Task) -> set[int]:
        """The tokens that occur in the training text."""
        return {token for row in self.rows(task, "train") for token in row.tokens}

    def matrices(self, task: Task, split: str) -> tuple[np.ndarray, np.ndarray]:
        """A split's features under a frozen encoder, and its one-hot classes."""
        assert isinstance(task, FrozenEncoder)
        rows = self.rows(task, split)
        classes = [row.targets[0] for row in rows]
        return task.features(rows), comparison.one_hot(classes, len(task.labels))


def build_client_app(
    site_of: Callable[[Context], Site],
    task_of: Callable[[TaskSpec], Task],
    rule_of: Callable[[Instructions], ClientRule] = lambda settings: ClientRule(),
    lend: bool = False,
) -> ClientApp:
    """Build the Flower ClientApp, which trains, evaluates and answers queries.

    `site_of` finds a node's data. `task_of` may share one model among nodes.
    With `lend`, a reply holds the model's own weights, which the next message changes.
    """
    app = ClientApp()

    def receive(message: Message, context: Context) -> tuple[Site, Task, Instructions]:
        """Bring this node's model to the state that the message describes."""
        content = message.content
        settings = Instructions.from_content(content)
        task = task_of(settings.task)
        if "vocabulary" in content:
            rows = unpack(content["vocabulary"])["rows"]
            task.train_only_rows(rows, settings.recipe.weight_decay > 0)
        if "arrays" in content:
            messages.load_tensors(task.weights, unpack(content["arrays"]))
        return site_of(context), task, settings

    def client_of(
        site: Site, task: Task, settings: Instructions, config: Any
    ) -> Client:
        number = int(config["server-round"])
        seed = derive_seed(task.spec.seed, "train", number, site.name)
        rows, recipe = site.rows(task, "train"), settings.recipe
        optimizer = new_optimizer(task, recipe)
        return Client(site.name, task, rows, recipe, optimizer, seed, site.on_step)

    @app.query("survey")
    def survey(message: Message, context: Context) -> Message:
        site, question = site_of(context), message.content["config"]
        record = describe_site(site.name, site.corpus, question)
        context.state["run"] = ConfigRecord({"key": str(question["run"])})
        return Message(RecordDict({"site": record}), reply_to=message)

    @app.query()
    def prepare(message: Message, context: Context) -> Message:
        site, task, settings = receive(message, context)
        config = message.content["config"]
        with_labels(site.corpus, settings.task.labels)  # Refuses any other class.
        frozen = config.get("frozen")
        if frozen and frozen != messages.frozen_checksum(task.model):
            raise InputError(f"{task.spec.model} is not the server's model.")
        splits = ("train",) if settings.private else SPLITS
        cut = sum(row.truncated for name in splits for row in site.rows(task, name))
        facts = ConfigRecord({"truncated": 0 if settings.private else cut})
        reply = RecordDict({"client": facts})
        if config.get("list-tokens") and not settings.private:
            reply["vocabulary"] = pack({"rows": np.array(sorted(site.tokens(task)))})
        return Message(reply, reply_to=message)

    @app.query("share")
    def share(message: Message, context: Context) -> Message:
        site, task, settings = receive(message, context)
        client = client_of(site, task, settings, message.content["config"])
        with _threads_for(client):
            shared = messages.pack_tensors(rule_of(settings).share(client))
        size = MetricRecord({"num-examples": len(client.rows)})
        return Message(RecordDict({"share": shared, "metrics": size}), reply_to=message)

    @app.query("statistics")
    def statistics(message: Message, context: Context) -> Message:
        site, task, settings = receive(message, context)
        start, (features, classes) = time.perf_counter(), site.matrices(task, "train")
        if settings.private:
            seed = derive_seed(task.spec.seed, "noise", site.name)
            least: Any = message.content["config"].get("least", 2)
            deviation = head.share_of_noise(settings.record_noise, least)
            chance = (deviation, seed if settings.repeatable_noise else None)
            sums = head.noisy_statistics(features, classes, *chance)
            return Message(RecordDict({"sums": pack(sums)}), reply_to=message)
        reply = RecordDict({"sums": pack(head.statistics(features, classes))})
        reply["metrics"] = _report(site.rows(task, "train"), math.nan, 1, start)
        return Message(reply, reply_to=message)

    @app.query("losses")
    def losses(message: Message, context: Context) -> Message:
        site, task, _ = receive(message, context)
        features, classes = site.matrices(task, "validation")
        heads = unpack(message.content["given"])["heads"]
        found = np.array([head.log_losses(features @ each, classes) for each in heads])
        return Message(RecordDict({"sums": pack({"losses": found})}), reply_to=message)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        site, task, settings = receive(message, context)
        content: Any = message.content
        client = client_of(site, task, settings, content["config"])
        # Flower's FedProx sends its weight under this key, and leaves the term to us.
        mu = content["config"].get("proximal-mu")
        rule = FedProx(mu) if mu else rule_of(settings)
        shared = unpack(content["mean"]) if "mean" in content else {}
        mean = {k: torch.tensor(v, device=task.device) for k, v in shared.items()}
        if "optimizer" in context.state:
            messages.load_optimizer(client.optimizer, context.state["optimizer"])
        start = time.perf_counter()
        with _threads_for(client):
            loss = rule.update(client, mean)
        metrics = _report(client.rows, float(loss), settings.recipe.local_epochs, start)
        # A diverged optimizer would spoil every later round too.
        if settings.recipe.optimizer_state == "keep" and not _diverged(task):
            context.state["optimizer"] = messages.pack_optimizer(client.optimizer)
        seed = client.seed
        del client  # Its optimizer is twice the size of the reply that we now make.
        reply = _upload(task, settings, content, seed, lend)
        if not settings.private:
            reply["metrics"] = metrics
        return Message(reply, reply_to=message)

    @app.evaluate()
    def score(message: Message, context: Context) -> Message:
        site, task, settings = receive(message, context)
        split = str(message.content["config"]["split"])
        rows, size = site.rows(task, split), settings.recipe.micro_batch_size
        outcomes = evaluate(task, rows, size, site.on_step, final=split == "test")
        if split == "test":
            site.test_outcomes = outcomes
        sums: dict[str, np.ndarray] = {}
        for example, outcome in zip(site.corpus.split(split), outcomes, strict=True):
            language = example.language
            sums[language] = sums.get(language, 0.0) + np.array(outcome.sums)
        metrics = MetricRecord({key: total.tolist() for key, total in sums.items()})
        reply = RecordDict({"sums": metrics})
        if split == "test" and settings.task.task == "classification":
            reply["comparison"] = _compare(site, task, settings, message.content)
            if site.own_model and "run" in context.state:  # A node of its own.
                key = str(context.state["run"]["key"])
                comparison.keep_at_node(site.own_model, key, site.name)
        return Message(reply, reply_to=message)

    return app


@contextmanager
def _threads_for(client: Client) -> Iterator[None]:
    """Give a tiny client one thread, so that it rounds alike wherever it runs."""
    threads = torch.get_num_threads()
    if client.task.is_tiny(client.rows, client.recipe.batch_size):
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _report(
    rows: Sequence[Row], loss: float, passes: int, start: float
) -> MetricRecord:
    tokens = passes * sum(len(row.tokens) for row in rows)
    cost = {"tokens": tokens, "seconds": time.perf_counter() - start}
    return MetricRecord({"num-examples": len(rows), "loss": loss, **cost})


def _compare(
    site: Site, task: Task, settings: Instructions, content: Any
) -> ConfigRecord:
    """Compare the model just tested with others, and keep any that is better."""
    shared = None
    if "shared" in content:
        sent = unpack(content["shared"])
        features = {split: site.matrices(task, split)[0] for split in SPLITS}
        shared = comparison.SharedHead(sent["head"], sent["penalty"].item(), features)
    answers = [outcome.prediction for outcome in site.test_outcomes]
    clients = content["config"]["clients"]
    entry, site.own_model = comparison.compare(
        site.corpus, task.labels, answers, shared, clients, settings.may_choose
    )
    return ConfigRecord({"entry": json.dumps(entry)})


def _upload(
    task: Task, settings: Instructions, content: Any, seed: int, lend: bool
) -> RecordDict:
    """The trained weights as they are sent: whole, as changed rows, or quantised."""
    start = content["arrays"]
    if content["config"].get("changed-rows"):
        weights = {name: w.numpy(force=True) for name, w in task.weights.items()}
        cut, indices = changed_rows(weights, unpack(start))
        return RecordDict({"arrays": pack(cut), "rows": pack(indices)})
    # To be seen to diverge would say something about a private client's data.
    hide = settings.private and _diverged(task)
    as_record = messages.lend_tensors if lend else messages.pack_tensors
    arrays = start if hide else as_record(task.weights)
    if not settings.upload_bits:
        return RecordDict({"arrays": arrays})
    rng = generator(seed, "quantise")
    quantised = quantise(unpack(arrays), unpack(start), settings.upload_bits, rng)
    return RecordDict({"quantised": pack(quantised)})


def _diverged(task: Task) -> bool:
    weights = task.weights.values()
    return not all(weight.abs().max() < _LARGEST_WEIGHT for weight in weights)
