"""Real SuperLinks, SuperNodes and Ray. They mostly wait, so they run side by side."""

import json
import os
import shutil
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from transformers import AutoTokenizer

import fedlib
from fedlib.deploy import Loopback
from fedlib.deploy.guard import descendants, kill_trees
from fedlib.experiment import checkpoint

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals"),
]
HERE = Path(__file__).parent
SETTINGS = {"train_size": 12, "eval_size": 8, "batch_size": 5, "device": "cpu"}
DEALT = SETTINGS | {"languages": "en,ru", "setting": "iid", "rounds": 2}
# AdamW would turn a rounding error in a gradient of 0 into a whole step.
DEALT |= {"optimizer": "sgd", "lr": 0.1}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
PATIENCE = 1500  # Seconds; only a hang takes them.
FATAL = """
import os
from fedlib.federation import ClientRule

class Rule(ClientRule):
    def update(self, client, mean):
        return os.kill(os.getpid(), 9) if client.name == "fr" else client.train()
"""
WATCHED_COMMAND = """
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        seen.append((event, str(arguments)))
        raise OSError("no network in this test")

seen = []
sys.addaudithook(watch)
from fedlib.cli.main import main
main()
from flwr.supercore import telemetry
assert telemetry.FLWR_TELEMETRY_ENABLED == "0"
assert "ray" not in sys.modules
assert not seen, seen
"""


def can_seal():
    return shutil.which("unshare") and not subprocess.call(["unshare", "-rn", "true"])


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def weights(out):
    """The saved model, and the last round's, which is trained even if it lost."""
    last = checkpoint.restore(out / "checkpoints", {}).weights
    saved = (out / "model/model.safetensors").read_bytes()
    return saved, {name: values.tobytes() for name, values in last.items()}


def in_process(**settings):
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return fedlib.run(fedlib.Experiment(**settings))
    finally:
        torch.set_num_threads(threads)


def federate(folder, model, *extra, kill_when=lambda: False):
    """Run the command, cut off from every network if it can be, and watch it."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in DEALT.items()]
    command = [sys.executable, "-m", "fedlib", "federate", *flags, *extra]
    command += [f"--model={model}", f"--out={folder / 'out'}"]
    report = folder / "network.json"
    if sealed := can_seal():
        seal = ["unshare", "-rn", sys.executable, HERE / "sealed.py", report]
        command = seal + command
    for name in ("tmp", "tap"):
        (folder / name).mkdir(exist_ok=True)
    environment = os.environ | ONE_THREAD | {"TMPDIR": str(folder / "tmp")}
    path = os.pathsep.join([str(HERE / "tap"), os.environ.get("PYTHONPATH", "")])
    environment |= {"PYTHONPATH": path.rstrip(os.pathsep), "TAP": str(folder / "tap")}
    environment.pop("TQDM_DISABLE", None)
    if "--simulate" in extra:
        environment["HF_HUB_OFFLINE"] = "1"
    with (folder / "said").open("w") as said:
        child = psutil.Popen(command, env=environment, stdout=said, stderr=said)
    seen, scratch = {psutil.Process(child.pid)}, set()

    def over():
        seen.update(descendants(seen))
        for process in living(seen) if not scratch else ():
            with suppress(psutil.Error):
                words = process.cmdline()
                scratch.update(words[-1:] if "guard.py" in "".join(words) else ())
        if kill_when() and child.poll() is None:
            for target in child.children() if sealed else [child]:
                target.kill()
            child.wait()
            wait_until(lambda: not living(seen))
        time.sleep(0.4)
        return child.poll() is not None

    try:
        wait_until(over)
        left = living(seen)
    finally:
        kill_trees(seen)
    return SimpleNamespace(
        status=child.returncode,
        said=(folder / "said").read_text(),
        out=folder / "out",
        started=len(seen),
        left=left,
        scratch=[Path(path) for path in scratch],
        network=json.loads(report.read_text()) if sealed else None,
    )


def kill_then_resume(folder, model):
    def a_round_is_saved():
        return any(folder.glob("out/checkpoints/round-000001.*"))

    killed = federate(folder, model, kill_when=a_round_is_saved)
    finished_early = (folder / "out/result.json").exists()
    resumed = federate(folder, model)
    received = b"".join(path.read_bytes() for path in (folder / "tap").iterdir())
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model(dropout=0.1)


@pytest.fixture(scope="module", autouse=True)
def background(request, model, tmp_path_factory):
    """The command's two runs, which go on during the tests before theirs."""
    wanted = {name for item in request.session.items for name in item.fixturenames}
    with ThreadPoolExecutor() as pool:
        folder = tmp_path_factory.mktemp("command")
        yield "command_run" in wanted and pool.submit(kill_then_resume, folder, model)


