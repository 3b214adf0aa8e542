"""Format 2's code: tail-biting convolutional, so that a weak line hears no bit twice for 10 s.

Any run of its bits is spread evenly round the trellis, so a clean line needs hardly more bits
than the message has.
"""

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Bits, Floats
from laidline_stream.base.jit import kernel
from laidline_stream.payload import ISSUER_BITS, MESSAGE_BITS
from laidline_stream.payload.code import Code, bits_of, number_of, public_bits

LENGTH = 736
MEMORY = 12
# Bit i multiplies the input i steps back. All have both end bits set, which the decoder needs.
POLYNOMIALS = (
    *(0o16677, 0o15167, 0o15511, 0o17713, 0o16563, 0o12365),
    *(0o12631, 0o14661, 0o10717, 0o11055, 0o13725),
)
_STRIDE = 27  # near 70 over the golden ratio squared
_STEPS = np.arange(LENGTH) * _STRIDE % MESSAGE_BITS
_KINDS = np.arange(LENGTH) % len(POLYNOMIALS)
# The step at which each message bit goes in. This spreads the issuer's, which are often known.
_INPUTS = np.arange(MESSAGE_BITS) * _STRIDE % MESSAGE_BITS

_STATES, _HALF = 1 << MEMORY, 1 << MEMORY - 1
_RUN_UP = 35  # steps before and after the circle, for the search to settle
# Each polynomial's output on leaving a state of the lower half with input 0: +1 for a 1.
_OUTPUTS: Floats = np.asarray(
    np.bitwise_count(np.array(POLYNOMIALS)[:, None] & np.arange(0, _STATES, 2)) % 2 * 2.0 - 1,
    np.float32,
)


@kernel
def _branch_scores(soft: Floats, outputs: Floats) -> Floats:
    scores = np.zeros((MESSAGE_BITS, _HALF), np.float32)
    for step in range(MESSAGE_BITS):
        row = scores[step]
        for kind in range(len(outputs)):
            weight = soft[step, kind]
            if weight:
                for state in range(_HALF):
                    row[state] += weight * outputs[kind, state]
    return scores


@kernel
def _likeliest_inputs(scores: Floats, known: NDArray[np.int8]) -> Bits:
    """Viterbi's search, twice round the circle. `known` is each step's input, or -1."""
    steps = MESSAGE_BITS + 2 * _RUN_UP
    from_upper = np.empty((steps, 2, _HALF), np.bool_)
    totals, fresh = np.zeros(_STATES, np.float32), np.empty((2, _HALF), np.float32)
    for n in range(steps):
        step = (n + MESSAGE_BITS - _RUN_UP) % MESSAGE_BITS
        for bit in range(2):
            sign, barred = np.float32(1 - 2 * bit), np.float32(1e3 * (known[step] == 1 - bit))
            row, out, choices = scores[step], fresh[bit], from_upper[n, bit]
            for state in range(_HALF):
                lower = totals[state] + sign * row[state]
                upper = totals[state + _HALF] - sign * row[state]
                choices[state] = upper > lower
                out[state] = (upper if upper > lower else lower) - barred
        for state in range(_HALF):
            totals[2 * state], totals[2 * state + 1] = fresh[0, state], fresh[1, state]
    inputs, state = np.empty(MESSAGE_BITS, np.uint8), int(totals.argmax())
    for n in range(steps - 1, _RUN_UP - 1, -1):
        bit, state = state & 1, state >> 1
        inputs[(n - _RUN_UP) % MESSAGE_BITS] = bit
        state += _HALF * from_upper[n, bit, state]
    return inputs


def _decode(soft: Floats, issuer: int | None) -> int:
    by_step = np.zeros((MESSAGE_BITS, len(POLYNOMIALS)), np.float32)
    by_step[_STEPS, _KINDS] = soft
    known = np.full(MESSAGE_BITS, -1, np.int8)
    if issuer is not None:
        known[_INPUTS[:ISSUER_BITS]] = bits_of(issuer, ISSUER_BITS)
    return number_of(_likeliest_inputs(_branch_scores(by_step, _OUTPUTS), known)[_INPUTS])


_delays = np.minimum((_STEPS - _INPUTS[:, None]) % MESSAGE_BITS, MEMORY + 1)
TRELLIS = Code(
    (np.array(POLYNOMIALS)[_KINDS] >> _delays & 1).astype(np.uint8),
    public_bits("P70/2/mask", LENGTH),
    _decode,
)
