"""A file as people save it reads like a clean one; an ambiguous one is refused."""

import codecs
import csv
import gzip
import io
import json
import re
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedlib import InputError
from fedlib.data import preview, read_unlabelled
from fedlib.data.files import read_corpus, read_rows
from fedlib.data.files.rows import LIMITS

HEADER = ("text", "language", "label")
ROWS = [
    ("The match ended, at last; good", "en", "sport"),
    ("null", "en", "NA"),
    ('"Yes," she said', "en", "1"),
    ("Les élèves ont gagné", "fr", "sport"),
    ("Où est\nle stade ?", "fr", "NA"),
    ("None", "fr", "007"),
    ("Været er fint", "no", "NA"),
    ("Prisen på brød øker", "no", "1"),
    ("N/A", "no", "sport"),
]


def table(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *rows])
    return text.getvalue()


def records(rows=ROWS):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


def respelt(**spellings):
    return table([(t, spellings[language], label) for t, language, label in ROWS])


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        raw = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(raw)
        return str(tmp_path / name)

    return write


def read(path, columns=None, task="classification", fields=HEADER, **options):
    rows = read_rows(str(path), task, columns, **options).rows
    return [tuple(getattr(row, field) for field in fields) for row in rows]


CLEAN, TABS = table(), table(delimiter="\t")
LINES = "".join(json.dumps(record) + "\n" for record in records())
SAVED = {
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "excel-unicode.txt": TABS.replace("\n", "\r\n").encode("utf-16"),
    "little.csv": CLEAN.encode("utf-16-le"),
    "big.csv": CLEAN.encode("utf-16-be"),
    "big-marked.csv": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "wide.csv": CLEAN.encode("utf-32"),
    "windows.csv": table(delimiter=";").replace("\n", "\r\n").encode("cp1252"),
    "macintosh.csv": CLEAN.replace("\n", "\r").encode("mac-roman"),
    "stated.csv": "sep=|\n" + table(delimiter="|"),
    "quoted.tsv": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "tabs.CSV": TABS,
    "titled.csv": 'A 12" title, with a comma\nText\n,,\n\n' + CLEAN,
    "gaps.csv": CLEAN.replace("sport\n", "sport\n\n , ,\n"),
    "joined.csv": table(ROWS[:4]) + "\ufeff" + table(ROWS[4:]),
    "padded.csv": table(
        [[f" {cell}\xa0" for cell in row] for row in ROWS],
        (" TEXT", "Language ", "LaBel"),
    ),
    "spare-delimiter.csv": table([(*row, "") for row in ROWS]),
    "pandas.csv": table([(n, *row) for n, row in enumerate(ROWS)], ("", *HEADER)),
    "decomposed.csv": unicodedata.normalize("NFD", CLEAN),
    "regions.csv": respelt(en="en-US", fr="fr_CA", no="NO"),
    "names.csv": respelt(en="English (UK)", fr="Français", no="Norwegian"),
    "flores.csv": respelt(en="eng_Latn", fr="fra", no="nor"),
    "packed.tsv.gz": gzip.compress(TABS.encode("utf-16")),
    "lines.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines.json.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(records()),
    "pretty.json": json.dumps(records(), indent=2),
    "wrapped.json": json.dumps({"version": 2, "data": records()}),
    "columns.parquet": parquet([{"tags": [1], **r} for r in records()]),
    "book.xlsx": workbook(
        Notes=[["Read me"]],
        Data=[
            ["Survey"],
            [],
            [None, "Text", "Language", "Label"],
            *([None, t, code, 1.0 if c == "1" else c] for t, code, c in ROWS),
        ],
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_it_is_saved_it_reads_and_splits_like_a_clean_file(name, save):
    path = save(name, SAVED[name])
    assert read(path) == ROWS
    clean = read_corpus(save("clean.csv", CLEAN), "classification")
    assert read_corpus(path, "classification") == clean


@pytest.mark.parametrize("seed", range(30))
def test_whatever_a_csv_writer_writes_reads_back(seed, save):
    rng = np.random.default_rng(seed)
    pieces = [*",;\t|\"'\n\\é語 ", "\u2028", "text", "null"]
    texts = ["".join(rng.choice(pieces, 6)).strip() or "x" for _ in range(8)]
    rows = [(text, "en", "a") for text in texts]
    assert read(save("a.csv", table(rows, delimiter=",;\t"[seed % 3]))) == rows


@pytest.mark.parametrize(
    ("encoding", "language", "text"),
    [
        ("cp1252", "en", "It\u2019s “late” — again"),
        ("iso8859-15", "fr", "Le cœur de l'œuvre a coûté 5 € à ma sœur"),
        ("cp1252", "es", "El año"),
        ("cp1252", "en", "I was charged £20 twice for my order"),
        ("cp1252", "en", "The café was closed when I came"),
        ("iso8859-15", "de", "Die Gebühr beträgt 20 € für März"),
        ("iso8859-6", "ar", "لم يصل الطلب حتى الآن"),
        ("koi8-u", "uk", "Ці рахунки її дуже здивували"),
        ("cp1250", "pl", "Dzień"),
        ("cp1250", "cs", "Dobrý večer"),
        ("cp1251", "ru", "Добрый день"),
        ("cp1253", "el", "Καλημέρα"),
        ("cp1254", "tr", "Güneş doğdu"),
        ("cp932", "ja", "今日は晴れです"),
        ("gbk", "zh", "今天天气很好"),
        ("cp949", "ko", "안녕하세요"),
    ],
)
def test_a_line_of_a_legacy_encoding_is_read_among_many_in_ascii(
    encoding, language, text, save
):
    rows = [("Plain English words", "en", "a")] * 300 + [(text, language, "b")]
    assert read(save("a.csv", table(rows).encode(encoding))) == rows
    alone = save("b.csv", f"text,label\n{text},b".encode(encoding))
    assert read(alone, f"language={language}") == rows[-1:]


def test_a_stated_encoding_is_obeyed_unless_the_file_has_a_mark(save):
    rows = [("Добрый день", "ru", "a")]
    for encoding in ("mac-cyrillic", "utf-8-sig", "utf-16"):
        path = save("a.csv", table(rows).encode(encoding))
        assert read(path, "encoding=mac-cyrillic") == rows


@pytest.mark.parametrize("seed", range(10))
def test_utf8_is_never_taken_for_another_encoding(seed, save):
    rng = np.random.default_rng(seed)
    pieces = [*"éЖ語😀\x1b\x01~{+-a ", "<meta charset=koi8-r>", "BM", "%PDF"]
    rows = [("".join(rng.choice(pieces, 4)) + ".", "en", "a") for _ in range(2)]
    assert read(save("a.csv", table(rows))) == [(t.strip(), *r) for t, *r in rows]


def test_quotes_in_a_tsv_written_without_quoting_are_text(save):
    texts = ['"Open', 'a 12" disc', '"Whole"', 'close"']
    lines = "text\tlanguage\tlabel\n" + "".join(f"{t}\ten\ta\n" for t in texts)
    assert [row[0] for row in read(save("a.tsv", lines))] == texts


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (
            '"Body, long",Lang,Topic\nHi,EN,a',
            "text=Body, long,language=lang,label=Topic",
        ),
        ("text,label\nHi,a", "language=English"),
        ("text,label,en\nHi,a,en-GB", "language=en"),
        ("text,label,language,split\nHi,a,en,70/30", "split="),
        ("1;Hi;a", "text=2,label=3,language=en"),
        ('{"text": "Hi", "m": {"l": "en"}, "label": "a"}', "language=m.l"),
    ],
)
def test_columns_can_be_named(content, columns, save):
    assert read(save("a.csv", content), columns) == [("Hi", "en", "a")]


