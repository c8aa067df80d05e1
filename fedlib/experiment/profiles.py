"""The values that a profile gives to the parameters a reader leaves unset."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from fedlib.data import identify
from fedlib.experiment.validation import FINE_TUNING_OPTIONS, HEAD_VALUES

# What `data` says when each node names its own file.
AT_THE_NODES = "nodes"


class Profile(NamedTuple):
    """One task's values. A pair is for a pretrained start, and for a random one."""

    data: str
    model: str
    batch_size: int
    rounds: tuple[int, int]
    lr: tuple[float, float] | None = None
    layers: int | None = None
    patience: int | None = None


_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_DISTILBERT = "distilbert/distilbert-base-multilingual-cased"
_XLM_R = "FacebookAI/xlm-roberta-base"
_M2M = "facebook/m2m100_418M"
_T5 = "google-t5/t5-small"

PROFILES = {
    # book/results/TASK-rates.json compares each rate with others.
    "quick": {
        "classification": Profile("plone", _MINILM, 16, (5, 5), layers=1),
        "masked-lm": Profile("plone", _DISTILBERT, 16, (2, 2), lr=(1e-4, 1e-4)),
        "translation": Profile("plone", _T5, 16, (2, 2), lr=(1e-3, 1e-3)),
    },
    # Weller et al. (2022), Sections 3.3 to 3.5 and Appendices A to C. The text gives
    # no batch size or length. Those come from the authors' scripts.
    "paper": {
        "classification": Profile("xglue-nc", _XLM_R, 32, (10, 50), patience=5),
        "masked-lm": Profile("europarl", _DISTILBERT, 30, (100, 200), patience=10),
        "translation": Profile("mtnt", _M2M, 32, (25, 50), patience=5),
    },
    # The paper's protocol, at a size for one processor. The sizes follow from timings,
    # and the rates from scripts/pilot_study.py. A change outdates book/results/study.
    "study": {
        "classification": Profile("sib200", _XLM_R, 16, (6, 12), (3e-4, 3e-4), 1),
        "masked-lm": Profile("europarl", _DISTILBERT, 16, (2, 4), lr=(5e-5, 1e-3)),
        "translation": Profile("ntrex", _T5, 16, (2, 2), lr=(1e-3, 1e-3)),
    },
}
# The rate is translation's only one, and the middle one of the others' search.
_THROUGHOUT_THE_PAPER = {"lr": 5e-5, "precision": "auto"}
_FOR_YOUR_OWN_TASK = {"data": "plone", "rounds": 5, "batch_size": 16}
# A corpus's languages, train_size and eval_size. None keeps a whole split.
_SAMPLES: dict[tuple[str, str, str | None], tuple[str, int | None, int | None]] = {
    ("quick", "classification", "plone"): ("en es fr de ru", None, None),
    ("quick", "masked-lm", "plone"): ("en fi", 32, 24),
    ("quick", "translation", "plone"): ("en-fr en-de", 48, 24),
    ("paper", "classification", "xglue-nc"): ("en es fr de ru", 8_000, 1_000),
    ("paper", "masked-lm", "europarl"): ("en cs lt es pl fi pt de", 20_000, 5_000),
    ("paper", "masked-lm", "un"): ("en es fr ru zh ar", 50_000, 5_000),
    ("paper", "translation", "mtnt"): ("en-fr en-ja", 5_605, None),
    ("paper", "translation", "un"): ("en-fr ar-es ru-zh", 10_000, 5_000),
    ("study", "classification", "sib200"): ("en es fr de ru", 701, None),
    ("study", "masked-lm", "europarl"): ("en es fi pt de", 128, 48),
    ("study", "masked-lm", "ntrex"): ("en cs lt es pl fi pt de fr ru zh ar ja", 64, 32),
    ("study", "translation", "ntrex"): ("en-fr en-de en-ro", 160, 160),
}


