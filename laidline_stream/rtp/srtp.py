"""Opens SRTP packets (RFC 3711, 6188 and 7714) with the keys of an SDP.

The ciphers are the `cryptography` package's. pylibsrtp offers no MKI, no AES-256 counter mode and
no way to join a call after its sequence numbers have wrapped.
"""

import hmac
from collections.abc import Iterable
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from laidline_stream.rtp import packet as wire
from laidline_stream.rtp.sdp import Crypto

_MOST_ROLLOVERS = 256  # before we joined: over 90 hours of 20 ms packets
_SEARCH_EVERY = 250  # packets that no key opens, as a search costs as much as that many


class Suite(NamedTuple):
    key_bytes: int
    salt_bytes: int
    tag_bytes: int
    gcm: bool = False


SUITES = {
    **{
        f"{name}_HMAC_SHA1_{tag}": Suite(bits // 8, 14, tag // 8)
        for bits in (128, 192, 256)
        for name in (f"AES_CM_{bits}", f"AES_{bits}_CM")  # both spellings are in use
        for tag in (32, 80)
    },
    "AEAD_AES_128_GCM": Suite(16, 12, 16, gcm=True),
    "AEAD_AES_256_GCM": Suite(32, 12, 16, gcm=True),
}


def is_usable(crypto: Crypto) -> bool:
    """Without a tag, nothing would show that a key is the right one."""
    suite = SUITES.get(crypto.suite)
    if suite is None or not crypto.authenticated or (suite.gcm and not crypto.encrypted):
        return False
    return len(crypto.key) == suite.key_bytes + suite.salt_bytes


def _counter_mode(key: bytes, start: int, data: bytes) -> bytes:
    cipher = Cipher(algorithms.AES(key), modes.CTR((start << 16).to_bytes(16)))
    return cipher.decryptor().update(data)


class _SessionKeys:
    def __init__(self, crypto: Crypto) -> None:
        self._crypto = crypto
        self._suite = suite = SUITES[crypto.suite]
        master, salt = crypto.key[: suite.key_bytes], crypto.key[suite.key_bytes :].ljust(14, b"\0")
        self._key, self._tag_key, salt = (
            _counter_mode(master, int.from_bytes(salt) ^ label << 48, bytes(size))
            for label, size in enumerate((suite.key_bytes, 20, suite.salt_bytes))
        )
        self._salt = int.from_bytes(salt)
        self._gcm = AESGCM(self._key) if suite.gcm else None

    def open(
        self, datagram: bytes, start: int, rollovers: Iterable[int]
    ) -> tuple[bytes, int] | None:
        """The plain payload, and the count of rollovers with which its tag holds."""
        mki, tag_at = self._crypto.mki, len(datagram) - (0 if self._gcm else self._suite.tag_bytes)
        end = tag_at - len(mki)
        if end < start or datagram[end:tag_at] != mki:
            return None
        place = self._salt ^ int.from_bytes(datagram[8:12]) << 48 ^ int.from_bytes(datagram[2:4])
        payload = datagram[start:end]
        for rollover in rollovers:
            nonce = place ^ rollover << 16
            if self._gcm:
                try:
                    return self._gcm.decrypt(
                        nonce.to_bytes(12), payload, datagram[:start]
                    ), rollover
                except InvalidTag:
                    continue
            tag = hmac.digest(self._tag_key, datagram[:end] + rollover.to_bytes(4), "sha1")
            if hmac.compare_digest(tag[: self._suite.tag_bytes], datagram[tag_at:]):
                if self._crypto.encrypted:
                    payload = _counter_mode(self._key, nonce, payload)
                return payload, rollover
        return None


class SrtpReceiver:
    """One stream's. It finds the sender's key among those given, and its count of rollovers."""

    def __init__(self, keys: Iterable[Crypto]) -> None:
        self.proven = False  # a packet has been opened, so the sender does encrypt
        self._keys = [_SessionKeys(crypto) for crypto in keys if is_usable(crypto)]
        self._rollover = self._failures = 0

    def open(self, datagram: bytes) -> bytes | None:
        """The plain RTP packet, or None if no key fits."""
        start, last = wire.header_size(datagram), self._rollover
        likely = [last, last + 1, max(last - 1, 0), 0]
        search = not self.proven and self._failures % _SEARCH_EVERY in (0, 2)
        for rollovers in [likely, range(_MOST_ROLLOVERS)] if search else [likely]:
            for n, keys in enumerate(self._keys):
                if opened := keys.open(datagram, start, rollovers):
                    self._keys.insert(0, self._keys.pop(n))
                    self._rollover, self.proven = opened[1], True
                    return datagram[:start] + opened[0]
        self._failures += 1
        return None