def test_translation_tables(save):
    fields, pair = ("text", "target", "language"), [("Hi", "Salut", "en-fr")]
    full = "Source,Target,Source Language,target-language\nHi,Salut,en-US,FR"
    assert read(save("a.csv", full), None, "translation", fields) == pair
    nested = {"translation": {"en": "Hi", "fr": "Salut"}}
    for path in (
        save("b.csv", "en,fr\nHi,Salut"),
        save("b.jsonl", json.dumps(nested)),
        save("b.parquet", parquet([nested])),
    ):
        assert read(path, "source=en,target=fr", "translation", fields) == pair


def test_every_dropped_row_is_counted_with_its_line(save):
    extra = ",en,a\n\nx,,a\ny,en,\ntext,language,label\n ,en,a\n"
    path = save("a.csv", CLEAN + extra)
    assert read_corpus(path, "classification").dropped == {
        "no text": 2,
        "empty row": 1,
        "no language": 1,
        "no label": 1,
        "repeated header": 1,
    }
    places = read_rows(path, "classification").first_dropped["no text"]
    assert places == [f"{path}, line 12", f"{path}, line 17"]


def test_a_row_above_the_header_is_counted_and_a_title_is_not(save):
    rows = [["Title"], ROWS[0], HEADER, ROWS[1]]
    for path in (save("a.csv", table(rows, [])), save("a.xlsx", workbook(A=rows))):
        assert read(path) == ROWS[1:2]
        assert read_rows(path, "classification").dropped == {"above the header": 1}
    headless = save("b.xlsx", workbook(A=ROWS))
    assert read(headless, "text=1,language=2,label=3") == ROWS


