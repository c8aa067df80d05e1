"""Start processes that cannot outlive the caller, and hear how their run ends."""

import os
import pickle
import re
import shutil
import socket
import sys
import sysconfig
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from typing import IO, Any, Self

from fedlib.deploy import guard
from fedlib.errors import InputError, RunError, kind_and_cause, printable
from fedlib.experiment import Result

LOOPBACK = "127.0.0.1"
_START_SECONDS = 300
# A server's own lines in Flower's log. The last one tells how the run ended.
SAYS, FINISHED, BAD_INPUT, FAILED = "fedlib: ", "Finished", "Bad input: ", "Failed: "
STARTED = r"Successfully started run (\d+)"


class Processes:
    """A private temporary `folder`, and processes that end with the `with` block."""

    def __init__(self, logs: Path | None = None, under: str | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="fedlib-", dir=under))
        self.logs = logs or self.folder
        self._log_paths: dict[str, Path] = {}
        self._started: list[Popen[str]] = []
        self._guard = Popen(
            [sys.executable, "-P", guard.__file__, self.folder],
            stdin=PIPE,
            stdout=DEVNULL,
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

    def start(self, *command: object, log: str = "") -> Popen[str]:
        """Start a command. Its output goes to the named log, or else to a pipe."""
        with ExitStack() as stack:
            output: IO[Any] | int = PIPE
            if log:
                output = stack.enter_context(self.log_path(log).open("ab"))
            process = Popen(
                [str(word) for word in command],
                env=self.environment,
                stdin=DEVNULL,
                stdout=output,
                stderr=STDOUT,
                encoding="utf-8",
                errors="replace",
                # Ctrl-C is for the caller, which then ends them all at once.
                start_new_session=True,
            )
        self._started.append(process)
        print(process.pid, file=self._guard.stdin, flush=True)
        return process

    def call(self, job: partial[None], log: str = "") -> Popen[str]:
        """`start` a Python that calls `job`, which travels by the private folder."""
        handle, path = tempfile.mkstemp(job.func.__name__, dir=self.folder)
        with os.fdopen(handle, "wb") as file:
            pickle.dump(job, file)
        code = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))()"
        return self.start(sys.executable, "-P", "-c", code, path, log=log)

    def read_log(self, name: str) -> str:
        return self.log_path(name).read_text("utf-8", "replace")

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
        self, process: Popen[str], log: str, is_up: Callable[[], bool]
    ) -> None:
        """Wait until `process` is up, or say from its log why it is not."""
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            if is_up():
                return
            time.sleep(0.1)
        said = self.read_log(log)
        said += process.stdout.read() if process.stdout and process.poll() else ""
        raise RunError(f"The {log} did not start: {_last_words(said)}")

    def follow(self, server: Popen[str], out: Path) -> Result:
        """Show a server's progress, and return its result or raise its error.

        Only its words tell, since `flwr run` exits with 0 whatever became of the run.
        """
        started, ending, others = False, "", deque[str](maxlen=200)
        with self.log_path("server").open("a", encoding="utf-8") as log:
            for line in server.stdout or ():
                print(line, end="", file=log, flush=True)
                _, ours, said = line.rstrip().partition(SAYS)
                started |= bool(ours or re.search(STARTED, line))
                if ending or not ours:  # A traceback may follow, and quote a node.
                    others.append(line)
                elif said.startswith((FINISHED, BAD_INPUT, FAILED)):
                    ending = said
                elif not os.environ.get("TQDM_DISABLE"):
                    print(said, file=sys.stderr, flush=True)
        server.communicate()
        if ending.startswith(FINISHED):
            return Result.load(out)
        if ending.startswith(BAD_INPUT):
            raise InputError(ending.removeprefix(BAD_INPUT))
        if ending:
            raise RunError(ending.removeprefix(FAILED))
        what = "server stopped with no result" if started else "run did not start"
        raise RunError(f"The {what}. Flower said: {_last_words(''.join(others))}")


def say(text: str) -> None:
    """Print one escaped line with the server's prefix, for `follow` to read."""
    line = printable(text.replace("\n", " "))
    print(f"{SAYS}{line}\n", end="", flush=True)


def say_the_ending(run: Callable[[], Result]) -> None:
    """Call `run`, and say how it ended in the words that `follow` reads."""
    try:
        result = run()
    except InputError as error:
        say(f"{BAD_INPUT}{error}")
        raise
    except Exception as error:
        cause = error if isinstance(error, RunError) else f"{kind_and_cause(error)}."
        say(f"{FAILED}{cause}")
        raise
    score = f"test {result.test.metric} {result.test.average:.1f}"
    say(" ".join([f"{FINISHED}, with {score}.", *result.remarks()[-1:]]))


def listens(port: int) -> bool:
    """Whether something on this machine accepts connections on `port`."""
    with suppress(OSError), socket.create_connection((LOOPBACK, port), 1):
        return True
    return False


def free_port() -> int:
    """A port that nothing on this machine listens on."""
    with socket.create_server((LOOPBACK, 0)) as held:
        return int(held.getsockname()[1])


def _last_words(output: str) -> str:
    """The first exception in a Flower command's output, or else its plain end."""
    plain = re.sub(r"\x1b\[[0-9;]*m|[\u2500-\u257f]+", " ", output)
    if raised := re.search(r"^[\w.]*(Error|Exception): .*", plain, re.MULTILINE):
        return raised[0][:400]
    plain = re.split(r"\bError {2,}|\bERROR\b", plain)[-1]
    return " ".join(plain.split())[-400:].lstrip(": ") or "it gave no reason."
