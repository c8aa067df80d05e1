"""Secure aggregation: the server learns a weighted mean, and no site's own values.

This is the double masking of Bonawitz et al. (2017), without its secret sharing.

1. Each site computes its values, keeps them, and signs a new X25519 key.
2. Each pair of sites agrees on a mask, which one adds and the other subtracts. Each
   site adds a mask of its own too, and uploads. If one drops out, this step is
   repeated among the rest, with new masks.
3. Once all have uploaded, each opens its own mask, and the pairs' masks cancel.

A site remembers the sums that it opened, and opens none that would single a site out.
So an upload that comes late, or a second try, tells the server nothing more.
"""

import hashlib
import hmac
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.supercore.primitives import asymmetric
from pydantic import BaseModel

from fedlib.errors import InputError, Refusal, RunError
from fedlib.federation import past_sums
from fedlib.federation.fedavg import Weights
from fedlib.federation.messages import pack, size_in_bytes, unpack
from fedlib.federation.nodes import Nodes, Rejected, quorum_size
from fedlib.federation.privacy import distance

# The messages whose replies can be masked, and the record that holds the values.
SUMMED = {
    "train": "arrays",
    "query.share": "share",
    "query.statistics": "sums",
    "query.losses": "sums",
}
# A value travels as a whole number of steps. Updates are large, so they get 32 bits.
_RESOLUTION = {"<u4": 2.0**-27, "<u8": 2.0**-32}
_BLOCK = 1 << 16
# Zeros that are masked with the values. If they come back as zeros, all masks cancel.
_CHECK = "/check"


def to_fixed_point(
    values: Weights, factor: float, kind: str, rounded: Any = np.rint
) -> Any:
    """Encode `factor * values` in fixed point, as unsigned integers that wrap round."""
    scale, signed = factor / _RESOLUTION[kind], kind.replace("u", "i")
    return {
        name: np.asarray(rounded(each * scale)).astype(signed).view(kind)
        for name, each in values.items()
    }


def from_fixed_point(steps: Weights) -> Weights:
    """The numbers that `to_fixed_point` encoded, as floats of the same size."""
    return {
        name: each.view(f"<i{each.itemsize}").astype(f"f{each.itemsize}")
        * _RESOLUTION[each.dtype.str]
        for name, each in steps.items()
    }


def add_mask(steps: Weights, key: bytes, sign: int = 1) -> None:
    """Add or subtract AES's stream under `key`. Every result is then equally likely."""
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    for name in sorted(steps):
        flat = steps[name].reshape(-1)
        for first in range(0, len(flat), _BLOCK):
            block = flat[first : first + _BLOCK]
            mask = np.frombuffer(stream.update(bytes(block.nbytes)), block.dtype)
            (np.add if sign > 0 else np.subtract)(block, mask, out=block)


def fingerprint(public_key: bytes) -> str:
    """A short SHA-256 of a public key, by which sites check one another's keys."""
    return hashlib.sha256(public_key).hexdigest()[:32]


class Card(BaseModel):
    """A site's signed public keys and terms, for one secure aggregation."""

    name: str
    site_key: str
    mask_key: str
    # A digest of the whole message, so that all sites answer the same one.
    question: str
    # As in `past_sums.Part`.
    data: str
    among: int
    signature: str = ""

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.site_key.encode())

    @property
    def part(self) -> past_sums.Part:
        return past_sums.Part(self.name, self.fingerprint, self.data, self.among)

    def signed(self, key: ec.EllipticCurvePrivateKey) -> Self:
        signature = asymmetric.sign_message(key, self._content()).hex()
        return self.model_copy(update={"signature": signature})

    def is_genuine(self) -> bool:
        key = asymmetric.bytes_to_public_key(self.site_key.encode())
        signature = bytes.fromhex(self.signature)
        return asymmetric.verify_signature(key, self._content(), signature)

    def _content(self) -> bytes:
        return self.model_dump_json(exclude={"signature"}).encode()


def least_sites(quorum: float, asked: int) -> int:
    """The fewest sites in a sum. A sum of one would hide nothing."""
    return max(2, quorum_size(quorum, asked))


