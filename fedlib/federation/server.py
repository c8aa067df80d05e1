"""The server. It has no data: it runs FedAvg's rounds, and keeps the best model."""

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from statistics import fmean
from typing import Any

import numpy as np
from flwr.app import Message, MessageType, RecordDict

from fedlib.errors import RunError
from fedlib.federation import messages
from fedlib.federation.client_rules import ClientRule
from fedlib.federation.compression import dequantise, whole_matrices
from fedlib.federation.fedavg import (
    Aggregate,
    Update,
    Weights,
    federated_averaging,
    step_from,
    weighted_average,
    zeros_like,
)
from fedlib.federation.masking import secure_mean
from fedlib.federation.messages import Instructions, pack, size_in_bytes, unpack
from fedlib.federation.nodes import Nodes, Rejected
from fedlib.federation.privacy import PrivateAverage
from fedlib.federation.strategies import FlowerStrategy
from fedlib.tasks import Task, trainable

# What a client reports of its round, and the values that stand in under privacy.
_BLANK_REPORT = {"num-examples": 1, "loss": math.nan, "tokens": 0, "seconds": 0.0}


@dataclass(frozen=True)
class Plan:
    """What the server is to do. A `strategy` takes over after `average`."""

    instructions: Instructions
    rounds: int
    patience: int | None = None
    clients_per_round: int | None = None
    average: Aggregate = weighted_average
    strategy: FlowerStrategy | None = None
    client_rule: ClientRule = field(default_factory=ClientRule)
    # Whether clients may leave out the rows that their training did not change.
    sparse_uploads: bool = False


@dataclass
class ServerState:
    """The server's weights, history and scores: all that a checkpoint must hold."""

    weights: Weights = field(default_factory=dict)
    best_weights: Weights = field(default_factory=dict)
    best_round: int = 0
    # validation[0] scores the starting model, and validation[t] round t.
    validation: list[dict[str, Any]] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    truncated: int = 0
    test: dict[str, Any] = field(default_factory=dict)
    timings: list[dict[str, Any]] = field(default_factory=list)
    # A Flower strategy's attributes, as `strategy_state` describes them.
    rule: dict[str, Any] = field(default_factory=dict)
    rule_arrays: Weights = field(default_factory=dict)
    # Rounds run again after their checkpoint was damaged. Privacy paid for both.
    repeated: int = 0
    # Whether the clients' values were masked in every round so far.
    masked: bool = False


