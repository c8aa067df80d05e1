"""The pretraining study: its record, and the script that makes it."""

import json
import math
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from transformers import AutoTokenizer

from fedbook import recorded
from fedbook.study import arms_of
from fedlib import Result
from fedlib.paper import SETTINGS, merit, resampled_scores
from scripts.pretraining_study import __main__ as study
from scripts.pretraining_study import design, material

RECORD = recorded("pretraining")


def test_the_grid_is_whole_and_its_random_start_has_learnt():
    runs = RECORD["runs"]
    cells = Counter((r["pretraining_tokens"], r["config"]["setting"]) for r in runs)
    none, least, *_, most = doses = sorted({tokens for tokens, _ in cells})
    assert none == 0 and most >= 16 * least and len(doses) == len(design.DOSES)
    assert cells == {(d, s): len(design.SEEDS) for d in doses for s in SETTINGS}
    for run in arms_of(RECORD)["masked-lm", 0, "centralized"]:
        assert run.test.average < RECORD["unigram_perplexity"] / 3


def test_each_arm_has_the_rate_that_was_best_on_validation():
    arms, best = arms_of(RECORD), {}
    for run in RECORD["search"]:
        assert "test" not in run
        task = run["config"]["task"]
        key = task, run["pretraining_tokens"], run["arm"]
        score = max(merit(task, each) for each in run["validation"])
        best[key] = max(best.get(key, (-math.inf,)), (score, run["config"]["lr"]))
    for key, (_, rate) in best.items():
        assert {run.config["lr"] for run in arms[key]} == {rate}


def test_the_recorded_sums_give_the_recorded_scores():
    for first, *_ in arms_of(RECORD).values():
        assert resampled_scores(first)[0] == pytest.approx(first.test.average, 1e-3)


@pytest.mark.slow
def test_a_tiny_study_records_its_runs_and_resumes(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)

    def write(data, path, size=1):
        words = ["".join(rng.choice(list("abcdef"), 4)) for _ in range(30)]
        rows = [
            (" ".join(rng.choice(words, 12)), language, split)
            for language in material.LANGUAGES
            for split in ("train", "validation", "test")
            for _ in range(6)
        ]
        pd.DataFrame(rows, columns=["text", "language", "split"]).to_csv(path)

    arm = design.Arm("masked-lm", 2, "iid", {"setting": "iid", "rounds": 2})
    monkeypatch.setattr(material, "write_news", write)
    monkeypatch.setattr(material, "write_debates", write)
    monkeypatch.setattr(design, "DOSES", dict.fromkeys([0, 1, 2], 2e-3))
    monkeypatch.setattr(design, "SEEDS", (0,))
    monkeypatch.setattr(design, "arms", lambda: [("runs", arm)])
    monkeypatch.setattr(sys, "argv", ["study", "--out", str(tmp_path)])
    study.main()
    text = (tmp_path / "pretraining.json").read_text()
    study.main()
    assert (tmp_path / "pretraining.json").read_text() == text

    record = json.loads(text)
    [run] = record["runs"]
    whole = Result.load(tmp_path / f"masked-lm/dose2-iid-lr{run['config']['lr']}-seed0")
    assert run["test"]["average"] == whole.test.average and not run["converged"]
    assert whole.config["model"].endswith("doses/2/model")

    # The unigram model, one token at a time.
    tokenizer, scores = AutoTokenizer.from_pretrained(whole.config["model"]), []
    for _, rows in pd.read_csv(tmp_path / "debates.csv").groupby("language"):
        tokens = {"train": [], "validation": [], "test": []}
        for row in rows.itertuples():
            tokens[row.split] += tokenizer.encode(row.text)[: material.MAX_LENGTH]
        total = len(tokens["train"]) + len(tokenizer) / 2
        odds = [total / (tokens["train"].count(t) + 0.5) for t in tokens["test"]]
        scores.append(math.prod(odds) ** (1 / len(odds)))
    assert record["unigram_perplexity"] == pytest.approx(np.mean(scores))
