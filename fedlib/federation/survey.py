"""What a server without data learns about its nodes before it builds a model."""

import hashlib
import time
from collections import Counter
from typing import Any, NamedTuple

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from fedlib.data import Corpus
from fedlib.data.summary import DataSummary, state_folder
from fedlib.errors import InputError, RunError, explained
from fedlib.federation.nodes import Nodes


class RunIdentity(NamedTuple):
    """A run's random key, and whether an earlier command has worked on the run."""

    key: str = ""
    resumed: bool = False


def data_change(run: RunIdentity, name: str, corpus: Corpus) -> str:
    """Say why `corpus` may not be what client `name` began `run` with, or else "".

    Anyone could test a guess at the text against a digest of it. So the digest is
    keyed by the run, and stays in the account of the data's owner.
    """
    if not run.key:
        return ""

    def keyed(text: str) -> str:
        return hashlib.sha256(f"{run.key} {text}".encode()).hexdigest()

    path, digest = state_folder() / "fedlib" / keyed(name), keyed(corpus.digest())
    if not run.resumed:
        advice = "Set XDG_STATE_HOME to a folder that can keep the data's digest."
        with explained(f"Cannot write to {path.parent}", advice):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_text(digest)
    if not path.exists():
        return "the account that holds the data has no record of this run"
    return "" if path.read_text() == digest else "the data has changed"


def describe_site(name: str, corpus: Corpus, question: Any) -> ConfigRecord:
    """A node's answer to `survey`. A private node gives no count."""
    summary = DataSummary() if question["private"] else DataSummary.of(corpus)
    run = RunIdentity(question["run"], question["resumed"])
    change = data_change(run, name, corpus)
    answer = {"name": name, "summary": summary.model_dump_json(), "change": change}
    return ConfigRecord(dict(answer))


def wait_for(grid: Grid, count: int, timeout: float) -> dict[str, int]:
    """Wait for exactly `count` nodes, and return their ids under placeholder names."""
    deadline = time.monotonic() + timeout
    while len(found := sorted(grid.get_node_ids())) < count:
        if time.monotonic() > deadline:
            raise RunError(f"{len(found)} of {count} nodes came within {timeout:g} s.")
        time.sleep(0.5)
    if len(found) > count:
        raise InputError(f"{len(found)} nodes are connected, and {count} expected.")
    return {f"on node {node}": node for node in found}


def survey(
    nodes: Nodes, run: RunIdentity, private: bool
) -> tuple[dict[str, int], dict[str, DataSummary]]:
    """Ask each node for its name and counts. Returns ids and summaries by name."""

    def read(unnamed: str, reply: RecordDict) -> tuple[str, int, DataSummary, str]:
        site: Any = reply["site"]
        summary = DataSummary.model_validate_json(site["summary"])
        return str(site["name"]), nodes.ids[unnamed], summary, str(site["change"])

    question = ConfigRecord(
        {"private": private, "run": run.key, "resumed": run.resumed}
    )
    asked = nodes.address("query.survey", RecordDict({"config": question}))
    answers = sorted(nodes.collect("At the start", asked, read), key=lambda a: a[0])
    [(name, times)] = Counter(answer[0] for answer in answers).most_common(1)
    if times > 1:
        raise InputError(f"{times} nodes are named {name!r}. Give each its own name.")
    for name, _, _, change in answers:
        if change:
            raise InputError(
                f"The folder holds another experiment: at client {name}, {change}. "
                "Choose another folder."
            )
    return {a[0]: a[1] for a in answers}, {a[0]: a[2] for a in answers}
