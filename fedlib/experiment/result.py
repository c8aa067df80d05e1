"""What a run produced: the contents of result.json and the files beside it."""

import json
import math
from abc import abstractmethod
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedlib.errors import InputError, explained

FORMAT = 1
_SIDE_FILES = ("outcomes", "timings")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", ser_json_inf_nan="strings")


class Scores(_Record):
    """A metric for each language, and its plain mean over languages."""

    metric: str
    languages: dict[str, float]
    average: float
    # Clients that gave no usable sums, and why.
    failed: dict[str, str] = Field(default={}, repr=False)


class Round(_Record):
    """One round: who trained, what it cost, and the averaged model's score."""

    round: int
    clients: list[str]
    train_loss: float
    train_tokens: int
    train_seconds: float
    upload_bytes: int
    validation: Scores
    # Clients that were asked and are not in the average, and why.
    failed: dict[str, str] = {}


class Timing(_Record):
    """A round by the server's clock: all of it, and its validation."""

    round: int
    seconds: float
    evaluate_seconds: float


class ExampleOutcome(_Record):
    """How the model did on one test example. Intervals are built from these."""

    language: str
    client: str
    group: str
    sums: list[float]
    # Its place in the corpus's test set, whichever client held it.
    index: int | None = None


class Certificate(_Record):
    """With probability 1 - delta, the saved model's error is at most `bound`."""

    bound: float
    delta: float
    examples: int
    # None in a result of release 0.1.0, whose other keys are kept as they are.
    errors: int | None = None

    def statement(self) -> list[str]:
        """The certificate in sentences. The bound is rounded up."""
        claim = (
            f"Certificate: with probability {1 - self.delta:.0%}, the model's error "
            f"is at most {math.ceil(1000 * self.bound) / 10}%."
        )
        if self.errors is None:
            old = self.model_extra or {}
            return [
                claim,
                f"That follows from its {old['train_error']:.1%} error on "
                f"{self.examples:,} training examples, and its length of "
                f"{old['bits']:,} bits.",
                "Release 0.1.0 issued it, counting a repeated text once. It does not "
                "hold for a source in which texts recur.",
            ]
        return [
            claim,
            f"That is the exact binomial bound for {self.errors:,} errors on "
            f"{self.examples:,} held-out examples. It is about new rows from the same "
            "source, in the test set's mix of clients and languages. A text counts as "
            "often as it occurs, and a group counts once, by one of its rows.",
            "It assumes that the test examples, any that you marked included, are "
            "independent draws from that source, that no group is split between "
            "nodes, and that neither the starting model nor these settings were "
            "chosen with their help.",
        ]


class Difference(_Record):
    """The test accuracy `of` one model less that of another, with a 95% interval."""

    of: str
    over: str
    points: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.points:+.1f} points ({self.low:+.1f} to {self.high:+.1f})"


class Comparison(_Record):
    """How several models do on one client's test rows. It chose on validation."""

    verdict: str = ""
    chosen: str
    test_examples: int
    # Each model's "accuracy" and "macro_f1".
    models: dict[str, dict[str, float]] = {}
    # The best federated model over the best alone, and n-grams over the shared head.
    gain: Difference | None = None
    ngram_lead: Difference | None = None
    # The chosen model's answers, counted by the true class and then the answer.
    confusion: dict[str, dict[str, int]] = Field(default={}, repr=False)

    def with_verdict(self, clients: int) -> Self:
        """This comparison with its verdict, in a run with so many `clients`."""
        gain, lead = self.gain, self.ngram_lead
        if not gain:
            verdict = "There are too few rows here to compare models"
        elif not lead:
            way = ("loses to", "is not clearly better than", "beats")[_sign(gain) + 1]
            verdict = f"The fine-tuned model {way} n-grams alone: {gain}"
        elif clients == 1:
            verdict = "There is no other client to federate with"
        else:
            way = ("hurts", "makes no clear difference", "helps")[_sign(gain) + 1]
            verdict = f"Federating {way}: {gain} over the best model alone"
        if lead and lead.points > 0:
            verdict += (
                f", and n-grams win by {lead.points:.1f} points over the shared head"
            )
            if lead.low > 0:
                verdict += ", so the encoder hardly knows this language or subject"
        return self.model_copy(update={"verdict": f"{verdict}."})


def _sign(difference: Difference) -> int:
    return (difference.low > 0) - (difference.high < 0)


