"""The server's certificate, the sites' invitations, and a site's own key."""

import ipaddress
import json
import os
import re
import secrets
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)
from flwr.supercore.primitives import asymmetric
from pydantic import BaseModel, Field

from fedlib.deploy.processes import LOOPBACK
from fedlib.errors import InputError, explained
from fedlib.experiment.files import file_names

CONNECTION = "fedlib"
VALID_DAYS = 365
# A node that misses two of these is taken for dead.
HEARTBEAT_SECONDS = 15


class Invitation(BaseModel):
    """All that a site needs to join. Its token admits the first key that shows it."""

    name: str
    address: str = Field(pattern=r"^[\w.:\[\]-]+:\d+$")
    token: str
    authority: str  # The one certificate that the site trusts.

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read one, even if an editor or a mail program has saved it again."""
        try:
            return cls.model_validate(json.loads(path.read_bytes()))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except ValueError:
            raise InputError(f"{path} is no invitation from fedlib serve.") from None


class Hello(BaseModel):
    """What a site says as it joins. `signature` is of the token, by its `key`."""

    name: str
    token: str
    key: str
    signature: str
    version: str
    time: float
    ready: bool = False
    # Why it cannot take part, in words that hold none of its data.
    fault: str = ""


def invite(
    keys: Path, host: str, port: int, names: Iterable[str]
) -> dict[str, Invitation]:
    """Each site's invitation. Creates those, and a certificate, that `keys` lacks."""
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    subject, invited = _subject_name(host), {}
    files = file_names(sorted(names))
    with explained(f"Cannot write to {keys}"):
        for path in keys.glob("*.invitation"):
            if (given := Invitation.read(path)).address != address:
                raise InputError(
                    f"The invitations in {keys} are to {given.address}, not to "
                    f"{address}. For a new address, choose another --keys."
                )
            invited[given.name] = given
        if not (keys / "ca.crt").exists():
            for name, content in _server_files([subject]).items():
                write_private(keys / name, content)
        authority = (keys / "ca.crt").read_text()
        for name in files.keys() - invited.keys():
            new = {"name": name, "address": address, "token": secrets.token_hex(32)}
            invited[name] = Invitation(**new, authority=authority)
            text = invited[name].model_dump_json(indent=2)
            write_private(keys / f"{files[name]}.invitation", text.encode())
    return {name: invited[name] for name in files}


def site_key(folder: Path) -> ec.EllipticCurvePrivateKey:
    """A site's private key, which is made in `folder` and never leaves it."""
    if not (path := folder / "site.key").exists():
        key, _ = asymmetric.generate_key_pairs()
        write_private(path, asymmetric.private_key_to_bytes(key))
    return asymmetric.bytes_to_private_key(path.read_bytes())


def check_names(names: Sequence[str]) -> None:
    """Raise unless the sites' names are distinct, and safe to use as file names."""
    for name in names:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise InputError(
                f"A site's name is up to 64 letters, digits and dashes, not {name!r}."
            )
    if len({name.casefold() for name in names}) < len(names):
        raise InputError("Each site needs a name of its own.")


def write_credentials(folder: Path, host: str, port: int, nodes: Sequence[str]) -> None:
    """For Flower's own commands: `server/`, a FLWR_HOME, and each `nodes/NAME/`."""
    check_names(nodes)
    # The SuperLink's own children reach it on loopback.
    own = _server_files([_subject_name(n) for n in dict.fromkeys([host, LOOPBACK])])
    server = folder.absolute() / "server"
    connection = {
        "address": f"{LOOPBACK}:{port}",
        "root-certificates": str(server / "ca.crt"),
    }
    config = {"superlink": {"default": CONNECTION, CONNECTION: connection}}
    files = {f"server/{name}": content for name, content in own.items()}
    files["server/config.toml"] = tomli_w.dumps(config).encode()
    for name in nodes:
        key, public = asymmetric.generate_key_pairs()
        files[f"nodes/{name}/ca.crt"] = own["ca.crt"]
        files[f"nodes/{name}/node.key"] = key.private_bytes(
            Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()
        )
        files[f"server/{name}.pub"] = public.public_bytes(
            Encoding.OpenSSH, PublicFormat.OpenSSH
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        write_private(folder / name, content)


def write_private(path: Path, content: bytes) -> None:
    """Write a new file that only its owner can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)


def _server_files(hosts: list[x509.GeneralName]) -> dict[str, bytes]:
    """A key, and a self-signed certificate that can vouch for no other."""
    key, public = asymmetric.generate_key_pairs()
    now = datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=SuperLink")
    certificate = (
        x509.CertificateBuilder(name, name, public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # The hosts' clocks may differ.
        .not_valid_after(now + timedelta(days=VALID_DAYS))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA384())
        .public_bytes(Encoding.PEM)
    )
    # Nodes trust ca.crt, and nothing else.
    secret = asymmetric.private_key_to_bytes(key)
    return {"server.key": secret, "server.crt": certificate, "ca.crt": certificate}


def _subject_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if re.fullmatch(r"([a-z0-9-]{1,63}\.)*[a-z0-9-]{1,63}", host.lower()):
            return x509.DNSName(host.lower())
    raise InputError(f"{host!r} is neither a host's name nor an IP address.")
