"""A site's ClientApp: the client, behind the limits that the site's owner has set."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.app.message import make_message
from flwr.clientapp import ClientApp
from safetensors.numpy import load_file, save

from fedlib.data import Corpus
from fedlib.data.summary import state_folder
from fedlib.deploy.credentials import site_key, write_private
from fedlib.errors import InputError, Refusal
from fedlib.experiment.config import STRATEGIES, TASKS
from fedlib.experiment.files import file_names
from fedlib.experiment.plan import client_rule, load_strategy
from fedlib.federation import ClientRule, Instructions, Site, build_client_app
from fedlib.federation.masking import SUMMED, Masker
from fedlib.federation.messages import pack, unpack
from fedlib.federation.nodes import UNUSABLE_INPUT, error_reply
from fedlib.federation.privacy import epsilon_spent
from fedlib.tasks import Task, TaskSpec, load_task

_DELTA = 1e-5
# Flower would take other spellings for these, such as "train.default".
_KINDS = (*SUMMED, "query", "query.survey", "query.mask", "query.open", "evaluate")


@dataclass(frozen=True)
class Limits:
    """What a site allows, whatever the server asks. No `tasks` or `models` is any."""

    tasks: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    code: tuple[str, ...] = ()
    min_sites: int = 2
    max_epsilon: float | None = None
    partners: tuple[str, ...] = ()
    consent: bool = False

    def check_task(self, task: str, model: str, private: bool) -> None:
        """Refuse a run by what it trains. `private` is whether it has an epsilon."""
        self.check_code(task)
        for asked, allowed in ((task, self.tasks), (model, self.models)):
            if allowed and asked not in allowed:
                raise Refusal(f"it allows only {', '.join(allowed)}, not {asked}")
        if self.max_epsilon and not private:
            raise Refusal(f"it needs an epsilon of at most {self.max_epsilon:g}")

    def check_code(self, name: str) -> None:
        """Refuse a task or strategy that is neither built in nor listed in `code`."""
        if name not in (*TASKS, *STRATEGIES, *self.code):
            raise Refusal(f"it runs {name} only if its owner lists that under --code")

    def check(self, kind: str, config: Any, settings: Instructions | None) -> None:
        """Refuse a message, before anything is loaded for it."""
        if kind not in _KINDS:
            raise Refusal("it knows no such message")
        if settings:
            has_noise = settings.private and settings.record_noise > 0
            noisy = has_noise and not settings.repeatable_noise
            quiet = kind in ("query", "query.statistics")
            self.check_task(settings.task.task, settings.task.model, noisy and quiet)
            self.check_code(settings.client_rule)
        elif self.max_epsilon and kind == "query.survey" and not config["private"]:
            raise Refusal("it gives no counts, since it has a greatest epsilon")
        plain = kind in SUMMED and "least" not in config
        if self.min_sites > 1 and (plain or config.get("list-tokens")):
            raise Refusal("it sends nothing unmasked, unless it has --min-sites 1")
        if config.get("split") == "train":
            raise Refusal("it scores no model on its training rows")


def key_folder(name: str) -> Path:
    """Where a site keeps its key and its past sums, unless it says otherwise."""
    return state_folder() / "fedlib" / "sites" / file_names([name])[name]


class Node(ClientApp):
    """Answers for the site `name`. `own` replaces the server's model or device.

    An error's text may quote the site's file, so it stays in the site's log.
    """

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        limits: Limits,
        keys: Path,
        own: Mapping[str, Any],
    ) -> None:
        super().__init__()
        self.name, self._limits, self._keys, self._own = name, limits, keys, own
        site, rows = Site(name, corpus), ("train", "validation")
        self._digests = {s: Corpus(corpus.split(s), (), ()).digest() for s in rows}
        self._client = build_client_app(lambda _: site, self.task, _rule)

    def __call__(self, message: Message, context: Context) -> Message:
        try:
            return self._answer(message, context)
        except Exception as error:
            return error_reply(message, redacted_error(self.name, error))

    def task(self, spec: TaskSpec) -> Task:
        """The model that `spec` describes, loaded once."""
        return cached_task(replace(spec, **self._own))

    def _answer(self, message: Message, context: Context) -> Message:
        kind, limits = message.metadata.message_type, self._limits
        config: Any = message.content.get("config", {})
        has_task = "instructions" in config
        settings = Instructions.from_content(message.content) if has_task else None
        limits.check(kind, config, settings)
        was_restarted = context.state.get("run", {"restarted": True}).get("restarted")
        if settings and settings.recipe.optimizer_state == "keep" and was_restarted:
            raise Refusal("it was restarted, and has lost the optimizer that it kept")
        if "least" in config or kind in ("query.mask", "query.open"):
            reply = self._masker()(message, context, self._own_values)
        else:
            reply = self._own_values(message, context)
        # Masked values are given away only when their sum is opened.
        if "answer" in context.state and reply.content.keys() & {"open", "sums"}:
            Path(str(context.state.pop("answer")["spent"])).touch()
        return reply

    def _masker(self) -> Masker:
        limits = self._limits
        return Masker(
            self.name,
            site_key(self._keys),
            self._keys,
            self._digests,
            limits.min_sites,
            limits.consent,
            limits.partners,
        )

    def _own_values(self, message: Message, context: Context) -> Message:
        """The client's reply. A noisy sum is kept, so that a repeat costs nothing."""
        content, most = message.content, self._limits.max_epsilon
        is_real = most or "least" in content.get("config", {})
        if message.metadata.message_type != "query.statistics" or not is_real:
            return self._client(message, context)
        settings = Instructions.from_content(content)
        if not settings.private:
            return self._client(message, context)
        if most and not self._limits.partners:
            # Sites that a server invents would add no noise, so this adds all of it.
            content = RecordDict({"config": settings.to_record()})
        question = f"{self._digests['train']} {content.object_id}".encode()
        kept = self._keys / f"answer-{hashlib.sha256(question).hexdigest()}"
        if most and not kept.with_suffix(".spent").exists():
            self._check_budget(settings.record_noise, most)
        if not kept.exists():
            asked = make_message(message.metadata, content)
            sums = unpack(self._client(asked, context).content["sums"])
            sums["noise"] = np.array([settings.record_noise])
            write_private(kept, save(sums))
        context.state["answer"] = ConfigRecord({"spent": f"{kept}.spent"})
        sums = {"class_sums": load_file(kept)["class_sums"]}
        return Message(RecordDict({"sums": pack(sums)}), reply_to=message)

    def _check_budget(self, noise: float, most: float) -> None:
        """Refuse if one more noisy release would take the total epsilon past `most`.

        Gaussian sums compose to one, whose precision is the sum of theirs.
        """
        given = (path.with_suffix("") for path in self._keys.glob("answer-*.spent"))
        noises = [noise, *(load_file(path)["noise"].item() for path in given)]
        # The accountant is for a change of length 2, and a record moves a sum by 1.
        spent = epsilon_spent(2 * sum(each**-2 for each in noises) ** -0.5, 1, _DELTA)
        if not spent <= most * (1 + 1e-6):
            raise Refusal(
                f"its epsilon over all its runs would be {spent:.3g} at delta "
                f"{_DELTA:g}, and it allows {most:g}"
            )


def redacted_error(name: str, error: Exception) -> str:
    """Log `error` here, and return as much of it as the server may know."""
    expected = isinstance(error, InputError | Refusal)
    logging.getLogger("flwr").error("fedlib: %s", error, exc_info=not expected)
    if isinstance(error, Refusal):
        return str(error)
    kind = UNUSABLE_INPUT if expected else type(error).__name__
    return f"{kind}; the log of {name} has the cause"


@lru_cache(maxsize=1)  # One of Ray's workers plays many nodes.
def cached_task(spec: TaskSpec) -> Task:
    """`load_task`, for a process that answers many messages."""
    return load_task(spec)


def _rule(settings: Instructions) -> ClientRule:
    name = settings.client_rule
    return client_rule(name, settings.proximal_mu, load_strategy(name))
