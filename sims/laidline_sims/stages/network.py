"""What a network does to packets."""

from dataclasses import dataclass

import numpy as np

from laidline_sims.stages.base import Rng, number
from laidline_sims.stages.codecs import FRAME_SECONDS, Mask, Network
from laidline_stream.base.errors import LaidlineError
from laidline_stream.rtp.jitter import WAIT_SECONDS, JitterBuffer

_TICKS = 160  # one packet on an 8 kHz RTP clock


@dataclass(frozen=True)
class Loss(Network):
    """Independent loss, or a Gilbert channel whose bursts average `burst` packets."""

    percent: float = number(0, 100)
    burst: float | None = number(1, 1000, None)

    def check(self) -> None:
        if self.burst and self.percent > (most := 100 * self.burst / (self.burst + 1)):
            raise LaidlineError(f"bursts of {self.burst:g} can lose {most:.3g} percent at most")

    def survivors(self, sent: Mask, rng: Rng) -> Mask:
        draws, share = rng.random(len(sent)), self.percent / 100
        if self.burst is None:
            return sent & (draws >= share)
        after_loss, after_arrival = 1 - 1 / self.burst, share / (1 - share) / self.burst
        lost, chance = np.zeros(len(sent), bool), share
        for index, draw in enumerate(draws.tolist()):
            lost[index] = draw < chance
            chance = after_loss if lost[index] else after_arrival
        return sent & ~lost


@dataclass(frozen=True)
class Jitter(Network):
    """Exponential delays averaging `ms` reorder the packets; our jitter buffer sorts them again.

    A packet that comes after the buffer has stopped waiting for it is lost.
    """

    ms: float = number(0, 250)
    wait_ms: float = number(0, 1000, 1000 * WAIT_SECONDS)

    def survivors(self, sent: Mask, rng: Rng) -> Mask:
        indices = np.flatnonzero(sent)
        arrivals = indices * FRAME_SECONDS + rng.exponential(self.ms / 1000, len(indices))
        buffer: JitterBuffer[int] = JitterBuffer(self.wait_ms / 1000)
        for arrival, index in sorted(zip(arrivals.tolist(), indices.tolist(), strict=True)):
            buffer.release(arrival)  # as a receiver's timer would have, by now
            buffer.push(index & 0xFFFF, index * _TICKS & 0xFFFFFFFF, arrival, index, _TICKS, 8000)
        buffer.flush()
        played = np.zeros(len(sent), bool)
        played[[item for item in buffer.ready if isinstance(item, int)]] = True
        return played
