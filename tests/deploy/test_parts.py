"""The parts of a deployment that need no SuperLink."""

import os
import signal
import socket
import ssl
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from flwr.app import ConfigRecord, Message, RecordDict

import fedlib
from fedlib.cli.main import cli
from fedlib.deploy import apps, node_data
from fedlib.deploy.credentials import write_credentials
from fedlib.deploy.processes import Processes
from fedlib.deploy.submit import (
    _with_absolute_paths,
    read_experiment,
    submit,
    write_app,
)
from fedlib.federation import InProcessGrid

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def run_config(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
    return project["tool"]["flwr"]["app"]["config"]


def invoke(*arguments):
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return CliRunner().invoke(
            cli, list(map(str, arguments)), catch_exceptions=False
        )
    finally:
        signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def site_file(tmp_path):
    rows = [f"secret {'x' * n} words,en,{'ab'[n % 2]}" for n in range(1, 41)]
    path = tmp_path / "site.csv"
    path.write_text("\n".join(["Body,language,label", *rows]))
    return path


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"task": "translation", "languages": "en-fr", "lr": 1e-7, "rounds": 0},
        {"labels": ["a, b", 'c"\\', "😀\x7f"], "columns": "text=Körper {0}"},
        {"dp_noise": 1.0, "dp_repeatable": True, "seed": 2**40},
    ],
)
def test_the_app_folder_holds_the_whole_experiment(settings, tmp_path):
    from flwr.cli.config_utils import load_and_validate

    experiment = fedlib.Experiment(**settings, out=tmp_path / "o ut")
    folder = write_app(tmp_path / "app", experiment, 3)
    assert read_experiment(run_config(folder)) == experiment
    assert load_and_validate(folder / "pyproject.toml")[1] == []


def test_an_app_for_real_nodes_does_not_take_the_default_corpus_sizes(tmp_path):
    options = ["--task=masked-lm", "--nodes=2", f"--out={tmp_path / 'out'}"]
    invoke("federate", f"--write-app={tmp_path}", *options)
    experiment = read_experiment(run_config(tmp_path))
    assert (experiment.languages, experiment.train_size) == (None, None)


def test_an_app_finds_a_corpus_copy_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "copy").mkdir()
    moved = _with_absolute_paths(fedlib.Experiment(data="sib200=copy"))
    assert moved.data == f"sib200={tmp_path / 'copy'}"
    assert "model" not in moved.model_fields_set


def test_another_project_is_not_overwritten(tmp_path):
    (tmp_path / "pyproject.toml").write_text("mine")
    with pytest.raises(fedlib.InputError, match="another project"):
        write_app(tmp_path, fedlib.Experiment(out="x"), 2)
    assert (tmp_path / "pyproject.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--setting=local", "nothing to federate"),
        ("--setting=local --simulate", "nothing to federate"),
        ("--simulate --node=a=b", "either --simulate or --node"),
        ("--client-gpus=0", "needs --simulate"),
        ("--nodes=2", "needs --superlink or --write-app"),
        ("--superlink=fedlib", "needs --nodes"),
        ("--superlink=fedlib --nodes=2", "Set FLWR_HOME"),
        ("--node=a", "NAME=FILE"),
        ("--node=a=x.csv --node=a=y.csv", "Two nodes"),
        ("--node=a=absent.csv", "absent.csv"),
        ("--node=a=x.csv --setting=iid", "leave setting out"),
        ("--node=a=x.csv --data=y.csv", "leave data out"),
        ("--setting=iid --clients=33", "at most 32"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(
    options, cause, tmp_path, monkeypatch
):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "home"))
    monkeypatch.delattr(Processes, "__init__")
    with pytest.raises(fedlib.InputError, match=cause):
        invoke("federate", *options.split(), f"--out={tmp_path / 'out'}")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"rounds": 2}, "cannot resume"), ({"seed": 1}, "another experiment")],
)
def test_a_run_that_cannot_resume_is_refused(changes, cause, small):
    experiment = small("out", optimizer_state="keep", rounds=1)
    fedlib.run(experiment)
    with pytest.raises(fedlib.InputError, match=cause):
        fedlib.deploy.Loopback(experiment.replace(**changes))


def test_a_private_server_is_told_only_a_named_corpus_classes(corpus, site_file):
    assert (
        node_data.partition_for_nodes(fedlib.Experiment(dp_noise=1))[0].labels
        == corpus.labels
    )
    own = fedlib.Experiment(dp_noise=1, data=site_file, columns="text=Body")
    with pytest.raises(fedlib.InputError, match="Set labels"):
        node_data.partition_for_nodes(own)


def test_a_site_needs_only_some_of_the_languages(site_file):
    config = {"client": "a", "data": str(site_file), "columns": "text=Body"}
    experiment = fedlib.Experiment(data="nodes", languages="fr,en")
    assert apps.find_data(config, experiment)[1].languages == ("en",)
    with pytest.raises(fedlib.InputError, match="no language 'fr'"):
        apps.find_data(config, experiment.replace(languages="fr"))


def ask_survey(grid):
    question = ConfigRecord({"private": False, "run": "", "resumed": False})
    content = RecordDict({"config": question})
    [reply] = grid.send_and_receive([Message(content, *grid.contexts, "query.survey")])
    return reply