class Server:
    """Runs `plan` on `nodes`. `task` gives the first model and the metric.

    A `secure` server asks for masked values, and learns only their mean.
    """

    def __init__(
        self, plan: Plan, task: Task, nodes: Nodes, secure: bool = False
    ) -> None:
        self.plan, self.task, self.nodes, self.secure = plan, task, nodes, secure
        self._settings = plan.instructions
        self._truncated = 0
        self._with_every_message: dict[str, Any] = {}
        # Of the round under way: the clients' reports by name, and their bytes.
        self._reports: dict[str, dict[str, Any]] = {}
        self._uploaded = 0

    def prepare(self, check_model: bool = False, list_tokens: bool = False) -> None:
        """Have every client load the model and tokenize its text.

        With `list_tokens`, which suits only public text, clients say which embedding
        rows they use, and no other row is trained or sent.
        """
        config, tokens = self._settings.to_record(), set[int]()
        config["list-tokens"] = list_tokens
        if check_model:
            config["frozen"] = messages.frozen_checksum(self.task.model)

        def read(name: str, reply: Any) -> int:
            if list_tokens:
                tokens.update(unpack(reply["vocabulary"])["rows"].tolist())
            return int(reply["client"]["truncated"])

        asked = self.nodes.address(MessageType.QUERY, RecordDict({"config": config}))
        self._truncated = sum(self.nodes.collect("At the start", asked, read, quorum=1))
        if list_tokens:
            rows = np.array(sorted(tokens))
            self.task.train_only_rows(rows, self._settings.recipe.weight_decay > 0)
            self._with_every_message["vocabulary"] = pack({"rows": rows})

    def run(self, state: ServerState, after_round: Callable[[], object]) -> None:
        """Take `state` through its remaining rounds, and test the best model."""
        plan, model = self.plan, self.task.model
        state.truncated = self._truncated
        if state.validation:
            # A checkpoint sorts the tensors, and FedAvgM pairs them by position.
            state.weights = {name: state.weights[name] for name in trainable(model)}
            if plan.strategy:
                plan.strategy.restore(state.rule, state.rule_arrays)
        else:
            state.weights = state.best_weights = messages.weights_of(model)
            state.validation.append(self.evaluate(state.weights, "validation", 0))
        numbers = range(len(state.history) + 1, plan.rounds + 1)
        models = federated_averaging(
            state.weights,
            list(self.nodes.ids),
            self.train,
            numbers,
            self.aggregate,
            plan.clients_per_round,
            self._settings.task.seed,
        )
        for number in numbers:
            if plan.patience and number - state.best_round > plan.patience:
                break
            start = time.perf_counter()
            state.weights = next(models)
            state.masked = self.secure and (state.masked or number == 1)
            state.history.append(self._record_of_round(number))
            if plan.strategy:
                state.rule, state.rule_arrays = plan.strategy.state()
            trained = time.perf_counter()
            state.validation.append(self.evaluate(state.weights, "validation", number))
            if _beats_the_best(state, self.task.higher_is_better):
                state.best_round, state.best_weights = number, state.weights
            now = time.perf_counter()
            timing = {"seconds": now - start, "evaluate_seconds": now - trained}
            state.timings.append({"round": number, **timing})
            after_round()
            state.timings[-1]["seconds"] = time.perf_counter() - start
        state.test = self.evaluate(state.best_weights, "test", len(state.history))

    def train(self, drawn: list[str], start: Weights, number: int) -> Iterator[Update]:
        """Send `start` to the clients drawn, and yield each update that is sound."""
        nodes, strategy = self.nodes, self.plan.strategy
        nodes.silent.clear()
        self._reports, self._uploaded = {}, 0
        content = self._content(start, **{"server-round": number})
        if type(self.plan.client_rule).share is not ClientRule.share:
            content["mean"] = pack(self._mean_of_shares(drawn, content, number))
        if self.plan.sparse_uploads and not self.secure:
            content.config_records["config"]["changed-rows"] = True
        if strategy:
            asked = strategy.configure(number, content, nodes, drawn)
        else:
            asked = nodes.address(MessageType.TRAIN, content, drawn)
        if self.secure:
            return self._masked_updates(asked, start, number)
        # A strategy may send each client a model of its own.
        sent = {nodes.names[m.metadata.dst_node_id]: m.content for m in asked}

        def read(name: str, reply: Any) -> Update:
            self._uploaded += size_in_bytes(reply)
            if "quantised" in reply:
                weights = dequantise(unpack(reply["quantised"]), start)
            else:
                weights = unpack(reply["arrays"])
            if "rows" in reply:
                origin = unpack(sent[name]["arrays"])
                weights = whole_matrices(weights, unpack(reply["rows"]), origin)
            weights = checked(weights, start)
            report = self._report(reply)
            update = Update(weights, _examples_in(report), name)
            self._reports[name] = report
            return update

        return nodes.collect(f"In round {number}", asked, read)

    def aggregate(
        self, updates: Iterable[Update], start: Weights, number: int
    ) -> Weights:
        """The next global model: the plan's average, or its strategy's choice."""
        strategy = self.plan.strategy
        if strategy and strategy.needs_each_update:
            weights = strategy.aggregate(number, list(updates), start, self._reports)
        else:
            weights = self.plan.average(updates, start, number)
            if strategy:
                weights = strategy.step(number, weights, start)
        if not _finite(weights):
            raise RunError(f"In round {number}, the new model is not finite.")
        return weights

    def evaluate(self, weights: Weights, split: str, number: int) -> dict[str, Any]:
        """Score a model on every client's part of a split, by adding their sums."""
        totals: dict[str, np.ndarray] = {}
        comparison: dict[str, Any] = {}
        if self._settings.private:  # A score would escape the noise.
            return scores_from(totals, self.task)

        def read(name: str, reply: Any) -> dict[str, np.ndarray]:
            found = {key: np.array(sums, float) for key, sums in reply["sums"].items()}
            shapes = {sums.shape for sums in [*found.values(), *totals.values()]}
            if len(shapes) > 1 or any(np.isnan(s).any() for s in found.values()):
                raise Rejected("sent sums that are not numbers, or not the metric's")
            if "comparison" in reply:
                comparison[name] = dict(json.loads(reply["comparison"]["entry"]))
            return found

        nodes, when = self.nodes, f"In the evaluation of round {number}"
        content = self._content(weights, split=split, clients=len(nodes.ids))
        asked = nodes.address(MessageType.EVALUATE, content)
        for found in nodes.collect(when, asked, read):
            for language, sums in found.items():
                totals[language] = totals.get(language, 0.0) + sums
        scores = scores_from(totals, self.task) | {"failed": nodes.failed}
        return scores | ({"comparison": comparison} if comparison else {})

    def _masked_updates(
        self, asked: Sequence[Message], start: Weights, number: int
    ) -> Iterator[Update]:
        """Securely aggregate the round, and return the mean as a client's update."""
        average = self.plan.average
        if private := isinstance(average, PrivateAverage):
            for message in asked:  # The server cannot clip what it cannot see.
                message.content.config_records["config"]["clip"] = average.clip

        def weigh(name: str, reply: Any) -> int:
            self._reports[name] = self._report(reply)
            return _examples_in(self._reports[name])

        moved, members = self._secure_mean(number, asked, weigh, start)
        self._reports = {name: self._reports[name] for name in members}
        mean = step_from(start, {name: moved[name] for name in start}, 1)
        # A private average adds up its updates, so it gets one for each client.
        return repeat(Update(mean, 1), len(members) if private else 1)

    def _secure_mean(self, number: int, *how: Any) -> tuple[Weights, list[str]]:
        mean, members, received = secure_mean(self.nodes, f"In round {number}", *how)
        self._uploaded += received
        return mean, members

    def _report(self, reply: Any) -> dict[str, Any]:
        sent = _BLANK_REPORT if self._settings.private else reply["metrics"]
        return {key: type(like)(sent[key]) for key, like in _BLANK_REPORT.items()}

    def _content(self, weights: Weights, **config: int | str) -> RecordDict:
        settings, extra = self._settings.to_record(**config), self._with_every_message
        return RecordDict({"arrays": pack(weights), "config": settings, **extra})

    def _mean_of_shares(
        self, drawn: list[str], content: RecordDict, number: int
    ) -> Weights:
        """The weighted mean of the drawn clients' `ClientRule.share` tensors."""
        zeros: Weights = {}  # Of the first reply's shapes, which the others must match.

        def read(name: str, reply: Any) -> Update:
            self._uploaded += size_in_bytes(reply)
            shared = unpack(reply["share"])
            shared = checked(shared, zeros or shared)
            if not zeros:
                zeros.update(zeros_like(shared))
            return Update(shared, _examples_in(reply["metrics"]))

        asked = self.nodes.address("query.share", content, drawn)
        if self.secure:
            mean, _ = self._secure_mean(
                number, asked, lambda name, reply: _examples_in(reply["metrics"])
            )
            return {name: values.astype(np.float32) for name, values in mean.items()}
        shares = self.nodes.collect(f"In round {number}", asked, read)
        first = next(shares)
        return weighted_average(chain([first], shares), zeros)

    def _record_of_round(self, number: int) -> dict[str, Any]:
        reports, failed = self._reports.values(), self.nodes.failed
        if self._settings.private:  # The cause of a failure may depend on the data.
            failed = dict.fromkeys(failed, "failed")
        columns = {key: [report[key] for report in reports] for key in _BLANK_REPORT}
        loss = np.average(columns["loss"], weights=columns["num-examples"])
        return {
            "round": number,
            "clients": list(self._reports),
            "train_loss": float(loss),
            "train_tokens": sum(columns["tokens"]),
            "train_seconds": sum(columns["seconds"]),
            "upload_bytes": self._uploaded,
            "failed": failed,
        }


