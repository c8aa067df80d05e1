"""Flower's SuperLink, reduced to the part that serves nodes, and its Grid.

The stock command serves its controls on the nodes' port, and hands out apps. Here
the server's code runs in the same process, so neither exists to be reached.
"""

import hmac
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkStateFactory
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.error import http_error_translator
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.primitives import asymmetric
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import InMemoryGrid
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router

import fedlib
from fedlib.deploy.credentials import (
    HEARTBEAT_SECONDS,
    Hello,
    Invitation,
    write_private,
)
from fedlib.errors import InputError, RunError, kind_and_cause
from fedlib.experiment import Experiment
from fedlib.experiment.checks import resolve
from fedlib.federation.grid import as_the_server
from fedlib.federation.masking import fingerprint
from fedlib.federation.nodes import error_reply

_FOR_NODES = ("send-node-heartbeat", "pull-messages", "push-messages")
_SERVED = {"/join"} | {
    f"/v1/fleet/{call}" for call in (*_FOR_NODES, "pull-object", "push-object")
}
# Flower sends a model in pieces of 5 MiB.
_LARGEST_REQUEST = 16 << 20
# Flower refuses a signature from 5 s ahead, or from 300 s ago.
_MOST_AHEAD, _MOST_BEHIND = 4, 60


class _RepliesOnly(InMemoryLinkState):
    """A LinkState that stores only replies, so that no node can pose as the server."""

    def store_message_and_object_tree(self, message: Message, *rest: Any) -> Any:
        if not message.metadata.reply_to_message_id:
            return False, []
        return super().store_message_and_object_tree(message, *rest)


