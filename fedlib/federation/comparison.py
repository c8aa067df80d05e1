"""Compare the federated model with local baselines, on each client's own data.

Only scores leave the client. A model with n-grams spells out its words, and stays.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from fedlib.data import SPLITS, Corpus
from fedlib.data.summary import state_folder
from fedlib.federation.head import LOGIT_SCALES, log_losses, solve, statistics

MAJORITY, NGRAMS, TUNED = "majority class", "n-grams alone", "fine-tuned"
HEAD, BOTH = "head alone", "head and n-grams alone"
SHARED, SHARED_AND_NGRAMS = "shared head", "shared head and own n-grams"
# To bound memory, n-grams come from the start of each text, and the rarest are dropped.
_MOST_CHARACTERS, _MOST_WEIGHTS = 8_000_000, 5_000_000


@dataclass
class OwnModel:
    """A head on the encoder's features, plus weights on a client's own n-grams."""

    head: np.ndarray
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    vectorizer: Any = None
    length: int = 0

    def scores(self, features: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        """A row for each text and a column for each class."""
        scores = features @ self.head
        for at in range(0, len(texts) if self.vectorizer else 0, 1000):
            some = [text[: self.length] for text in texts[at : at + 1000]]
            scores[at : at + 1000] += self.vectorizer.transform(some) @ self.weights
        return scores

    def save(self, folder: Path) -> None:
        """Write ngrams.json and weights.safetensors."""
        arrays, ngrams = {"head": self.head, "weights": self.weights}, []
        if self.vectorizer:
            arrays["idf"] = self.vectorizer.idf_
            ngrams = self.vectorizer.get_feature_names_out().tolist()
        folder.mkdir(parents=True, exist_ok=True)
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        save_file(arrays, folder / "weights.safetensors")
        text = json.dumps({"length": self.length, "ngrams": ngrams})
        (folder / "ngrams.json").write_text(text)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The inverse of `save`."""
        arrays = load_file(folder / "weights.safetensors")
        stored = json.loads((folder / "ngrams.json").read_bytes())
        model = cls(arrays["head"], arrays["weights"], length=stored["length"])
        if stored["ngrams"]:
            model.vectorizer = _vectorizer(vocabulary=stored["ngrams"])
            model.vectorizer.idf_ = arrays["idf"]
        return model


def folder_at_node(run_key: str, client: str) -> Path:
    """Where a real node keeps its own model: in its owner's account."""
    name = hashlib.sha256(f"{run_key} {client}".encode()).hexdigest()[:32]
    return state_folder() / "fedlib" / "clients" / name


def keep_at_node(model: OwnModel, run_key: str, client: str) -> None:
    """Save `model` where only that account can read it."""
    folder = folder_at_node(run_key, client)
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    model.save(folder)


class SharedHead(NamedTuple):
    """The server's head and its penalty, and a client's features for each split."""

    head: np.ndarray
    penalty: float
    features: dict[str, np.ndarray]


def compare(
    corpus: Corpus,
    labels: Sequence[str],
    answers: Sequence[str],
    shared: SharedHead | None,
    clients: int,
    may_choose: bool,
) -> tuple[dict[str, Any], OwnModel | None]:
    """A client's entry in `comparison`, and its own model if it chose one.

    `answers` are the run's model's, on the test rows. Without `shared` that model was
    fine-tuned, and is compared with n-grams only.
    """
    ids = {label: at for at, label in enumerate(labels)}
    texts = {s: [row.text for row in corpus.split(s)] for s in SPLITS}
    truth = {s: np.array([ids[r.label] for r in corpus.split(s)], int) for s in SPLITS}
    classes = {s: one_hot(truth[s], len(labels)) for s in ("train", "validation")}
    ones = {s: np.ones((len(texts[s]), 1)) for s in SPLITS}
    features, ours = (shared.features, SHARED) if shared else (ones, TUNED)
    guesses = {MAJORITY: np.full(len(truth["test"]), classes["train"].sum(0).argmax())}
    # Among many clients, fitting the smallest would take longer than the run.
    models: dict[str, OwnModel] = {}
    if len(texts["train"]) >= (10 if clients <= 100 else 100):
        models = _fit(features["train"], texts["train"], classes["train"], shared)
    for name, model in models.items():
        guesses[name] = model.scores(features["test"], texts["test"]).argmax(1)
    guesses[ours] = np.array([ids[answer] for answer in answers], int)
    chosen, pair, own = ours, (ours, NGRAMS), None
    if shared and models and texts["validation"]:
        given = features["validation"], texts["validation"]
        right = classes["validation"]
        scores = {name: model.scores(*given) for name, model in models.items()}
        errors = {name: ((s - right) ** 2).sum(1) for name, s in scores.items()}
        federated = _best(errors, SHARED_AND_NGRAMS, SHARED)
        best = _best(errors, SHARED_AND_NGRAMS, SHARED, BOTH, NGRAMS, HEAD)
        alone = _best(errors, BOTH, NGRAMS, HEAD) if best == federated else best
        chosen, pair = best if may_choose else SHARED, (federated, alone)
        if chosen != SHARED:
            own = models[chosen]
            sharpness = LOGIT_SCALES[log_losses(scores[chosen], right).argmin()]
            own.head, own.weights = sharpness * own.head, sharpness * own.weights
    entry = {"test_examples": len(answers), "chosen": chosen}
    if answers:
        entry |= _scored(corpus, labels, truth["test"], guesses, chosen, pair)
    return entry, own


