"""The study: its runs, their records, and the book's own records."""

import json
import re
from collections import Counter

import nbformat
import numpy as np
import pytest
from click.testing import CliRunner

import fedlib
from fedlib import Experiment, InputError, Result
from fedlib.chapters import book_root
from fedlib.cli.main import cli
from fedlib.data import identify
from fedlib.experiment import profiles
from fedlib.paper import commit, records, resampled_scores
from fedlib.paper import runs as execution
from fedlib.paper.results import results_table
from fedlib.paper.runs import by_table, list_runs
from fedlib.paper.table import merit

RESULTS = book_root() / "book/results"
RECORDS = sorted(RESULTS.glob("study/*.json"))
PLAN = {
    f"{runs[0].experiment.task}-{runs[0].corpus}": runs
    for runs in by_table(list_runs("study", "o"))
}


def invoke(*words):
    return CliRunner().invoke(cli, ["table", "study", *map(str, words)])


def run_chapter(name, **parameters):
    """As papermill would, but in this process, where it can be watched."""
    notebook = nbformat.read(book_root() / f"book/practice/{name}.ipynb", 4)
    first, *rest = (c.source for c in notebook.cells if c.cell_type == "code")
    namespace = {}
    exec(first, namespace)
    namespace |= parameters
    for source in rest:
        exec(source, namespace)


@pytest.fixture(scope="module")
def shrunk(corpora, small_encoder, tiny_m2m):
    """For each task, the options that make a run of the study take an instant."""
    sizes = {"train_size": 4, "eval_size": 6, "rounds": 1, "max_length": 8}
    return {
        task: {"task": task, "model": str(model), **sizes}
        for task, model in [
            ("translation", tiny_m2m()),
            ("masked-lm", small_encoder("distilbert")),
            ("classification", small_encoder("xlm-roberta")),
        ]
    }


@pytest.fixture(scope="module")
def copies(corpora):
    return [str(corpora[name]) for name in ("europarl", "ntrex", "sib200")]


@pytest.fixture(scope="module")
def finished(shrunk, copies, tmp_path_factory):
    """The whole study, shrunk, with its records beside its runs."""
    root, runs = tmp_path_factory.mktemp("study"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            execution, "_papermill", lambda run, _: fedlib.run(run.experiment)
        )
        for options in shrunk.values():
            flags = [f"--{k.replace('_', '-')}={v}" for k, v in options.items()]
            flags += [f"--data={copy}" for copy in copies]
            done = invoke(f"--out={root}/runs", f"--record={root}/records", *flags)
            assert done.exit_code == 0, done.output
            runs += list_runs("study", root / "runs", copies, **options)
    return root, by_table(runs)


def test_the_study_has_its_four_tables():
    assert {name: len(runs) for name, runs in PLAN.items()} == {
        "translation-ntrex": 1 + 3,
        "masked-lm-europarl": 1 + 2 * 3,
        "masked-lm-ntrex": 1,
        "classification-sib200": (2 * 3 + 1) * 3,
    }
    runs = list_runs("study", "o")
    assert len({run.name for run in runs}) == len(runs)
    assert len(PLAN["masked-lm-ntrex"][0].experiment.languages) == 13
    for made in (run.experiment for run in runs):
        assert Experiment(**made.model_dump(mode="json")) == made
    assert list_runs("study", "o", task="translation") == PLAN["translation-ntrex"]


def test_a_copy_changes_only_where_the_data_lies(corpora):
    copies = [str(corpora["ntrex"]), "sib200=/anywhere"]
    pairs = zip(list_runs("study", "o"), list_runs("study", "o", copies), strict=True)
    sources = Counter()
    for named, local in pairs:
        assert named.folder == local.folder
        assert (
            local.experiment.settings() | {"data": named.corpus}
            == named.experiment.settings()
        )
        sources[local.experiment.data] += 1
    assert sources == {copies[0]: 5, "europarl": 7, copies[1]: 21}


def test_the_manual_gives_the_profiles_rounds():
    lines = (book_root() / "book/reference/paper-scale.md").read_text().splitlines()
    for task in execution.CHAPTERS:
        made = Experiment(profile="study", task=task)
        rounds = dict.fromkeys([made.rounds, made.replace(init="random").rounds])
        row = [line for line in lines if line.startswith(f"| `{task}` |")][-1]
        assert f"`{made.data}`" in row
        assert row.endswith(f"| {', '.join(map(str, rounds))} |")


def test_a_named_model_and_other_data_are_used_whole():
    made = Experiment(profile="study", model="another", data="mine.csv")
    assert (made.layers, made.languages, made.train_size) == (None, None, None)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--data=mine.csv", "no copy of the study's corpora"),
        ("--data=un", "no copy of the study's corpora"),
        ("--data=ntrex=a --data=ntrex=b", "both copies of ntrex"),
        ("--task=translaton", "Did you mean 'translation'"),
        ("--profile=paper", "profile is study"),
    ],
)
def test_bad_options_are_refused(option, message, tmp_path):
    error = invoke(f"--out={tmp_path}", *option.split()).exception
    assert isinstance(error, InputError) and message in str(error)


