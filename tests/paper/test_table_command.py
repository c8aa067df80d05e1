"""`fedlib table`."""

import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import nbformat
import psutil
import pytest
from click.testing import CliRunner
from filelock import FileLock

import fedlib
from fedbook.study import your_tables
from fedlib import InputError, RunError
from fedlib.cli.main import cli
from fedlib.paper import as_text
from fedlib.paper import runs as execution
from fedlib.paper.runs import list_runs


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(cli, ["table", *map(str, words)])


@pytest.fixture
def news(corpora, small_encoder):
    """Options that shrink Table 3 to six runs of a second."""
    return {
        "model": small_encoder("xlm-roberta"),
        "train_size": 4,
        "eval_size": 3,
        "rounds": 1,
        "init": "pretrained",
        "lr": "1e-4,1e-5",
        "seed": 1,
        "data": corpora["xglue-nc"],
    }


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """stand_in(code) puts a notebook of one cell in chapter 14's place."""

    def write(code):
        chapter = tmp_path / "book/practice/14-translation.ipynb"
        chapter.parent.mkdir(parents=True)
        cells = [nbformat.v4.new_code_cell(code)]
        about = {"language_info": {"name": "python"}}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=about), chapter)
        monkeypatch.setattr(execution, "book_root", lambda: tmp_path)

    return write


def as_flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def listed(output):
    return [line.split(maxsplit=1) for line in output.splitlines() if "-seed" in line]


def test_slices_share_out_the_runs_and_listing_writes_nothing(table, tmp_path):
    whole = listed(table(3, "--out=o", "--list").output)
    shares = [
        listed(table(3, "--out=o", "--list", f"--slice={i}/8").output)
        for i in range(1, 9)
    ]
    assert len(whole) == 54 and {len(share) for share in shares} == {6, 7}
    assert sorted(run for share in shares for run in share) == sorted(whole)
    spare = table("b", "--out=o", "--slice=8/8")
    assert spare.exit_code == 0 and not listed(spare.output)
    assert not list(tmp_path.iterdir())


def test_the_recorded_command_keeps_a_switch_that_is_off(table, monkeypatch):
    commands = set()
    monkeypatch.setattr("fedlib.paper.execute", lambda _, text: commands.add(text))
    table("B", "--out=o", "--no-fast-path", "--seed=0")
    assert commands == {"fedlib table B --out o --no-fast-path --seed 0"}


def test_options_replace_the_tables_values(corpora):
    quick = [run.experiment for run in list_runs("3", "o", profile="quick")]
    assert len(quick) == 18
    for made in quick:
        usual = fedlib.Experiment(init=made.init, setting=made.setting, seed=made.seed)
        assert made.model_dump(exclude={"out"}) == usual.model_dump(exclude={"out"})
    both = list_runs("2", "o", [str(corpora["mtnt"]), f"un={corpora['un']}"])
    assert [run.folder for run in both] == [run.folder for run in list_runs("2", "o")]
    assert [run.name for run in list_runs("4", "o", rounds=0, init="pretrained")] == [
        "europarl/pretrained-untrained-seed0"
    ]
    mixed = list_runs("B", "o", mix=0.5, lr="1e-4, 0.0001")
    assert [run.experiment.mix for run in mixed] == [0, 0, 0.5]
    assert list_runs("3", "o", ["../my data.csv"])[0].corpus == "my-data-csv"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--slice=0/8", "I from 1 to N"),
        ("--slice=9/8", "I from 1 to N"),
        ("--slice=3", "write I/N"),
        ("--task=translation", "task is classification"),
        ("--lr=1e-4,fast", "Invalid lr='fast'"),
        ("--dp-noise=1", "reports no scores"),
        ("--profile=quik", "Did you mean 'quick'"),
        ("--data=a/x.csv --data=b/x.csv", "share the folder x-csv"),
    ],
)
def test_bad_options_are_refused(table, option, message):
    error = table(3, "--out=o", *option.split()).exception
    assert isinstance(error, InputError) and message in str(error)


def test_papermill_is_needed_only_to_execute(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "papermill", None)
    assert table(3, "--out=o", "--list").exit_code == 0
    error = table(3, "--out=o").exception
    assert isinstance(error, InputError) and "needs papermill" in str(error)


def test_each_task_has_its_chapter():
    for task, name in execution.CHAPTERS.items():
        path = execution.book_root() / "book/practice" / f"{name}.ipynb"
        cells = nbformat.read(path, 4).cells
        parameters = next(cell for cell in cells if cell.cell_type == "code").source
        assert f'task = "{task}"' in parameters and "compare = True" in parameters


def test_a_finished_run_is_skipped_only_while_it_is_current(
    table, news, tmp_path, monkeypatch
):
    ran = []
    monkeypatch.setattr(
        execution, "_papermill", lambda run, _: ran.append(fedlib.run(run.experiment))
    )
    model, data = (shutil.copytree(news[n], tmp_path / n) for n in ("model", "data"))
    rule = tmp_path / "rule.py"
    rule.write_text("from flwr.serverapp.strategy import FedAvg as Rule\n")
    own = {"model": model, "data": data, "strategy": f"{rule}:Rule"}
    words = [3, "--out=o", "--slice=4/6", *as_flags(news | own)]
    assert table(*words).exit_code == 0
    for path, old, new, what in [
        (data / "xglue.nc.en.dev", "a", "e", "data"),
        (model / "config.json", "0.1", "0.2", "model"),
        (rule, "FedAvg", "FedMedian", "strategy"),
    ]:
        text = path.read_text()
        path.write_text(text.replace(old, new))
        error = table(*words).exception
        assert isinstance(error, InputError) and f"experiment: the {what}" in str(error)
        path.write_text(text)
    assert "begun" in table(*words, "--rounds=2", "--list").output
    assert table(*words, "--rounds=2").exit_code == 0
    for large in [*tmp_path.glob("o/*/*/*/model"), *tmp_path.rglob("checkpoints")]:
        shutil.rmtree(large)
    assert "1 of 6 runs are done" in table(*words, "--rounds=2").output
    assert [len(result.history) for result in ran] == [1, 2]


