"""The named corpora, on made-up sentences in each publisher's layout.

Every sentence carries a number, which its translations share.
"""

import gzip
import hashlib
import io
import json
import re
import tarfile
import tracemalloc
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants
from scipy.stats import kstest

from fedlib import InputError
from fedlib.data import SPLITS, corpora, identify, load_corpus
from fedlib.data.corpora import parallel, small

SHARED = Path(__file__).parents[3] / "shared/data"
needs_samples = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs real samples in ../shared/data"
)


@pytest.fixture(autouse=True)
def publisher(server, monkeypatch):
    monkeypatch.setattr(small, "MTNT", f"{server.address}/MTNT.1.1.tar.gz")
    monkeypatch.setattr(small, "NTREX", server.address)
    return server


def say(number, language):
    return f"第{number}句话" if language == "zh" else f"{language} says number {number}"


def number(text):
    return int(re.search(r"\d+", text)[0])


def text_file(lines, end="\n"):
    return "".join(f"{line}{end}" for line in lines).encode()


def save(folder, files):
    for name, body in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(body) if name.endswith(".gz") else body)
    return str(folder)


def aligned(stem, languages, numbers):
    return {f"{stem}.{c}": text_file(say(n, c) for n in numbers) for c in languages}


def parquet_pairs(others, total, share=0.7):
    """Each pair has its own part of the sentences, in its own order, in two files."""
    rng, files = np.random.default_rng(0), {}
    for other in others:
        pair, numbers = (
            sorted(["en", other]),
            rng.permutation(total)[: int(share * total)],
        )
        for index, part in enumerate(np.array_split(numbers, 2)):
            rows, sink = [{c: say(n, c) for c in pair} for n in part], io.BytesIO()
            pq.write_table(pa.table({"translation": rows}), sink)
            name = f"{'-'.join(pair)}/train-0000{index}-of-00002.parquet"
            files[name] = sink.getvalue()
    return files


def sizes(corpus):
    return [set(Counter(e.language for e in corpus.split(s)).values()) for s in SPLITS]


def assert_nothing_crosses(corpus):
    found = defaultdict(set)
    for name in SPLITS:
        for row in corpus.split(name):
            found[number(row.text)].add(name)
            if row.target:
                assert row.target == say(number(row.text), row.language[-2:])
    assert {len(names) for names in found.values()} == {1}


def cached(publisher):
    files = (path for path in publisher.cache.rglob("*") if path.is_file())
    return sorted(path.name for path in files if path.suffix != ".lock")


@pytest.mark.parametrize(
    ("name", "task", "languages"),
    [
        ("un", "masked-lm", "en fr es ru zh ar"),
        ("un", "translation", "en-fr ar-es ru-zh"),
        ("europarl", "masked-lm", "en cs lt es pl fi pt de"),
    ],
)
def test_pairs_from_the_hub_share_no_sentence_between_splits(
    publisher, tmp_path, name, task, languages
):
    files = parquet_pairs(set(re.findall(r"\w+", languages)) - {"en"}, 600)
    publisher.hub[f"Helsinki-NLP/{name.replace('un', 'un_pc')}"] = files
    options = {"task": task, "train_size": 100, "eval_size": 20}
    corpus = load_corpus(name, **options)
    assert corpus.languages == tuple(languages.split())
    assert sizes(corpus) == [{100}, {20}, {20}]
    assert_nothing_crosses(corpus)
    publisher.asked.clear()
    other_seed = load_corpus(name, **options, seed=1)
    assert other_seed.train != corpus.train
    assert not [path for path in publisher.asked if path.endswith(".parquet")]
    publisher.asked.clear()
    for shard in publisher.cache.rglob("*.parquet"):
        shard.unlink()
    remembered = load_corpus(name, **options)
    assert remembered == corpus and not publisher.asked
    assert remembered.dropped == corpus.dropped
    local = f"{name}={save(tmp_path / 'copy', files)}"
    assert load_corpus(local, languages=corpus.languages, **options) == corpus


