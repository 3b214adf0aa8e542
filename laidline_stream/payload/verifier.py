"""From soft bits to a verdict on one word, within a budget of tag checks."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np

from laidline_stream.base.arrays import Bits
from laidline_stream.payload import SEALED_BITS
from laidline_stream.payload.code import Code
from laidline_stream.payload.decode import SoftWord, chance_level
from laidline_stream.payload.keys import Key, Keyring

# At most 256 words fail a 28-bit tag in any hour: under 1e-6 wrong payloads a stream-hour, for
# each key held of the issuer that they name.
BURST_CHECKS = 32
CHECKS_PER_HOUR = 224

# Nats over chance before a word is worth a check. It rises by half a nat for each check spent, so
# a weak line is read as early as the budget allows.
MARGIN = -1.0
SOLID = 63.0  # nats at which a word is believed without a tag
MAX_TRIED_ISSUERS = 4  # with more, one decoding looks for any of them
_REMEMBERED_CHECKS = 64
_HOPELESS = 0.5  # of the bar; the true word's evidence is almost never twice what was expected


@dataclass(frozen=True, slots=True, eq=False)
class Finding:
    """A word that is either verified or solid."""

    code: Code
    word: Bits
    message: int
    key: Key | None  # these two only when the tag verified
    id: int | None

    @property
    def issuer(self) -> int:
        return self.message >> SEALED_BITS


class Verifier:
    """Judges one stream's reads."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._checks_left = float(BURST_CHECKS)
        self._refilled_at = 0.0
        # By message: the keys that it was checked under, and which of them gave which id.
        self._checked: OrderedDict[int, tuple[list[Key], Key | None, int | None]] = OrderedDict()

    def judge(self, soft: SoftWord, t: float) -> Finding | None:
        earned = (t - self._refilled_at) * CHECKS_PER_HOUR / 3600
        self._checks_left = min(BURST_CHECKS, self._checks_left + earned)
        self._refilled_at = t
        # The bar rises as the budget drains, which keeps the last checks for convincing words.
        margin = MARGIN + 16 * (1 - self._checks_left / BURST_CHECKS)

        issuers = self._keyring.issuers
        # An issuer to assume, and how many that leaves to choose from. Last, any at all.
        tries: list[tuple[int | None, int | None]] = [(None, len(issuers))]
        if len(issuers) <= MAX_TRIED_ISSUERS:
            tries = [(issuer, 1) for issuer in issuers]
        reach = min(soft.ceiling, soft.expected / _HOPELESS)
        for issuer, choices in [*tries, (None, None)]:
            bar = SOLID if choices is None else min(SOLID, chance_level(choices) + margin)
            if reach < bar:
                continue
            held = choices and issuer is None
            flags = np.frombuffer(self._keyring.issuer_flags, np.bool_).copy() if held else None
            message = soft.decode(issuer, flags)
            word = soft.code.encode(message)
            if (evidence := soft.evidence(word)) >= bar:
                finding = self.check(soft.code, word, message)
                if finding.key or evidence >= SOLID:
                    return finding
        return None

    def check(self, code: Code, word: Bits, message: int) -> Finding:
        """Each word is checked once under an issuer's keys, and again if those change."""
        keys = self._keyring.keys_of(message >> SEALED_BITS)
        checked, key, id = self._checked.get(message, (None, None, None))
        if checked is not keys and (key or self._checks_left >= 1):
            ids = ((key, key.unseal(message)) for key in keys)
            key, id = next(((key, id) for key, id in ids if id is not None), (None, None))
            # A word that verifies was no guess, so only failures are charged.
            self._checks_left -= bool(keys) and not key
            self._checked[message] = keys, key, id
            if len(self._checked) > _REMEMBERED_CHECKS:
                self._checked.popitem(last=False)
        return Finding(code, word, message, key, id)
