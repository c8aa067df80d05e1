"""A process that outlives its parent only to clean up after it.

It reads process ids from its standard input. When that says "stop", or closes, as
it does even after kill -9, it kills them with their descendants and removes a folder.
"""

import shutil
import signal
import sys
import threading
import time
from contextlib import suppress

import psutil


def descendants(known: set[psutil.Process]) -> set[psutil.Process]:
    """The children of `known`, their children, and so on."""
    parents = {
        process: process.info["ppid"] for process in psutil.process_iter(["ppid"])
    }
    found: set[psutil.Process] = set()
    # `is_running` tells a process from a later one with the same id.
    ids = {process.pid for process in known if process.is_running()}
    while children := {child for child, parent in parents.items() if parent in ids}:
        found |= children
        ids = {child.pid for child in children}
    return found


def kill_trees(roots: set[psutil.Process]) -> None:
    """Kill `roots` and their descendants, suspended first so that none can fork."""
    frozen: set[psutil.Process] = set()
    while fresh := (roots | descendants(roots | frozen)) - frozen:
        for process in fresh:
            with suppress(psutil.Error):
                process.suspend()
        frozen |= fresh
    for process in frozen:
        with suppress(psutil.Error):
            process.kill()
    for _ in range(100):
        if not any(map(_alive, frozen)):
            break
        time.sleep(0.05)


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def guard(folder: str) -> None:
    known: set[psutil.Process] = set()
    over = threading.Event()

    def listen() -> None:
        while (line := sys.stdin.readline().strip()).isdigit():
            with suppress(psutil.Error):
                known.add(psutil.Process(int(line)))
        over.set()

    for stopper in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stopper, signal.SIG_IGN)
    threading.Thread(target=listen).start()
    # Flower and Ray detach some children, so note each while its parent lives.
    while not over.wait(1.0):
        known.update(descendants(known.copy()))
        known.difference_update([p for p in known.copy() if not p.is_running()])
    kill_trees(known)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    guard(sys.argv[1])
