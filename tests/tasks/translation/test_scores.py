"""Our sums, against sacreBLEU on whole texts."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

import fedlib
from fedlib.paper import resampled_scores
from fedlib.tasks import metrics

TOKENIZERS = {"fr": "13a", "ja": "ja-mecab", "zh": "zh"}


def damaged(texts, share, seed):
    """A system that loses this share of the characters."""
    rng = np.random.default_rng(seed)
    return ["".join(c for c in text if rng.random() > share) for text in texts]


def references(corpus, language):
    return [row.text for row in corpus.train if row.language == language][:80]


@pytest.mark.parametrize("language", TOKENIZERS)
def test_clients_sums_give_the_whole_corpus_score(language, corpus):
    truths = references(corpus, language)
    guesses = ["", *damaged(truths[1:], 0.05, 0)]
    clients = slice(0, 7), slice(7, None)
    sums = sum(
        metrics.count_matches(guesses[own], truths[own], language).sum(0)
        for own in clients
    )
    bleu, chrf = BLEU(tokenize=TOKENIZERS[language]), CHRF()
    assert metrics.bleu(sums) == bleu.corpus_score(guesses, [truths]).score > 30
    assert metrics.chrf(sums) == chrf.corpus_score(guesses, [truths]).score
    signatures = str(bleu.get_signature()), str(chrf.get_signature())
    assert metrics.signatures(language) == signatures


SCRIPTS = {
    ("char", "th tha lo km my shn bo dz pi_Thai"): [
        *("ฉันชอบกินข้าวมากทุกวัน", "ຂ້ອຍມັກກິນເຂົ້າຫຼາຍ", "ខ្ញុំចូលចិត្តញ៉ាំបាយណាស់"),
        *("ကျွန်တော်ထမင်းစားရတာကြိုက်တယ်", "ང་ཁ་ལག་ཟ་ལ་དགའ་པོ་ཡོད།"),
    ],
    ("zh", "zh_Hant ZH_tw zho cmn yue wuu lzh nan"): ["我好鍾意每日喺屋企食飯。"],
    ("ko-mecab", "ko kor_Hang ko_KP"): ["나는 매일 집에서 밥을 먹는 것을 좋아합니다."],
    ("13a", "pt_BR vi ru zh_Latn ja_latn"): ["Eu gosto muito de comer arroz em casa."],
}


@pytest.mark.parametrize(("rule", "languages"), SCRIPTS)
def test_each_script_is_scored_as_the_sacrebleu_command_scores_it(
    rule, languages, tmp_path
):
    truths = SCRIPTS[rule, languages] * 4
    guesses = damaged(truths, 0.05, 0)
    for name, lines in (("truths", truths), ("guesses", guesses)):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
    options = "truths", "-i", "guesses", "--tokenize", rule, "-w", "6"
    command = [sys.executable, "-m", "sacrebleu", *options]
    theirs = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert 30 < theirs["score"] < 100
    for language in languages.split():
        sums = metrics.count_matches(guesses, truths, language).sum(0)
        assert metrics.bleu(sums) == pytest.approx(theirs["score"], abs=1e-5)
        assert metrics.signatures(language)[0] == theirs["signature"]


def test_the_paired_bootstrap_agrees_with_sacrebleus(corpus):
    truths = references(corpus, "fr")
    shares = {"base": 0.05, "alike": 0.05, "better": 0.03}
    systems = [(n, damaged(truths, s, i)) for i, (n, s) in enumerate(shares.items())]
    test = PairedTest(systems, {"BLEU": BLEU()}, [truths], "bs", n_samples=1000)
    theirs = test()[1]["BLEU"]
    ours = []
    for (_, guesses), expected in zip(systems, theirs, strict=True):
        counts = metrics.count_matches(guesses, truths, "fr")
        outcomes = [
            SimpleNamespace(language="en-fr", group=str(index), sums=sums)
            for index, sums in enumerate(counts)
        ]
        result = SimpleNamespace(outcomes=outcomes, config={"task": "translation"})
        ours.append(scores := resampled_scores(result))
        low, high = np.percentile(scores[1:], [2.5, 97.5])
        assert scores[0] == pytest.approx(expected.score)
        assert scores[1:].mean() == pytest.approx(expected.mean, abs=0.4)
        assert (high - low) / 2 == pytest.approx(expected.ci, rel=0.15)
    lows = [np.percentile((scores - ours[0])[1:], 2.5) for scores in ours[1:]]
    significant = [found.p_value < 0.05 for found in theirs[1:]]
    assert [low > 0 for low in lows] == significant == [False, True]


def test_a_runs_scores_are_the_sacrebleu_commands(tiny_m2m, tmp_path):
    targets = {
        "fr": "Le petit chat noir dort ici, numéro {}.",
        "ja": "小さな黒い猫は{}番の部屋にいます。",
        "zh": "小黑猫在{}号房间里睡觉。",
    }
    splits = ["train"] * 6 + ["validation"] + ["test"] * 3
    rows = [
        {
            "source": f"cat {number}",
            "target": target.format(number).replace(" ", " \n\u2028", number // 8),
            "source_language": "en",
            "target_language": language,
            "split": split,
        }
        for language, target in targets.items()
        for number, split in enumerate(splits)
    ]
    data, out = tmp_path / "pairs.jsonl", tmp_path / "run"
    data.write_text("\n".join(map(json.dumps, rows)))
    recipe = {"rounds": 2, "local_epochs": 12, "batch_size": 6, "lr": 3e-2}
    experiment = fedlib.Experiment(
        task="translation", data=data, model=tiny_m2m(), setting="iid", clients=2
    )
    result = fedlib.run(experiment.replace(**recipe, device="cpu", out=out))
    for language in targets:
        name = f"en-{language}"
        files = out / f"references/{name}.txt", "-i", out / f"hypotheses/{name}.txt"
        options = "-l", name, "-m", "bleu", "chrf", "-w", "6"
        command = [sys.executable, "-m", "sacrebleu", *files, *options]
        bleu, chrf = json.loads(subprocess.check_output(command))
        assert result.test.languages[name] == pytest.approx(bleu["score"], abs=1e-5)
        assert result.test.chrf[name] == pytest.approx(chrf["score"], abs=1e-5)
        assert result.test.signatures[name] == bleu["signature"]
        assert result.test.chrf_signature == chrf["signature"]
        assert 0 < bleu["score"] < 100


def test_a_run_refuses_a_direction_before_it_trains(tiny_t5, tmp_path):
    experiment = fedlib.Experiment(task="translation", model=tiny_t5(), out=tmp_path)
    experiment = experiment.replace(train_size=4, eval_size=2, max_length=16)
    with pytest.raises(fedlib.InputError, match="cannot translate en-ja"):
        fedlib.run(experiment.replace(languages="en-fr,en-ja", quorum=0.5))
    # The folder is still free for the corrected command.
    result = fedlib.run(experiment.replace(languages="en-fr", rounds=0))
    assert list(result.test.languages) == ["en-fr"]