@pytest.fixture(scope="module")
def command_run(background):
    run = background.result()
    assert run.resumed.status == 0, run.killed.said + run.resumed.said
    return run


@pytest.fixture(scope="module")
def simulated(model, background, tmp_path_factory):
    # Ray is started only where nothing outside can be reached.
    if not (find_spec("ray") and can_seal()):
        pytest.skip("needs Ray, and a network namespace with only loopback")
    if background:  # Ray's limit on its start is fixed, so nothing else is to start.
        wait([background])
    run = federate(tmp_path_factory.mktemp("simulated"), model, "--simulate")
    assert run.status == 0, run.said
    return run


@pytest.fixture(scope="module")
def reference(model, tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    return SimpleNamespace(out=out, result=in_process(**DEALT, model=model, out=out))


@pytest.fixture(scope="module")
def sites(model, corpus, tmp_path_factory):
    """Two sites with their own files. One is killed while it trains."""
    folder, files = tmp_path_factory.mktemp("sites"), {}
    for name in ("en", "fr"):
        rows = [
            json.dumps({"text": row.text, "language": name, "label": row.label})
            for row in corpus
            if row.language == name
        ]
        files[name] = folder / f"site '{name}' é.jsonl"
        files[name].write_text("\n".join(rows))
    settings = SETTINGS | {"model": model, "rounds": 1, "quorum": 0.5}
    (folder / "fatal.py").write_text(FATAL)
    experiment = fedlib.Experiment(
        **settings, strategy=f"{folder / 'fatal.py'}:Rule", out=folder / "out"
    )
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ONE_THREAD.items():
            patch.setenv(name, value)
        # One site that is left could not be masked.
        with Loopback(experiment, files, secure_aggregation=False) as federation:
            started = [federation.superlink, *federation.nodes.values()]
            seen = {psutil.Process(process.pid) for process in started}
            result, mode = federation.run(), federation.folder.stat().st_mode
            keys = [path.stat().st_mode for path in federation.folder.rglob("*.key")]
    return SimpleNamespace(**locals())


def test_a_killed_node_is_named_and_the_quorum_goes_on(sites, tmp_path):
    [entry] = sites.result.history
    assert entry.clients == ["en"]
    # Its missing heartbeat gives it away, long before the time-out.
    assert list(entry.failed) == ["fr"]
    assert "heartbeat" in entry.failed["fr"]
    labels = sites.result.data["labels"]
    alone = in_process(
        **sites.settings, data=sites.files["en"], labels=labels, out=tmp_path
    )
    assert weights(sites.experiment.out) == weights(tmp_path)
    assert sites.result.test.languages == alone.test.languages


def test_temporary_files_are_private_and_go(sites):
    assert stat.S_IMODE(sites.mode) == 0o700
    assert {stat.S_IMODE(mode) for mode in sites.keys} == {0o600}
    assert not sites.federation.folder.exists()
    assert sites.seen
    assert not living(sites.seen)


def test_the_simulation_engine_gives_the_same_model(simulated, reference):
    assert weights(simulated.out) == weights(reference.out)
    assert not simulated.left
    assert [path.exists() for path in simulated.scratch] == [False]


def test_the_simulation_engine_tries_no_outside_host(simulated):
    assert_no_attempt(simulated.network)


def test_a_cached_hub_model_trains_without_network_telemetry_or_ray(tmp_path):
    from fedlib.experiment.plan import plan_of
    from fedlib.tasks import load_task

    load_task(
        plan_of(fedlib.Experiment(), ["a", "b"], 1).instructions.task
    )  # Caches it.
    report = tmp_path / "network.json"
    # Python's hook works everywhere. The kernel also sees compiled libraries.
    seal = ["unshare", "-rn", sys.executable, HERE / "sealed.py", report]
    command = [*seal] if (sealed := can_seal()) else []
    command += [sys.executable, "-c", WATCHED_COMMAND, "train", f"--out={tmp_path}/out"]
    command += ["--languages=en,fr", "--train-size=4", "--eval-size=4", "--rounds=1"]
    # No switch of ours or the reader's is set: fedlib must see to that itself.
    switches = ("FLWR_", "RAY_", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(switches)}
    subprocess.run(command, env=environment, check=True, timeout=PATIENCE)
    assert len(fedlib.Result.load(tmp_path / "out").history) == 1
    if sealed:
        assert_no_attempt(json.loads(report.read_text()))


def test_the_command_resumes_to_the_in_process_model(command_run, reference):
    assert not command_run.finished_early
    masked, plain = (
        checkpoint.restore(run.out / "checkpoints", {}).weights
        for run in (command_run.resumed, reference)
    )
    assert max(abs(masked[name] - plain[name]).max() for name in plain) < 1e-6
    result = fedlib.Result.load(command_run.resumed.out)
    assert result.secure_aggregation
    assert result.test == reference.result.test
    for real, simulated in zip(result.history, reference.result.history, strict=True):
        assert real.validation == simulated.validation
        assert real.train_loss == pytest.approx(simulated.train_loss)
    assert "Round 2/2" in command_run.resumed.said
    log = (command_run.resumed.out / "logs/sent-1.2.log").read_text()
    assert log.count("  train  ") == 1


@pytest.mark.parametrize("ending", ["killed", "resumed"])
def test_the_command_leaves_no_process_shard_or_key(command_run, ending):
    run = getattr(command_run, ending)
    assert run.started >= 5
    assert not run.left
    assert [path.exists() for path in run.scratch] == [False]


def test_no_text_or_token_sequence_reaches_the_server(command_run, model):
    experiment, received = fedlib.Experiment(**DEALT), command_run.received
    corpus, tokenizer = experiment.load_corpus(), AutoTokenizer.from_pretrained(model)
    # The tap hears what does arrive: on this public corpus, each set of tokens.
    for shard in experiment.deal(corpus).values():
        used = {t for row in shard.train for t in tokenizer(row.text)["input_ids"]}
        assert np.array(sorted(used), "int64").tobytes() in received
    secrets = [part.digest().encode() for part in experiment.deal(corpus).values()]
    for row in corpus:
        tokens = tokenizer(row.text)["input_ids"][1:]
        if len(tokens) < 3 or tokens == sorted(tokens):
            continue
        secrets += [row.text.encode(), json.dumps(row.text)[1:-1].encode()]
        secrets += [
            np.array(tokens, t).tobytes() for t in ("i8", "i4", "i2", "f4", "f8")
        ]
        secrets += [gap.join(map(str, tokens)).encode() for gap in (",", ", ", " ")]
        # As protobuf packs a list of integers, with and without signs.
        secrets += [b"".join(varint(n * t) for t in tokens) for n in (1, 2)]
    assert len(secrets) > 200
    # Every array of floats would begin so. Masked ones are of integers.
    assert b"'descr': '<u4'" in received
    secrets.append(b"'descr': '<f")
    assert [secret for secret in secrets if secret in received] == []


def varint(number):
    rest, low = divmod(number, 128)
    return bytes([low + 128]) + varint(rest) if rest else bytes([low])


def assert_no_attempt(network):
    if network is None:
        pytest.skip("needs a network namespace with only loopback")
    assert network["control"] > 0
    assert not any(network["attempts"].values()), network


def test_a_federation_tries_no_outside_host(command_run):
    assert_no_attempt(command_run.killed.network)
    assert_no_attempt(command_run.resumed.network)
