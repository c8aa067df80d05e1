"""The paper profile holds the paper's values, and every configuration of it runs."""

from dataclasses import replace
from pathlib import Path

import pytest

import fedlib
from fedbook.study.quoted import quoted
from fedbook.study.side_by_side import your_tables
from fedlib import Experiment, InputError
from fedlib.paper import row_of
from fedlib.paper.runs import list_runs


def row(run):
    return row_of(dict(run.experiment))


def paper(task, data=None, **changes):
    return Experiment(profile="paper", task=task, data=data, **changes)


@pytest.mark.parametrize(
    ("task", "data", "languages", "sizes", "rounds", "patience", "batch"),
    [
        ("masked-lm", "europarl", 8, (20000, 5000), (100, 200), 10, 30),
        ("masked-lm", "un", 6, (50000, 5000), (100, 200), 10, 30),
        ("translation", "mtnt", 2, (5605, None), (25, 50), 5, 32),
        ("translation", "un", 3, (10000, 5000), (25, 50), 5, 32),
        ("classification", "xglue-nc", 5, (8000, 1000), (10, 50), 5, 32),
    ],
)
def test_the_values(corpora, task, data, languages, sizes, rounds, patience, batch):
    for source in (data, corpora[data], f"{data}=/anywhere"):
        made = paper(task, source)
        assert len(made.languages) == languages
        assert (made.train_size, made.eval_size) == sizes
        assert (made.rounds, made.replace(init="random").rounds) == rounds
        assert made.batch_size == batch
        assert (made.patience, made.lr, made.layers) == (patience, 5e-5, None)
        assert (made.optimizer, made.local_epochs, made.max_length) == ("adamw", 1, 512)
        assert (made.device, made.precision) == ("auto", "auto")
        assert Experiment(**made.model_dump(mode="json")) == made


def test_each_task_has_the_papers_model():
    tasks = ("masked-lm", "translation", "classification")
    assert [(paper(task).data, paper(task).model) for task in tasks] == [
        ("europarl", "distilbert/distilbert-base-multilingual-cased"),
        ("mtnt", "facebook/m2m100_418M"),
        ("xglue-nc", "FacebookAI/xlm-roberta-base"),
    ]


def test_the_manual_gives_the_profiles_values():
    page = Path(__file__).parents[2] / "book/reference/paper-scale.md"
    text = page.read_text().replace("`", "")
    tasks = [paper(task) for task in ("masked-lm", "translation", "classification")]
    for name in ("model", "data", "patience", "batch_size"):
        assert " | ".join([name, *(str(getattr(t, name)) for t in tasks)]) in text
    for init in ("pretrained", "random"):
        rounds = [str(task.replace(init=init).rounds) for task in tasks]
        assert " | ".join([f"rounds, {init}", *rounds]) in text
    for made in (run.experiment for n in "123" for run in list_runs(n, "o")):
        sizes = [f"{n:,}" if n else "All" for n in (made.train_size, made.eval_size)]
        row = [made.task, made.data, ", ".join(made.languages), *sizes]
        assert " | ".join(row) in text


def test_a_readers_values_win_and_a_readers_data_is_used_whole():
    assert paper("masked-lm", rounds=3).replace(init="random").rounds == 3
    assert paper("masked-lm").replace(data="un").train_size == 50000
    for data in ("mine.csv", "sib200", "un"):
        made = paper("classification", data)
        assert (made.languages, made.train_size, made.eval_size) == (None, None, None)
        assert (made.rounds, made.batch_size) == (10, 32)
    with pytest.raises(InputError, match="Did you mean 'random'"):
        paper("masked-lm", init="randon")


def test_a_tables_runs_are_its_rows_by_rates_by_seeds(tmp_path):
    runs = {number: list_runs(number, tmp_path) for number in "12345B"}
    counts = {number: len({run.folder for run in runs[number]}) for number in runs}
    assert counts == {"1": 38, "2": 8, "3": 54, "4": 19, "5": 19, "B": 3}
    assert runs["1"] == runs["4"] + runs["5"]
    for number in "12345":
        printed = {(c, row) for c, t in quoted(int(number)).items() for row in t.rows}
        assert {(run.corpus, row(run)) for run in runs[number]} == printed
    assert {run.experiment.lr for run in runs["3"]} == {1e-4, 5e-5, 1e-5}
    assert {(r.corpus, r.experiment.init, r.experiment.rounds) for r in runs["B"]} == {
        ("mtnt", "random", 50)
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "name"),
    [
        ("1", "europarl"),
        ("1", "un"),
        ("2", "mtnt"),
        ("2", "un"),
        ("3", "xglue-nc"),
        ("B", "mtnt"),
    ],
)
def test_every_configuration_runs_when_shrunk(
    number, name, corpora, small_encoder, tiny_m2m, tmp_path
):
    encoder = {"1": "distilbert", "3": "xlm-roberta"}.get(number)
    shrunk = {"train_size": 4, "eval_size": 2, "rounds": 1, "lr": 5e-5, "seed": 0}
    shrunk |= {"model": small_encoder(encoder) if encoder else tiny_m2m()}
    shrunk |= {} if encoder else {"max_length": 8}
    runs = list_runs(number, tmp_path, [str(corpora[name])], **shrunk)
    whole = [run for run in list_runs(number, tmp_path) if run.corpus == name]
    assert {row(run) for run in runs} == {row(run) for run in whole}
    languages = whole[0].experiment.languages
    for run in runs:
        result = fedlib.run(run.experiment)
        assert run.state() == "done"
        assert replace(run, experiment=Experiment(**result.config)).state() == "done"
        assert tuple(result.test.languages) == languages
        assert result.data["train"] == dict.fromkeys(languages, 4)
        clients = 1 if run.experiment.setting == "centralized" else len(languages)
        trained = [len(entry.clients) for entry in result.history]
        assert trained == [clients] * run.experiment.rounds
    [table] = [each.table for each in your_tables(tmp_path)]
    assert table.corpus == name and all(table.rows.values())
    if number != "B":
        printed = quoted(int(number))[name]
        assert (list(table.rows), table.columns) == (
            list(printed.rows),
            printed.columns,
        )


def test_local_clients_join_the_table(corpora, small_encoder, tmp_path):
    shrunk = {"train_size": 4, "eval_size": 4, "rounds": 2, "languages": "en,fi"}
    chosen = {"init": "pretrained", "setting": "local", "lr": "1e-5,1e-2"}
    data, model = [str(corpora["europarl"])], small_encoder("distilbert")
    for run in list_runs("4", tmp_path, data, model=model, **shrunk | chosen):
        fedlib.run(run.experiment)
    [table] = [each.table for each in your_tables(tmp_path)]
    assert [row.setting for row, cells in table.rows.items() if cells] == [
        "untrained",
        "local",
    ]
    assert all(
        cell.deviation > 0 for cell in table.rows["pretrained", "local"].values()
    )
    with pytest.raises(InputError, match="holds no finished run"):
        your_tables(tmp_path / "elsewhere")