def scores_from(sums: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """Each language's score from its sums, and their plain mean."""
    # A few short texts may have no masked token, and so no perplexity.
    arrays = {code: np.array(total) for code, total in sums.items() if any(total)}
    each = {language: task.score(total) for language, total in arrays.items()}
    return {
        "metric": task.metric,
        "languages": each,
        "average": fmean(each.values()) if each else math.nan,
        "sums": {language: total.tolist() for language, total in arrays.items()},
        **(task.details(arrays) if each else {}),
    }


def _beats_the_best(state: ServerState, higher_is_better: bool) -> bool:
    """Whether the latest round beats the best so far on validation.

    Only languages that both rounds scored count. With none, the later wins.
    """
    new = state.validation[-1]["languages"]
    best = state.validation[state.best_round]["languages"]
    both = [code for code in new if code in best]
    both = [code for code in both if not math.isnan(new[code] + best[code])]
    if not both:
        return True
    change = fmean(new[code] for code in both) - fmean(best[code] for code in both)
    return change > 0 if higher_is_better else change < 0


def checked(weights: Weights, like: Weights) -> Weights:
    """`weights` in the order of `like`. Rejects wrong shapes and non-finite values."""

    def shapes(each: Weights) -> dict[str, tuple[Any, ...]]:
        return {name: (w.dtype.kind, *w.shape) for name, w in each.items()}

    if shapes(weights) != shapes(like):
        raise Rejected("sent weights whose names or shapes are not the model's")
    if not _finite(weights):
        raise Rejected("diverged: its weights are not finite. Try a lower lr")
    return {name: weights[name] for name in like}


def _examples_in(report: Mapping[str, Any]) -> int:
    if (examples := int(report["num-examples"])) < 1:
        raise Rejected("trained on no examples")
    return examples


def _finite(weights: Weights) -> bool:
    # One quick pass settles it, unless the squares overflow.
    doubtful = (w for w in weights.values() if not math.isfinite(np.vdot(w, w)))
    return all(np.isfinite(w).all() for w in doubtful)
