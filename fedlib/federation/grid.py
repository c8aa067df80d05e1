"""A Flower Grid that calls the ClientApp directly: no Ray and no ports."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self
from uuid import uuid4

from flwr.app import ArrayRecord, Context, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fedlib.errors import InputError, kind_and_cause
from fedlib.federation.messages import copy_of
from fedlib.federation.nodes import error_reply

_RUN_ID = 1


@contextmanager
def as_the_server(run_id: int) -> Iterator[None]:
    """Set Flower's task identity to the server's, as making a Message requires."""
    inner = {"_task_id": 1, "_run_id": run_id, "_node_id": SUPERLINK_NODE_ID}
    outer = {name: getattr(TaskIdentity, name) for name in inner}
    for name, value in inner.items():
        setattr(TaskIdentity, name, value)
    try:
        yield
    finally:
        for name, value in outer.items():
            setattr(TaskIdentity, name, value)


class InProcessGrid(Grid):
    """One node for each entry of `node_configs`. Use it in a `with` block.

    Clients run one after another, as the server reads their replies, so a
    strategy that keeps a running sum holds one reply at a time.
    """

    def __init__(
        self, client_app: ClientApp, node_configs: Sequence[UserConfig]
    ) -> None:
        self._client_app = client_app
        self._run = Run.create_empty(_RUN_ID)
        self._inbox: dict[str, Message] = {}
        self.contexts = {
            node_id: Context(_RUN_ID, node_id, config, RecordDict(), {})
            for node_id, config in enumerate(node_configs, SUPERLINK_NODE_ID + 1)
        }

    def __enter__(self) -> Self:
        self._identity = as_the_server(_RUN_ID)
        self._identity.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._identity.__exit__(None, None, None)

    def serve(self, server_app: ServerApp) -> None:
        """Run a ServerApp against these nodes."""
        server_app(self, Context(_RUN_ID, SUPERLINK_NODE_ID, {}, RecordDict(), {}))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        return map(self._deliver, messages)

    def _deliver(self, message: Message) -> Message:
        # Strategies send one record to all nodes; an edit must not reach the next.
        private = copy.copy(message)
        private.content = RecordDict(
            {
                name: copy_of(old)
                if isinstance(old, ArrayRecord)
                else copy.deepcopy(old)
                for name, old in message.content.items()
            }
        )
        try:
            return self._client_app(
                private, self.contexts[message.metadata.dst_node_id]
            )
        except InputError:
            raise
        except Exception as error:  # Flower's runtime also replies with the error.
            return error_reply(message, kind_and_cause(error))

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        posted = {uuid4().hex: message for message in messages}
        for message_id, message in posted.items():
            message.metadata.__dict__["_message_id"] = message_id
        self._inbox |= posted
        return list(posted)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        waiting = [key for key in message_ids if key in self._inbox]
        return [self._deliver(self._inbox.pop(key)) for key in waiting]

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run