def test_a_join_of_pairs_with_little_in_common_still_fills_the_sample(tmp_path):
    files = aligned("en-ru/UNv1.0.en-ru", ["en", "ru"], range(3000))
    files |= aligned("en-zh/UNv1.0.en-zh", ["en", "zh"], range(0, 3000, 30))
    options = {"data": save(tmp_path, files), "task": "translation", "eval_size": 4}
    corpus = load_corpus(**options, languages=["ru-zh"], train_size=10)
    assert sizes(corpus) == [{10}, {4}, {4}]
    assert corpus.train == load_corpus(**options, languages=["ru-zh"]).train[:10]
    assert_nothing_crosses(corpus)


def test_the_sample_is_uniform_and_only_training_follows_the_seed(tmp_path):
    folder = save(tmp_path, aligned("6way/UNv1.0.6way", ["en", "zh"], range(3000)))
    first, second, small = (
        load_corpus(folder, "masked-lm", train_size=size, eval_size=100, seed=seed)
        for size, seed in [(200, 0), (200, 1), (7, 0)]
    )
    assert first.validation == second.validation == small.validation
    assert first.test == second.test == small.test
    assert set(small.train) < set(first.train)
    assert len(set(first.train) & set(second.train)) < 100
    for name in SPLITS:
        places = [number(row.text) / 3000 for row in first.split(name)]
        assert kstest(places, "uniform").pvalue > 0.001
    assert len({number(row.text) for row in first.train}) > 350
    assert len(list(first)) + sum(first.dropped.values()) == 6000


