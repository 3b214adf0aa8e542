"""One track of a gateway's call: messages in, decoded a tick's worth at a time."""

from collections.abc import Callable

from laidline_codecs import CodecError
from laidline_stream.audio.format_checks import Pace, too_many_bad
from laidline_stream.base.errors import LaidlineError
from laidline_stream.reading.timeline import GapCause
from laidline_stream.server.calls import Call
from laidline_stream.server.line import Line
from laidline_stream.sources.wire import WireDecoder, WireFormat, open_channels

_MOST_WAITING_SECONDS = 2.0  # a burst is decoded as it comes, not kept for the next tick
_PACE_SECONDS = 4.0
_PACE_RATIOS = (1 / 6, 1 / 4, 1 / 3, 1 / 2, 2, 3, 4, 6)


class Track:
    """A format that cannot be read still gets a stream, whose verdict then names the cause."""

    def __init__(self, line: Line, name: str, wire: Callable[[], WireFormat]) -> None:
        self._line = line
        self._decoder: WireDecoder | None = None
        self._waiting: list[bytes] = []
        self._waiting_seconds = 0.0
        self._good = self._bad = 0
        self._pace = Pace(_PACE_RATIOS, _PACE_SECONDS)
        self.inlets = []
        try:
            self.inlets = open_channels(line.open, name, (known := wire()).channels)
            self.reformat(known)
        except (LaidlineError, CodecError) as error:
            self.inlets = self.inlets or [line.open(name)]
            self.undecodable(str(error))

    def reformat(self, wire: WireFormat) -> None:
        self.flush()
        self.wire = wire
        self._pace.restart()
        self._decoder = WireDecoder(wire, self.inlets)
        self._byte_rate = wire.frame_bytes * wire.sample_rate  # 0 for a codec that has packets

    def write(self, payload: bytes) -> float:
        """Returns how long the audio lasts."""
        if not (self._decoder and payload):
            return 0
        if self._byte_rate:
            seconds = len(payload) / self._byte_rate
            self._waiting.append(payload)
            self._waiting_seconds += seconds
            if self._waiting_seconds > _MOST_WAITING_SECONDS:
                self.flush()
        else:
            try:
                seconds = self._decoder.seconds(payload)
                self._decoder.write([payload])  # only decoding shows a bad packet
            except CodecError:
                self.malformed()
                return 0
        self._good += 1
        return seconds

    def gap(self, seconds: float, cause: GapCause) -> None:
        self.flush()
        self._pace.restart()
        for inlet in self.inlets:
            inlet.gap(seconds, cause)

    def malformed(self, messages: int = 1) -> None:
        self._bad += messages
        self._line.site.tell(Call.count_malformed, messages)

    def undecodable(self, cause: str) -> None:
        for inlet in self.inlets:
            inlet.undecodable(cause)

    def flush(self) -> None:
        if self._waiting and self._decoder:
            seconds, each = self._waiting_seconds, self._waiting_seconds / len(self._waiting)
            if ratio := self._pace.feed(self._line.heard_at, seconds, each):
                self.undecodable(
                    f"the audio arrives at {ratio:.2g} times the pace of its declared format: "
                    "check its sample rate, channels and encoding"
                )
            self._decoder.write(self._waiting)
            self._waiting, self._waiting_seconds = [], 0.0

    def close(self) -> None:
        self.flush()
        if too_many_bad(self._bad, self._good):
            self.undecodable(f"many messages were not valid {self._line.route} audio")
        for inlet in self.inlets:
            inlet.close()
