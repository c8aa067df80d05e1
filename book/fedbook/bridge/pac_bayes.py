"""Certify a head on a frozen encoder with nothing held out (Catoni 2007)."""

import numpy as np
import torch
from scipy.special import roots_hermitenorm
from torch import Tensor

import fedlib
from fedbook.bridge.messages import unit
from fedlib.data import Corpus, load_corpus, with_independent_test
from fedlib.seeds import generator
from fedlib.tasks import FrozenEncoder, TaskSpec
from fedlib.theory import certified_risk

# The bound pays for its choice of a prior's length, and of the rate lambda.
LENGTHS = (0, 16, 32, 64)
RATES = 2 ** torch.arange(-3, 3, 0.5, dtype=torch.float64)
_MOST_EXAMPLES = 2000


def drawn_error(scores: Tensor, labels: Tensor) -> Tensor:
    """The mean chance of a wrong class, if each score gets standard normal noise."""
    nodes, weights = map(torch.from_numpy, roots_hermitenorm(32))
    others = torch.arange(scores.shape[1]) != labels[:, None]
    leads = (scores.gather(1, labels[:, None]) - scores)[others].view(len(labels), -1)
    right = torch.special.ndtr(leads[..., None] + nodes).prod(1) @ weights
    return 1 - right.mean() / weights.sum()


def catoni(error: Tensor, kl: Tensor, n: int, delta: float) -> Tensor:
    """The theorem's bound at the best of RATES."""
    price = (kl + np.log(len(RATES) / delta)) / n
    bounds = (-RATES * error - price).expm1() / (-RATES).expm1()
    return bounds.min()


def fit(x: Tensor, labels: Tensor, prior: Tensor, delta: float) -> dict[str, float]:
    """Move a Gaussian head away from `prior` for as long as its bound falls."""
    move = torch.zeros_like(prior, requires_grad=True)
    optimizer = torch.optim.LBFGS([move], max_iter=25, line_search_fn="strong_wolfe")

    def measure() -> dict[str, Tensor]:
        error, kl = drawn_error(x @ (prior + move), labels), move.square().sum() / 2
        bound = catoni(error, kl, len(x), delta)
        return {"bits": kl / np.log(2), "error": error, "bound": bound}

    def objective() -> Tensor:
        optimizer.zero_grad()
        (bound := measure()["bound"]).backward()
        return bound.detach()

    optimizer.step(objective)
    return {name: value.item() for name, value in measure().items()}


def without_a_test_set(
    experiment: fedlib.Experiment, delta: float
) -> dict[str, dict[str, float]]:
    """Two heads' certificates, from one row of each group, whatever its split."""
    data, languages = experiment.data, experiment.languages
    whole = load_corpus(data, languages=languages, hold_out="none")
    each = with_independent_test(Corpus((), (), tuple(whole))).test
    rows = [each[at] for at in generator(0).permutation(len(each))[:_MOST_EXAMPLES]]
    task = FrozenEncoder(TaskSpec(experiment.model, labels=whole.labels))
    x = torch.from_numpy(unit(task.features(task.encode(rows))[:, :-1]))
    labels = torch.tensor([whole.labels.index(row.label) for row in rows])
    names = unit(task.features_of(whole.labels)[:, :-1])
    head = torch.from_numpy(names - names.mean(0)).T.contiguous()
    error = ((x @ head).argmax(1) != labels).double().mean().item()
    bound = certified_risk(error, 0, len(x), delta)
    fits = [fit(x, labels, length * head, delta / len(LENGTHS)) for length in LENGTHS]
    return {
        "names": {"examples": len(x), "bits": 0, "error": error, "bound": bound},
        "drawn": {"examples": len(x)} | min(fits, key=lambda found: found["bound"]),
    }