class Link(InMemoryGrid):
    """Serves the `invited` sites on `listen`, within a `with` block.

    A site that joins is told the `experiment`. `keys` holds the certificate, and the
    key with which each invitation was first used.
    """

    def __init__(
        self,
        listen: tuple[str, int],
        keys: Path,
        invited: Mapping[str, Invitation],
        experiment: Experiment,
        say: Callable[[str], object],
    ) -> None:
        self.experiment = resolve(experiment)
        given = self.experiment.model_dump(mode="json", exclude_unset=True)
        self.welcome: dict[str, Any] = {"experiment": given | {"out": None}}
        self.ids: dict[str, int] = {}
        self.invited, self.say, self._listen, self._keys = invited, say, listen, keys
        self._faults: dict[str, str] = {}
        # For each node, the one message that it has yet to answer.
        self._asked: dict[int, Message] = {}
        self._lock = threading.RLock()
        manager, stores = NoOpFederationManager(), ObjectStoreFactory()
        self._factory = LinkStateFactory(FLWR_IN_MEMORY_DB_NAME, manager, stores)
        self._store = stores.store()
        self._state = self._factory.state_instance = _RepliesOnly(manager, self._store)
        super().__init__(self._factory)
        owner = (NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP)
        run_id = self._state.create_run(None, None, None, {}, *owner)
        self.set_run(self._state.get_run_info(run_ids=[run_id])[0])
        task = self.run.primary_task_id or 0
        self._state.claim_task(task)
        self._state.activate_task(task)
        del self._state.task_token_store[task]  # This process needs no heartbeat.

    def __enter__(self) -> Self:
        host, port = self._listen
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server(self._listen, family=family)
        except OSError as error:
            cause = f"Cannot listen on {host}, port {port}: {error.strerror}."
            raise InputError(cause) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        config = uvicorn.Config(
            self._app(),
            ssl_certfile=self._keys / "server.crt",
            ssl_keyfile=self._keys / "server.key",
            log_level="critical",
            log_config=None,
            ws="none",
            timeout_graceful_shutdown=2,
        )
        config.load()
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        self._stack, logger = ExitStack(), logging.getLogger("flwr")
        self._stack.enter_context(as_the_server(self.run.run_id))
        self._stack.callback(logger.setLevel, logger.level)
        self._stack.callback(thread.join)
        self._stack.callback(setattr, server, "should_exit", True)
        logger.setLevel(logging.CRITICAL)  # It logs every message.
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wait_for_sites(self, timeout: float) -> None:
        """Return once every site is there, or else name those that are not."""
        deadline = time.monotonic() + timeout
        while absent := self.invited.keys() - self.online():
            if time.monotonic() > deadline:
                causes = (
                    f"site {name} {self._faults.get(name, 'has not come')}"
                    for name in sorted(absent)
                )
                raise RunError(f"After {timeout:g} s, {'; '.join(causes)}.")
            time.sleep(0.1)

    def online(self) -> dict[str, int]:
        """The node of each site that is there now."""
        nodes = set(self.get_node_ids())
        return {name: node for name, node in self.ids.copy().items() if node in nodes}

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        with self._lock, objects.no_object_id_recompute():
            for message in messages:
                self._forget(message.metadata.dst_node_id)
                self._store.preregister(
                    self.run.run_id, objects.get_object_tree(message)
                )
                for key, part in objects.get_all_nested_objects(message).items():
                    if not self._store.get(key):
                        self._store.put(key, part.deflate())
                message.metadata.__dict__["_message_id"] = message.object_id
                self._post(remove_content_from_message(message))
                ids.append(message.metadata.message_id)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        wanted = set(message_ids)
        with self._lock:
            asked = [m for m in self._asked.values() if m.metadata.message_id in wanted]
            return [reply for message in asked if (reply := self._reply_to(message))]

    def _reply_to(self, message: Message) -> Message | None:
        """The reply once all of it has come, or an error if its node is gone."""
        node, root = message.metadata.dst_node_id, self._reply_id(message)
        try:
            tree = self._store.get_object_tree(root) if root else None
            parts = objects.iterate_object_tree(tree) if tree else ()
            contents: Any = {p.object_id: self._store.get(p.object_id) for p in parts}
            if contents and all(contents.values()):
                self._forget(node)
                reply = inflate_object_from_contents(root, contents)
                assert isinstance(reply, Message)
                return reply
        except Exception as error:  # A site may send anything.
            cause = f"its reply cannot be read ({kind_and_cause(error)})"
        else:
            if node in self.get_node_ids():
                return None
            cause = f"it has sent no heartbeat for {2 * HEARTBEAT_SECONDS} s"
        self._forget(node)
        return error_reply(message, cause)

    def _reply_id(self, message: Message) -> str:
        replies = self._state.message_ins_id_to_message_res_id
        return replies.get(message.metadata.message_id, "")

    def _post(self, message: Message) -> None:
        """Offer `message` to its node, afresh if the node had begun to answer it."""
        self._store.delete(self._reply_id(message))
        self._state.delete_messages({message.metadata.message_id})
        message.metadata.delivered_at = ""
        self._asked[message.metadata.dst_node_id] = message
        self._state.store_message_ins(message)

    def _forget(self, node: int) -> None:
        if message := self._asked.pop(node, None):
            self._store.delete(self._reply_id(message))
            self._store.delete(message.metadata.message_id)
            self._state.delete_messages({message.metadata.message_id})

    def _app(self) -> FastAPI:
        app = FastAPI(openapi_url=None)
        app.state.linkstate_factory = self._factory
        app.state.enable_supernode_auth = True
        app.include_router(router)
        app.post("/join")(self._join)
        # The last to be added is the first to see a request.
        app.add_middleware(NodeAuthMiddleware)
        app.add_middleware(ProtobufTranslationMiddleware)
        app.middleware("http")(http_error_translator)
        app.middleware("http")(_gate)
        return app

    def _join(self, hello: Hello) -> dict[str, Any]:
        """Tell an invited site what is to be run, and let it in once it is ready."""
        name, key = hello.name, hello.key.encode()
        if not _is_invited(hello, self.invited.get(name)):
            raise HTTPException(403, "its invitation is not one of this server's")
        with self._lock:
            pinned = self._keys / f"{fingerprint(hello.token.encode())}.pub"
            if not pinned.exists():
                write_private(pinned, key)
            if pinned.read_bytes() != key:
                self.say(f"Someone used the invitation of {name} with another key.")
                raise HTTPException(
                    403,
                    "its invitation was first used with another key. For a new one, "
                    f"delete {name}'s invitation at the server, and restart that",
                )
            if fault := _mismatch(hello) or hello.fault[:500]:
                self._faults[name] = f"cannot take part: {fault}"
                self.say(f"Site {name} {self._faults[name]}.")
                raise HTTPException(403, fault)
            if name not in self.ids:
                if self._state.get_node_id_by_public_key(key):
                    raise HTTPException(403, "another site has the same key")
                owner = (NOOP_FLWR_AID, NOOP_ACCOUNT_NAME)
                self.ids[name] = self._state.create_node(*owner, key, 0)
            node = self.ids[name]
            if hello.ready:
                self._faults.pop(name, None)
                was_there = self._state.deactivate_node(node)
                self._state.activate_node(node, HEARTBEAT_SECONDS)
                if node in self._asked:
                    self._post(self._asked[node])
                if not was_there:
                    self.say(f"Site {name} has joined. Its key is {fingerprint(key)}.")
        return self.welcome | {"run_id": self.run.run_id, "node_id": node}


async def _gate(request: Request, call_next: Any) -> Any:
    """Pass on a node's calls, of a bounded size, and nothing else."""
    if request.method != "POST" or request.scope["path"] not in _SERVED:
        return JSONResponse({"detail": "This port serves only fedlib join."}, 403)
    size = int(request.headers.get("content-length", 0))
    if size > _LARGEST_REQUEST or "transfer-encoding" in request.headers:
        return JSONResponse({"detail": "The request is too large."}, 413)
    return await call_next(request)


def _is_invited(hello: Hello, invitation: Invitation | None) -> bool:
    with suppress(ValueError, TypeError):
        token = hello.token.encode()
        if invitation and hmac.compare_digest(token, invitation.token.encode()):
            key = asymmetric.bytes_to_public_key(hello.key.encode())
            signature = bytes.fromhex(hello.signature)
            return asymmetric.verify_signature(key, token, signature)
    return False


def _mismatch(hello: Hello) -> str:
    if hello.version != fedlib.__version__:
        return f"it has fedlib {hello.version}, and the server has {fedlib.__version__}"
    ahead = hello.time - time.time()
    if not -_MOST_BEHIND < ahead < _MOST_AHEAD:
        way = "ahead of" if ahead > 0 else "behind"
        return f"its clock is {abs(ahead):.0f} s {way} the server's. Set both by NTP"
    return ""
