"""The corpora that fit in memory: MTNT, XGLUE's news, SIB-200 and NTREX."""

import csv
import json
import re
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from string import punctuation
from tempfile import TemporaryDirectory

from langcodes import Language

from fedlib.data import corpora
from fedlib.data.corpora import Aligned, Request, folder_with, from_aligned, lines
from fedlib.data.examples import SPLITS, Corpus, Example, corpus_of
from fedlib.data.languages import find, parse, readings, valid_tag
from fedlib.data.splits import HELD_OUT_TOO, fingerprint, split_in_order
from fedlib.errors import InputError
from fedlib.seeds import derive_seed, generator

MTNT = "https://github.com/pmichel31415/mtnt/releases/download/v1.1/MTNT.1.1.tar.gz"
MTNT_CHECKSUM = "md5:8ce1831ac584979ba8cdcd9d4be43e1d"
MTNT_DIRECTIONS = ("en-fr", "en-ja", "fr-en", "ja-en")
NTREX = (
    "https://raw.githubusercontent.com/MicrosoftTranslator/NTREX/"
    "468c6b69c7f6a75d31d4743d9daba2af566cc18d"
)
_USUAL = ("en", "es", "fr", "de", "ru")
# The languages that go by two-letter names in SIB-200 and NTREX.
_COMMON = """
eng_Latn spa_Latn fra_Latn deu_Latn rus_Cyrl por_Latn jpn_Jpan zho_Hans ces_Latn
fin_Latn pol_Latn ron_Latn arb_Arab lit_Latn bul_Cyrl ben_Beng dan_Latn ell_Grek
est_Latn heb_Hebr hin_Deva hrv_Latn hun_Latn ind_Latn ita_Latn kor_Hang nld_Latn
slk_Latn slv_Latn swe_Latn tam_Taml tha_Thai tur_Latn ukr_Cyrl urd_Arab vie_Latn
"""
_FLORES = {parse(name.lower()).name: name for name in _COMMON.split()}


def mtnt(request: Request) -> Corpus:
    """MTNT (Michel and Neubig 2018), prepared as in Weller et al. 2022, Appendix C.

    As in their scripts, a source needs three words, and filtering precedes balancing.
    Dropping held-out sentences is ours, so fewer than their 5,605 pairs may remain.
    """
    if request.folder:
        return _mtnt(request, request.folder)
    request.choose(MTNT_DIRECTIONS)  # A misspelling costs no download.
    archive = corpora.download("mtnt", MTNT, MTNT_CHECKSUM)
    with TemporaryDirectory() as scratch:
        with corpora.fetching("mtnt", MTNT), tarfile.open(archive) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                # We name each file, so that the archive chooses no path.
                name = re.search(r"(train|valid|test)/\1\.\w+-\w+\.tsv$", member.name)
                if name and (file := tar.extractfile(member)):
                    Path(scratch, name[1]).mkdir(exist_ok=True)
                    Path(scratch, name[0]).write_bytes(file.read())
        return _mtnt(request, Path(scratch))


def _mtnt(request: Request, folder: Path) -> Corpus:
    folder = folder_with(folder, "train/train.??-??.tsv", "MTNT")
    paper = MTNT_DIRECTIONS[:2]
    known = [d for d in MTNT_DIRECTIONS if (folder / f"train/train.{d}.tsv").exists()]
    chosen = request.choose(known, [name for name in paper if name in known])
    dropped = {name: Counter[str]() for name in known}
    train, valid, test = parts = [
        {d: _pairs(folder / f"{part}/{part}.{d}.tsv", d, dropped[d]) for d in known}
        for part in ("train", "valid", "test")
    ]
    held = [row for name in known for row in valid[name] + test[name]]
    held_out = {fingerprint(text) for row in held for text in (row.text, row.target)}
    for name, rows in train.items():
        causes = [_why_unfit(row, held_out) for row in rows]
        dropped[name].update(filter(None, causes))
        train[name] = [row for row, why in zip(rows, causes, strict=True) if not why]
    if set(paper) <= set(known):
        # As many of each: first the sources that both have, then others at random.
        shared = set.intersection(*({row.text for row in train[d]} for d in paper))
        size = min(len(train[name]) for name in paper)
        for name in paper:
            rows, rng = train[name], generator(request.seed, "balance", name)
            order = rng.permutation(len(rows)).tolist()
            ranked = sorted(order, key=[e.text not in shared for e in rows].__getitem__)
            train[name] = [rows[at] for at in sorted(ranked[:size])]
            dropped[name]["to balance the directions"] = len(rows) - size
    splits = {
        split: [row for name in chosen for row in part[name]]
        for split, part in zip(SPLITS, parts, strict=True)
    }
    return corpus_of(splits, dropped=sum((dropped[name] for name in chosen), Counter()))