def test_memory_follows_the_sample_and_not_the_file(tmp_path):
    peaks = []
    for total in (300, 2000, 8000):
        files = aligned("UNv1.0.en-fr", ["en", "fr"], range(total))
        folder = save(tmp_path / str(total), files)
        tracemalloc.start()
        load_corpus(folder, "translation", train_size=20, eval_size=20)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_two_sentences_with_one_translation_stay_in_one_split(tmp_path):
    files = aligned("UNv1.0.ar-es", ["ar"], range(300))
    files |= aligned("UNv1.0.ar-es", ["es"], [n // 2 for n in range(300)])
    corpus = load_corpus(save(tmp_path, files), "translation", languages=["ar-es"])
    targets = [{row.target for row in corpus.split(name)} for name in SPLITS]
    assert sum(map(len, targets)) == len(set.union(*targets)) == 150
    assert corpus.dropped == {"also in a held-out split": 300 - len(list(corpus))}


def test_unaligned_files_follow_the_sittings_in_whatever_order(tmp_path):
    def lines(language, numbers):
        # Only one line in ten has a number that could be a landmark.
        words = (f"{language} says {'x' * bool(n % 10)}{n}" for n in numbers)
        return text_file(["", "Thank you", *words])

    german = [n for n in [*range(2000, 3000), *range(1700)] if n % 13]
    files = {
        "europarl-v9.en.gz": lines("en", range(3000)),
        "europarl-v9.de": lines("de", german),
    }
    corpus = load_corpus(save(tmp_path, files), "masked-lm")
    assert_nothing_crosses(corpus)
    assert sum(row.language == "de" for row in corpus) > 0.9 * len(german)
    assert corpus.dropped["under 3 words"] == 4
    assert len(list(corpus)) + sum(corpus.dropped.values()) == 3004 + len(german)


def test_unaligned_files_with_nothing_in_common_are_cut_by_position(tmp_path):
    files = {
        f"europarl-v9.{code}": text_file(f"{code} says x{n}" for n in range(100))
        for code in ("de", "fi")
    }
    corpus = load_corpus(save(tmp_path, files), "masked-lm")
    assert sizes(corpus) == [{60}, {20}, {20}]
    assert_nothing_crosses(corpus)


def mtnt_files():
    def rows(direction, numbers):
        return [
            f"{n}\t{say(n, direction[:2])}\t{say(n, direction[3:])}" for n in numbers
        ]

    files = {}
    for index, direction in enumerate(small.MTNT_DIRECTIONS):
        train = rows(direction, range(10, 30) if "ja" in direction else range(20, 90))
        train += [
            "1\t!!! ??? ... abcdef\tabc",
            "2\tall is well\ta.",
            "3\ttoo short\tabc",
        ]
        train += [*rows(direction, [200]), "4\tno translation"]
        held_out = [*rows(direction, [200 + index]), f'5\t"{index}!\t:-) {index}']
        parts = {
            "train": train,
            "valid": rows(direction, [100 + index]),
            "test": held_out,
        }
        for part, lines in parts.items():
            files[f"MTNT/{part}/{part}.{direction}.tsv"] = text_file(lines)
    return files


def serve_mtnt(publisher, monkeypatch, files, links=()):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w:gz") as tar:
        for name, body in files.items():
            member = tarfile.TarInfo(name)
            if name in links:
                member.type, member.linkname = tarfile.SYMTYPE, "../elsewhere"
            else:
                member.size = len(body)
            tar.addfile(member, io.BytesIO(body))
    publisher.files["/MTNT.1.1.tar.gz"] = sink.getvalue()
    checksum = hashlib.md5(sink.getvalue()).hexdigest()
    monkeypatch.setattr(small, "MTNT_CHECKSUM", f"md5:{checksum}")


def test_mtnt_is_prepared_as_in_appendix_c(publisher, monkeypatch, tmp_path):
    serve_mtnt(publisher, monkeypatch, mtnt_files())
    corpus = load_corpus("mtnt", "translation")
    assert corpus == load_corpus(save(tmp_path / "copy", mtnt_files()), "translation")
    french, japanese = (
        {number(row.text) for row in corpus.train if row.language == name}
        for name in ("en-fr", "en-ja")
    )
    assert japanese == set(range(10, 30))
    assert len(french) == 20 and french > set(range(20, 30))
    assert [(row.text, row.target) for row in corpus.test][1] == ('"0!', ":-) 0")
    assert corpus.dropped == {
        "half punctuation": 4,
        "under 3 words": 2,
        "also in a held-out split": 2,
        "not three fields": 2,
        "to balance the directions": 50,
    }
    alone = load_corpus("mtnt", "translation", languages=["en-fr"])
    assert alone.train == corpus.train[:20]
    assert load_corpus("mtnt", "translation", languages=["fr-en"]).languages == (
        "fr-en",
    )
    assert len(publisher.asked) == 1


def test_an_archive_cannot_choose_where_it_is_written(publisher, monkeypatch, tmp_path):
    extra = {"../../../escaped": b"x", str(tmp_path / "escaped"): b"x"}
    link = "MTNT/test/test.ja-en.tsv"
    serve_mtnt(publisher, monkeypatch, extra | mtnt_files(), [link])
    with pytest.raises(InputError, match=r"Cannot read .*test.ja-en.tsv"):
        load_corpus("mtnt", "translation")
    assert not [p for p in tmp_path.rglob("*") if p.name == "escaped" or p.is_symlink()]


@pytest.mark.parametrize("fault", ["404", "IncompleteRead", "MD5", "HF_HUB_OFFLINE"])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(
    publisher, monkeypatch, fault
):
    serve_mtnt(publisher, monkeypatch, mtnt_files())
    with monkeypatch.context() as broken:
        if fault == "404":
            broken.delitem(publisher.files, "/MTNT.1.1.tar.gz")
        elif fault == "MD5":
            broken.setitem(publisher.files, "/MTNT.1.1.tar.gz", b"Please sign in")
        broken.setattr(
            publisher, "cut", {"/MTNT.1.1.tar.gz"} if "Read" in fault else ()
        )
        broken.setattr(constants, "HF_HUB_OFFLINE", fault == "HF_HUB_OFFLINE")
        with pytest.raises(InputError, match=f"{fault}.*mtnt=FOLDER"):
            load_corpus("mtnt", "translation")
    assert cached(publisher) == []
    assert load_corpus("mtnt", "translation").train


def test_a_hub_download_that_lacks_a_file_is_not_used(publisher, monkeypatch):
    files = publisher.hub["Helsinki-NLP/un_pc"] = parquet_pairs(["fr"], 100)
    options = {"data": "un", "task": "translation", "languages": ["en-fr"]}
    publisher.absent = {max(files)}
    with pytest.raises(InputError, match=r"Cannot fetch un .*un=FOLDER"):
        load_corpus(**options)
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(InputError, match="Cannot fetch un"):
            load_corpus(**options)
    publisher.absent = set()
    assert len(list(load_corpus(**options))) == 70
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert len(list(load_corpus(**options, seed=1))) == 70


def test_jobs_that_start_together_download_once(publisher, monkeypatch):
    serve_mtnt(publisher, monkeypatch, mtnt_files())
    with ThreadPoolExecutor(4) as pool:
        found = set(
            pool.map(lambda _: load_corpus("mtnt", "translation").digest(), "1234")
        )
    assert len(found) == len(publisher.asked) == 1


def test_xglue_is_cut_as_in_the_paper(publisher, tmp_path):
    # The last hundred articles repeat the first.
    rows = [(f'"Title {n % 9900}', "A body.", f"topic {n % 10}") for n in range(10_000)]
    records = (json.dumps({"text": f"{a} {b}", "label_text": c}) for a, b, c in rows)
    publisher.hub["SetFit/xglue_nc"] = {"validation.de.jsonl": text_file(records)}
    folder = save(tmp_path, {"NC/xglue.nc.de.dev": text_file(map("\t".join, rows))})
    corpus = load_corpus(folder)
    assert corpus == load_corpus("xglue-nc", languages=["de"])
    assert sizes(corpus) == [{8000}, {1000}, {1000}] and len(corpus.labels) == 10
    assert_nothing_crosses(corpus)


def sib_files():
    parts = {"train": range(20), "dev": range(20, 25), "test": range(25, 30)}
    return {
        f"data/{name}/{part}.tsv": text_file(
            ["index_id\tcategory\ttext"]
            + [f'{n}\ttopic {n % 2}\t"{code} says ""{n}"""' for n in numbers]
        )
        for code, name in {"en": "eng_Latn", "yo": "yor_Latn"}.items()
        for part, numbers in parts.items()
    }


def test_sib200_keeps_its_splits_and_reads_its_quotes(publisher, tmp_path):
    publisher.hub["Davlan/sib200"] = sib_files()
    corpus = load_corpus("sib200", languages=["en", "yor_Latn"])
    assert corpus == load_corpus(save(tmp_path, sib_files()))
    assert sizes(corpus) == [{20}, {5}, {5}] and corpus.labels == ("topic 0", "topic 1")
    assert corpus == load_corpus("sib200", languages=["eng", "yo"])
    assert corpus == load_corpus(str(tmp_path), languages=["eng_Latn", "yor"])
    pairs = load_corpus("sib200", "translation", languages=["en-yor_Latn"])
    first = pairs.test[0]
    assert (first.text, first.target, first.label) == (
        'en says "25"',
        'yo says "25"',
        "",
    )


def test_a_sentence_in_two_splits_leaves_training_with_its_translations(tmp_path):
    files = sib_files()
    name = "data/yor_Latn/train.tsv"
    files[name] = files[name].replace(b'""3""', b'""27""')
    corpus = load_corpus(save(tmp_path, files))
    assert "3" not in {row.group for row in corpus}
    assert corpus.dropped == {"also in a held-out split": 2}


def ntrex_files():
    files = {"DOCUMENT_IDS.tsv": text_file(f"paper.{n // 5}" for n in range(100))}
    for code, name in {"en": "src.eng", "zh": "ref.zho-CN", "ca": "ref.fra-CA"}.items():
        lines = (say(n, code).replace("says ", "says\u2028") for n in range(100))
        body = b"\xef\xbb\xbf" + text_file(lines, "\r\n")
        files[f"NTREX-128/newstest2019-{name}.txt"] = body
    return files


@pytest.mark.parametrize(
    ("task", "languages"),
    [("masked-lm", ["zh", "fra_CA"]), ("translation", ["en-zh", "fra_CA-zh"])],
)
def test_ntrex_is_split_by_document(publisher, tmp_path, task, languages):
    publisher.files |= {f"/{name}": body for name, body in ntrex_files().items()}
    corpus = load_corpus("ntrex", task, languages=languages)
    folder = save(tmp_path, ntrex_files())
    for copy in (folder, f"{folder}/NTREX-128"):
        assert corpus == load_corpus(copy, task, languages=languages)
    assert sizes(corpus) == [{65}, {15}, {20}]
    documents = [{number(row.text) // 5 for row in corpus.split(s)} for s in SPLITS]
    assert sum(map(len, documents)) == 20
    assert not any("\ufeff" in row.text for row in corpus)
    assert_nothing_crosses(corpus)


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("un", {"UNv1.0.6way.en": b"a\nb\n", "UNv1.0.6way.fr": b"a\n"}, "not aligned"),
        ("un", {"en-fr/train.parquet": b"text"}, "train.parquet as Parquet"),
        (
            "europarl",
            {"europarl-v9.de": b"gut\nsch\xf6n\n"},
            "line 2: this is not UTF-8",
        ),
        ("europarl", {"europarl-v9.de.gz": b"a" * 2**21}, "line 1: it is over 1 MiB"),
        ("xglue-nc", {"validation.en.jsonl": b"[]\n"}, "line 1: this is no JSON"),
        ("sib200", {"eng_Latn/dev.tsv": b""}, "Cannot read .*train.tsv"),
        ("ntrex", {"newstest2019-src.eng.txt": b"a\n"}, "no DOCUMENT_IDS.tsv"),
        *((name, {}, "has no") for name in ("un", "europarl", "xglue-nc", "ntrex")),
    ],
)
def test_a_damaged_copy_is_refused_with_the_cause(tmp_path, name, files, message):
    with pytest.raises(InputError, match=message):
        load_corpus(f"{name}={save(tmp_path, files)}", "masked-lm")


def test_other_folders_and_files_are_not_taken_for_a_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path, {"en.txt": b"", "europarl-notes.md": b"", "un=1.csv": b""})
    for data in (".", "en.txt", "un=1.csv", "someone/un", "x" * 5000, "\0"):
        assert identify(data) is None
    assert (identify("plone"), identify("MTNT=.")) == ("plone", "mtnt")


@pytest.mark.slow
@needs_samples
def test_the_real_samples():
    folders = {"europarl": "europarl", "ntrex128": "ntrex", "sib200": "sib200"}
    for folder, name in (folders | {"xglue-nc-format": "xglue-nc"}).items():
        assert identify(str(SHARED / folder)) == name
    assert sizes(load_corpus(SHARED / "sib200")) == [{701}, {99}, {204}]
    news = load_corpus(SHARED / "ntrex128", "masked-lm")
    assert len(news.languages) == 14 and len(list(news)) == 14 * 1997
    debates = load_corpus(SHARED / "europarl", "masked-lm", eval_size=800)
    assert len(debates.languages) == 5 and sizes(debates)[1:] == [{800}, {800}]
    assert min(len(row.text.split()) for row in debates) == 3
    assert debates.dropped["under 3 words"] > 0


@pytest.mark.slow
@needs_samples
def test_real_passages_fall_in_one_split_in_every_language():
    """Words used two to four times in one passage are no landmarks, so they judge."""
    guide, passages = parallel.Blocks(SHARED / "europarl/europarl-sample.en.gz"), []
    for path in (SHARED / "europarl").glob("*.gz"):
        cut = guide if path == guide.path else parallel.Blocks(path, guide)
        uses = defaultdict(list)
        for at, line in enumerate(corpora.lines(path)):
            for word in re.findall(r"\b(?:[A-Z][a-z]{3,}|\d+)\b", line):
                uses[word].append(at)
        rare = {w: at for w, at in uses.items() if 2 <= len(at) <= 4}
        splits = {w: cut.split(at[0]) for w, at in rare.items() if at[-1] - at[0] < 30}
        passages.append({word: s for word, s in splits.items() if s in SPLITS})
    agree = [a[w] == b[w] for a, b in combinations(passages, 2) for w in a if w in b]
    assert Counter(agree) == {True: 265}
