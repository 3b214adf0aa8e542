"""From soft bits to a verdict on one word, within a budget of tag checks."""

from collections import OrderedDict
from dataclasses import dataclass

from laidline_stream.base.arrays import Bits
from laidline_stream.payload import SEALED_BITS
from laidline_stream.payload.code import message_of
from laidline_stream.payload.decode import SoftWord, chance_level
from laidline_stream.payload.keys import Key, Keyring

# At most 256 failed checks of a 28-bit tag in any hour: under 1e-6 wrong payloads a stream-hour.
BURST_CHECKS = 32
CHECKS_PER_HOUR = 224

MARGIN = 3.0  # nats over chance before a word is worth a check
SOLID = 63.0  # nats at which a word is believed without a tag
MAX_TRIED_ISSUERS = 4  # more than this are decoded as if unknown, which costs about 1 dB
_REMEMBERED_CHECKS = 64


@dataclass(frozen=True, slots=True, eq=False)
class Finding:
    """A word that is either verified or solid."""

    word: Bits
    message: int
    id: int | None  # only when the tag verified

    @property
    def issuer(self) -> int:
        return self.message >> SEALED_BITS


class Verifier:
    """Judges one stream's reads."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._checks_left = float(BURST_CHECKS)
        self._refilled_at = 0.0
        self._checked: OrderedDict[tuple[int, Key], int | None] = OrderedDict()

    def judge(self, soft: SoftWord, t: float) -> Finding | None:
        earned = (t - self._refilled_at) * CHECKS_PER_HOUR / 3600
        self._checks_left = min(BURST_CHECKS, self._checks_left + earned)
        self._refilled_at = t
        # The bar rises as the budget drains, which keeps the last checks for convincing words.
        margin = MARGIN + 16 * (1 - self._checks_left / BURST_CHECKS)

        issuers = self._keyring.issuers
        assumed: list[int | None] = list(issuers) if len(issuers) <= MAX_TRIED_ISSUERS else []
        for issuer in [*assumed, None]:
            worth_checking = min(SOLID, chance_level(issuer is not None) + margin)
            if soft.ceiling < worth_checking:
                continue
            word = soft.decode(issuer)
            evidence = soft.evidence(word)
            if evidence >= worth_checking:
                message = message_of(word)
                id = self.verified_id(message)
                if id is not None or evidence >= SOLID:
                    return Finding(word, message, id)
        return None

    def verified_id(self, message: int) -> int | None:
        keys = self._keyring.keys_of(message >> SEALED_BITS)
        unchecked = [key for key in keys if (message, key) not in self._checked]
        if unchecked and self._checks_left >= min(len(unchecked), BURST_CHECKS):
            ids = {(message, key): key.unseal(message) for key in unchecked}
            self._checked.update(ids)
            # A word that verifies was no guess, so only failures are charged.
            if all(id is None for id in ids.values()):
                self._checks_left -= len(ids)
            while len(self._checked) > _REMEMBERED_CHECKS + len(keys):
                self._checked.popitem(last=False)
        known = (self._checked.get((message, key)) for key in keys)
        return next((id for id in known if id is not None), None)
