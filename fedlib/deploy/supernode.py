"""A SuperNode that stays in one process, on Flower's own client. It fetches no app."""

import logging
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, node_pb2
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable import inflatable_utils as transfer
from flwr.supercore.primitives import asymmetric
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

import fedlib
from fedlib.deploy.credentials import HEARTBEAT_SECONDS, Hello, Invitation, site_key
from fedlib.errors import InputError, first_line, printable
from fedlib.federation.masking import fingerprint
from fedlib.federation.messages import size_in_bytes


class SuperNode(FleetHttpClient):
    """A site's connection to the server. All that it sends is first noted in `log`."""

    def __init__(self, invitation: Invitation, keys: Path, log: Path) -> None:
        self._invitation, self._key, self._log = invitation, site_key(keys), log
        self._public = asymmetric.public_key_to_bytes(self._key.public_key())
        self.fingerprint = fingerprint(self._public)
        try:
            trust = ssl.create_default_context(cadata=invitation.authority)
        except (ssl.SSLError, ValueError, TypeError):
            raise InputError("The invitation's certificate is damaged.") from None
        signer = NodeAuthHttpInterceptor(self._key, self._key.public_key())
        address = f"https://{invitation.address}"
        super().__init__(address, interceptors=[signer], verify=trust, timeout=120)
        self._client.follow_redirects = False
        logging.getLogger("httpx").setLevel(logging.WARNING)
        # The latest message's arrays, which the next often repeats, and its reply.
        self._known: dict[str, Any] = {}
        self._reply: Message | None = None

    def hello(self, ready: bool = False, fault: str = "") -> dict[str, Any]:
        """Show the invitation, and return what the server is going to run."""
        name, token = self._invitation.name, self._invitation.token
        signed = asymmetric.sign_message(self._key, token.encode()).hex()
        said: dict[str, Any] = {"version": fedlib.__version__, "time": time.time()}
        said |= {"name": name, "ready": ready, "fault": fault}
        body = Hello(token=token, key=self._public.decode(), signature=signed, **said)
        try:
            response = self._client.post(f"{self._base_url}/join", json=dict(body))
        except httpx.ConnectError as error:
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise
            raise InputError(
                f"The certificate of {self._invitation.address} is not the "
                "invitation's, or is not valid by this machine's clock: "
                f"{first_line(error)}."
            ) from None
        self._note("join", len(response.request.content), f"key, token, {_plain(said)}")
        if response.status_code == httpx.codes.FORBIDDEN:
            raise InputError(f"The server refuses {name}: {response.json()['detail']}.")
        welcome: dict[str, Any] = response.raise_for_status().json()
        self._node = node_pb2.Node(node_id=welcome["node_id"])
        self._run_id = welcome["run_id"]
        return welcome

    def answer_until(self, answer: Callable[[Message], Message], last: str) -> Any:
        """Reply to each message, and return the content of the first of kind `last`."""
        over = threading.Event()
        threading.Thread(target=self._beat_until, args=[over], daemon=True).start()
        try:
            while True:
                self.hello(ready=True)  # The server then repeats what it waits for.
                # It may give up a message while that is under way.
                with suppress(transfer.ObjectPullError, transfer.ObjectPushError):
                    while (message := self._receive()).metadata.message_type != last:
                        self._answer(message, answer)
                    break
        finally:
            over.set()
        with suppress(httpx.HTTPError, transfer.ObjectPushError):
            self._push(Message(RecordDict(), reply_to=message))
        return message.content

    def _answer(self, message: Message, answer: Callable[[Message], Message]) -> None:
        """Send the reply to `message`. A repeated message gets the cached reply."""
        asked = message.metadata.message_id
        if not self._reply or self._reply.metadata.reply_to_message_id != asked:
            self._reply = None  # So that two are never held.
            self._reply = answer(message)
        self._push(self._reply)

    def _receive(self) -> Message:
        request = fleet_pb2.PullMessagesRequest(node=self._node)
        since = time.monotonic()
        while not (trees := self.PullMessages(request).message_object_trees):
            time.sleep(min(0.05 + (time.monotonic() - since) / 20, 2))
        root = trees[0]
        records = [record for content in root.children for record in content.children]
        ids = [record.object_id for record in records]
        built = self._known = {k: v for k, v in self._known.items() if k in ids}
        for record in records:
            if record.object_id in built:
                del record.children[:]
        wanted = {p.object_id for p in objects.iterate_object_tree(root)} - set(built)
        pull = calls.make_pull_object_fn_protobuf(
            self.PullObject, self._node, self._run_id
        )
        contents = transfer.pull_objects(list(wanted), pull)
        message = transfer.inflate_object_from_contents(
            root.object_id, contents, objects=(built := dict(built))
        )
        assert isinstance(message, Message)
        message.metadata.__dict__["_message_id"] = root.object_id
        self._known = {k: built[k] for k in ids if isinstance(built[k], ArrayRecord)}
        return message

    def _push(self, reply: Message) -> None:
        records = reply.content if reply.has_content() else RecordDict()
        said = "; ".join(f"{name}: {_plain(part)}" for name, part in records.items())
        self._note(
            reply.metadata.message_type,
            size_in_bytes(records),
            f"error: {reply.error.reason}" if reply.has_error() else said,
        )
        with objects.no_object_id_recompute():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            request = fleet_pb2.PushMessagesRequest(
                node=self._node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[objects.get_object_tree(reply)],
            )
            parts = objects.get_all_nested_objects(reply)
            wanted = self.PushMessages(request)
            push = calls.make_push_object_fn_protobuf(
                self.PushObject, self._node, self._run_id, wanted.session_id
            )
            for key in dict.fromkeys(wanted.objects_to_push):
                push(key, parts[key].deflate())

    def _note(self, kind: str, size: int, said: str) -> None:
        line = f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')}  {kind}  {size:,} bytes  {said}"
        with self._log.open("a", encoding="utf-8") as log:
            print(printable(line), file=log)

    def _beat_until(self, over: threading.Event) -> None:
        request = heartbeat_pb2.SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=HEARTBEAT_SECONDS
        )
        while not over.wait(HEARTBEAT_SECONDS / 3):
            with suppress(httpx.HTTPError, RuntimeError):
                self.SendNodeHeartbeat(request)


def _plain(record: Any) -> str:
    """Describe a record for the log: arrays and bytes by size, all else in full."""
    if isinstance(record, ArrayRecord):
        return f"{len(record)} arrays of {record.count_bytes():,} bytes"
    return ", ".join(
        f"{name}={f'{len(value)} bytes' if isinstance(value, bytes) else value}"
        for name, value in record.items()
    )