TOP = "text,language,label\n"
REFUSED = {
    "long.csv": (TOP + "a,en,x\nb, c,en,x", "line 3: 4 field"),
    "short.csv": (TOP + '"a\nb",en,x\nb,en', "line 4: 2 field"),
    "shifted.csv": ("language,text,label,note\nen,a, b,x,\nen,c,x,", "line 2: 5 field"),
    "open.csv": (TOP + '"a,en,x\nb,en,x', "line 2: a quote opens"),
    "reopened.csv": (TOP + '"a,en,x\n"b",en,x', "line 2: a quote opens"),
    "twice.csv": ("text,Text,language,label\na,b,en,x", "line 1: two columns"),
    "twice.jsonl": ('{"text": "a", "text": "b"}', "line 1: two columns"),
    "other.csv": ("body;language;label\na;en;x", "no column 'text' among 'body'"),
    "silent.csv": ("text,label\na,x", "--columns language=CODE"),
    "language.csv": (TOP + "a,sport,en", "line 2: 'sport' is not a language"),
    "split.csv": (f"split,{TOP}holdout,a,en,x", "line 2: the split 'holdout'"),
    "some.csv": (f"split,{TOP}test,a,en,x\n,b,en,x", "line 3: no split"),
    "client.csv": (f"client,{TOP}A,a,en,x\n,b,en,x", "line 3: no client"),
    "group.csv": (
        f"split,group,{TOP}test,g,a,en,x\ntrain,g,b,en,x",
        "line 3: the group 'g' is in train, but in test at .*line 2",
    ),
    "mixed.csv": (CLEAN.encode() + b"caf\xe9,fr,x", "line 12: not text in utf-8"),
    "nul.csv": (CLEAN + "a\0,en,x", "line 12: a NUL"),
    "empty.csv": ("", "is empty"),
    "none.json": ("[]", "no usable rows"),
    "header.csv": (TOP, "no usable rows"),
    "broken.jsonl": (LINES + '{"text": ', "line 10: not valid JSON"),
    "cut.json": (json.dumps(records())[:-1], "not valid JSON"),
    "deep.json": ("[" * 100_000, "not valid JSON"),
    "lists.json": ('[\n["a", "en", "x"]]', "line 2: a row must be a JSON object"),
    "several.jsonl": ('{"text": "a", "label": [1, 2]}', "line 1: .* several values"),
    "half.jsonl": ('{"text": "\\ud83d"}', "line 1: .* half a character"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-20], "cannot be read"),
    "cut.xlsx": (SAVED["book.xlsx"][:500], "cannot be read"),
    "cut.parquet": (SAVED["columns.parquet"][:-9], "cannot be read"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "save it as xlsx"),
    "en.txt": ("Hello\n", "has no labels"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_ambiguous_is_refused_with_file_line_and_cause(name, save):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(save(name, content))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("txet=a", "Did you mean 'text'"),
        ("Body", "looks like text=Body"),
        ("text=a,text=b", "twice"),
        ("group=Thread", "no column 'Thread'"),
        ("encoding=latin-99", "Unknown encoding"),
    ],
)
def test_bad_columns_are_refused(columns, message, save):
    with pytest.raises(InputError, match=message):
        read(save("a.csv", CLEAN), columns)


