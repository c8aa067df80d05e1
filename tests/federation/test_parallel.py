"""Clients in forked workers give the bits that they give in turn, and on nodes."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
import torch

import fedlib
from fedlib.federation import ClientRule, client_rules

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("last_round_wins"),
    pytest.mark.skipif(
        sys.platform != "linux" or torch.accelerator.device_count() > 0,
        reason="Clients run side by side only on Linux without a GPU.",
    ),
]


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def trainers(monkeypatch, tmp_path):
    """trainers() lists the process and threads of each client since the last call."""
    log, train = tmp_path / "trainers", client_rules.train_locally

    def noting(*arguments):
        with log.open("a") as file:
            print(os.getpid(), torch.get_num_threads(), file=file)
        return train(*arguments)

    def read():
        lines = log.read_text().splitlines()
        log.unlink()
        return [tuple(map(int, line.split())) for line in lines]

    monkeypatch.setattr(client_rules, "train_locally", noting)
    return read


@pytest.fixture
def five(small, tiny_model, monkeypatch):
    """Five clients with dropout, whose short rounds count as worth forking."""
    monkeypatch.setattr("fedlib.federation.parallel._FEWEST_STEPS", 0)
    settings = {"setting": "iid", "clients": 5, "model": tiny_model(dropout=0.1)}
    return lambda name=None, **changes: small(name, **settings | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"optimizer_state": "keep", "clients_per_round": 4, "upload_bits": 4},
        {"strategy": "scaffold", "optimizer": "sgd"},
        {"strategy": "fedmedian"},
        {"dp_noise": 1.0, "dp_repeatable": True},
    ],
    ids=lambda changes: "-".join(changes) or "fedavg",
)
def test_workers_give_the_model_of_clients_in_turn(
    five, threads, trainers, model_bytes, changes
):
    apart, in_turn = five("apart", **changes), five("in-turn", **changes)
    threads(2)
    state = torch.get_rng_state()
    fedlib.run(apart)
    processes = {process for process, _ in trainers()}
    assert len(processes - {os.getpid()}) == len(processes) == 2 * 2  # Two a round.
    assert not any(map(psutil.pid_exists, processes))
    assert torch.equal(state, torch.get_rng_state())
    threads(1)
    fedlib.run(in_turn)
    assert set(trainers()) == {(os.getpid(), 1)}
    assert model_bytes(apart) == model_bytes(in_turn)


def test_nodes_with_more_threads_give_the_same_model(
    five, threads, served, model_bytes
):
    here, there = five("here"), five("there")
    threads(2)
    fedlib.run(here), served(there)
    assert model_bytes(here) == model_bytes(there)


@pytest.mark.parametrize(
    ("changes", "rule"),
    [({}, ClientRule()), ({"fast_path": False}, None)],
    ids=["own-rule", "no-fast-path"],
)
def test_code_that_is_not_ours_stays_here(five, threads, trainers, changes, rule):
    threads(2)
    fedlib.run(five(rounds=1, **changes), rule)
    assert (set(trainers()), torch.get_num_threads()) == ({(os.getpid(), 1)}, 2)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (True, 1)),
        ({"local_epochs": 8}, (False, 1)),
        ({"local_epochs": 22, "batch_size": 200, "train_size": 200}, (True, 2)),
    ],
    ids=["few-steps", "many-steps", "large-steps"],
)
def test_only_many_tiny_steps_go_to_workers(
    small, threads, trainers, monkeypatch, changes, expected
):
    monkeypatch.setattr("fedlib.tasks.base._TINY_STEP", 1 << 21)
    threads(2)
    fedlib.run(small(rounds=1, **changes))
    assert {(process == os.getpid(), n) for process, n in trainers()} == {expected}


def test_a_failure_in_a_worker_names_its_client(five, threads, monkeypatch):
    def fail(*arguments):
        raise MemoryError("no room")

    monkeypatch.setattr(client_rules, "train_locally", fail)
    threads(2)
    with pytest.raises(fedlib.RunError, match=r"round 1, client \S+ failed.*no room"):
        fedlib.run(five())


def test_a_killed_worker_stops_the_run_which_then_resumes(
    five, threads, monkeypatch, model_bytes
):
    killed, whole = five("killed"), five("whole")

    def kill_later_workers(record):
        die = lambda *_: os.kill(os.getpid(), signal.SIGKILL)  # noqa: E731
        patch.setattr(client_rules, "train_locally", die)

    threads(2)
    with (
        monkeypatch.context() as patch,
        pytest.raises(fedlib.RunError, match="OMP_NUM_THREADS=1"),
    ):
        fedlib.run(killed, on_round=kill_later_workers)
    fedlib.run(killed), fedlib.run(whole)
    assert model_bytes(killed) == model_bytes(whole)


DIES_IN_A_ROUND = """
import os, signal, sys, time, torch, fedlib
from fedlib.federation import client_rules, parallel

def kill_the_parent(*_, parent=os.getpid()):
    os.kill(parent, signal.SIGKILL)
    time.sleep(600)

torch.set_num_threads(2)
parallel._FEWEST_STEPS, client_rules.train_locally = 0, kill_the_parent
fedlib.run(fedlib.Experiment.model_validate_json(sys.argv[1]))
"""


def test_workers_die_with_their_parent_and_free_its_folder(five):
    experiment = five("run")
    settings = experiment.model_dump_json(exclude_unset=True)
    command = [sys.executable, "-c", DIES_IN_A_ROUND, settings]
    # The pipes close only when the workers are gone too.
    ended = subprocess.run(command, capture_output=True, timeout=300)
    assert ended.returncode == -signal.SIGKILL
    assert len(fedlib.run(experiment).history) == 2
