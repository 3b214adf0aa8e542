"""Marks a file's channels. Near-identical ones share a mark, since two would spoil a downmix."""

from collections.abc import Callable, Sequence

import numpy as np

from laidline_stream.audiofile import AudioFile
from laidline_stream.base.arrays import Floats
from laidline_stream.marking.marker import Marker

_LEAST_CORRELATION = 0.9
_QUIET = 1e-6  # of full scale, in power; such a block says nothing of its channels


def leaders_of(file: AudioFile) -> list[int]:
    """For each channel, the first that is much the same all through the file: often itself."""
    alike = np.ones((file.channels, file.channels), bool)
    if file.channels > 1:
        with file.reopen() as again, np.errstate(all="ignore"):  # the marker names bad samples
            for block in again:
                products = block @ block.T
                powers = products.diagonal()
                quiet = powers <= _QUIET * block.shape[1]
                close = products**2 > _LEAST_CORRELATION**2 * np.outer(powers, powers)
                alike &= close | np.outer(quiet, quiet)
                if not np.triu(alike, 1).any():
                    break
    leaders: list[int] = []
    for channel in range(file.channels):
        leaders.append(next((first for first in leaders if alike[first, channel]), channel))
    return leaders


class ChannelMarker:
    """Blocks are (channels, samples). Each channel gets its leader's mark, at its own level."""

    def __init__(self, leaders: Sequence[int], new_marker: Callable[[], Marker]) -> None:
        self._leaders = leaders
        self._markers = {leader: new_marker() for leader in sorted(set(leaders))}
        self.markers = list(self._markers.values())
        self._held: Floats = np.empty((len(leaders), 0), np.float32)

    def feed(self, block: Floats) -> Floats:
        self._held = np.concatenate((self._held, block), axis=1)
        return self._spread({n: marker.feed(block[n]) for n, marker in self._markers.items()})

    def flush(self) -> Floats:
        tails = {n: np.array(marker.flush(), np.float32) for n, marker in self._markers.items()}
        return self._spread(tails)

    def _spread(self, marked: dict[int, Floats]) -> Floats:
        plain, self._held = np.split(self._held, [len(marked[0])], axis=1)
        out = np.stack([marked[leader] for leader in self._leaders])
        for channel, leader in enumerate(self._leaders):
            own, led = plain[channel], plain[leader]
            if channel != leader and not np.array_equal(own, led):
                gain = own @ led / (led @ led or 1)
                out[channel] = np.clip(own + gain * (marked[leader] - led), -1, 1)
        return out