class Scored(_Record):
    """What tables and intervals need of a run. `test` scores its `best_round`."""

    format: int = FORMAT
    config: dict[str, Any]
    environment: dict[str, Any] = Field(repr=False)
    data: dict[str, Any] = Field(repr=False)
    best_round: int
    test: Scores
    # A classifier's validation accuracy as "model", beside the "majority_class".
    baseline: dict[str, float] | None = Field(default=None, repr=False)
    outcomes: list[ExampleOutcome] = Field(default=[], repr=False, exclude=True)

    @abstractmethod
    def validation_curve(self) -> list[float]:
        """The validation average of the start, and then of each round."""

    def best_validation(self) -> float:
        """The validation average of the round that was kept."""
        return self.validation_curve()[self.best_round]


class Result(Scored):
    """A finished run. `test` scores the round that was best on validation."""

    initial_validation: Scores = Field(repr=False)
    history: list[Round] = Field(repr=False)
    privacy: dict[str, Any] | None = Field(default=None, repr=False)
    # On real nodes, whether every update was masked.
    secure_aggregation: bool | None = Field(default=None, repr=False)
    # In the folder that `fedlib join` wrote, that site's name.
    site: str | None = Field(default=None, repr=False)
    certificate: Certificate | None = Field(default=None, repr=False)
    comparison: dict[str, Comparison] = Field(default={}, repr=False)
    timings: list[Timing] = Field(default=[], repr=False, exclude=True)

    def validation_curve(self) -> list[float]:
        rounds = (entry.validation for entry in self.history)
        return [scores.average for scores in (self.initial_validation, *rounds)]

    def remarks(self) -> list[str]:
        """What the scores leave out: lost rows, failures, and a failure to learn."""
        dropped = self.data.get("dropped", {})
        lines = [
            f"Rows left out, {cause}: {count:,}." for cause, count in dropped.items()
        ]
        lines += self.data.get("label_notes", [])
        if cut := self.data.get("truncated"):
            lines.append(f"{cut:,} examples were cut to the longest input allowed.")
        if unscored := self.data.get("test", {}).keys() - self.test.languages.keys():
            lines.append(f"Nothing could be scored in {', '.join(sorted(unscored))}.")
        steps = [("The first validation", self.initial_validation.failed)]
        for entry in self.history:
            steps.append((f"Round {entry.round}", entry.failed))
            steps.append((f"Validation {entry.round}", entry.validation.failed))
        for step, failed in [*steps, ("The test", self.test.failed)]:
            lines += [
                f"{step} went without {name}, which {failed[name]}." for name in failed
            ]
        took_it = self.environment.get("fast_path", True)
        if self.config.get("fast_path", True) and not took_it:
            lines.append(
                "This architecture has no fast path, so it took the plain one."
            )
        if self.secure_aggregation is False and self.history:
            lines.append("The server saw each site's own update, unmasked.")
        if self.certificate:
            lines += self.certificate.statement()
        coded = self.certificate and self.certificate.errors is None
        if self.history and not self.best_round and not coded:
            lines.append(
                "No round improved on the starting model on validation, so the start "
                "is what was tested and saved."
            )
        if self.privacy and self.history:
            lines.append(
                "A private run has no validation, so this model may be worse than its "
                "start, or than the majority class. Score it before you use it."
            )
        if (found := self.baseline) and found["model"] < found["majority_class"] + 1e-6:
            lines.append(
                "This classifier does not beat the majority class on validation: it "
                f"scores {found['model']:.1f}, and one constant answer scores "
                f"{found['majority_class']:.1f}."
            )
        return lines

    def files(self) -> dict[str, str]:
        """The text of result.json and the files beside it, by name."""
        texts = {"result.json": self.model_dump_json(indent=2) + "\n"}
        for name in _SIDE_FILES:
            entries = [entry.model_dump() for entry in getattr(self, name)]
            texts[f"{name}.json"] = json.dumps({"format": FORMAT, name: entries}) + "\n"
        return texts

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read the result that a run left in `folder`."""
        fields = read_versioned(Path(folder) / "result.json")
        for name in _SIDE_FILES:
            if (path := Path(folder) / f"{name}.json").exists():
                fields[name] = read_versioned(path).get(name)
        try:
            return cls(**fields)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}"
            raise InputError(f"{folder} holds no fedlib result: {cause}.") from error


def read_versioned(path: Path) -> dict[str, Any]:
    """Read one of our JSON files, even if an editor has saved it again."""
    with explained(f"Cannot read {path}"):
        fields = json.loads(path.read_bytes())
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise InputError(f"{path} was not written by fedlib: it has no format number.")
    if fields["format"] > FORMAT:
        raise InputError(f"{path} was written by a newer fedlib. Upgrade to read it.")
    return fields