def test_several_sheets(save):
    sheet = [["text", "label"], ["Hi", 2]]
    assert read(save("a.xlsx", workbook(English=sheet, fr=sheet))) == [
        ("Hi", "en", "2"),
        ("Hi", "fr", "2"),
    ]
    path = save("b.xlsx", workbook(Old=[HEADER, ROWS[0]], New=[HEADER, ROWS[1]]))
    with pytest.raises(InputError, match=r"'Old', 'New'.*sheet=NAME"):
        read(path)
    assert read(path, "sheet=new") == ROWS[1:2]
    assert read(path, "sheet=*") == ROWS[:2]


@pytest.mark.parametrize(
    ("name", "language", "split"),
    [
        ("en.txt", "en", ""),
        ("pt-br.txt", "pt", ""),
        ("zh_CN.txt.gz", "zh", ""),
        ("deu_Latn.txt", "de", ""),
        ("French.TXT", "fr", ""),
        ("news.no.txt", "no", ""),
        ("test_fr.txt", "fr", "test"),
        ("nij_Latn.txt", "nij", ""),
        ("dev.en-fr.fr", "fr", "validation"),
        ("de/train.en", "en", "train"),
        ("train.en.tok", "en", "train"),
        ("fi/train.txt", "fi", "train"),
        ("data/ja/test-00000-of-00002.txt", "ja", "test"),
    ],
)
def test_a_path_in_a_folder_gives_language_and_split(name, language, split, save):
    line = b'"One, text, line\r\n'
    save(f"d/{name}", gzip.compress(line) if name.endswith("gz") else line)
    save("d/.DS_Store", b"\0")
    folder = Path(save("d/README.txt", "About")).parent
    rows = read(folder, None, "masked-lm", ("text", "language", "split"))
    assert rows == [('"One, text, line', language, split)]


def test_a_folder_of_tables_or_of_classes(save, tmp_path):
    save("a/train.csv", table(ROWS[:5]))
    save("a/valid.jsonl", "\n".join(map(json.dumps, records(ROWS[5:]))))
    save("a/labels.txt", "sport")
    splits = read(tmp_path / "a", fields=["split"])
    assert splits == [("train",)] * 5 + [("validation",)] * 4
    assert set(read(tmp_path / "a/train.csv", fields=["split"])) == {("",)}
    save("b/en/art.txt", "Paint")
    save("b/en/it.txt", "Code")
    save("b/fr.csv", "text,label\nVert,art")
    assert sorted(read(tmp_path / "b")) == [
        ("Code", "en", "it"),
        ("Paint", "en", "art"),
        ("Vert", "fr", "art"),
    ]
    with pytest.raises(InputError, match="no column 'language'"):
        read(save("my_data.csv", "text,label\nVert,art"))


def test_aligned_files_translate_each_other_and_stay_in_one_split(save, tmp_path):
    for language in ("en", "fr", "de"):
        lines = [f"{language} {n}" for n in range(20)]
        lines[3] *= language != "fr"
        save(f"{language}.txt", "\n".join(lines))
    pairs = read_corpus(str(tmp_path), "translation")
    assert set(pairs.languages) == {"en-de", "en-fr"}
    assert pairs.dropped == {"no target": 1}
    assert all(e.target == e.language[3:] + e.text[2:] for e in pairs)
    back = read_corpus(str(tmp_path), "translation", languages=["de-en"])
    assert back.languages == ("de-en",)
    for corpus in (pairs, read_corpus(str(tmp_path), "masked-lm")):
        held, trained = ({e.text[3:] for e in s} for s in (corpus.test, corpus.train))
        assert len(held) == 4 and not held & trained
    save("de.txt", "One line")
    with pytest.raises(InputError, match=r"en.txt has 20 lines and .*de.txt has 1"):
        read_corpus(str(tmp_path), "translation")