@pytest.mark.parametrize(
    ("change", "logged"),
    [
        ({"columns": "text=secret"}, "secret"),
        ({"colums": "text=Body"}, "Did you mean 'columns'"),
        ({"data": "secret.csv"}, "secret.csv"),
    ],
)
def test_a_node_logs_its_fault_and_sends_none_of_it(change, logged, site_file, caplog):
    config = {"client": "paris", "data": str(site_file)} | change
    with InProcessGrid(apps.client_app, [config]) as grid:
        reason = ask_survey(grid).error.reason
    assert logged in caplog.text
    assert "paris" in reason
    assert logged not in reason


def test_a_file_that_changes_during_a_run_is_refused(site_file, caplog):
    config = {"client": "paris", "data": str(site_file), "columns": "text=Body"}
    with InProcessGrid(apps.client_app, [config]) as grid:
        [context] = grid.contexts.values()
        context.run_config["data"] = "nodes"
        assert not ask_survey(grid).has_error()
        site_file.write_text(site_file.read_text() + "\none more,en,a")
        assert ask_survey(grid).has_error()
    assert "has changed" in caplog.text


def test_a_node_may_keep_the_model_in_its_own_folder(site_file, tiny_model, tmp_path):
    from fedlib.experiment.plan import plan_of

    told = plan_of(fedlib.Experiment(model="/absent"), "ab", 2).instructions
    config = {"client": "a", "data": str(site_file), "columns": "text=Body"}
    own = config | {"model": str(tiny_model()), "device": "cpu"}
    with InProcessGrid(apps.client_app, [config, own]) as grid:
        for context in grid.contexts.values():
            context.run_config["data"] = "nodes"
        content = RecordDict({"config": told.to_record()})
        replies = grid.send_and_receive(
            Message(content, n, "query") for n in grid.contexts
        )
        assert [reply.has_error() for reply in replies] == [True, False]


@posix
@pytest.mark.parametrize(
    ("log", "kind", "cause"),
    [
        ("fedlib: Bad input: No such model.", fedlib.InputError, "^No such model.$"),
        (
            "fedlib: Failed: No quorum.\nfedlib: Finished",
            fedlib.RunError,
            "^No quorum.$",
        ),
        ("Successfully started run 7\nKilled", fedlib.RunError, "no result.*Killed"),
        ("OSError: full\nRuntimeError: over", fedlib.RunError, "said: OSError: full$"),
        ("Connection refused", fedlib.RunError, "did not start.*Connection refused"),
    ],
)
def test_a_failure_is_raised_though_flwr_exits_with_0(log, kind, cause, tmp_path):
    (tmp_path / "flwr").write_text(f"#!/bin/sh\necho '{log}'\n")
    (tmp_path / "flwr").chmod(0o700)
    experiment = fedlib.Experiment(out=tmp_path)
    with Processes() as processes, pytest.raises(kind, match=cause):
        processes.environment["PATH"] = str(tmp_path)
        submit(processes, experiment, 2, "fedlib")


@pytest.mark.parametrize(
    ("host", "accepted"),
    [("link.example", True), ("127.0.0.1", True), ("other.example", False)],
)
def test_the_certificate_passes_a_strict_check_for_its_host(host, accepted, tmp_path):
    write_credentials(tmp_path, "link.example", 8000, ["paris"])
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(
        tmp_path / "server/server.crt", tmp_path / "server/server.key"
    )
    client = ssl.create_default_context(cafile=tmp_path / "nodes/paris/ca.crt")
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    near, far = socket.socketpair()
    with ThreadPoolExecutor() as pool:
        served = pool.submit(server.wrap_socket, far, server_side=True)
        if accepted:
            with client.wrap_socket(near, server_hostname=host), served.result():
                assert served.result().version() == "TLSv1.3"
        else:
            with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
                client.wrap_socket(near, server_hostname=host)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--host=https://link", "neither"),
        ("--host=link --node=../a", "name"),
        ("--host=link --node=a --node=A", "of its own"),
    ],
)
def test_bad_credentials_are_not_written(options, cause, tmp_path):
    with pytest.raises(fedlib.InputError, match=cause):
        invoke("credentials", tmp_path / "keys", *options.split())
    assert not (tmp_path / "keys").exists()


def test_keys_are_never_overwritten(tmp_path):
    invoke("credentials", tmp_path, "--host=link", "--node=a")
    with pytest.raises(fedlib.InputError, match="never overwritten"):
        invoke("credentials", tmp_path, "--host=link", "--node=a")


# A child that starts a detached grandchild, as Flower's SuperLink does.
_DETACH = (
    "import subprocess as s; c = s.Popen(['sleep', '600'], start_new_session=True)"
)
_OWNER = f"""
import sys
from fedlib.deploy.processes import Processes
with Processes() as processes:
    child = processes.start(sys.executable, "-c", "{_DETACH}; print(c.pid); c.wait()")
    print(child.pid, child.stdout.readline().strip(), processes.folder, flush=True)
    child.wait()
"""


@posix
@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_nothing_outlives_its_owner(ending):
    code = f"import signal; signal.signal(2, signal.default_int_handler){_OWNER}"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True
    ) as owner:
        *ids, folder = owner.stdout.readline().strip().split(maxsplit=2)
        started = [psutil.Process(int(number)) for number in ids]
        owner.send_signal(getattr(signal, ending))
    deadline = time.monotonic() + 120
    while Path(folder).exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    _, alive = psutil.wait_procs(started, 0)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