def test_an_unfinished_table_is_not_recorded(tmp_path):
    done = invoke(f"--out={tmp_path}/o", f"--record={tmp_path}/r", "--list")
    assert done.exit_code == 0 and done.output.count("0 of") == len(PLAN)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_record_gives_its_runs_table_and_intervals_and_no_text(finished):
    root, tables = finished
    for name, runs in zip(PLAN, tables, strict=True):
        path = root / f"records/{name}.json"
        stored, whole = records.read_record(path), [Result.load(r.folder) for r in runs]
        assert results_table(stored) == results_table(whole)
        assert resampled_scores(stored[-1]) == pytest.approx(
            resampled_scores(whole[-1]), rel=1e-3
        )
        assert stored[0].commit == commit()
        assert stored[0].command.startswith("fedlib table study --")
        assert "--train-size 4" in stored[0].command
        text = path.read_text()
        assert "seconds" not in text and "story.1" not in text
        assert not any(e.text[:11] in text for e in runs[0].experiment.load_corpus())


@pytest.mark.slow
def test_pooling_into_fewer_groups_keeps_the_score(finished, monkeypatch):
    monkeypatch.setattr(records, "_MOST_GROUPS", 4)
    whole = Result.load(finished[1][1][0].folder)
    few = records.load_result(finished[1][1][0].folder)
    assert len({outcome.group for outcome in few.outcomes}) == 4
    assert resampled_scores(few)[0] == pytest.approx(whole.test.average)


def test_a_damaged_record_is_named(tmp_path):
    (tmp_path / "r.json").write_text('{"format": 1, "runs": [{}]}')
    with pytest.raises(InputError, match=r"r\.json holds no runs"):
        records.read_record(tmp_path / "r.json")


@pytest.mark.slow
@pytest.mark.parametrize("task", execution.CHAPTERS)
def test_a_chapter_trains_only_its_own_run(task, shrunk, copies, tmp_path, monkeypatch):
    run = by_table(list_runs("study", tmp_path, copies, **shrunk[task]))[0][-1]
    asked, train = [], fedlib.run
    monkeypatch.setattr(fedlib, "run", lambda made: asked.append(made) or train(made))
    parameters = run.experiment.model_dump(mode="json")
    run_chapter(execution.CHAPTERS[task], **parameters, compare=False)
    assert asked == [run.experiment] and run.state() == "done"


@pytest.mark.slow
def test_chapter_15_judges_a_readers_runs_beside_ours(finished, capsys):
    run_chapter("15-what-pretraining-buys", runs=finished[0] / "runs", trials=1000)
    page = capsys.readouterr().out
    assert "Ours, recorded: test accuracy (%) on Plone" in page
    for name in ("accuracy (%) on SIB-200", "BLEU on NTREX"):
        assert re.search(rf"Yours, recorded in \S+: test {re.escape(name)}", page)


def outdated(path):
    """The parameters in which a record's runs differ from the profile's."""
    # A parameter added since the record was written had its default.
    defaults = {name: field.default for name, field in Experiment.model_fields.items()}
    defaults |= {"embeddings": "train", "method": "fine-tune"}
    planned, names = list_runs("study", "o"), set()
    planned = [r for r in planned if f"{r.experiment.task}-{r.corpus}" == path.stem]
    for run, result in zip(planned, records.read_record(path), strict=True):
        was = defaults | result.config | {"data": corpus_of(result)}
        names |= {k for k, v in run.experiment.settings().items() if was[k] != v}
    return names


def corpus_of(result):
    """Records name their copies as NAME=FOLDER, so this needs no folder."""
    return identify(result.config["data"])


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_a_recorded_run_has_the_profiles_settings(path):
    assert not outdated(path), "Run `fedlib table study --record book/results/study`."


def test_a_changed_profile_outdates_its_record(monkeypatch):
    study = profiles.PROFILES["study"]
    monkeypatch.setitem(study, "translation", study["translation"]._replace(patience=1))
    assert outdated(RESULTS / "study/translation-ntrex.json") == {"patience"}


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_a_recorded_run_says_where_it_came_from(path, monkeypatch):
    monkeypatch.setattr("fedlib.paper.results.RESAMPLES", 0)
    for result in records.read_record(path):
        assert re.fullmatch("[0-9a-f]{7,40}", result.commit)
        assert re.fullmatch("[0-9a-f]{64}", result.data["digest"])
        assert result.environment["processor"] and result.environment["torch"]
        assert not re.search(r"[ =]['~]?/", result.command)
        assert np.isclose(resampled_scores(result)[0], result.test.average, rtol=1e-4)


@pytest.mark.parametrize("name", PLAN)
def test_a_tables_rates_are_its_pilots_best(name):
    for made in (run.experiment for run in PLAN[name] if run.experiment.rounds):
        pilot = json.loads((RESULTS / f"study-rates-{made.task}.json").read_bytes())
        for setting in ("model", "layers", "batch_size"):
            assert pilot["config"][setting] == getattr(made, setting)
        tried = [run for run in pilot["runs"] if run["init"] == made.init]
        best = max(tried, key=lambda run: merit(made.task, run["validation"]))
        assert made.lr == best["lr"]
