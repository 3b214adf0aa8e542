"""Keys, their files, and the sealing of an id under one."""

import hashlib
import hmac
import json
import operator
import os
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from laidline_stream.base.errors import LaidlineError
from laidline_stream.payload import ID_BITS, MAX_ID, MAX_ISSUER, SEALED_BITS, TAG_BITS
from laidline_stream.system.files import create_private

FORMAT, VERSION = "laidline-stream-key", 1
SECRET_BYTES = 32
MAX_FILE_BYTES = 16_384
MAX_NAME_CHARS = 200


def _whole_number(name: str, value: int, highest: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value <= highest:
        raise LaidlineError(f"{name} must be a whole number from 0 to {highest}, got {value!r}")
    return operator.index(value)


@dataclass(frozen=True, slots=True)
class Key:
    """An issuer's shared secret: whoever can verify its marks can also make them."""

    issuer: int
    secret: bytes = field(repr=False)
    name: str | None = field(default=None, compare=False)  # for people; events repeat it

    def __post_init__(self) -> None:
        object.__setattr__(self, "issuer", _whole_number("issuer", self.issuer, MAX_ISSUER))
        if not isinstance(self.secret, bytes) or len(self.secret) != SECRET_BYTES:
            raise LaidlineError(f"a key's secret must be {SECRET_BYTES} bytes")
        name = self.name
        if name is not None and not (
            isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_CHARS
        ):
            raise LaidlineError(f"a key's name is one line of 1 to {MAX_NAME_CHARS} characters")

    @classmethod
    def generate(cls, issuer: int, name: str | None = None) -> Self:
        return cls(issuer, secrets.token_bytes(SECRET_BYTES), name)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with Path(path).open("rb") as file:
                return cls.parse(file.read(MAX_FILE_BYTES + 1))
        except OSError as error:
            raise LaidlineError(f"{path}: cannot read the key ({error.strerror})") from None
        except LaidlineError as error:
            raise LaidlineError(f"{path}: {error}") from None

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        """A key from a key file's contents, as a secret store would hand them over."""
        try:
            data = text.encode() if isinstance(text, str) else text  # bytes may start with a BOM
            fields = json.loads(data) if len(data) <= MAX_FILE_BYTES else None
        except ValueError, RecursionError:
            fields = None
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise LaidlineError("not a key file; `laidline-stream keygen` makes one")
        if not isinstance(version := fields.get("version"), int):
            raise LaidlineError("the key file is damaged: its version is not a whole number")
        if version != VERSION:
            raise LaidlineError(f"the key file is not version {VERSION}; upgrade laidline-stream")
        try:
            key = cls(fields["issuer"], bytes.fromhex(fields["secret"]))
        except KeyError, TypeError, ValueError:
            raise LaidlineError("the key file is damaged: bad issuer or secret") from None
        if fields.get("fingerprint") != key.fingerprint:
            raise LaidlineError("the key file is damaged: it does not match its fingerprint")
        return replace(key, name=fields.get("name"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Create an owner-only file. An existing one is never overwritten."""
        fields = {
            "format": FORMAT,
            "version": VERSION,
            "issuer": self.issuer,
            "secret": self.secret.hex(),
            "fingerprint": self.fingerprint,
            **({"name": self.name} if self.name else {}),
        }
        try:
            file = create_private(Path(path))
        except FileExistsError:
            raise LaidlineError(f"{path}: already exists, and a key is never overwritten") from None
        try:
            with file:
                file.write(json.dumps(fields, indent=2).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            Path(path).unlink()
            raise

    @property
    def fingerprint(self) -> str:
        """Names the key without revealing it."""
        return f"{self._derive('fingerprint', 0, 32):08x}"

    def seal(self, id: int) -> int:
        """The 70-bit message for `id`: issuer, masked id, tag."""
        id = _whole_number("id", id, MAX_ID)
        tag = self._derive("tag", id, TAG_BITS)
        masked = id ^ self._derive("mask", tag, ID_BITS)
        return self.issuer << SEALED_BITS | masked << TAG_BITS | tag

    def unseal(self, message: int) -> int | None:
        """The id in `message`, if this key sealed it."""
        tag = message % 2**TAG_BITS
        id = (message >> TAG_BITS & MAX_ID) ^ self._derive("mask", tag, ID_BITS)
        return id if hmac.compare_digest(self.seal(id).to_bytes(9), message.to_bytes(9)) else None

    def expand(self, purpose: str, id: int, detail: bytes, count: int) -> bytes:
        """`count` secret bytes, unrelated to those for any other purpose, id or detail."""
        text = f"P70/2/{purpose}".encode() + self.issuer.to_bytes(2) + id.to_bytes(4) + detail
        return hashlib.shake_256(hmac.digest(self.secret, text, "sha256")).digest(count)

    def _derive(self, purpose: str, value: int, bits: int) -> int:
        text = f"P70/1/{purpose}".encode() + self.issuer.to_bytes(2) + value.to_bytes(4)
        return int.from_bytes(hmac.digest(self.secret, text, "sha256")[:4]) >> (32 - bits)


class Keyring:
    """The keys a reader holds: any number of issuers, and several keys each while rotating."""

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self.version = 0  # goes up with each `replace`
        self.replace(keys)

    @classmethod
    def of(cls, keys: Iterable[Key]) -> Keyring:
        """A keyring is shared, not copied, so that `replace` reaches calls in progress."""
        return keys if isinstance(keys, Keyring) else cls(keys)

    def replace(self, keys: Iterable[Key]) -> None:
        by_issuer: dict[int, list[Key]] = {}
        for key in dict.fromkeys([keys] if isinstance(keys, Key) else keys):
            if not isinstance(key, Key):
                raise TypeError(f"expected keys from Key.load(), got a {type(key).__name__}")
            by_issuer.setdefault(key.issuer, []).append(key)
        flags = bytearray(MAX_ISSUER + 1)
        for issuer in by_issuer:
            flags[issuer] = 1
        self._flags = bytes(flags)
        self._by_issuer = by_issuer  # one assignment, so a scoring thread sees old or new
        self.version += 1

    @property
    def issuers(self) -> list[int]:
        return list(self._by_issuer)

    @property
    def issuer_flags(self) -> bytes:
        """A byte for every possible issuer: 1 if a key of it is held."""
        return self._flags

    def keys_of(self, issuer: int) -> list[Key]:
        return self._by_issuer.get(issuer, [])

    def __iter__(self) -> Iterator[Key]:
        return (key for keys in self._by_issuer.values() for key in keys)

    def __len__(self) -> int:
        return sum(map(len, self._by_issuer.values()))
