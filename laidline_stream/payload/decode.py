"""Soft bits, and the codewords that explain them, judged on absolute evidence."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Bits, Floats
from laidline_stream.base.jit import kernel
from laidline_stream.payload import ISSUER_BITS, SEALED_BITS
from laidline_stream.payload.code import BCH, Code
from laidline_stream.payload.ordered import BEST_BITS, likeliest_message

TRUST = 0.98  # no single bit is believed further, so a confident error costs only 3.9 nats

# The share of a long word's evidence that lies in its best bits. Between these, both decoders run.
_FEW_BITS_WILL_DO, _ALL_BITS_NEEDED = 0.97, 0.75


def chance_level(issuers: int = 1 << ISSUER_BITS) -> float:
    """The evidence that the best wrong codeword reaches, since so many are on offer."""
    return SEALED_BITS * math.log(2) + math.log(issuers)


@kernel
def _weigh(soft: Floats) -> tuple[Bits, Floats, Floats, float]:
    """Each bit, the belief in it and the cost of flipping it; and the evidence for them all."""
    beliefs, costs = np.zeros(len(soft), np.float32), np.zeros(len(soft), np.float32)
    ceiling = 0.0
    for i in range(len(soft)):
        if soft[i] != 0:  # most of a long word is unheard
            beliefs[i] = belief = TRUST * math.tanh(0.5 * abs(soft[i]))
            agreeing = math.log1p(belief)
            costs[i] = agreeing - math.log1p(-belief)
            ceiling += agreeing
    return (soft > 0).view(np.uint8), beliefs, costs, ceiling


@kernel
def _cost_of(word: Bits, hard: Bits, costs: Floats) -> float:
    total = 0.0
    for i in range(len(costs)):
        total += costs[i] * (word[i] ^ hard[i])
    return total


class SoftWord:
    """A log-likelihood ratio for each bit of a word, and how well each codeword explains them."""

    def __init__(self, soft: Floats, code: Code = BCH) -> None:
        self.code = code
        self._hard, self._belief, self._flip_costs, ceiling = _weigh(soft)
        self.ceiling = ceiling  # no word has more evidence

    @property
    def expected(self) -> float:
        """The evidence that the true word has on average."""
        return self.ceiling - float(self._flip_costs @ (1 - self._belief)) / 2

    def evidence(self, word: Bits) -> float:
        """The log-likelihood ratio, in nats, of this word against random bits."""
        return self.ceiling - _cost_of(word, self._hard, self._flip_costs)

    @cached_property
    def _best(self) -> NDArray[np.intp]:
        return np.argsort(-self._flip_costs, kind="stable")[:BEST_BITS]

    def decode(self, issuer: int | None = None, among: NDArray[np.bool_] | None = None) -> int:
        """The likeliest message found. There always is one: ask for its `evidence`.

        `among` flags the issuers to prefer, when there are too many to try each as `issuer`.
        """
        code, found = self.code, []
        share = float(np.log1p(self._belief[self._best]).sum()) / (self.ceiling + 1e-9)
        if not code.decode_long or share > _ALL_BITS_NEEDED:
            known = 0 if issuer is None else issuer << SEALED_BITS
            rows = code.generator[0 if issuer is None else ISSUER_BITS :]
            target = self._hard ^ code.encode(known)
            found.append(
                known | likeliest_message(rows, target, self._flip_costs, self._best, among)
            )
        if code.decode_long and share < _FEW_BITS_WILL_DO:
            signs = (self._hard ^ code.mask) * np.float32(2) - 1
            found.append(code.decode_long(signs * self._flip_costs, issuer))
        if len(found) == 1:
            return found[0]
        return max(found, key=lambda message: self.evidence(code.encode(message)))