@pytest.mark.parametrize("column", ["Lang", "language_code"])
@pytest.mark.parametrize("name", ["support_it.csv", "it.csv", "hr/it.csv"])
def test_a_lang_column_wins_over_any_path(name, column, save, tmp_path):
    save(name, f"text,{column},label\nHi,en,a")
    assert read(tmp_path / name) == read(tmp_path) == [("Hi", "en", "a")]


TEXTS = "".join(f"text {n}\n" for n in range(20))
UNLABELLED = "text,label\nHi,a"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"support_it.csv": UNLABELLED}, "no column 'language'.*whole name"),
        ({"it/en.csv": UNLABELLED}, "no column 'language'"),
        ({"raw/train.csv": UNLABELLED}, "no column 'language'"),
        ({"en/a.csv": UNLABELLED, "web/a.csv": UNLABELLED}, "web.*no column 'lang"),
        ({"hau/a.csv": UNLABELLED, "old/a.csv": UNLABELLED}, "old.*no column 'lang"),
        ({"tickets.new.csv": UNLABELLED}, "no column 'language'"),
        ({"my_test.csv": UNLABELLED}, "no column 'language'"),
        ({"train/blood_test.csv": CLEAN}, "the split 'train/test'"),
        ({"it/en.txt": TEXTS, "hr/en.txt": TEXTS}, "may be in hr or en"),
        ({"to-do.txt": TEXTS, "news_no.txt": TEXTS}, "has no language"),
        ({"en/train_text.txt": TEXTS, "en/train_labels.txt": TEXTS}, "list of labels"),
        ({"en/text.txt": TEXTS, "en/labels.txt": "a\nb\n"}, "list of labels"),
        ({"en/train_x.txt": TEXTS, "en/train_y.txt": TEXTS}, "has no labels"),
        ({"en/x.txt": TEXTS, "en/y.txt": "a\nb\n" * 10}, "another file's labels"),
        ({"en/x.txt": TEXTS[:42], "en/y.txt": "a\nb\n" * 3}, "another file's labels"),
    ],
)
def test_an_ambiguous_path_is_refused(files, message, save, tmp_path):
    for name, content in files.items():
        save(name, content)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_a_class_may_be_named_like_a_language_and_repeat_its_texts(save, tmp_path):
    save("sport/en.txt", "Goal\n" * 9)
    save("it/en.txt", "Code\n" * 9)
    save("clean.pl", "#!/usr/bin/perl\n")
    assert read(tmp_path) == [("Code", "en", "it")] * 9 + [("Goal", "en", "sport")] * 9


def test_a_rare_code_in_a_path_counts_once_it_is_named(save, tmp_path):
    save("pairs/train.en", "Hi")
    save("pairs/train.nij", "Halo")
    pairs, fields = tmp_path / "pairs", ("text", "target", "language")
    with pytest.raises(InputError, match="only if --languages names it"):
        read(pairs, None, "translation")
    found = read(pairs, None, "translation", fields, languages=["en-nij"])
    assert found == [("Hi", "Halo", "en-nij")]
    assert read(save("nij.csv", UNLABELLED), languages=["nij"]) == [("Hi", "nij", "a")]


@pytest.mark.parametrize(
    ("name", "direction"),
    [("en-zh_TW", "en-zh_Hant"), ("fr_CA-es", "fr-es"), ("eng_Latn-hau", "en-ha")],
)
def test_a_direction_in_a_path_takes_any_tags(name, direction, save):
    path = save(f"{name}.tsv", "source\ttarget\na\tb")
    assert read(path, None, "translation", ["language"]) == [(direction,)]


def test_a_file_to_predict_gets_no_language_from_an_everyday_name(save):
    [row] = read_unlabelled(save("new.txt", "Hi"), "classification", None)
    assert row.roles["language"] == "und"


