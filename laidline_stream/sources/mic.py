"""A sound card's input."""

import asyncio
import time
from collections import deque
from contextlib import ExitStack
from typing import TYPE_CHECKING

from laidline_stream.base.errors import LaidlineError
from laidline_stream.sources.portaudio import Binding, Device, load_binding
from laidline_stream.sources.wire import WireDecoder, WireFormat, open_channels

if TYPE_CHECKING:
    from laidline_stream.live.pipeline import Intake

BLOCK_SECONDS = 0.02

_MOST_BLOCKS = 1500  # waiting for a stalled event loop; later ones are counted as dropped
_WATCH_SECONDS = 0.25


def find_device(devices: list[Device], wanted: str | int | None) -> Device:
    """By number, by name or part of one, or the default."""
    if not devices:
        raise LaidlineError("this machine has no sound input device")
    if wanted is None:
        return next((device for device in devices if device.default), devices[0])
    text = str(wanted).casefold()
    found = [d for d in devices if text in (str(d.number), d.name.casefold())]
    if not found and not text.isdecimal():
        found = [d for d in devices if text in d.name.casefold()]
    if len(found) == 1:
        return found[0]
    listing = ", ".join(f"{d.number} ({d.name})" for d in found or devices)
    problem = "several input devices match" if found else "no input device matches"
    raise LaidlineError(f"{problem} {wanted!r}; choose from {listing}")


class MicSource:
    """Records at the device's own rate unless given one. Each channel is a stream."""

    def __init__(
        self,
        device: str | int | None = None,
        sample_rate: int | None = None,
        channels: int = 1,
        *,
        binding: Binding | None = None,
    ) -> None:
        self._binding = binding or load_binding()
        self.device = find_device(self._binding.inputs(), device)
        rate = self.device.sample_rate if sample_rate is None else sample_rate
        self._wire = WireFormat("S16LE", rate, channels)
        self._blocks: deque[tuple[float, bytes]] = deque()  # seconds dropped, then audio
        self._dropped = 0.0
        self._heard_at: float | None = None

    def _on_block(self, data: bytes, overflowed: bool) -> None:
        """Runs on PortAudio's thread, and must return within one block."""
        now = time.monotonic()
        if overflowed and self._heard_at is not None:
            # PortAudio does not say how much it lost, so the clock has to.
            self._dropped += max(now - self._heard_at - BLOCK_SECONDS, BLOCK_SECONDS)
        self._heard_at = now
        if len(self._blocks) < _MOST_BLOCKS:
            self._blocks.append((self._dropped, data))
            self._dropped = 0.0
        else:
            self._dropped += BLOCK_SECONDS

    async def run(self, pipeline: Intake) -> None:
        wire, name = self._wire, self.device.name
        frames = round(BLOCK_SECONDS * wire.sample_rate)

        def deliver() -> None:
            for _ in range(len(self._blocks)):
                dropped, data = self._blocks.popleft()
                for inlet in inlets:
                    inlet.gap(dropped, "dropped")
                decoder.write([data])

        with ExitStack() as stack:
            capture = self._binding.capture(
                self.device.number, wire.sample_rate, wire.channels, frames, self._on_block
            )
            try:
                is_active = stack.enter_context(capture)
            except OSError as error:
                raise LaidlineError(f"cannot record from {name}: {error}") from None
            inlets = open_channels(pipeline.open, f"mic:{name}", wire.channels)
            decoder = WireDecoder(wire, inlets)
            for inlet in inlets:
                stack.callback(inlet.close)
            stack.callback(deliver)
            stack.callback(pipeline.on_tick(deliver))
            while is_active():  # noqa: ASYNC110 (PyAudio has no signal for this)
                await asyncio.sleep(_WATCH_SECONDS)
        raise LaidlineError(f"{name} stopped recording; was it unplugged?")
