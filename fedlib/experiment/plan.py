"""Turn an Experiment into the few settings that the server and the clients need."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, TypeVar

from flwr.serverapp.strategy import Strategy

from fedlib.errors import InputError, kind_and_cause
from fedlib.experiment.config import STRATEGIES, Experiment
from fedlib.federation import (
    ClientRule,
    FedProx,
    FlowerStrategy,
    Instructions,
    Plan,
    PrivateAverage,
    Scaffold,
    record_noise,
    stock_strategy,
    weighted_average,
)
from fedlib.federation.fedavg import Aggregate
from fedlib.tasks import Recipe, TaskSpec, load_object

Settings = TypeVar("Settings", TaskSpec, Recipe)


def load_strategy(name: str, given: object = None) -> Strategy | ClientRule | None:
    """The reader's own object: as `given`, or made from "file.py:Name"."""
    if given is None and name in STRATEGIES:
        return None
    if given is None:
        given = load_object(name)
        try:
            given = given() if callable(given) else given
        except Exception as error:  # The reader's code may raise anything.
            cause = kind_and_cause(error)
            raise InputError(f"Cannot load {name!r}: {cause}.") from error
    if not isinstance(given, Strategy | ClientRule):
        raise InputError(
            "A strategy must be a flwr.serverapp.strategy.Strategy or a "
            f"fedlib.federation.ClientRule, not {type(given).__name__}."
        )
    return given


def client_rule(name: str, proximal_mu: float, own: object = None) -> ClientRule:
    """What clients do under the strategy `name`, whose object may be `own`."""
    if name == "fedprox":
        return FedProx(proximal_mu)
    if name == "scaffold":
        return Scaffold()
    return own if isinstance(own, ClientRule) else ClientRule()


def plan_of(
    experiment: Experiment, labels: Sequence[str], clients: int, own: object = None
) -> Plan:
    """The plan for so many `clients`. `own` is what `load_strategy` returned."""
    name, seed, mu = experiment.strategy, experiment.seed, experiment.proximal_mu
    strategy = None
    if isinstance(own, Strategy):
        strategy = FlowerStrategy(own, needs_each_update=True, seed=seed)
    elif stock := stock_strategy(
        name, experiment.server_lr, experiment.server_momentum
    ):
        strategy = FlowerStrategy(stock, name == "fedmedian", seed)
    average: Aggregate = weighted_average
    if noise := experiment.dp_noise:
        asked = min(clients, experiment.clients_per_round or clients)
        noise_seed = seed if experiment.dp_repeatable else None
        average = PrivateAverage(noise, experiment.dp_clip, asked, noise_seed)
    bits = experiment.upload_bits
    epsilon, delta = experiment.epsilon, experiment.dp_delta
    no_steps = {"lr": 0.0, "batch_size": 0} if experiment.method == "head" else {}
    others = experiment.keeps_other_classes
    instructions = Instructions(
        _settings_of(TaskSpec, experiment, labels=tuple(labels), other_classes=others),
        _settings_of(Recipe, experiment, **no_steps),
        client_rule="fedavg" if strategy else name,
        proximal_mu=mu,
        upload_bits=bits,
        private=experiment.private,
        record_noise=record_noise(epsilon, delta) if epsilon else 0.0,
        repeatable_noise=experiment.dp_repeatable,
        may_choose=not experiment.certify,  # Then all use the model that is certified.
    )
    return Plan(
        instructions,
        experiment.rounds,
        experiment.patience,
        experiment.clients_per_round,
        average,
        strategy,
        client_rule(name, mu, own),
        # The reader's code may move any row, so it is given whole tables.
        sparse_uploads=own is not None and not (experiment.private or bits),
    )


def _settings_of(
    kind: type[Settings], experiment: Experiment, **extra: Any
) -> Settings:
    """A `kind` filled from the experiment's parameters of the same names."""
    names = [field.name for field in fields(kind) if field.name not in extra]
    return kind(**{name: getattr(experiment, name) for name in names}, **extra)


def can_skip_unused_rows(experiment: Experiment) -> bool:
    """Whether training only the embedding rows in use gives the same model."""
    if experiment.dp_noise:  # They would get no noise.
        return False
    if experiment.weight_decay:  # They decay, and only a mean is linear in that.
        return experiment.strategy == "fedavg" and not experiment.upload_bits
    return experiment.strategy in STRATEGIES
