"""WebRTC audio from aiortc: any track, or a receiver's packets before aiortc buffers them."""

import asyncio
import time
from functools import partial
from typing import TYPE_CHECKING, Any

import av
import numpy as np
from aiortc import MediaStreamTrack, RTCPeerConnection, RTCRtpReceiver
from aiortc.mediastreams import MediaStreamError
from aiortc.rtp import RtpPacket as AiortcPacket

from laidline_stream.base.errors import LaidlineError
from laidline_stream.rtp import Identity, RtpDemux, RtpOptions
from laidline_stream.rtp.packet import RtpPacket, timestamp_step
from laidline_stream.sources.rtp import end_streams
from laidline_stream.sources.srtp import DirectReads

if TYPE_CHECKING:
    from laidline_stream.live.pipeline import Intake

_SLACK_SECONDS = 0.008  # less than the shortest packet that browsers send
_LEAP_SECONDS = 5.0  # how far timestamps may run ahead of the clock and still be believed
_MOST_SSRCS = 4


def gather_only_on(peer: RTCPeerConnection, host: str) -> None:
    """Call before `setLocalDescription`. Left alone, aiortc opens a port on every interface."""

    def gather(ice: Any, component: int, addresses: list[str]) -> Any:
        return type(ice).get_component_candidates(ice, component, [host])

    for transceiver in peer.getTransceivers():
        ice: Any = transceiver.receiver.transport.transport.iceGatherer._connection
        ice.get_component_candidates = partial(gather, ice)


class TrackSource:
    """Reads an aiortc audio track to its end, as one stream with its channels mixed.

    It consumes the frames: to use them elsewhere too, pass `MediaRelay().subscribe(track)`.
    """

    def __init__(
        self, track: MediaStreamTrack, stream: str | None = None, call_id: str | None = None
    ) -> None:
        if track.kind != "audio":
            raise LaidlineError(f"TrackSource reads audio tracks, got a {track.kind} track")
        self._track = track
        self._stream = stream or f"webrtc/{track.id}"
        self._call_id = call_id
        self._due: int | None = None  # the position that would follow on without a gap
        self._shape: tuple[int, str, str] | None = None
        self._heard_at = 0.0

    async def run(self, pipeline: Intake) -> None:
        inlet = pipeline.open(self._stream, self._call_id)
        try:
            while True:
                frame = await self._track.recv()
                assert isinstance(frame, av.AudioFrame)
                shape = (frame.sample_rate, frame.layout.name, frame.format.name)
                if shape != self._shape:
                    self._shape, self._due = shape, None
                    converter = av.AudioResampler("fltp")
                inlet.gap(self._missing_before(frame), "lost")
                for converted in converter.resample(frame):
                    mono = np.asarray(converted.to_ndarray().mean(axis=0), np.float32)
                    inlet.write(mono, frame.sample_rate)
                await pipeline.room(inlet)  # a file's track has no pace of its own
        except MediaStreamError:
            pass
        finally:
            inlet.close()

    def _missing_before(self, frame: av.AudioFrame) -> float:
        due, now = self._due, time.monotonic()
        elapsed, self._heard_at = now - self._heard_at, now
        if frame.pts is None:
            self._due = None
            return 0
        rate = frame.sample_rate
        position = round(frame.pts * frame.time_base * rate) if frame.time_base else frame.pts
        self._due = position + frame.samples
        # aiortc takes any step back for a wrap and adds 2**32, which RTP's arithmetic undoes.
        missing = 0 if due is None else timestamp_step(position, due) / rate
        return missing if _SLACK_SECONDS < missing <= elapsed + _LEAP_SECONDS else 0


class ReceiverSource:
    """Takes over an aiortc receiver's decrypted packets; its track then yields nothing.

    aiortc's own buffer discards intact packets around a loss and delays the rest. Ours does
    neither, and tells loss from silence. `sdp` is the negotiated answer. If it is `alone` in
    receiving on its transport, its packets bypass aiortc altogether, which costs far less.
    """

    def __init__(
        self,
        receiver: RTCRtpReceiver,
        sdp: str,
        stream: str,
        call_id: str | None = None,
        *,
        alone: bool = False,
    ) -> None:
        self.heard_at = time.monotonic()
        self._receiver = receiver
        self._alone = alone
        self._identity = Identity(stream, call_id, RtpOptions(sdp).terms())

    async def run(self, pipeline: Intake) -> None:
        """Runs until it is cancelled."""
        demux = RtpDemux(pipeline.open, identify=lambda *_: self._identity, max_streams=_MOST_SSRCS)

        ssrcs: set[bytes] = set()
        direct: DirectReads | None = None

        def feed(datagram: bytes, now: float) -> None:
            self.heard_at = now
            demux.feed(datagram, now)

        async def take(packet: AiortcPacket, arrival_time_ms: int) -> None:
            nonlocal direct
            numbers = packet.payload_type, packet.sequence_number, packet.timestamp, packet.ssrc
            feed(RtpPacket(*numbers, packet.payload).to_bytes(), time.monotonic())
            if self._alone and len(ssrcs) < _MOST_SSRCS:
                ssrcs.add(packet.ssrc.to_bytes(4))
                direct = direct or DirectReads(self._receiver.transport, ssrcs, feed)

        def tick() -> None:
            if direct:
                direct.poll()
            demux.deliver(time.monotonic())

        theirs = self._receiver._handle_rtp_packet
        self._receiver._handle_rtp_packet = take  # type: ignore[method-assign]
        stop_ticks = pipeline.on_tick(tick)
        try:
            await asyncio.Future()
        finally:
            stop_ticks()
            self._receiver._handle_rtp_packet = theirs  # type: ignore[method-assign]
            if direct:
                direct.close()
            await end_streams(demux, pipeline)