def one_hot(classes: Sequence[int] | np.ndarray, count: int) -> np.ndarray:
    """A row for each example, with a 1 in its class's column."""
    return np.equal.outer(classes, np.arange(count)).astype(float)


def _vectorizer(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer  # Slow to import.

    return TfidfVectorizer(
        analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, **options
    )


def _fit(
    features: np.ndarray, texts: list[str], classes: Any, shared: SharedHead | None
) -> dict[str, OwnModel]:
    """Ridge regression, with a penalty of 1 on n-grams and the server's on features."""
    from scipy.sparse.linalg import LinearOperator, cg

    vectorizer = _vectorizer(max_features=_MOST_WEIGHTS // classes.shape[1])
    length = max(_MOST_CHARACTERS // len(texts), 20)
    ngrams = vectorizer.fit_transform(text[:length] for text in texts)
    transposed, penalty = ngrams.T, shared.penalty if shared else 1.0

    def ridge(targets: np.ndarray, start: Any, first_feature: int) -> OwnModel:
        # In the dual, so that the dense features need never join the sparse matrix.
        dense, head = features[:, first_feature:], start.copy()

        def times(v: np.ndarray) -> np.ndarray:
            return ngrams @ (transposed @ v) + dense @ (v @ dense) / penalty + v

        kernel = LinearOperator((len(texts),) * 2, times, dtype=float)
        dual = np.column_stack([cg(kernel, y, rtol=1e-4)[0] for y in targets.T])
        head[first_feature:] += dense.T @ dual / penalty
        return OwnModel(head, transposed @ dual, vectorizer, length)

    width = features.shape[1]
    zeros = np.zeros((width, classes.shape[1]))
    models = {NGRAMS: ridge(classes, zeros, width - 1)}  # The last is the constant.
    if shared:
        models[HEAD] = OwnModel(solve(statistics(features, classes), penalty))
        models[BOTH] = ridge(classes, zeros, 0)
        models[SHARED] = OwnModel(shared.head)
        mistakes = classes - features @ shared.head
        models[SHARED_AND_NGRAMS] = ridge(mistakes, shared.head, width)
    return models


def _best(errors: dict[str, np.ndarray], favourite: str, *others: str) -> str:
    """The best model. To beat `favourite` takes a lead of half a standard error.

    Squared errors tell models apart on fewer rows than counts of mistakes do.
    """

    def excess(name: str) -> float:
        change = errors[name] - errors[favourite]
        return change.mean() + 0.5 * change.std() / len(change) ** 0.5

    enough = len(errors[favourite]) > 4
    return min((favourite, *others), key=excess) if enough else favourite


def _scored(
    corpus: Corpus,
    labels: Sequence[str],
    truth: np.ndarray,
    guesses: dict[str, np.ndarray],
    chosen: str,
    pair: tuple[str, str],
) -> dict[str, Any]:
    """Each model's test scores, the chosen one's confusion, and paired differences."""
    keys = [row.group or f"row {at}" for at, row in enumerate(corpus.test)]
    groups = np.unique(keys, return_inverse=True)[1]

    def gain(of: str, over: str) -> dict[str, Any]:
        change = (guesses[of] == truth).astype(int) - (guesses[over] == truth)
        return {"of": of, "over": over, **paired_interval(change, groups)}

    confusion: dict[str, dict[str, int]] = {}
    counts = Counter(zip(truth, guesses[chosen], strict=True))
    for (actual, guess), count in counts.items():
        confusion.setdefault(labels[actual], {})[labels[guess]] = count
    models = {name: _scores(truth, guess) for name, guess in guesses.items()}
    found: dict[str, Any] = {"models": models, "confusion": confusion}
    if NGRAMS in guesses:
        found["gain"] = gain(*pair)
    if HEAD in guesses:
        found["ngram_lead"] = gain(NGRAMS, SHARED)
    return found


def _scores(truth: np.ndarray, guesses: np.ndarray) -> dict[str, float]:
    """Macro-F1 is over the classes that occur, as answers or as guesses."""
    sizes = np.bincount(np.concatenate([truth, guesses]))
    hits = np.bincount(truth[truth == guesses], minlength=len(sizes))
    f1 = 2 * hits[sizes > 0] / sizes[sizes > 0]
    return {"accuracy": 100 * hits.sum() / len(truth), "macro_f1": 100 * f1.mean()}


def paired_interval(changes: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """The mean of `changes`, each -1, 0 or 1, and its 95% interval, in points.

    It is Wald's interval with half an example added to each of the four outcomes
    (Agresti and Min 2005). Rows of one group vary together.
    """
    size = len(changes) + 2
    centre = changes.sum() / size
    squares = (np.bincount(groups, changes - centre) ** 2).sum() + 1 + 2 * centre**2
    low, high = np.clip(centre + np.array([-1.96, 1.96]) * squares**0.5 / size, -1, 1)
    return {"points": 100 * changes.mean(), "low": 100 * low, "high": 100 * high}