def _pairs(path: Path, direction: str, dropped: Counter[str]) -> list[Example]:
    rows = list(_three_fields(path, dropped))
    whole = [(source, target) for _, source, target in rows if source and target]
    dropped["empty"] += len(rows) - len(whole)
    return [Example(s, direction, group=fingerprint(s), target=t) for s, t in whole]


def _why_unfit(row: Example, held_out: set[str]) -> str:
    texts = (row.text, row.target)
    if any(2 * sum(c in punctuation for c in text) >= len(text) for text in texts):
        return "half punctuation"
    if corpora.is_short(row.text, row.language[:2]):
        return corpora.SHORT
    return HELD_OUT_TOO if held_out & set(map(fingerprint, texts)) else ""


def xglue(request: Request) -> Corpus:
    """XGLUE's news classification (Liang et al. 2020), cut as in Weller et al. 2022."""
    folder, name = request.folder, "validation.{}.jsonl"
    if folder and not any(folder.glob(name.format("??"))):
        name = "xglue.nc.{}.dev"
        folder = folder_with(folder, name.format("??"), "NC")
    known = [c for c in _USUAL if not folder or (folder / name.format(c)).exists()]
    if not known:
        raise InputError(f"{folder} has no file for any of {', '.join(_USUAL)}.")
    languages, dropped, articles = request.choose(known), Counter[str](), []
    for code in languages:
        file = name.format(code)
        root = folder or corpora.from_hub("xglue-nc", "SetFit/xglue_nc", file)
        copies = defaultdict(list)
        for text, label in _articles(root / file, dropped):
            label = label if request.task == "classification" else ""
            copies[derive_seed(0, fingerprint(text))].append((text, label))
        # A tenth each for test and validation. Copies of an article stay together.
        total = sum(map(len, copies.values()))
        room = {"test": total // 10, "validation": total // 10, "train": total}
        for key, same in sorted(copies.items()):
            split = next(split for split in room if room[split] >= len(same))
            room[split] -= len(same)
            articles += [Aligned({code: t}, split, f"{key:x}", c) for t, c in same]
    return from_aligned(articles, languages, dropped)


def _articles(path: Path, dropped: Counter[str]) -> list[tuple[str, str]]:
    if path.suffix == ".jsonl":
        rows = [_article(path, *line) for line in enumerate(lines(path), 1) if line[1]]
    else:
        fields = _three_fields(path, dropped)
        rows = [(f"{title} {body}".strip(), label) for title, body, label in fields]
    dropped["empty"] += sum(not all(row) for row in rows)
    return list(filter(all, rows))


def _article(path: Path, number: int, line: str) -> tuple[str, str]:
    try:
        record = json.loads(line)
        return record["text"].strip(), record["label_text"].strip()
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path}, line {number}: this is no JSON object with text and label_text."
        ) from None


def _three_fields(path: Path, dropped: Counter[str]) -> Iterator[list[str]]:
    """Rows that are split at every tab. Quotation marks are plain text."""
    for line in lines(path):
        if len(fields := line.split("\t")) == 3:
            yield [field.strip() for field in fields]
        else:
            dropped["not three fields" if line.strip() else "empty"] += 1


