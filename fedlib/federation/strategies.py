"""Run a Flower Strategy, stock or the reader's own, as FedAvg's aggregation step."""

import logging
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower

from fedlib.errors import InputError, RunError, kind_and_cause
from fedlib.federation import strategy_state
from fedlib.federation.fedavg import Update, Weights
from fedlib.federation.messages import pack
from fedlib.federation.nodes import Nodes
from fedlib.seeds import derive_seed


def stock_strategy(name: str, lr: float | None, momentum: float) -> Any:
    """Flower's own class for `name`, or None if the server takes the plain average."""
    any_number: dict[str, Any] = {"min_train_nodes": 1, "min_available_nodes": 1}
    if name == "fedavgm":
        return flower.FedAvgM(
            server_learning_rate=lr or 1.0, server_momentum=momentum, **any_number
        )
    if name in ("fedadam", "fedyogi"):
        kind = flower.FedAdam if name == "fedadam" else flower.FedYogi
        return kind(eta=lr or 0.01, beta_1=momentum, **any_number)
    return flower.FedMedian(**any_number) if name == "fedmedian" else None


class FlowerStrategy:
    """Wraps a Flower Strategy as the aggregation step, seeded and with less logging.

    A server optimizer needs only the clients' mean, which `step` hands it as one
    reply, so memory stays flat. Any other strategy `needs_each_update`.
    """

    def __init__(
        self, strategy: flower.Strategy, needs_each_update: bool, seed: int
    ) -> None:
        strategy_state.refuse_reuse(strategy)
        self._strategy, self._seed = strategy, seed
        self.needs_each_update = needs_each_update
        self._sent: dict[str, Message] = {}

    def configure(
        self, number: int, content: RecordDict, nodes: Nodes, drawn: Sequence[str]
    ) -> list[Message]:
        """The round's messages, to whichever of the clients `drawn` it chooses."""
        grid: Any = _DrawnNodes(nodes.grid, [nodes.ids[name] for name in drawn])
        others: Any = dict(content)
        arrays, config = others.pop("arrays"), others.pop("config")
        with self._calling("configure", number):
            sent = list(self._strategy.configure_train(number, arrays, config, grid))
        if "clipping_norm" in config:
            raise InputError(
                "This strategy leaves clipping to the clients, and fedlib's do not "
                "clip. Use dp_noise, or one of Flower's server-side wrappers."
            )
        if not sent:
            raise RunError(f"In round {number}, the strategy asked no client.")
        for message in sent:
            message.content.update(others)
        self._sent = {nodes.names[m.metadata.dst_node_id]: m for m in sent}
        return sent

    def aggregate(
        self,
        number: int,
        updates: Sequence[Update],
        start: Weights,
        reports: Mapping[str, dict[str, Any]],
    ) -> Weights:
        """The model that the strategy makes of `updates` and the clients' `reports`."""
        replies = []
        for weights, examples, client in updates:
            report = reports.get(client, {}) | {"num-examples": examples}
            if "loss" in report:  # Flower's QFedAvg reads it under this name.
                report["train_loss"] = report["loss"]
            reply = RecordDict(
                {"arrays": pack(weights), "metrics": MetricRecord(report)}
            )
            replies.append(Message(reply, reply_to=self._sent[client]))
        self._sent = {}
        with self._calling("aggregate", number):
            model, _ = self._strategy.aggregate_train(number, replies)
        if not model or set(model) != set(start):
            raise RunError(f"In round {number}, the strategy returned no whole model.")
        # FedAdam turns float32 into float64.
        return {k: model[k].numpy().astype(old.dtype) for k, old in start.items()}

    def step(self, number: int, mean: Weights, start: Weights) -> Weights:
        """A server optimizer's step from `start` towards the clients' `mean`."""
        return self.aggregate(number, [Update(mean, 1, min(self._sent))], start, {})

    def state(self) -> tuple[dict[str, Any], Weights]:
        """The strategy's attributes for a checkpoint, as JSON and arrays."""
        arrays: Weights = {}
        return strategy_state.capture(self._strategy, arrays), arrays

    def restore(self, attributes: dict[str, Any], arrays: Weights) -> None:
        """The inverse of `state`."""
        strategy_state.apply(self._strategy, attributes, arrays)

    @contextmanager
    def _calling(self, step: str, number: int) -> Iterator[None]:
        """Seed `random`, quieten Flower's log, and turn errors into RunError."""
        logger = logging.getLogger("flwr")
        level, state = logger.level, random.getstate()
        logger.setLevel(max(level, logging.WARNING))
        random.seed(derive_seed(self._seed, step, number))
        try:
            yield
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(
                f"In round {number}, the strategy failed: {kind_and_cause(error)}."
            ) from error
        finally:
            logger.setLevel(level)
            random.setstate(state)


class _DrawnNodes:
    """A Grid that lists only this round's clients, in the order of their names."""

    def __init__(self, grid: Grid, nodes: Sequence[int]) -> None:
        self._grid, self._nodes = grid, nodes
        self._asked_at: list[float] = []

    def get_node_ids(self) -> list[int]:
        # Short of nodes, Flower's strategies ask again every second, for ever.
        self._asked_at.append(time.monotonic())
        pauses = np.diff(self._asked_at[-4:])
        if len(pauses) == 3 and pauses.min() > 0.9:
            raise InputError(
                f"The strategy waits for more clients than the {len(self._nodes)} "
                "there are. Lower its min_available_nodes and min_train_nodes."
            )
        return list(self._nodes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)