@pytest.mark.slow
def test_a_slice_runs_its_chapter_once(table, news, tmp_path):
    words = [3, "--out=a {b} ü", "--slice=4/6", *as_flags(news)]
    first = table(*words)
    assert first.exit_code == 0, first.output
    folder = tmp_path / "a {b} ü/classification/xglue-nc/pretrained-iid-lr1e-05-seed1"
    found = fedlib.Result.load(folder)
    alone = fedlib.Experiment(**news | {"lr": 1e-5}, profile="paper", setting="iid")
    expected = fedlib.run(alone)
    assert (found.config, found.outcomes) == (expected.config, expected.outcomes)
    assert found.history[0].train_loss == expected.history[0].train_loss
    assert "1 of 6 runs are done" in first.output
    [line] = [line for line in first.output.splitlines() if "Pretrained, IID" in line]
    assert line.split()[-1] == f"{found.test.average:.1f}"
    assert first.output.count("missing") == 2 * 6

    notebook = folder.with_name(f"{folder.name}.ipynb")
    executed = notebook.read_bytes()
    assert not json.loads(executed)["metadata"]["papermill"]["exception"]
    again = table(*words)
    assert listed(again.output) == [["4", f"done   xglue-nc/{folder.name}"]]
    assert again.exit_code == 0 and notebook.read_bytes() == executed

    other = table(*words, "--batch-size=2").exception
    assert isinstance(other, InputError)
    assert "batch_size is 32 there and 2 here" in str(other)
    assert notebook.read_bytes() == executed

    [yours] = your_tables(tmp_path / "a {b} ü")
    assert line.split() in [row.split() for row in as_text(yours.table).splitlines()]


@pytest.mark.slow
def test_a_failed_run_stops_no_other_and_the_kernel_is_ours(
    table, stand_in, tmp_path, monkeypatch
):
    code = "import sys\nraise ValueError(f'{setting} in {sys.prefix}')"
    stand_in(code)
    stranger = tmp_path / "jupyter/kernels/python3/kernel.json"
    stranger.parent.mkdir(parents=True)
    stranger.write_text(json.dumps({"argv": ["/no/such/python"], "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    lock = tmp_path / "o/translation/mtnt/.random-centralized-lr5e-05-seed0.lock"
    with FileLock(lock):
        done = table("B", "--out=o", "--slice=1/2")
    assert "Failed. Another process is executing it." in done.output
    assert f"Failed. ValueError: non-iid in {sys.prefix}. See o" in done.output
    assert "0 of 3 runs are done" in done.output
    assert isinstance(done.exception, RunError)
    assert str(done.exception).startswith("2 of 2 runs failed.")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_command_takes_its_run_with_it(stand_in, tmp_path, stop):
    stand_in(
        "import os, pathlib, time\n"
        "pathlib.Path('kernel').write_text(str(os.getpid()))\n"
        f"os.kill(os.getppid(), {int(stop)})\n"
        "time.sleep(120)"
    )
    program = (
        "import pathlib, signal, fedlib.cli.main, fedlib.paper.runs as execution\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "execution.book_root = pathlib.Path\n"
        "fedlib.cli.main.main()"
    )
    command = [sys.executable, "-c", program, "table", "B", "--out=o"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0 and done.stdout.count("Running") == 1, done.stderr
    with suppress(psutil.NoSuchProcess):
        kernel = psutil.Process(int((tmp_path / "kernel").read_text()))
        for _ in range(600):
            if kernel.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.1)
        pytest.fail("The kernel is still running.")


@pytest.mark.slow
def test_a_kernel_that_dies_is_a_failed_run(table, stand_in):
    stand_in("import os\nos._exit(9)")
    for _ in range(2):  # The second time, its own notebook is in the way.
        done = table("B", "--out=o", "--slice=1/3")
        assert isinstance(done.exception, RunError) and "Kernel died" in done.output


@pytest.mark.parametrize("text", ["mine", "[]", '{"format": 1, "runs": []}'])
@pytest.mark.parametrize(
    "name",
    [
        "o/translation/mtnt/random-centralized-lr5e-05-seed0.ipynb",
        "o/translation/mtnt/random-centralized-lr5e-05-seed0/origin.json",
        "records/translation-mtnt.json",
    ],
)
def test_a_users_file_in_the_way_is_kept(table, monkeypatch, tmp_path, name, text):
    monkeypatch.setattr(execution, "_papermill", lambda *_: pytest.fail("It ran."))
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(text)
    error = table("B", "--out=o", "--slice=1/3", "--record=records").exception
    assert isinstance(error, InputError | RunError) and name in str(error)
    assert (tmp_path / name).read_text() == text
