"""Hub data sets, from a hub served on loopback and from folders."""

import pytest
import yaml

from fedlib import InputError
from fedlib.data.files import read_rows, read_unlabelled
from fedlib.data.files.rows import LIMITS

LABEL = {"name": "label", "dtype": {"class_label": {"names": {"0": "NA", "1": "0"}}}}
FEATURES = [{"name": "text", "dtype": "string"}, LABEL]
CARD = {
    "configs": [
        {
            "config_name": name,
            "data_files": [
                {"split": "train", "path": f"{folder}/big*"},
                {"split": "dev", "path": f"{folder}/small.csv"},
                {"split": "extra", "path": f"{folder}/more.csv"},
            ],
        }
        for name, folder in (("eng_Latn", "one"), ("fra_Latn", "two"))
    ],
    "dataset_info": [
        {"config_name": name, "features": FEATURES} for name in ("eng_Latn", "fra_Latn")
    ],
}
FILES = {
    "news.py": "raise SystemExit",
    "one/big-1.csv": "text,label\nnull,0\nHidden,-1\n",
    "one/small.csv": "text,label\nHello,1\n",
    "one/more.csv": "text,label\nMore,1\n",
    "two/big-1.csv": "text,label\nSalut,1\n",
}
ENGLISH = [("null", "en", "NA", "train"), ("Hello", "en", "0", "validation")]


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    """Serves the data set acme/news, and gives the paths that were asked for."""
    server.hub["acme/news"] = {name: text.encode() for name, text in FILES.items()}
    server.card = CARD
    monkeypatch.chdir(tmp_path)
    return server.asked


def read(source, columns=None):
    rows = read_rows(str(source), "classification", columns).rows
    return [(row.text, row.language, row.label, row.split) for row in rows]


def test_only_the_data_of_the_subsets_asked_for_is_fetched(hub):
    assert read("acme/news", "subset=eng_Latn") == ENGLISH
    fetched = {path.split("/", 6)[-1] for path in hub if "/resolve/" in path}
    assert fetched == {"one/big-1.csv", "one/small.csv"}
    both = read("acme/news", "subset=eng_Latn+fra_Latn")
    assert both == [*ENGLISH, ("Salut", "fr", "0", "train")]


def test_refusals_fetch_nothing(hub, monkeypatch):
    with pytest.raises(InputError, match=r"2 subsets.*subset=eng_Latn\+fra_Latn"):
        read("acme/news")
    with pytest.raises(InputError, match="no such file or folder, and the hub has no"):
        read("acme/nwes")
    monkeypatch.setitem(LIMITS, "bytes", 20)
    with pytest.raises(InputError, match="more than 20 bytes"):
        read("acme/news", "subset=eng_Latn")
    assert not [path for path in hub if "resolve" in path]


@pytest.mark.parametrize(
    "path", ["dta/news.csv", "data/nwes", "./nwes", "/no/such", "a/b/c", "x/" * 5000]
)
def test_a_mistyped_path_does_not_reach_the_hub(path, hub, tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(InputError, match=r": no such file or folder\.$"):
        read(path)
    assert not hub


def test_a_downloaded_copy_reads_the_same(tmp_path):
    for name, text in {**FILES, "README.md": f"---\n{yaml.dump(CARD)}---\n"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read(tmp_path, "subset=eng_Latn") == ENGLISH


def test_what_datasets_saves_keeps_its_class_names(tmp_path):
    from datasets import ClassLabel, Dataset, DatasetDict

    rows = Dataset.from_dict({"text": ["a", "b", "c"], "label": [1, 0, -1]})
    rows = rows.cast_column("label", ClassLabel(names=["1", "2"]))
    DatasetDict(train=rows).save_to_disk(tmp_path / "saved")
    rows.to_parquet(tmp_path / "one/train-00000-of-00001.parquet")
    for folder in ("saved", "one"):
        assert read(tmp_path / folder, "language=en") == [
            ("a", "en", "2", "train"),
            ("b", "en", "1", "train"),
        ]


def test_rows_to_label_get_the_names_of_their_clients(tmp_path):
    from datasets import ClassLabel, Dataset

    rows = Dataset.from_dict({"text": ["a", "b"], "client": [1, 0]})
    rows = rows.cast_column("client", ClassLabel(names=["oslo", "paris"]))
    rows.to_parquet(path := tmp_path / "new.parquet")
    found = read_unlabelled(str(path), "classification", None)
    assert [row.roles["client"] for row in found] == ["paris", "oslo"]