def fill_from_profile(given: dict[str, Any]) -> dict[str, Any]:
    """`given` on top of its profile, and the method that follows from it."""
    defaults, method = _profile(given), given.get("method", _default_method(given))
    if method == "head":  # A profile's way to train is for fine-tuning.
        unused = (*FINE_TUNING_OPTIONS, "layers")
        defaults = {k: v for k, v in defaults.items() if k not in unused} | HEAD_VALUES
    return defaults | {"method": method} | given


def _default_method(given: Mapping[str, Any]) -> str:
    """head for own data or a certificate, unless an option of fine-tuning is set."""
    if "epsilon" in given:
        return "head"
    usual = {"init": "pretrained", "precision": "fp32"}
    said = {name for name, value in given.items() if value != usual.get(name)}
    tuned = said & {*FINE_TUNING_OPTIONS, "layers"} or given.get("setting") == "local"
    if tuned or given.get("task", "classification") != "classification":
        return "fine-tune"
    own_data = not identify(str(given.get("data", "plone")))
    quick = given.get("profile", "quick") == "quick"
    certify = str(given.get("certify")).lower() in ("true", "yes", "on", "1")
    return "head" if certify or (own_data and quick) else "fine-tune"


def _profile(given: Mapping[str, Any]) -> dict[str, Any]:
    """The profile's defaults for the task, start and data that `given` names.

    A model that the user names is used whole, as is data that has no sample.
    """
    name = str(given.get("profile", "quick"))
    task = str(given.get("task", "classification"))
    if not (profile := PROFILES.get(name, {}).get(task)):
        return _FOR_YOUR_OWN_TASK
    values, start = profile._asdict(), int(given.get("init") == "random")
    values["rounds"] = profile.rounds[start]
    values["lr"] = profile.lr and profile.lr[start]
    data = str(given.get("data", profile.data))
    if sample := _SAMPLES.get(
        (name, task, data if name == "quick" else identify(data))
    ):
        values |= zip(("languages", "train_size", "eval_size"), sample, strict=True)
    elif name == "quick":  # Its rates were searched on one corpus, with one model.
        values["lr"] = None
    if "model" in given:
        values |= {"layers": None, "lr": None}
    if name == "paper":
        values |= _THROUGHOUT_THE_PAPER
    return {key: value for key, value in values.items() if value is not None}


def dependent_defaults(
    checked: Mapping[str, Any], given: Container[str]
) -> dict[str, Any]:
    """The values that follow from others, which may be strings until `checked`."""
    if checked["method"] == "head":
        # One record in a new language would add a client, whose name has no noise.
        public = checked["languages"] or identify(checked["data"])
        hide = checked["epsilon"] and not public and checked["data"] != AT_THE_NODES
        return {"setting": "centralized"} if hide and "setting" not in given else {}
    found: dict[str, Any] = {"embeddings": _default_embeddings(checked)}
    if checked["lora_rank"]:
        found["lora_factor"] = "A" if checked["task"] == "classification" else "B"
    if checked["certify"]:
        found["precision"] = "fp32"
    if checked["lr"] is None:
        found["lr"] = _default_rate(checked["layers"], checked["setting"])
    return {name: value for name, value in found.items() if name not in given}


def _default_embeddings(checked: Mapping[str, Any]) -> str:
    """Whether to train embeddings. Not for own data: changed rows show its words."""
    if checked["lora_rank"]:
        return "frozen"
    would_show_words = (
        checked["task"] not in ("masked-lm", "translation")
        and checked["init"] == "pretrained"
        and checked["profile"] == "quick"
        and not identify(checked["data"])
    )
    return "frozen" if would_show_words else "train"


def _default_rate(layers: int | None, setting: str) -> float:
    """The learning rate for a model's depth: a shallow one takes a higher rate."""
    if layers is None:
        return 5e-5
    # book/results/classification-rates.json has the search behind these two.
    return 1e-3 if layers == 1 and setting != "centralized" else 3e-4
