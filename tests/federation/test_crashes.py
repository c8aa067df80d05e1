"""Real deaths and full disks, at each moment when a run touches its folder."""

import gc
import json
import os
import subprocess
import sys
import tempfile

import psutil
import pytest
import torch
from flwr.app import Array

import fedlib

# One whole run, which imports everything, then a forked child for each death.
DRIVER = """
import gc, itertools, json, os, resource, signal, sys
from pathlib import Path
import fedlib, fedlib.federation.server

fedlib.federation.server._beats_the_best = lambda *_: True
experiment, stride = fedlib.Experiment(**json.loads(sys.argv[1])), int(sys.argv[2])
fedlib.run(experiment.replace(out=experiment.out / "whole"))
gc.freeze()  # A collection in a child would copy every page of its parent.

def attempt(name, die_at=None, largest_file=None):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    out, events = experiment.out / name, itertools.count()

    def watch(event, arguments):
        writes = event in ("os.rename", "os.remove", "os.rmdir", "shutil.rmtree")
        writes |= event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and str(out) in str(arguments[0]) and next(events) == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    try:
        fedlib.run(experiment.replace(out=out))
    except fedlib.RunError as error:
        os._exit(7 if "Cannot write" in str(error) else 1)
    os._exit(0)

for moment in itertools.count(0, stride):
    if (status := attempt(f"killed-{moment}", die_at=moment)) == 0:
        break
    assert status == -signal.SIGKILL and attempt(f"killed-{moment}") == 0
saved = (experiment.out / "whole/model").rglob("*.safetensors")
size = max(path.stat().st_size for path in saved)
for limit in (100, 5000, size - 1):
    assert attempt(f"full-{limit}", largest_file=limit) == 7
    assert attempt(f"full-{limit}") == 0
"""


def contents(folder):
    found = {}
    for path in filter(os.path.isfile, folder.rglob("*")):
        name, data = str(path.relative_to(folder)), path.read_bytes()
        if name == "result.json":
            data = json.loads(data)
            for entry in data["history"]:
                del entry["train_seconds"]
        if name == "experiment.json":  # It has digests of the files that hold times.
            data = json.loads(data)
            data["files"] = list(data["files"])
        found[name] = None if name.startswith(("timings", "checkpoints")) else data
    return found


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks after importing PyTorch")
@pytest.mark.parametrize(
    ("changes", "stride"),
    [
        ({"strategy": "fedadam", "clients_per_round": 1, "rounds": 3}, 1),
        ({"setting": "local"}, 7),
    ],
    ids=["federated", "local"],
)
def test_after_any_death_the_same_command_leaves_the_same_files(
    small, tiny_model, changes, stride
):
    sizes = {"languages": "en,fr", "train_size": 5, "eval_size": 3, "layers": 1}
    experiment = small("runs", model=tiny_model(dropout=0.1), **sizes, **changes)
    arguments = [
        sys.executable,
        "-c",
        DRIVER,
        experiment.model_dump_json(),
        str(stride),
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "0"}
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    runs, expected = list(experiment.out.iterdir()), contents(experiment.out / "whole")
    assert len(runs) > 10
    for folder in runs:
        assert contents(folder) == expected, folder.name


@pytest.mark.slow
def test_runs_in_one_process_leave_no_memory_process_or_file(
    small, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    experiment = small(strategy="fedadam", optimizer_state="keep")
    children, files = psutil.Process().children(), set(tmp_path.rglob("*"))
    held = []
    for _ in range(5):
        fedlib.run(experiment)
        gc.collect()
        kinds = map(type, gc.get_objects())
        held.append(sum(issubclass(kind, Array | torch.Tensor) for kind in kinds))
    assert len(set(held)) == 1
    assert psutil.Process().children() == children
    assert set(tmp_path.rglob("*")) == files