def test_text_files_beside_tables_are_no_classes(save, tmp_path):
    for code in ("hau", "nij"):
        save(f"{code}/train.csv", UNLABELLED)
        save(f"{code}/labels.txt", "a\nb\n")
        save(f"{code}/notes.txt", "From the web")
    assert read(tmp_path) == [("Hi", "ha", "a"), ("Hi", "nij", "a")]


@pytest.mark.parametrize("data", ["a.csv", "runs/first/a.csv"])
@pytest.mark.parametrize("run", ["", "runs/first/"])
def test_a_runs_files_are_no_data_and_hide_none(data, run, save, tmp_path):
    claim = {"format": 1, "config": {"task": "translation"}, "data_digest": ""}
    save(data, CLEAN)
    save(f"{run}experiment.json", json.dumps(claim | {"files": {"clients/a/b": ""}}))
    save(f"{run}comparison.json", '{"format": 1, "metric": "", "clients": []}')
    save(f"{run}origin.json", '{"format": 1, "command": "", "commit": ""}')
    for name in ("result.json", "clients/a/ngrams.json", ".fedlib.lock", "logs/a.log"):
        save(run + name, "{}")
    save(f"{run}hypotheses/en.txt", TEXTS)
    save("net/config.json", '{"model_type": "bert"}')
    save("net/vocab.txt", TEXTS)
    corpus = read_corpus(str(tmp_path), "classification")
    assert len(list(corpus)) == len(ROWS) and not corpus.dropped


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_carriage_return_inside_a_line_shifts_no_pair(end, save, tmp_path):
    for code, odd in (("en", 2), ("fr", 15)):
        lines = (code + " \r"[n == odd] + str(n) + end for n in range(20))
        save(f"train.{code}", "".join(lines))
    pairs = read(tmp_path, None, "translation", ("text", "target"))
    assert [(s.split()[1], t.split()[1]) for s, t in pairs] == [
        (str(n), str(n)) for n in range(20)
    ]
    assert len(read(save("de.txt", TEXTS.replace("\n", "\r")), None, "masked-lm")) == 20


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_line_feed_among_other_line_ends_shifts_no_pair(end, save, tmp_path):
    def write(code, *odd):
        ends = ("\n" if n in odd else end for n in range(40))
        save(f"train.{code}", "".join(f"{n}{mark}" for n, mark in enumerate(ends)))

    write("en", 2, 30)
    for same in ((), (2, 30)):  # One file alone, or both alike, leave no doubt.
        write("fr", *same)
        pairs = read(tmp_path, None, "translation", ("text", "target"))
        assert pairs == [(str(n), str(n)) for n in range(40)]
    write("fr", 2, 15)
    with pytest.raises(InputError, match=r"train.fr, line 16: it ends in LF"):
        read(tmp_path, None, "translation")


def zipped(size):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * size)
    return file.getvalue()


