"""The benchmark's sums, its watch on processes, and the page that shows its record."""

import json
import sys

import psutil
import pytest
from click.testing import CliRunner

from benchmarks import superlink
from benchmarks.speed.__main__ import PARTS, main
from benchmarks.speed.jobs import Job
from benchmarks.speed.processes import ROOT, Failed, Side
from benchmarks.speed.report import markdown, merged, with_results

SETUP = ["processor", "device", "threads", "system", "python", "torch", "flwr"]
# Three processes share 100 MB, and then each fills 50 MB of its own.
FORKS = """
import os, time
shared, (ready, tell) = b"x" * 100_000_000, os.pipe()
parent = os.fork() and os.fork()
own = b"y" * 50_000_000
os.write(tell, b".")
if parent:
    for _ in range(3):
        os.read(ready, 1)
    print(parent, flush=True)
time.sleep(60)
"""


def script(source, **settings):
    return Side("script", Job(), prefix=[sys.executable, "-c", source], **settings)


def test_the_page_shows_the_recorded_run():
    record = json.loads((ROOT / "book/results/speed.json").read_text("utf-8"))
    page = (ROOT / "book/reference/performance.md").read_text("utf-8")
    assert page == with_results(page, record)
    for run in record["runs"]:
        assert run["models"] == "pretrained"
        assert run["parts"].keys() <= set(PARTS)


def test_the_page_shows_the_recorded_superlink_round():
    record = json.loads((ROOT / "book/results/superlink.json").read_text("utf-8"))
    page = (ROOT / "book/reference/performance.md").read_text("utf-8")
    assert superlink.markdown(record) in page


def test_a_new_run_replaces_only_the_parts_that_it_measured():
    old = [{"parts": {"peak": 1, "busy": 1}}, {"parts": {"decoding": 2, "scaling": 2}}]
    new = {"parts": {"busy": 3, "scaling": 3}}
    assert merged(old, new) == [new, {"parts": {"decoding": 2}}]


def test_ratios_and_verdicts_match_a_hand_count():
    def steps(*seconds):
        return [{"tokens": 60, "flops": 9e9, "wall": 0, "cpu": s} for s in seconds]

    def run(cpu, gigabytes, **more):
        return {"usage": {"cpu": cpu, "bytes": gigabytes * 1e9}, **more}

    def rounds(*seconds):
        return [{"wall": each} for each in seconds]

    times = [{"seconds": 50, "train_seconds": 45, "evaluate_seconds": 3}]
    usage = {"plain": {"bytes": 4e9}, "fedlib": {"bytes": 3e9}}
    both = {"plain": steps(4, 8), "fedlib": steps(2, 2), "usage": usage}
    parts = {
        "peak": {"trials": [{"flops": 9e9, "cpu": s, "way": "BLAS"} for s in (2, 1)]},
        "masked-lm": both,
        "classification": both,
        "whole-run": {
            "flower": run(120, 10),
            "fedlib": [run(15, 4), run(25, 6)],
            "size": 30,
        },
        "many-clients": {
            "2": run(0, 4, rounds=times, clients=[8] * 2),
            "16": run(0, 5, rounds=times, clients=[1] * 16),
        },
        "tiny-clients": {
            "pfl": {"rounds": rounds(3, 6)},
            "fedlib": {"rounds": rounds(2, 3), "clients": 320},
        },
        "busy": {"quiet": rounds(1, 3), "busy": rounds(3, 6)},
        "scaling": {
            "few": run(0, 1.01, bytes_before=1e9, clients=100) | {"cpu": 2},
            "many": run(0, 1.2, bytes_before=1e9, clients=1000) | {"cpu": 22},
        },
    }
    record = dict.fromkeys(("command", "commit", "sentences", "models"), "")
    record["environment"] = dict.fromkeys([*SETUP, "transformers"], "")
    text = markdown(record | {"clock": "cpu", "parts": parts})
    for line in (
        "| 10 | 30 | 3.00 (2.00 to 4.00) | ≥4, missed |",
        "| 10 | 30 | 3.00 (2.00 to 4.00) | ≥2 |",
        "| 9 | 4 | 0.50 | ≥0.8, missed |",
        "| 120 | 20 | 6.00 (4.80 to 8.00) | ≥5 |",
        "| 10.0 | 6.0 | 0.60 | ≤0.5, missed |",
        "| 4.50 | 2.50 | 1.80 (1.00 to 3.00) | ≥1.5 |",
        "| 2.00 | 4.50 | 2.25 (2.00 to 3.00) | ≤2, missed |",
        "2 clients, seconds | 50.0 | 2.0 | 0.040 | ≤0.05 |",
        "| 4.0 | 5.0 | 1.25 | ≤1.2, missed |",
        "| 20.0 | 22.0 | 1.10 | ≤1.2 |",
        "| 100.0 | 200.0 | 2.00 | ≤1.2, missed |",
    ):
        assert line in text


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux reports PSS.")
def test_a_shared_page_counts_once_and_no_process_is_left():
    with script(FORKS) as side:
        child = psutil.Process(side.read())
    assert 250e6 < side.usage["bytes"] < 330e6
    # Its output closes when it dies; it may then wait as a zombie to be collected.
    _, alive = psutil.wait_procs([child], timeout=1)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_side_that_hangs_or_dies_is_reported():
    hangs = script("import time; time.sleep(60)", limit=0.1)
    with pytest.raises(Failed, match="took more than"), hangs:
        hangs.read()
    with pytest.raises(Failed, match="ZeroDivisionError"), script("1 / 0") as dies:
        dies.read()


def test_a_folder_that_is_not_ntrex_is_refused(tmp_path):
    arguments = ["--data", str(tmp_path), "--out", str(tmp_path / "speed.json")]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert "not an NTREX-128 folder" in result.output
