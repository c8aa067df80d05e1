"""Record chapter 18's gaps on SIB-200, above all the fine-tuned transformer's.

The rate is the one that scripts/search_rates.py found on another corpus, for both
starts. Nothing is tuned here.
"""

import argparse
import json
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import entropy

from fedbook.bridge import closed_forms
from fedbook.bridge.embedding import embed
from fedbook.bridge.fine_tuning import FineTuner
from fedbook.bridge.gap_curves import draw_nodes, measure, measure_each
from fedbook.bridge.text_pool import DEALS, TextPool, text_pool
from fedlib import InputError
from fedlib.data import load_corpus
from fedlib.experiment import read_versioned, write_text
from fedlib.experiment.assembly import describe_environment
from fedlib.paper import commit
from fedlib.seeds import generator
from fedlib.tasks import TaskSpec
from fedlib.tasks.runtime import pick_device
from fedlib.tasks.training import Recipe

ROOT = Path(__file__).parents[1]
PLAN: dict[str, Any] = {
    "model": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "layers": 1,
    "languages": ["en", "es", "fr", "de", "ru"],
    "absent": "ru",
    "n": 16,
    "seed": 0,
    "closed_forms": {"counts": [1, 2, 4, 8, 16, 32], "trials": 100},
    "transformer": {"counts": [1, 2, 4, 8], "trials": 5},
    "recipe": {"lr": 1e-3, "batch_size": 8, "local_epochs": 2},
    "rounds": 6,
    "spread_clients": 12,
}


def record(data: str, plan: dict[str, Any]) -> dict[str, Any]:
    """Run `plan`. Each curve is a list of rows, one for each number of clients."""
    corpus = load_corpus(data, languages=plan["languages"])
    pool = text_pool(corpus, plan["absent"], plan["seed"])
    curves: dict[str, pd.DataFrame] = {}
    spreads = {}
    for init in ("pretrained", "random"):
        spec = TaskSpec(
            plan["model"], plan["layers"], init, plan["seed"], labels=pool.labels
        )
        tuner = FineTuner(spec, pool)
        curves |= _fine_tuned(tuner, pool, plan)
        rng = generator(plan["seed"], "spread")
        draw = draw_nodes(pool.sources("IID"), plan["spread_clients"], plan["n"], rng)
        spreads[init] = {
            length: tuner.spread(recipe, draw.samples, plan["seed"])
            for length, recipe in _recipes(plan).items()
        }
        tokens = [row.tokens for row in tuner.rows]
        del tuner
    curves |= _closed_forms(tokens, pool, plan)
    return {
        "environment": describe_environment(pick_device("cpu")),
        "data_digest": corpus.digest(),
        "config": plan,
        "population": int((pool.mixture > 0).sum()),
        "held_out": int((pool.held_out > 0).sum()),
        "label_entropy": entropy(pool.mixture @ pool.one_hot),
        "spreads": spreads,
        "curves": {
            name: curve.round(6).reset_index(names="clients").to_dict("records")
            for name, curve in curves.items()
        },
    }


def _recipes(plan: dict[str, Any]) -> dict[str, Recipe]:
    """A long round takes as many steps as all the short ones together."""
    short = Recipe(**plan["recipe"])
    long = replace(short, local_epochs=plan["rounds"] * short.local_epochs)
    return {"short": short, "long": long}


def _fine_tuned(
    tuner: FineTuner, pool: TextPool, plan: dict[str, Any]
) -> dict[str, pd.DataFrame]:
    (recipe, long), last = _recipes(plan).values(), plan["rounds"]
    init = tuner.task.spec.init
    arms = {f"{init}, IID": ("IID", recipe, {1, last})}
    if init == "pretrained":
        arms[f"{init}, Language"] = "Language", recipe, {1, last}
        arms[f"{init}, IID, long"] = "IID", long, {1}
    sizes = {"n": plan["n"], "seed": plan["seed"], **plan["transformer"]}
    curves = {}
    for arm, (deal, steps, rounds) in arms.items():
        print(f"Fine-tuning: {arm}", file=sys.stderr, flush=True)
        federate = partial(tuner.federate, steps, rounds)
        for stop, curve in measure_each(federate, pool, deal, **sizes).items():
            curves[f"{arm}, {stop}"] = curve
    return curves


def _closed_forms(
    tokens: list[list[int]], pool: TextPool, plan: dict[str, Any]
) -> dict[str, pd.DataFrame]:
    texts = [example.text for example in pool.examples]
    vectors = embed(texts, plan["model"], layers=plan["layers"])
    x, y = (closed_forms.standardized(v, pool.mixture) for v in (vectors, pool.one_hot))
    frequencies = closed_forms.token_frequencies(tokens)
    models = {
        "Unigram": partial(closed_forms.unigram, frequencies),
        "Mean embedding": partial(closed_forms.mean_embedding, x),
        "Head": partial(closed_forms.least_squares_head, x, y),
    }
    sizes = {"n": plan["n"], "seed": plan["seed"], **plan["closed_forms"]}
    return {
        f"{name}, {deal}": measure(federate, pool, deal, **sizes)
        for name, federate in models.items()
        for deal in DEALS
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="sib200", help="a name, or a local copy")
    parser.add_argument("--out", type=Path, default=ROOT / "book/results/law.json")
    arguments = parser.parse_args()
    at, out = commit(), arguments.out
    try:
        if out.exists() and "record_law" not in read_versioned(out).get("command", ""):
            raise InputError(f"{out} is no record of this script's. Move it away.")
        found = record(arguments.data, PLAN)
    except InputError as error:
        parser.exit(2, f"{error}\n")
    header = {
        "format": 1,
        "command": "python scripts/record_law.py --data FOLDER",
        "commit": at,
        "cpu_seconds": round(time.process_time()),
    }
    write_text(out, json.dumps(header | found, indent=1) + "\n")


if __name__ == "__main__":
    main()
