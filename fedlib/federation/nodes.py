"""Send messages to named nodes on any Flower Grid, and account for every reply."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedlib.errors import InputError, RunError, first_line, kind_and_cause

Answer = TypeVar("Answer")
# How a remote client says that its file or model, not its run, is at fault.
UNUSABLE_INPUT = "its data or model cannot be used"
_POLL_SECONDS = 0.05


class Rejected(Exception):
    """A reply cannot be used. The message goes after "client NAME"."""


class Nodes:
    """The clients as the server reaches them. `ids` gives each name's node.

    Replies are read in the order of the clients' names, whenever they arrive, so
    one seed gives one model.
    """

    def __init__(
        self,
        grid: Grid,
        ids: Mapping[str, int],
        quorum: float = 1.0,
        timeout: float = 3600.0,
    ) -> None:
        self.grid, self.quorum, self.timeout = grid, quorum, timeout
        self.ids = dict(sorted(ids.items()))
        self.names = {node: name for name, node in self.ids.items()}
        # Why each client failed in the latest `collect`.
        self.failed: dict[str, str] = {}
        # Nodes that timed out. They are not asked again until this is cleared.
        self.silent: set[int] = set()

    def address(
        self, kind: str, content: RecordDict, names: Iterable[str] | None = None
    ) -> list[Message]:
        """One message with this content for each of `names`, or for everyone."""
        chosen = self.ids if names is None else names
        return [Message(content, self.ids[name], kind) for name in chosen]

    def collect(
        self,
        when: str,
        messages: Sequence[Message],
        read: Callable[[str, RecordDict], Answer],
        quorum: float | None = None,
    ) -> Iterator[Answer]:
        """Send `messages`, and yield `read(name, reply)` for one client at a time.

        A client that fails, or whose reply `read` rejects, is noted in `failed`.
        Below the quorum, the run stops with an error that begins with `when`.
        """
        asked = {self.names[m.metadata.dst_node_id]: m for m in messages}
        needed = quorum_size(quorum or self.quorum, len(asked))
        deadline, posted = time.monotonic() + self.timeout, self._push(messages)
        self.failed = {}
        for name in sorted(asked):
            try:
                # Popped from a list, so that this frame keeps no client's weights.
                answer = [self._read(name, asked[name], posted, deadline, read)]
            except Rejected as fault:
                self.failed[name] = str(fault)
                if len(asked) - len(self.failed) < needed:
                    kind = InputError if UNUSABLE_INPUT in str(fault) else RunError
                    faults = (f"client {n} {why}" for n, why in self.failed.items())
                    raise kind(
                        f"{when}, {'; '.join(faults)}. "
                        f"The quorum is {needed} of {len(asked)}."
                    ) from None
            else:
                yield answer.pop()

    def _push(self, messages: Sequence[Message]) -> set[str]:
        # Flower's `send_and_receive` would hold every client's model at once.
        online = set(self.grid.get_node_ids()) - self.silent
        sent = [m for m in messages if m.metadata.dst_node_id in online]
        for message in sent:
            # A reply must outlive our wait for the clients before it.
            message.metadata.ttl = max(message.metadata.ttl, 2 * self.timeout)
        return set(self.grid.push_messages(sent)) if sent else set()

    def _read(
        self,
        name: str,
        message: Message,
        posted: set[str],
        deadline: float,
        read: Callable[[str, RecordDict], Answer],
    ) -> Answer:
        key = message.metadata.message_id
        if not key or key not in posted:
            raise Rejected("failed: it cannot be reached")
        while not (replies := list(self.grid.pull_messages([key]))):
            if time.monotonic() > deadline:
                self.silent.add(self.ids[name])
                raise Rejected(f"failed: it did not reply within {self.timeout:g} s")
            time.sleep(_POLL_SECONDS)
        if replies[0].has_error():
            raise Rejected(f"failed: {first_line(RunError(replies[0].error.reason))}")
        try:
            return read(name, replies[0].content)
        except (LookupError, TypeError, ValueError, RunError) as error:
            cause = kind_and_cause(error)
            raise Rejected(f"sent a reply that cannot be read ({cause})") from None


def quorum_size(quorum: float, asked: int) -> int:
    """How many of the clients `asked` must answer."""
    return max(1, math.ceil(quorum * asked - 1e-9))


def error_reply(message: Message, reason: str) -> Message:
    """What a ClientApp that cannot answer sends back."""
    error = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason)
    return Message(error, reply_to=message)
