"""`fedlib join`: take part in a server's run with one file, and keep the results."""

import os
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import httpx
from flwr.app import ConfigRecord, Context, Message, RecordDict

from fedlib.data import Corpus
from fedlib.deploy.credentials import Invitation
from fedlib.deploy.node import Limits, Node, cached_task, redacted_error
from fedlib.deploy.supernode import SuperNode
from fedlib.errors import InputError, Refusal, RunError, first_line
from fedlib.experiment import Experiment, Result
from fedlib.experiment.digests import file_digest
from fedlib.experiment.files import file_names, move_into_place, scratch_in
from fedlib.experiment.plan import plan_of
from fedlib.federation.comparison import folder_at_node
from fedlib.federation.messages import unpack
from fedlib.federation.nodes import UNUSABLE_INPUT, error_reply
from fedlib.federation.survey import RunIdentity, data_change

_OUTPUTS = ("result.json", "model", "clients")


def join(
    invitation: Invitation,
    read: Callable[[Experiment], Corpus],
    keys: Path,
    log: Path,
    limits: Limits,
    say: Callable[[str], object],
    *,
    out: Path | None = None,
    own: Mapping[str, Any] | None = None,
    timeout: float = 3600,
) -> None:
    """Answer the server until its run ends. If it goes away, wait `timeout` for it.

    `read` gives this site's examples. `out` gets the result and the models. `own`
    has the site's own `model`, `device` and `columns`.
    """
    name, address = invitation.name, invitation.address
    if out and any(os.path.lexists(out / each) for each in _OUTPUTS):
        stored = (out / "result.json").exists() and Result.load(out).site
        if stored != name:
            raise InputError(f"{out} holds other results. Choose another folder.")
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch()
        line = SuperNode(invitation, keys, log)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from error
    say(f"Site {name} has the key {line.fingerprint}.")
    session, lost_at = None, None
    with line:
        while True:
            try:
                welcome, lost_at = line.hello(), None
                if not session or session.context.run_id != welcome["run_id"]:
                    try:
                        session = _Session(name, welcome, read, limits, keys, out, own)
                    except (InputError, Refusal) as error:
                        _decline_run(line, error)
                say(f"Joined {address}: {session}.")
                end = line.answer_until(session.answer, "query.end")
                break
            except httpx.HTTPError as error:
                if lost_at is None:
                    lost_at = time.monotonic()
                    say(f"Waiting for the server at {address}: {first_line(error)}.")
                if time.monotonic() > lost_at + timeout:
                    raise RunError(
                        f"The server at {address} has not answered for {timeout:g} s: "
                        f"{first_line(error)}."
                    ) from None
                time.sleep(0.5)
    if cause := end["config"]["cause"]:
        raise RunError(f"The server stopped: {cause}.")
    if out and not session.delivered:
        raise RunError("The run ended, but its results were not saved at this site.")


def _decline_run(line: SuperNode, error: Exception) -> NoReturn:
    """Tell the server that this site cannot take part, and raise the cause here."""
    refused = isinstance(error, Refusal)
    with suppress(InputError, httpx.HTTPError):
        line.hello(fault=str(error) if refused else UNUSABLE_INPUT)
    if refused:
        raise InputError(f"This site refuses the run: {error}.") from None
    raise error


class _Session:
    """A site's part in one run of one server process."""

    def __init__(
        self,
        name: str,
        welcome: dict[str, Any],
        read: Callable[[Experiment], Corpus],
        limits: Limits,
        keys: Path,
        out: Path | None,
        own: Mapping[str, Any] | None,
    ) -> None:
        own = dict(own or {})
        # A server that chose the columns could have texts sent as the names of classes.
        here = {"out": None, "columns": own.pop("columns", None)}
        self._experiment = asked = Experiment(**welcome["experiment"] | here)
        limits.check_task(asked.task, asked.model, bool(asked.epsilon))
        corpus, self._out, self.delivered = read(asked), out, False
        self.context = Context(welcome["run_id"], 0, {}, RecordDict(), {})
        if key := welcome.get("key"):
            if change := data_change(RunIdentity(key, resumed=True), name, corpus):
                raise InputError(f"This site cannot rejoin the run: {change}.")
            self.context.state["run"] = ConfigRecord({"key": key, "restarted": True})
        cached_task.cache_clear()
        self._node = Node(name, corpus, limits, keys, own)

    def __str__(self) -> str:
        asked = self._experiment
        return f"{asked.task} with {asked.model}, by the method {asked.method}"

    def answer(self, message: Message) -> Message:
        """The node's reply, unless the message brings the results."""
        kind, out = message.metadata.message_type, self._out
        try:
            if out and kind == "query.survey":
                _refuse_another_run(out, str(message.content["config"]["run"]))
            if kind != "query.deliver":
                return self._node(message, self.context)
            lacks = bool(out and not self._keep(out, message.content))
        except Exception as error:
            return error_reply(message, redacted_error(self._node.name, error))
        reply = RecordDict({"site": ConfigRecord({"lacks": lacks})})
        return Message(reply, reply_to=message)

    def _keep(self, out: Path, content: Any) -> bool:
        """Save the result and model in `out`. False if the server must send weights.

        The configuration and the tokenizer are this site's own. Only numbers come.
        """
        sent, name, asked = content["config"], self._node.name, self._experiment
        key = str(self.context.state["run"]["key"])
        _refuse_another_run(out, key)
        ours = {"site": name, "run": key, "config": asked.settings()}
        result = Result.model_validate_json(sent["result"]).model_copy(update=ours)
        spec = plan_of(asked, result.data["labels"], 1).instructions.task
        with scratch_in(out) as scratch:
            self._node.task(spec).save(scratch / "model")
            cached_task.cache_clear()  # Saving ends a task.
            files = sorted(scratch.glob("model/*.safetensors"))
            if "weights" in content:
                for at, path in enumerate(files):
                    unpack(content["weights"])[str(at)].tofile(path)
            elif [file_digest(path) for path in files] != sent["digests"]:
                return False
            kept = folder_at_node(key, name)
            if kept.is_dir():
                shutil.copytree(kept, scratch / "clients" / file_names([name])[name])
            found = [path for path in scratch.rglob("*") if path.is_file()]
            (scratch / "result.json").write_text(result.files()["result.json"], "utf-8")
            for path in [scratch / "result.json", *found]:
                move_into_place(path, out / path.relative_to(scratch))
        self.delivered = True
        return True


def _refuse_another_run(out: Path, key: str) -> None:
    if (out / "result.json").exists() and dict(Result.load(out)).get("run") != key:
        raise Refusal("its folder holds another run's results, so it needs a new --out")
