"""The values that a profile gives to the parameters a reader leaves unset."""

from collections.abc import Container, Mapping
from typing import Any

from fedlib.data import identify
from fedlib.experiment.validation import OF_FINE_TUNING, UNDER_A_HEAD

# What `data` says when each node names its own file.
AT_THE_NODES = "nodes"

QUICK: dict[str, dict[str, Any]] = {
    "classification": {
        "data": "plone",
        "languages": ("en", "es", "fr", "de", "ru"),
        "model": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "layers": 1,
        "rounds": 5,
        "batch_size": 16,
    },
    "masked-lm": {
        "data": "plone",
        "languages": ("en", "fi"),
        "train_size": 32,
        "eval_size": 24,
        "model": "distilbert/distilbert-base-multilingual-cased",
        "rounds": 2,
        "batch_size": 16,
        "lr": 1e-4,  # The best in book/results/masked-lm-rates.json.
    },
    "translation": {
        "data": "plone",
        "languages": ("en-fr", "en-de"),
        "train_size": 48,
        "eval_size": 24,
        "model": "google-t5/t5-small",
        "rounds": 2,
        "batch_size": 16,
        "lr": 1e-3,  # book/results/translation-rates.json compares it with two others.
    },
}
_OF_THE_DEFAULT_CORPUS = ("languages", "train_size", "eval_size", "lr")
_FOR_YOUR_OWN_TASK = {"data": "plone", "rounds": 5, "batch_size": 16}

# The `paper` profile: Weller et al. (2022), Sections 3.3 to 3.5 and Appendices A to C.
# The text gives no batch size or length. Those come from the authors' scripts.
_PAPER_SHARED = {
    "optimizer": "adamw",
    "local_epochs": 1,
    "strategy": "fedavg",
    "weight_decay": 0.0,
    "max_length": 512,
    # Translation's only rate, and the middle one of the others' search.
    "lr": 5e-5,
    "device": "auto",
    "precision": "auto",
}
_PAPER: dict[str, dict[str, Any]] = {
    "masked-lm": {
        "data": "europarl",
        "model": "distilbert/distilbert-base-multilingual-cased",
        "patience": 10,
        "batch_size": 30,
        "mask_seeds": 5,
    },
    "translation": {
        "data": "mtnt",
        "model": "facebook/m2m100_418M",
        "patience": 5,
        "batch_size": 32,
    },
    "classification": {
        "data": "xglue-nc",
        "model": "FacebookAI/xlm-roberta-base",
        "patience": 5,
        "batch_size": 32,
    },
}
# From a pretrained start, and from a random one.
_PAPER_ROUNDS = {
    "masked-lm": (100, 200),
    "translation": (25, 50),
    "classification": (10, 50),
}
# Languages, train_size and eval_size. MTNT's own dev and test sets are used whole.
_PAPER_SAMPLES = {
    ("masked-lm", "europarl"): ("en cs lt es pl fi pt de", 20_000, 5_000),
    ("masked-lm", "un"): ("en es fr ru zh ar", 50_000, 5_000),
    ("translation", "mtnt"): ("en-fr en-ja", 5_605, None),
    ("translation", "un"): ("en-fr ar-es ru-zh", 10_000, 5_000),
    ("classification", "xglue-nc"): ("en es fr de ru", 8_000, 1_000),
}

# The `study` profile: the paper's protocol, at a size for one processor. The sizes
# follow from timings, and the rates from validation alone. A change here outdates
# book/results/study, and a test then fails.
_STUDY: dict[str, dict[str, Any]] = {
    "masked-lm": {
        "data": "europarl",
        "model": "distilbert/distilbert-base-multilingual-cased",
        "batch_size": 16,
        "mask_seeds": 5,
    },
    "translation": {
        "data": "ntrex",
        "model": "google-t5/t5-small",
        "batch_size": 16,
    },
    "classification": {
        "data": "sib200",
        "model": "FacebookAI/xlm-roberta-base",
        "layers": 1,
        "batch_size": 16,
    },
}
# From a pretrained start, and from a random one.
_STUDY_ROUNDS = {"masked-lm": (2, 4), "translation": (2, 2), "classification": (6, 12)}
# The same. scripts/pilot_study.py searches.
_STUDY_RATES = {
    "masked-lm": (5e-5, 1e-3),
    "translation": (1e-3, 1e-3),
    "classification": (3e-4, 3e-4),
}
# Languages, train_size and eval_size. SIB-200's own three splits are used whole.
_STUDY_SAMPLES = {
    ("masked-lm", "europarl"): ("en es fi pt de", 128, 48),
    ("masked-lm", "ntrex"): ("en cs lt es pl fi pt de fr ru zh ar ja", 64, 32),
    ("translation", "ntrex"): ("en-fr en-de en-ro", 160, 160),
    ("classification", "sib200"): ("en es fr de ru", 701, None),
}