def sib200(request: Request) -> Corpus:
    """SIB-200: the topics of FLORES-200's sentences (Adelani et al. 2024)."""
    folder, mark = request.folder, "???_????/dev.tsv"
    if folder:
        folder = folder_with(folder, mark, "data", "data/annotated")
        present = [path.parent.name for path in folder.glob(mark)]
    else:
        rare = ((tag.language, tag.script) for tag in _rare(request))
        present = [f"{code}_{script or parse(code).script}" for code, script in rare]
    known = _names(_FLORES, present, folder)
    languages = request.choose_aligned(known, () if folder else _USUAL)
    places = {}
    for code in _sides(languages):
        files = f"data/{known[code]}/*.tsv"
        root = folder or corpora.from_hub("sib200", "Davlan/sib200", files) / "data"
        places[code] = root / known[code]
    versions: dict[str, dict[str, str]] = defaultdict(dict)
    sentences = {}
    # Should two languages disagree about a sentence's split, the later split wins.
    for split, file in zip(SPLITS, ("train.tsv", "dev.tsv", "test.tsv"), strict=True):
        for code, place in places.items():
            for index, category, text in _topics(place / file):
                versions[index][code] = text
                label = category if request.task == "classification" else ""
                sentences[index] = Aligned(versions[index], split, index, label)
    return from_aligned(list(sentences.values()), languages)


def _topics(path: Path) -> Iterator[list[str]]:
    reader = csv.reader((f"{line}\n" for line in lines(path)), delimiter="\t")
    try:
        if next(reader, None) != ["index_id", "category", "text"]:
            raise csv.Error("the header is not index_id, category, text")
        for row in filter(None, reader):
            if len(row) != 3 or not all(row[:2]):
                raise csv.Error("a row needs an index_id, a category and a text")
            yield [field.strip() for field in row]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None


def ntrex(request: Request) -> Corpus:
    """NTREX-128: English news and its translations (Federmann et al. 2022)."""
    source, reference = "newstest2019-src.eng.txt", "newstest2019-ref.{}.txt"
    folder, ids = request.folder, "DOCUMENT_IDS.tsv"
    if folder:
        folder = folder_with(folder, source, "NTREX-128")
        references = folder.glob(reference.format("*"))
        present = ["eng", *(path.name.split(".")[1] for path in references)]
    else:
        present = list(map(str, _rare(request)))
    common = {code: name[:3] for code, name in _FLORES.items()} | {"zh": "zho-CN"}
    known = _names(common, present, folder)
    languages = request.choose_aligned(known, () if folder else _USUAL)
    codes = _sides(["en", *languages])
    files = [source, *(reference.format(known[code]) for code in codes[1:])]
    if folder:
        paths = [folder_with(folder, ids, "..") / ids, *map(folder.joinpath, files)]
    else:
        urls = [f"{NTREX}/{ids}", *(f"{NTREX}/NTREX-128/{file}" for file in files)]
        paths = [corpora.download("ntrex", url) for url in urls]
    rows = list(corpora.aligned_lines(paths))
    documents = sorted({row[0] for row in rows}, key=lambda name: derive_seed(0, name))
    split = split_in_order(documents)
    sentences = [
        Aligned(dict(zip(codes, texts, strict=True)), split[document], document)
        for document, *texts in rows
    ]
    return from_aligned(sentences, languages)


def _rare(request: Request) -> Iterator[Language]:
    """The languages asked for outside the common ones, with three-letter codes."""
    for option in request.languages:
        for way in readings(option, request.task == "translation"):
            for tag in way if all(map(valid_tag, way)) else ():
                code = tag.partition("_")[0]
                if not find(tag, _FLORES) or (len(code) == 3 and code != tag):
                    code = code if len(code) == 3 else Language.get(code).to_alpha3()
                    yield Language.get(tag, False).update_dict({"language": code})


def _names(
    common: Mapping[str, str], present: list[str], folder: Path | None
) -> dict[str, str]:
    """The publisher's code for each of our names. A download has all of `common`."""
    known = {c: name for c, name in common.items() if name in present or not folder}
    others = sorted(set(present) - set(known.values()))
    return known | {name.lower().replace("-", "_"): name for name in others}


def _sides(languages: Iterable[str]) -> list[str]:
    """Every language that these languages or directions mention."""
    return list(dict.fromkeys(side for name in languages for side in name.split("-")))