# Each file is faulty further on, so the limit must be met before the fault.
@pytest.mark.parametrize(
    ("what", "limit", "name", "content"),
    [
        ("bytes", 5000, "a.csv", b"\0" * 5001),
        ("bytes", 5000, "a.csv.gz", gzip.compress(b"\0" * 5001)),
        ("bytes", 5000, "a.xlsx", zipped(5001)),
        ("bytes", 5000, "a.parquet", parquet(records([("a" * 99, "?", "x")] * 99))),
        ("rows", 5, "a.csv", TOP + "a,?,x\n" * 6),
        ("rows", 5, "a.txt", "\xff\n" * 99),
        ("rows", 5, "a.jsonl", '{"a": 1}\n' + "?\n" * 5),
        ("rows", 5, "a.parquet", parquet([{"a": 1}] * 6)),
        ("rows", 5, "a.json", json.dumps(records([("a", "?", "x")] * 6))),
        ("rows", 5, "a.json", json.dumps({"data": records([("a", "?", "x")] * 6)})),
        ("rows", 5, "a.json", json.dumps(records([("a", "?", "x")] * 7))[:-9]),
        ("characters in a field", 25, "a.csv", CLEAN),
        ("characters in a field", 25, "a.jsonl", LINES),
        ("characters in a line", 25, "a.csv", CLEAN),
        ("labels", 3, "a.csv", CLEAN),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_limits(what, limit, name, content, save, monkeypatch):
    monkeypatch.setitem(LIMITS, what, limit)
    with pytest.raises(InputError, match=f"{name}.* {limit:,} {what.split()[0]}"):
        read(save(name, content))


def test_the_rows_of_all_files_are_counted_before_any_is_read(save, monkeypatch):
    monkeypatch.setitem(LIMITS, "rows", 11)
    rows = [("a\nb", "?", "x")] * 3
    save("a.csv", table(rows, delimiter=";"))
    save("b.json", json.dumps(records(rows)))
    folder = Path(save("c.parquet", parquet(records(rows)))).parent
    with pytest.raises(InputError, match="is not a language"):
        read(folder)
    save("d.tsv", table(rows, delimiter="\t"))
    with pytest.raises(InputError, match=r"d\.tsv: more than 11 rows"):
        read(folder)


def test_a_file_at_the_limits_is_read(save, monkeypatch):
    for what, limit in {"rows": 9, "labels": 4, "bytes": len(CLEAN.encode())}.items():
        monkeypatch.setitem(LIMITS, what, limit)
    assert read(save("a.csv", CLEAN)) == ROWS
    monkeypatch.setitem(LIMITS, "bytes", 10_000)
    nested = [{"tags": [{}, {}], **record} for record in records()]
    assert read(save("a.json", json.dumps(nested))) == ROWS


def test_the_manual_states_the_limits():
    manual = (Path(__file__).parents[2] / "book/reference/data.md").read_text("utf-8")
    for what, limit in LIMITS.items():
        assert re.search(rf"\| {what}.*\| {limit:,}\b", manual, re.IGNORECASE)


def test_skipped_files_and_sheets_that_may_hold_rows_are_counted(tmp_path):
    files = {
        "licence-plates.csv": table(ROWS[:3]).encode(),
        "__more.csv": table(ROWS[3:6]).encode(),
        "book.xlsx": workbook(
            Data=[HEADER, *ROWS[6:]], March=[("Body", *HEADER[1:]), ROWS[0]]
        ),
        **dict.fromkeys(["old.csv.1", "more.txt", "en/licence.txt"], b"a row\n"),
        **dict.fromkeys(["README.txt", "LICENSE", "notes.md", ".hidden"], b"no row\n"),
    }
    (tmp_path / "en").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    corpus = read_corpus(str(tmp_path), "classification")
    assert sorted(e.text for e in corpus) == sorted(row[0] for row in ROWS)
    assert corpus.dropped == {
        "whole files that were not read": 3,
        "whole sheets that were not read": 1,
    }
    book = str(tmp_path / "book.xlsx")
    assert not read_corpus(book, "classification", "sheet=Data").dropped


def test_a_language_typed_in_full_width_letters(save):
    path = save("a.csv", table([("a", "\uff2a\uff21", "x")]))
    assert read_rows(path, "classification").rows[0].language == "ja"


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_columns_are_joined_with_a_plus(name, tmp_path):
    path, columns = tmp_path / name, "text=Subject+Body,language=en"
    rows = [{"Body": "b", "Subject": "s"}, {"Body": "only"}, {"Subject": "alone"}]
    table = pd.DataFrame(rows).assign(label="x", **{"C++": "code"})
    table.to_csv(path, index=False)
    if name == "t.jsonl":
        lines = (json.dumps(row | {"label": "x", "C++": "code"}) for row in rows)
        path.write_text("\n".join(lines))

    def texts(columns):
        return [r.text for r in preview(str(path), "classification", columns, ()).rows]

    assert texts(columns) == ["s\nb", "only", "alone"]
    assert set(texts("text=C++,language=en")) == {"code"}
    unlabelled = read_unlabelled(str(path), "classification", columns)
    assert [row.roles["text"] for row in unlabelled] == texts(columns)
    with pytest.raises(InputError, match=r"no column 'Subject\+Note'"):
        texts("text=Subject+Note,language=en")