def fill_from_profile(given: dict[str, Any]) -> dict[str, Any]:
    """`given` on top of its profile, and the method that follows from it."""
    defaults, method = _profile(given), given.get("method", _default_method(given))
    if method == "head":  # A profile's way to train is for fine-tuning.
        unused = (*OF_FINE_TUNING, "layers")
        defaults = {k: v for k, v in defaults.items() if k not in unused} | UNDER_A_HEAD
    return defaults | {"method": method} | given


def _default_method(given: Mapping[str, Any]) -> str:
    """A command that says how to fine-tune means it."""
    if "epsilon" in given:
        return "head"
    usual = {"init": "pretrained", "precision": "fp32"}
    said = {name for name, value in given.items() if value != usual.get(name)}
    tuned = said & {*OF_FINE_TUNING, "layers"} or given.get("setting") == "local"
    if tuned or given.get("task", "classification") != "classification":
        return "fine-tune"
    own_data = not identify(str(given.get("data", "plone")))
    quick = given.get("profile", "quick") == "quick"
    certify = str(given.get("certify")).lower() in ("true", "yes", "on", "1")
    return "head" if certify or (own_data and quick) else "fine-tune"


def _profile(given: Mapping[str, Any]) -> dict[str, Any]:
    """A named model, or named data, is used whole."""
    task = str(given.get("task", "classification"))
    if task not in QUICK:
        return _FOR_YOUR_OWN_TASK
    if given.get("profile") == "paper":
        return paper_settings(task, given)
    if given.get("profile") == "study":
        return _study_settings(task, given)
    defaults = dict(QUICK[task])
    if "model" in given:
        defaults.pop("layers", None)
        defaults.pop("lr", None)
    if given.get("data", "plone") != "plone":
        for name in _OF_THE_DEFAULT_CORPUS:
            defaults.pop(name, None)
    return defaults


def paper_settings(task: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The paper's values for `task`, on the corpus and start that `given` names."""
    settings = _PAPER_SHARED | _PAPER[task]
    settings["rounds"] = _PAPER_ROUNDS[task][given.get("init") == "random"]
    return settings | _sample(task, given.get("data", settings["data"]), _PAPER_SAMPLES)


def _study_settings(task: str, given: Mapping[str, Any]) -> dict[str, Any]:
    start = given.get("init") == "random"
    settings = _STUDY[task] | {"rounds": _STUDY_ROUNDS[task][start]}
    if "model" in given:
        settings.pop("layers", None)
    else:
        settings["lr"] = _STUDY_RATES[task][start]
    return settings | _sample(task, given.get("data", settings["data"]), _STUDY_SAMPLES)


def _sample(
    task: str,
    data: object,
    plans: Mapping[tuple[str, str], tuple[str, int, int | None]],
) -> dict[str, Any]:
    """The languages and sizes that `plans` has for `data`. Other data is used whole."""
    plan = plans.get((task, identify(str(data)) or ""))
    if plan is None:
        return {}
    languages, train_size, eval_size = plan
    sample = {"languages": tuple(languages.split()), "train_size": train_size}
    return sample if eval_size is None else sample | {"eval_size": eval_size}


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
    """The rows that training moved in a public table would list a reader's words."""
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
    """A rate that suits one layer would wreck twelve."""
    if layers is None:
        return 5e-5
    # book/results/classification-rates.json has the search behind these two.
    return 1e-3 if layers == 1 and setting != "centralized" else 3e-4
