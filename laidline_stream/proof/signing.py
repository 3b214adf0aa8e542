"""The keys that sign reports and answers, in one private file that servers may share."""

import hashlib
import json
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt import Key, api_jws
from jwt.algorithms import OKPAlgorithm

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import iso_time
from laidline_stream.proof.documents import ALGORITHM, VERSION, Fields, versioned
from laidline_stream.proof.watched import Watched
from laidline_stream.system.files import locked, replace_private

FORMAT = "laidline-stream-signing-keys"


@dataclass(frozen=True)
class SigningKey:
    kid: str
    made: str
    secret: str | None = field(repr=False)  # in hex; erased when the key is revoked

    @classmethod
    def generate(cls) -> SigningKey:
        private = Ed25519PrivateKey.generate()
        return cls(_kid(private), iso_time(time.time()), private.private_bytes_raw().hex())

    @cached_property
    def private(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(self.secret or ""))

    @property
    def jwk(self) -> Fields:
        """The public half."""
        public = OKPAlgorithm.to_jwk(self.private.public_key(), as_dict=True)
        return {**public, "kid": self.kid, "alg": ALGORITHM, "use": "sig"}

    def sign(self, typ: str, claims: Fields) -> str:
        payload = json.dumps({"version": VERSION, **claims}, separators=(",", ":")).encode()
        key = Key.load(self.private, ALGORITHM)
        return api_jws.encode(payload, key, ALGORITHM, {"typ": typ, "kid": self.kid})


def _kid(private: Ed25519PrivateKey) -> str:
    return hashlib.sha256(private.public_key().public_bytes_raw()).hexdigest()[:16]


def _parse(data: bytes) -> list[SigningKey]:
    fields = versioned(data, "a signing key file", FORMAT)
    with suppress(KeyError, TypeError, ValueError, IndexError):
        keys = [SigningKey(key["kid"], key["made"], key["secret"]) for key in fields["keys"]]
        if keys[0].secret and all(key.kid == _kid(key.private) for key in keys if key.secret):
            return keys
    raise LaidlineError("the signing key file is damaged")


class SigningKeys:
    """The file is made on first use, and a change to it takes effect at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = Watched(path, _parse)

    def all(self) -> list[SigningKey]:
        """The current key, then retired and revoked ones, newest first."""
        if not os.path.lexists(self.path):
            with self._locked():
                if not os.path.lexists(self.path):
                    self._write([SigningKey.generate()])
        return self._file.read()

    def unrevoked(self) -> list[SigningKey]:
        return [key for key in self.all() if key.secret]

    def newest_of(self, kids: Collection[str]) -> SigningKey | None:
        return next((key for key in self.unrevoked() if key.kid in kids), None)

    def rotate(self) -> None:
        with self._locked():
            self._write([SigningKey.generate(), *self._file.read()])

    def revoke(self, kid: str) -> None:
        """If it is the current key, a new one takes its place."""
        with self._locked():
            keys = self._file.read()
            if all(key.kid != kid for key in keys):
                raise LaidlineError(f"{self.path} has no key {kid!r}")
            keys = [replace(key, secret=None) if key.kid == kid else key for key in keys]
            self._write(keys if keys[0].secret else [SigningKey.generate(), *keys])

    @contextmanager
    def _locked(self) -> Iterator[None]:
        path = self.path.resolve()
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with locked(path.with_name(f".{path.name}.lock")):
                yield
        except OSError as error:
            raise LaidlineError(f"{self.path}: cannot write it ({error.strerror})") from None

    def _write(self, keys: list[SigningKey]) -> None:
        listed = [{"kid": key.kid, "made": key.made, "secret": key.secret} for key in keys]
        text = json.dumps({"format": FORMAT, "version": VERSION, "keys": listed}, indent=2)
        replace_private(self.path.resolve(), text.encode())
