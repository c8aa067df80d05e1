"""Start Flower's commands so that neither they nor their files outlive the caller."""

import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, Self

from fedlib.deploy import guard
from fedlib.errors import RunError

LOOPBACK = "127.0.0.1"
_START_SECONDS = 300


class Processes:
    """A private temporary `folder`, and processes that end with the `with` block."""

    def __init__(self, logs: Path | None = None, under: str | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="fedlib-", dir=under))
        self.logs = logs or self.folder
        self._log_paths: dict[str, Path] = {}
        self._started: list[subprocess.Popen[str]] = []
        self._guard = subprocess.Popen(
            [sys.executable, "-P", guard.__file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        # Flower starts its own children by name.
        path = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        self.environment = {
            "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.5",
            **os.environ,
            "PATH": os.pathsep.join(path),
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": "utf-8",
            "TMPDIR": str(self.folder),
            "no_proxy": f"{direct},{LOOPBACK}".lstrip(","),
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.communicate("stop\n")
        for process in self._started:
            process.kill()
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(
        self, *command: object, log: str | None = None, **environment: str
    ) -> "subprocess.Popen[str]":
        """Start a command. Its output goes to the named log, or else to a pipe."""
        with ExitStack() as stack:
            output: IO[Any] | int = subprocess.PIPE
            if log:
                output = stack.enter_context(self.log_path(log).open("ab"))
            process = subprocess.Popen(
                [str(word) for word in command],
                env=self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                # Ctrl-C is for the caller, which then ends them all at once.
                start_new_session=True,
            )
        self._started.append(process)
        print(process.pid, file=self._guard.stdin, flush=True)
        return process

    def log_path(self, name: str) -> Path:
        """This block's log of that name: a new file, numbered if the name is taken."""
        if name not in self._log_paths:
            self.logs.mkdir(mode=0o700, parents=True, exist_ok=True)
            names = (f"{name}.{n}.log" if n > 1 else f"{name}.log" for n in count(1))
            path = next(
                self.logs / n for n in names if not os.path.lexists(self.logs / n)
            )
            path.touch(exist_ok=False)
            self._log_paths[name] = path
        return self._log_paths[name]

    def wait_for(
        self, process: "subprocess.Popen[str]", log: str, is_up: Callable[[], bool]
    ) -> None:
        """Wait until `process` is up, or say from its log why it is not."""
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            if is_up():
                return
            time.sleep(0.1)
        said = self.log_path(log).read_text("utf-8", "replace")
        said += process.stdout.read() if process.stdout and process.poll() else ""
        raise RunError(f"The {log} did not start: {last_words(said)}")


def listens(port: int) -> bool:
    """Whether something on this machine accepts connections on `port`."""
    with suppress(OSError), socket.create_connection((LOOPBACK, port), 1):
        return True
    return False


def free_port() -> int:
    """A port that nothing on this machine listens on."""
    with socket.create_server((LOOPBACK, 0)) as held:
        return int(held.getsockname()[1])


def last_words(output: str) -> str:
    """The first exception in a Flower command's output, or else its plain end."""
    plain = re.sub(r"\x1b\[[0-9;]*m|[\u2500-\u257f]+", " ", output)
    if raised := re.search(r"^[\w.]*(Error|Exception): .*", plain, re.MULTILINE):
        return raised[0][:400]
    plain = re.split(r"\bError {2,}|\bERROR\b", plain)[-1]
    return " ".join(plain.split())[-400:].lstrip(": ") or "it gave no reason."
