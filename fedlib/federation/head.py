"""One round is enough for a linear head on a frozen encoder (Fanì et al. 2024).

With features X and one-hot classes Y, ridge regression solves
(X'X + penalty I) W = X'Y. Both products are sums over examples, so the clients' sums
add up to those of their pooled data, however the examples are partitioned.
"""

import secrets
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from flwr.app import RecordDict

from fedlib.federation.fedavg import Weights
from fedlib.federation.masking import least_sites
from fedlib.federation.messages import pack, size_in_bytes, unpack
from fedlib.federation.server import Server, ServerState, checked
from fedlib.seeds import generator
from fedlib.tasks import FrozenEncoder

PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
# Scores times one of these are logits. It is one over a temperature.
LOGIT_SCALES = 2 ** np.arange(-2, 8, 0.5)
# A private run may not look at validation, so its cosines get this one.
_PRIVATE_SHARPNESS = 16.0


def statistics(features: np.ndarray, classes: np.ndarray) -> Weights:
    """A client's sufficient statistics for ridge: X'X's upper triangle, and X'Y."""
    gram = (features.T @ features)[np.triu_indices(features.shape[1])]
    sums = {"gram": gram, "class_sums": features.T @ classes}
    return {name: values.astype(np.float32) for name, values in sums.items()}


def solve(sums: Weights, penalty: float) -> np.ndarray:
    """The ridge head W, with a row for each feature and a column for each class."""
    width = len(sums["class_sums"])
    gram, upper = np.zeros((width, width)), np.triu_indices(width)
    gram[upper] = gram.T[upper] = sums["gram"]
    return np.linalg.solve(gram + penalty * np.eye(width), sums["class_sums"])


def log_losses(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The summed cross-entropy of `scores` times each of LOGIT_SCALES.

    Labels are smoothed, or a few right answers would justify any confidence.
    """
    from scipy.special import log_softmax  # Slow to import.

    smooth = 0.99 * classes + 0.01 / classes.shape[1]
    logs = (log_softmax(scale * scores, 1) for scale in LOGIT_SCALES)
    return np.array([-(each * smooth).sum() for each in logs])


def noisy_statistics(
    features: np.ndarray, classes: np.ndarray, deviation: float, seed: int | None
) -> Weights:
    """Each class's sum of unit-norm embeddings, plus Gaussian noise for privacy.

    One record more or less moves one sum by a length of 1. Whoever knows a `seed` can
    subtract the noise, so a real run has none, and draws from the operating system.
    """
    sums = _unit(features[:, :-1]).T @ classes
    draw: Any = secrets.SystemRandom().gauss if seed is None else generator(seed).normal
    noise = np.reshape([draw(0, deviation) for _ in range(sums.size)], sums.shape)
    return {"class_sums": (sums + noise).astype(np.float32)}


def share_of_noise(deviation: float, least: int) -> float:
    """Each site's part of the noise, in a masked sum of at least `least` sites.

    A site knows its own part, so the parts of the others must make up the whole.
    """
    return deviation / (least - 1) ** 0.5


def solve_noisy(class_sums: np.ndarray, variance: float, names: np.ndarray) -> Any:
    """The head that picks the class whose sum has the largest cosine with a text.

    The embeddings of the classes' `names` are public, and often point the right way.
    So each sum keeps its part along its name, and the rest is shrunk by the share of
    it that is noise, as James and Stein shrink a mean. That costs no privacy.
    """
    sums, names = class_sums.T, _unit(names - names.mean(0))
    along = names * (sums * names).sum(1, keepdims=True)
    rest = sums - along
    noise = (sums.shape[1] - 3) * variance / (rest**2).sum(1, keepdims=True)
    head = _unit(along + np.clip(1 - noise, 1e-3, 1) * rest).T
    return np.vstack([head, np.zeros(len(sums))])


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.nan_to_num(rows / np.maximum(lengths, 1e-12))


class HeadServer(Server):
    """Adds up the clients' statistics, solves for the head, and has it scored."""

    task: FrozenEncoder

    def run(self, state: ServerState, after_round: Callable[[], object]) -> None:
        task, start = self.task, time.perf_counter()
        zeros = np.zeros((task.width, len(task.labels)))
        state.truncated, state.masked = self._truncated, self.secure
        state.validation = [self.evaluate(task.weights_for(zeros), "validation", 0)]
        find = self._private_head if self._settings.private else self._ridge_head
        head, record = find(zeros)
        state.weights = task.weights_for(record["sharpness"] * head)
        state.history, state.best_round, state.best_weights = [record], 1, state.weights
        solved = time.perf_counter()
        state.validation.append(self.evaluate(state.weights, "validation", 1))
        now = time.perf_counter()
        timing = {"seconds": now - start, "evaluate_seconds": now - solved}
        state.timings = [{"round": 1, **timing}]
        after_round()
        shared = {"head": head, "penalty": np.array([record.get("penalty", 0)])}
        self._with_every_message["shared"] = pack(shared)  # For the comparison.
        state.test = self.evaluate(state.weights, "test", 1)

    def _ridge_head(self, zeros: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """The head that is best on validation, and the round's record."""
        sums = self._add_up("statistics", statistics(zeros.T[:1], zeros[:1]))
        record = self._record_of_round(1)
        count = sum(report["num-examples"] for report in self._reports.values())
        heads = np.stack([solve(sums, penalty) for penalty in PENALTIES])
        like = {"losses": np.zeros((len(PENALTIES), len(LOGIT_SCALES)))}
        losses = self._add_up("losses", like, heads=heads)["losses"]
        best, sharpest = np.unravel_index(losses.argmin(), losses.shape)
        head, penalty = heads[best], PENALTIES[best]
        explained = (head * (sums["class_sums"] + penalty * head)).sum()
        return head, record | {
            "train_loss": 1 - explained / count,  # The mean of |Y - XW|^2.
            "upload_bytes": self._uploaded,
            "penalty": penalty,
            "sharpness": LOGIT_SCALES[sharpest].item(),
        }

    def _private_head(self, zeros: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        sums = self._add_up("statistics", {"class_sums": zeros[:-1]})["class_sums"]
        record = self._record_of_round(1)
        record["sharpness"] = _PRIVATE_SHARPNESS
        least = least_sites(self.nodes.quorum, len(self.nodes.ids))
        each = share_of_noise(self._settings.record_noise, least if self.secure else 2)
        variance = len(record["clients"]) * each**2
        names = [label.replace("_", " ") for label in self.task.labels]
        return solve_noisy(sums, variance, self.task.features_of(names)[:, :-1]), record

    def _add_up(self, question: str, like: Weights, **arrays: np.ndarray) -> Weights:
        """The sum of the clients' answers, which must have the shapes of `like`."""

        def note(name: str, reply: Any) -> int:
            if question == "statistics":
                self._reports[name] = self._report(reply)
            return 1

        def read(name: str, reply: Any) -> Weights:
            self._uploaded += size_in_bytes(reply)
            sums = checked(unpack(reply["sums"]), like)
            note(name, reply)
            return sums

        content = RecordDict(
            {"config": self._settings.to_record(), "given": pack(arrays)}
        )
        asked = self.nodes.address(f"query.{question}", content)
        if self.secure:
            mean, members = self._secure_mean(1, asked, note, like)
            if question == "statistics":
                self._reports = {name: self._reports[name] for name in members}
            return {name: len(members) * values for name, values in mean.items()}
        total = {name: np.zeros(values.shape) for name, values in like.items()}
        for sums in self.nodes.collect("In round 1", asked, read):
            for name, values in sums.items():
                total[name] += values
        return total