def secure_mean(
    nodes: Nodes,
    when: str,
    asked: Sequence[Message],
    weigh: Callable[[str, Any], int],
    like: Weights | None = None,
) -> tuple[Weights, list[str], int]:
    """Run secure aggregation. Returns the mean, the sites in it, and the bytes sent.

    `weigh(name, reply)` reads a site's first reply, and returns its weight.
    """
    least, received = least_sites(nodes.quorum, len(asked)), 0
    cards: dict[str, Card] = {}
    weights: dict[str, int] = {}
    earlier: set[str] = set()
    failed: dict[str, str] = {}
    total: Weights = {}

    def ask(messages: Sequence[Message], read: Callable[..., Any], need: int) -> Any:
        def counted(name: str, reply: RecordDict) -> Any:
            nonlocal received
            received += size_in_bytes(reply)
            return read(name, reply)

        try:
            answers = list(nodes.collect(when, messages, counted, need / len(messages)))
        except RunError as error:
            if need <= quorum_size(nodes.quorum, len(asked)):
                raise
            why = "two sites" if read is not read_key else "every site that uploaded"
            raise RunError(f"{error} A masked sum needs {why}.") from None
        failed.update(nodes.failed)
        return answers

    def read_card(name: str, reply: Any) -> None:
        card = Card.model_validate_json(reply["card"]["card"])
        weight = weigh(name, reply)
        earlier.update(reply["card"]["earlier"])
        cards[name], weights[name] = card, weight

    def read_upload(name: str, reply: Any) -> None:
        steps = unpack(reply["masked"])
        expected = total or (like and like | {_CHECK: np.zeros(4)}) or steps
        if _shapes(steps) != _shapes(expected) or _CHECK not in steps:
            raise Rejected("sent weights whose names or shapes are not the model's")
        for key, each in steps.items():
            running = total.setdefault(key, np.zeros(each.shape, kind))
            np.add(running, each, out=running)

    def read_key(name: str, reply: Any) -> None:
        add_mask(total, reply["open"]["key"], -1)

    kind = _kind(asked[0])
    for message in asked:
        message.content.config_records["config"]["least"] = least
    ask(asked, read_card, least)
    for name, card in cards.items():
        if earlier and card.fingerprint not in earlier and card.among > 1:
            failed[name] = _NEW.format(name=name)
    while True:
        members = [name for name in cards if name not in failed]
        if len(members) < least:
            faults = (f"client {name} {why}" for name, why in failed.items())
            raise InputError(f"{when}, {'; '.join(faults)}.")
        total.clear()
        everyone = [cards[name].model_dump_json() for name in members]
        config = {"cards": everyone, "weight": sum(weights[name] for name in members)}
        content = RecordDict({"config": ConfigRecord(config)})  # type: ignore[arg-type]
        ask(nodes.address("query.mask", content, members), read_upload, least)
        if not nodes.failed:
            break
    ask(nodes.address("query.open", RecordDict(), members), read_key, len(members))
    if total.pop(_CHECK).any():
        raise RunError(f"{when}, the masks did not cancel. A site's upload is damaged.")
    nodes.failed = failed
    return from_fixed_point(total), members, received


_NEW = (
    "was not in this sum before, so the difference would show its values. If {name} "
    "accepts that, it joins with --consent"
)


def _kind(message: Message) -> str:
    return "<u4" if message.metadata.message_type == "train" else "<u8"


def _shapes(arrays: Weights) -> dict[str, tuple[int, ...]]:
    return {name: each.shape for name, each in arrays.items()}


