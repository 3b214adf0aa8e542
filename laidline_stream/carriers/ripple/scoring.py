"""Each block's score, in nats, for genuine speech against a good forgery.

Beating chance would not do: a forger who picks similar speech, mixes the original in or erases
the chips that disagree beats chance easily. So a chip earns only by how much better genuine
speech explains it than speech that is half alike, and each block of speech has a price.
"""

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.ripple import binding, layout
from laidline_stream.carriers.ripple.heard import Table

_GENUINE, _FORGED = 2.0, 0.5  # slopes from a leaning to a chip, for features 93 % and 53 % alike
_PRICE, _STRENGTH_PRICE = 0.01, 0.05  # of a block of speech, plus this much of its strength
_ERASURE = 0.06  # for a binding chip weaker than the chips around it
_FADING = 0.5  # for a block under half as strong as the line has been
_HOLE = 0.5  # for each unmarked block of speech, up to HOLE_BLOCKS in a row
_QUIET = 0.03  # softer speech earns less: it may be an original under a forger's pause
_SKIP = 1.5  # for words left out at a pause, as barge-in does
_FAINT, _LEAST_USUAL = 0.3, 0.4  # of a line's usual strength, if that is enough to tell by
HOLE_BLOCKS = 4  # so much unmarked speech in a row is never covered
CUT = -1e3

_TRUST = 0.95
_BACK_FRAMES, _AHEAD_FRAMES = 8, 8  # that a jitter buffer may repeat or drop
_PAUSE_FRAMES = 12
_FRAMES = layout.PATTERN_FRAMES
_IS_BOUND = binding.CHIP_OF >= 0


@kernel
def block_scores(
    blocks: Table,
    first_block: int,
    frames: Table,
    positions: NDArray[np.int64],
    pads: Floats,
    reached: int,
    usual_strength: float,
) -> tuple[Floats, NDArray[np.int64]]:
    """The scores, and each block's last row of `frames`, or -1 if it shows no mark in order.

    `positions` count frames since the epoch. Those up to `reached` have been verified before.
    """
    scores, last_rows = np.zeros(len(blocks), np.float32), np.full(len(blocks), -1)
    previous, credit, repeats = -1, 0.0, np.zeros(len(blocks), np.bool_)
    for n in range(len(frames)):
        frame, at = frames[n], frames[n].block - first_block
        if at < 0:  # the last one verified
            previous = n
            continue
        if positions[n] < reached - _BACK_FRAMES:  # said again, out of order, or an echo
            repeats[at] = True
            continue
        if previous >= 0:
            passed = (frame.time - frames[previous].time) / layout.FRAME_SECONDS
            moved = positions[n] - positions[previous]
            if passed < _PAUSE_FRAMES and abs(moved - passed) > _AHEAD_FRAMES:
                scores[at], credit = scores[at] + CUT, 0.0
            elif (moved + _PAUSE_FRAMES) % _FRAMES - _PAUSE_FRAMES > 1.15 * passed + _AHEAD_FRAMES:
                scores[at], credit = scores[at] - _SKIP, 0.0
            elif passed >= _PAUSE_FRAMES:
                credit = 0.0
        previous = last_rows[at] = n
        if _IS_BOUND[frame.frame]:
            bet = _TRUST * frame.belief * pads[n]
            earned = np.log1p(bet * np.tanh(_GENUINE * frame.leaning))
            earned -= np.log1p(bet * np.tanh(_FORGED * frame.leaning))
            softness = min(1, frame.loudness / _QUIET) if earned > 0 else 1
            scores[at] += frame.weight * earned * softness
            scores[at] -= _ERASURE * frame.weight * (blocks[at].strength - frame.belief**2)
            credit += frame.weight * earned
        # A guessed step, or a path that ran on into a pause, must not shut out what follows.
        if credit > 1 and blocks[at].speech:
            reached = max(reached, positions[n])
    hole = 0
    for at in range(len(blocks)):
        block = blocks[at]
        if last_rows[at] >= 0:
            hole = 0
            if block.speech:
                scores[at] -= _PRICE + _STRENGTH_PRICE * max(block.strength, 0)
                scores[at] -= _FADING * max(0.0, usual_strength / 2 - max(block.strength, 0))
        elif block.speech:
            hole += 1
            if hole <= HOLE_BLOCKS:
                scores[at] -= _PRICE + _HOLE * usual_strength**2 + _HOLE * repeats[at]
    # A path can run straight through unmarked words, if the mark goes on where it would have.
    for at in range(len(blocks)):
        is_faint = blocks[at].strength < _FAINT * usual_strength
        if is_faint and blocks[at].speech and usual_strength > _LEAST_USUAL:
            last_rows[at] = -1
    return scores, last_rows
