"""Start a side in a fresh process, and watch its whole tree's time and memory."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.speed.jobs import ROOT, Job


class Failed(Exception):
    """A measurement could not be made; the message says why."""


class Side:
    """A worker, for a `with` block. Afterwards `usage` holds what its tree used."""

    def __init__(
        self,
        name: str,
        job: Job,
        limit: float = 3600,
        prefix: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self._job, self._limit = name, job, limit
        self._command = [*prefix, sys.executable, "-m", "benchmarks.speed.worker", name]
        self._environment = {**os.environ, "TQDM_DISABLE": "1", **(environment or {})}
        if not name.startswith("ours."):  # Importing fedlib set it, for fedlib's sake.
            self._environment.pop("OMP_WAIT_POLICY", None)
        self.usage: dict[str, float] = {}

    def __enter__(self) -> Self:
        self._log = tempfile.TemporaryFile("w+", errors="replace")
        self._start, self._over = time.perf_counter(), threading.Event()
        self._process: Any = subprocess.Popen(
            self._command,
            cwd=ROOT,
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
        )
        self._root = psutil.Process(self._process.pid)
        self._seconds: dict[psutil.Process, float] = {self._root: 0.0}
        self._bytes = 0
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        self._send(json.dumps(asdict(self._job)))
        return self

    def read(self) -> dict[str, Any]:
        """Have the worker do its next block. It is idle at all other times."""
        self._send("")
        if line := self._process.stdout.readline():
            self.usage["wall"] = time.perf_counter() - self._start
            return json.loads(line)
        if time.perf_counter() - self._start > self._limit:
            raise Failed(f"{self.name} took more than {self._limit:g} s")
        self._log.seek(0)
        lines = self._log.read().strip().splitlines() or ["it was killed"]
        print(*lines[-100:], sep="\n", file=sys.stderr)
        raise Failed(f"{self.name} failed: {lines[-1]}")

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._watcher.join()
        self._sample()
        self._kill()
        self._process.wait()
        for stream in (self._process.stdin, self._process.stdout, self._log):
            stream.close()
        self.usage["bytes"] = self._bytes
        self.usage["cpu"] = sum(self._seconds.values())

    def _send(self, line: str) -> None:
        with suppress(BrokenPipeError):  # `read` gives the cause.
            self._process.stdin.write(f"{line}\n".encode())

    def _watch(self) -> None:
        pause = 0.2
        while not self._over.wait(pause):
            before = time.thread_time()
            self._sample()
            # Reading page tables takes time: keep it to a fiftieth of one core.
            pause = max(0.2, 50 * (time.thread_time() - before))
            if time.perf_counter() - self._start > self._limit:
                self._kill()

    def _sample(self) -> None:
        total = 0
        with suppress(psutil.Error):
            for process in [self._root, *self._root.children(recursive=True)]:
                with suppress(psutil.Error):
                    self._seconds[process] = sum(process.cpu_times()[:2])
                    memory = process.memory_full_info()
                    total += getattr(memory, "pss", memory.rss)
                    self._bytes = max(self._bytes, _high_water_mark(process.pid))
        self._bytes = max(self._bytes, total)

    def _kill(self) -> None:
        for process in self._seconds:
            with suppress(psutil.Error):
                process.kill()


def _high_water_mark(pid: int) -> int:
    """Samples can miss a spike, but Linux remembers each process's highest."""
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_bytes()
        if found := re.search(rb"VmHWM:\s*(\d+) kB", status):
            return int(found[1]) * 1024
    return 0