@dataclass(frozen=True)
class Masker:
    """A site's side of secure aggregation, as a Flower mod. `folder` has past sums.

    A sum has at least `least` sites. A site that `consents` lets one be opened both
    with it and without it. With `partners`, it sums only with those keys.
    """

    name: str
    key: ec.EllipticCurvePrivateKey
    folder: Path
    # The digests of its "train" and "validation" rows.
    digests: Mapping[str, str]
    least: int = 2
    consents: bool = False
    partners: Sequence[str] = ()

    def __call__(self, message: Message, context: Context, answer: Any) -> Message:
        kind = message.metadata.message_type
        config: Any = message.content.get("config", {})
        if kind == "query.mask":
            return Message(self._upload(config, context.state), reply_to=message)
        if kind == "query.open":
            return Message(self._open(context.state), reply_to=message)
        reply: Message = answer(message, context)
        if "least" in config:
            self._withhold_values(message, reply.content, context.state)
        return reply

    def _withhold_values(self, message: Message, reply: Any, state: Any) -> None:
        """Take the values out of `reply`, and put a card in their place."""
        asked: Any = message.content
        kind, config = message.metadata.message_type, asked["config"]
        values, start = unpack(reply.pop(SUMMED[kind])), asked.get("arrays")
        if kind == "train":
            old, clip = unpack(start), config.get("clip")
            factor = clip / max(distance(values, old), clip) if clip else 1.0
            values = {name: (w - old[name]) * factor for name, w in values.items()}
        largest = 0.9 * _RESOLUTION[_kind(message)] * np.iinfo(_kind(message)).max / 2
        if not all(abs(each).max(initial=0) < largest for each in values.values()):
            raise Refusal(
                f"it diverged, with a move over {largest:.0f}. Try a lower lr"
            )
        # Much the same values follow from the same start, whichever run asks for them.
        source = f"{kind} {config.get('server-round')} {start and start.object_id}"
        rows = self.digests["validation" if kind == "query.losses" else "train"]
        secret = asymmetric.private_key_to_bytes(self.key)
        least = max(int(config["least"]), self.least, 2)
        # Shared noise is whole only among as many sites as it was divided for.
        is_noisy = kind == "query.statistics" and "metrics" not in reply
        among = least if is_noisy else max(self.least, 2)
        mask_key = x25519.X25519PrivateKey.generate()
        card = Card(
            name=self.name,
            site_key=asymmetric.public_key_to_bytes(self.key.public_key()).decode(),
            mask_key=mask_key.public_key().public_bytes_raw().hex(),
            question=asked.object_id,
            data=hmac.new(secret, rows.encode(), "sha256").hexdigest(),
            among=1 if self.consents else among,
        )
        counts = kind in ("train", "query.share") and "metrics" in reply
        held: dict[str, Any] = {
            "card": card.signed(self.key).model_dump_json(),
            "mask-key": mask_key.private_bytes_raw(),
            "sum": f"sum-{hashlib.sha256(source.encode()).hexdigest()}",
            "kind": _kind(message),
            "least": least,
            "weight": reply["metrics"]["num-examples"] if counts else 1,
            "clipped": "clip" in config,
        }
        state["held"], state["values"] = ConfigRecord(held), pack(values)
        past = past_sums.recall(self.folder / held["sum"])
        earlier = sorted({part.site for each in past for part in each})
        reply["card"] = ConfigRecord({"card": held["card"], "earlier": earlier})

    def _upload(self, config: Any, state: Any) -> RecordDict:
        held = _held(state)
        cards = [Card.model_validate_json(card) for card in config["cards"]]
        own = Card.model_validate_json(held["card"])
        self._check(cards, own, held)
        values = unpack(state["values"]) | {_CHECK: np.zeros(4)}
        if held["kind"] == "<u8":
            values = {name: each.astype(float) for name, each in values.items()}
        # Rounding up could carry a clipped update past its length.
        rounded = np.trunc if held["clipped"] else np.rint
        share = held["weight"] / config["weight"]
        steps = to_fixed_point(values, share, held["kind"], rounded)
        mask_key = x25519.X25519PrivateKey.from_private_bytes(held["mask-key"])
        # Masks cancel only among sites that were told the same.
        terms = hashlib.sha256(repr([config["cards"], config["weight"]]).encode())
        for other in cards:
            if other != own:
                public = bytes.fromhex(other.mask_key)
                agreed = mask_key.exchange(
                    x25519.X25519PublicKey.from_public_bytes(public)
                )
                key = HKDF(hashes.SHA256(), 32, None, terms.digest()).derive(agreed)
                add_mask(steps, key, 1 if own.mask_key < other.mask_key else -1)
        held["own-mask"] = secrets.token_bytes(32)
        held["cards"] = list(config["cards"])
        add_mask(steps, held["own-mask"])
        return RecordDict({"masked": pack(steps)})

    def _check(self, cards: list[Card], own: Card, held: Any) -> None:
        """Refuse a set of sites that would let the server single one out."""
        members = {card.fingerprint for card in cards}
        if own not in cards or len(members) < max(len(cards), held["least"]):
            raise Refusal(f"it needs at least {held['least']} sites in a sum")
        for card in cards:
            if not card.is_genuine() or card.question != own.question:
                raise Refusal(f"{card.name} did not sign for this sum")
            if self.partners and card != own and card.fingerprint not in self.partners:
                raise Refusal(f"the key of {card.name} is not among its partners")
        past = past_sums.recall(self.folder / held["sum"])
        if names := past_sums.exposed([*past, [card.part for card in cards]]):
            raise Refusal(
                "the sites or their data differ from an earlier run's, and the "
                f"difference could show the values of {', '.join(names)}. That needs "
                "their --consent, or new --keys if the two runs share no data"
            )

    def _open(self, state: Any) -> RecordDict:
        held = _held(state)
        parts = [Card.model_validate_json(card).part for card in held["cards"]]
        past_sums.remember(self.folder / held["sum"], parts)
        del state["held"], state["values"]
        return RecordDict({"open": ConfigRecord({"key": held["own-mask"]})})


def _held(state: Any) -> Any:
    if "held" not in state:
        raise Refusal("it was restarted, and no longer holds its part of this sum")
    return state["held"]
