"""`fedlib predict`: every row comes back, with the answer of the right model."""

import csv

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fedlib
from fedlib import InputError
from fedlib.cli.train import predict


@pytest.fixture
def finished(own):
    fedlib.run(experiment := own("run"))
    return experiment


def write_test_rows(experiment, path):
    rows = [(r.text, r.label, r.client) for r in experiment.load_corpus().test]
    pd.DataFrame(rows, columns=["text", "label", "client"]).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("changes", "on_nodes"),
    [
        ({}, False),
        ({}, True),
        ({"rounds": 1}, False),
        ({"setting": "local", "rounds": 1}, False),
    ],
)
def test_each_client_scores_as_its_chosen_model_did(
    changes, on_nodes, own, served, tmp_path
):
    experiment = own("run", **changes)
    result = (served if on_nodes else fedlib.run)(experiment)
    table = fedlib.predict(
        experiment.out, write_test_rows(experiment, tmp_path / "t.csv")
    )
    for name, rows in table.groupby("client"):
        entry = result.comparison[name]
        found = 100 * (rows.prediction == rows.label).mean()
        assert found == pytest.approx(entry.models[entry.chosen]["accuracy"])
    assert (experiment.out / "clients").exists() == (not changes and not on_nodes)


def test_the_command_warns_in_one_plain_line(finished, tickets, tmp_path, command):
    tickets(6).assign(client="west").to_csv(path := tmp_path / "new.csv", index=False)
    done = command("predict", finished.out, path, "--out", tmp_path / "answers.csv")
    assert "Warning: 18 rows name no client" in done.stderr
    assert ".py" not in done.stderr and "warn(" not in done.stderr


def test_an_unknown_client_gets_the_shared_model(
    finished, tickets, tmp_path, plain_answers
):
    new = tickets(6, seed=4).assign(client="west")
    new.to_json(path := tmp_path / "new.jsonl", orient="records", lines=True)
    with pytest.warns(UserWarning, match="18 rows name no client"):
        table = fedlib.predict(finished.out, path)
    plain = plain_answers(finished, new.text)
    assert list(table.prediction) == list(plain.label)
    np.testing.assert_allclose(table.confidence, plain.score, atol=1e-4)
    far = fedlib.predict(finished.out, path, client="far")[-6:]
    assert list(far.prediction) == list(far.label)


def test_every_row_and_column_is_kept_and_no_cell_is_a_formula(finished, tmp_path):
    rows = [
        ["id", "text", "=note", "id", "prediction"],
        ["007", "zqlogin1", "=1+1", "-3.5", "old"],
        ["", "", "", "", ""],
        ["2", "", "no text", "@x", ""],
        ["007", "zqlogin1", "+cmd", "é\n,", ""],
    ]
    with (path := tmp_path / "new.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    arguments = [finished.out, path, "--client", "far", "--out", tmp_path / "a.csv"]
    assert "Wrote 4 rows" in CliRunner().invoke(predict, map(str, arguments)).output
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8-sig") as file:
        assert [row[:-1] for row in csv.reader(file)] == [
            ["id", "text", "'=note", "id_", "earlier prediction", "prediction"],
            ["007", "zqlogin1", "'=1+1", "-3.5", "old", "login"],
            ["", "", "", "", "", ""],
            ["2", "", "no text", "'@x", "", ""],
            ["007", "zqlogin1", "'+cmd", "é\n,", "", "login"],
        ]
    for taken in (path, tmp_path / "a.csv"):
        with pytest.raises(InputError, match="never overwritten"):
            fedlib.predict(finished.out, path, taken)


def test_every_format_gives_the_same_answers(finished, tickets, tmp_path):
    new = tickets(4, ["far"], seed=2)[["text"]].assign(number=range(4))
    new.to_excel(tmp_path / "new.xlsx", index=False)
    new.to_parquet(tmp_path / "new.parquet")
    new.to_csv(tmp_path / "new.tsv", sep="\t", index=False, encoding="utf-16")
    (tmp_path / "new.txt").write_text("\n".join(new.text) + "\n\n")
    for suffix in ("xlsx", "parquet", "tsv", "txt"):
        table = fedlib.predict(finished.out, tmp_path / f"new.{suffix}", client="far")
        assert list(table.text) == list(new.text)
        assert list(table.prediction) == ["billing", "login", "refund", "billing"]
        assert suffix == "txt" or list(table.number) == list("0123")


def test_a_language_finds_its_client_under_the_runs_columns(own, tickets, tmp_path):
    table = tickets(clients=["north", "far"]).rename(columns={"text": "Body"})
    table["language"] = table.pop("client").map({"north": "en", "far": "yo"})
    fedlib.run(experiment := own("run", table, columns="encoding=utf-8,text=Body"))
    (path := tmp_path / "new.csv").write_text(
        "Body,lang\nzqrefund2 é,Yoruba\nzqlogin0,yo\n", "utf-16"
    )
    assert list(fedlib.predict(experiment.out, path).prediction) == ["refund", "login"]


def test_the_only_client_gets_rows_that_name_no_other(own, tickets, tmp_path):
    fedlib.run(
        experiment := own("run", tickets(clients=["far"]).drop(columns="client"))
    )
    (path := tmp_path / "new.csv").write_text("text,lang\nzqlogin0,\nzqlogin0,de\n")
    with pytest.warns(UserWarning, match="1 rows name no client"):
        assert fedlib.predict(experiment.out, path).prediction[0] == "login"


def test_a_translation_run_translates_as_it_was_tested(small, tiny_t5, tmp_path):
    settings = {"task": "translation", "languages": "en-fr,en-de", "rounds": 0}
    fedlib.run(experiment := small("run", model=tiny_t5(), **settings))
    sources = [r.text for r in experiment.load_corpus().test if r.language == "en-de"]
    pd.DataFrame({"source": sources}).to_csv(path := tmp_path / "new.csv", index=False)
    table = fedlib.predict(experiment.out, path, columns="target_language=de")
    tested = (experiment.out / "hypotheses/en-de.txt").read_text("utf-8")
    assert list(table.prediction) == tested.splitlines()
    with pytest.raises(InputError, match="one of the directions"):
        fedlib.predict(experiment.out, path)


def test_bad_requests_name_their_cause(finished, tmp_path):
    (path := tmp_path / "new.csv").write_text("message,id\nhello,1\n")
    for arguments, options, cause in [
        ((finished.out, path), {}, "no column 'text'"),
        ((finished.out, path), {"client": "fra"}, "Did you mean 'far'"),
        ((finished.out, path, tmp_path / "a.xlsx"), {}, "must end in .csv"),
        ((tmp_path, path), {}, "Cannot read"),
    ]:
        with pytest.raises(InputError, match=cause):
            fedlib.predict(*arguments, **options)
