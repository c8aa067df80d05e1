"""The ways in which fedlib fails, and help with wording their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A parameter, file or model cannot be used. Exit status 2."""


class RunError(RuntimeError):
    """A run started and could not finish. Exit status 1."""


class Refusal(RunError):
    """A site will not answer a message. The text holds no data, so it is sent."""


@contextmanager
def explained(problem: str, advice: str = "") -> Iterator[None]:
    """Turn an error in this block into an InputError: `problem`, cause and `advice`."""
    try:
        yield
    except InputError as error:  # A file's name may hold a terminal's escapes.
        error.args = (printable(str(error)),)
        raise
    except MemoryError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        message = f"{problem}: {cause[:300]}. {advice}".rstrip()
        raise InputError(printable(message)) from error


def suggest(name: object, choices: Iterable[str]) -> str:
    """Name the choice nearest to `name`, or list them all."""
    known = list(choices)
    nearest = get_close_matches(str(name).lower(), known, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}."


def first_line(error: BaseException) -> str:
    """The part of another library's error that fits in one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def kind_and_cause(error: BaseException) -> str:
    """An error that we did not expect, in one line."""
    return f"{type(error).__name__}: {first_line(error)}"


def printable(line: str) -> str:
    """`line` with whatever would steer a terminal written as an escape."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
