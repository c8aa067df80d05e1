"""The measurements. Each returns its raw readings, and `report` does the sums."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.speed.isolation import Skipped, isolated
from benchmarks.speed.jobs import LANGUAGES, PFL_FOLDER, PROTOCOLS, Job, Row
from benchmarks.speed.processes import Failed, Side
from benchmarks.speed.sentences import Sentences

Readings = dict[str, Any]
# Sentences in each of a language's validation and test sets.
HELD_OUT = 3
# Words in a tiny client's texts. Longer ones would give fedlib padding to save.
FEW_WORDS = 5
TINY_CLIENT = Job("classification", optimizer="sgd", lr=0.1, batch=5, rounds=4)
REAL_CLIENT = Job("classification", batch=16, epochs=4, rounds=3)


@dataclass(frozen=True)
class Bench:
    """What all parts share. Tests replace `side`, to spare themselves processes."""

    sentences: Sentences
    models: dict[str, str]
    device: str
    steps: int
    decode_size: int
    run_size: int
    client_size: int
    clients: int
    most_clients: int
    side: Callable[..., Any] = Side

    def peak(self) -> Readings:
        with self.side("flops.peak", Job(device=self.device)) as side:
            return side.read()

    def training(self, task: str) -> Readings:
        return self._in_turn("train", task, [PROTOCOLS[task].batch] * (1 + self.steps))

    def decoding(self) -> Readings:
        sizes = [min(8, self.decode_size), self.decode_size, self.decode_size]
        found = self._in_turn("decode", "translation", sizes)
        for plain, ours in zip(found["plain"], found["fedlib"], strict=True):
            # The translations are the corpus's text, so they are not kept.
            pairs = list(zip(plain.pop("outputs"), ours.pop("outputs"), strict=True))
            ours["sentences"] = len(pairs)
            ours["same"] = sum(a.split() == b.split() for a, b in pairs)
        return found

    def whole_run(self) -> Readings:
        """Five clients and two rounds. fedlib runs before stock Flower and after."""
        table = self.sentences.table(self.run_size, HELD_OUT)
        with isolated() as fence:
            before = self._run("ours.run", table)
            fence["limit"] = 600 + 10 * self.run_size
            try:
                flower = self._run("flower.run", table, **fence)
            except Failed:  # Ray sometimes fails to start. That try is not counted.
                flower = self._run("flower.run", table, **fence)
        ours = [before, self._run("ours.run", table)]
        _same_work(flower["tokens"], before["tokens"])
        return {"flower": flower, "fedlib": ours, "size": self.run_size}

    def many_clients(self) -> Readings:
        """One round on the same text, dealt to 2 clients and to 16."""
        table = self.sentences.table(-(-2 * self.client_size // len(LANGUAGES)), 1)
        return {
            str(count): self._run("ours.run", table, Job(rounds=1, clients=count))
            for count in (2, 16)
        }

    def tiny_clients(self) -> Readings:
        """A tiny model and one step a client, so that bookkeeping shows."""
        job = replace(TINY_CLIENT, model=self.models["tiny"])
        return self._beside_peers(job, self.clients, FEW_WORDS, "pfl", "loop")

    def real_clients(self) -> Readings:
        job = replace(REAL_CLIENT, model=self.models["small"])
        return self._beside_peers(job, 4, None, "pfl")

    def scaling(self) -> Readings:
        """A whole run of one round, with some tiny clients and ten times as many."""
        job = replace(TINY_CLIENT, model=self.models["tiny"], batch=1, rounds=1)
        found = {}
        for name, count in (
            ("few", self.most_clients // 10),
            ("many", self.most_clients),
        ):
            table = self.sentences.clients(count, 1, FEW_WORDS)
            found[name] = self._run("ours.federate", table, job)
        return found

    def busy(self) -> Readings:
        """Each block of steps on a quiet machine, and then beside a busy process."""
        blocks = self.sentences.blocks("classification", [self.steps * 64] * 4)
        twice = [blocks[0], *(block for block in blocks[1:] for _ in range(2))]
        job = Job("classification", self.models["small"], self.device, twice)
        job = replace(job, texts=self.sentences.texts())
        found: Readings = {"quiet": [], "busy": []}
        with self.side("ours.train", job) as side:
            side.read()
            for _ in blocks[1:]:
                found["quiet"].append(side.read())
                with _busy_process():
                    found["busy"].append(side.read())
        return found

    def _beside_peers(
        self, job: Job, clients: int, words: int | None, *peers: str
    ) -> Readings:
        """Each side's rounds, less the first, which is the warm-up."""
        if "pfl" in peers and not PFL_FOLDER.is_dir():
            raise Skipped("pfl-research is not installed; `make bench` installs it")
        table = self.sentences.clients(clients, job.batch, words)
        ours = self._run("ours.federate", table, job)
        if ours["examples"] != clients * job.batch:
            raise Failed(f"fedlib kept only {ours['examples']} training sentences")
        sides = {peer: self._run(f"simulators.{peer}", table, job) for peer in peers}
        sides["fedlib"] = ours
        return {k: side | {"rounds": side["rounds"][1:]} for k, side in sides.items()}

    def _in_turn(self, work: str, task: str, sizes: list[int]) -> Readings:
        """The two sides take each block in turn, and alternate in going first."""
        blocks = self.sentences.blocks(task, sizes)
        job = Job(task, self.models[task], self.device, blocks, self.sentences.texts())
        found: Readings = {"plain": [], "fedlib": []}
        with (
            self.side(f"plain.{work}", job) as plain,
            self.side(f"ours.{work}", job) as ours,
        ):
            turns = [("fedlib", ours), ("plain", plain)]
            for _ in blocks:
                for name, side in turns:
                    found[name].append(side.read())
                _same_work(found["plain"][-1]["tokens"], found["fedlib"][-1]["tokens"])
                turns.reverse()
        without_warm_up = {name: readings[1:] for name, readings in found.items()}
        return without_warm_up | {"usage": {"plain": plain.usage, "fedlib": ours.usage}}

    def _run(
        self, name: str, table: list[Row], job: Job | None = None, **fence: Any
    ) -> Readings:
        job = job or Job()
        with _folder_with(table) as folder:
            model = job.model or self.models["masked-lm"]
            job = replace(job, model=model, device=self.device, folder=folder)
            with self.side(name, job, **fence) as side:
                reading = side.read()
        return reading | {"usage": side.usage}


@contextmanager
def _folder_with(table: list[Row]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="fedlib-bench-") as folder:
        lines = "".join(f"{json.dumps(row)}\n" for row in table)
        (Path(folder) / "table.jsonl").write_text(lines)
        yield folder


@contextmanager
def _busy_process() -> Iterator[None]:
    endless = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(endless, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            process.stdout.readline()
            yield
        finally:
            process.kill()


def _same_work(theirs: int, ours: int) -> None:
    if theirs != ours:
        raise Failed(f"the baseline read {theirs} real tokens, and fedlib {ours}")
