"""One stream's codecs, opened as their payload types turn up."""

from laidline_codecs import CodecError
from laidline_codecs.rtp_payloads import PayloadCodec, PayloadFormat, open_payload_codec
from laidline_codecs.rtp_payloads.red import red_blocks
from laidline_stream.rtp.terms import Terms

_EVENT_BYTES = 4  # a key press (RFC 4733, 2.3); comfort noise is usually one byte
_MOST_OPEN = 32


class PayloadTypes:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.codecs: dict[int, PayloadCodec] = {}  # of the types seen that have one meaning
        self._opened: dict[PayloadFormat, PayloadCodec | str] = {}  # or why it cannot be
        self._fitted: PayloadFormat | None = None  # the last packet's timing
        self._trusted: PayloadFormat | None = None  # fitted two in a row

    def renegotiate(self, terms: Terms) -> None:
        self.terms = terms
        self.codecs.clear()
        if len(self._opened) > _MOST_OPEN:
            self._opened.clear()

    def choose(self, number: int, payload: bytes, step: int | None) -> PayloadFormat:
        """Of a type's meanings, the one in which `payload` lasts until the next packet's time."""
        meanings = self.terms.meanings[number]
        fitting = next((m for m in meanings if step and self._ticks(m, payload) == step), None)
        if fitting and fitting == self._fitted:
            self._trusted = fitting
        self._fitted = fitting
        if fitting:
            return fitting
        if len(payload) <= _EVENT_BYTES and (events := [m for m in meanings if not m.is_audio]):
            return events[0]
        if self._trusted in meanings and self._ticks(self._trusted, payload):
            return self._trusted
        return next((m for m in meanings if m.is_audio), meanings[0])

    def open(
        self, number: int, payload: bytes, meaning: PayloadFormat | None = None
    ) -> PayloadCodec | None:
        """None if the packet holds no audio. Raises `KeyError` or `CodecError` if unreadable."""
        if not payload:
            return None
        if number in self.codecs:
            return self.codecs[number]
        if number not in self.terms.meanings and len(payload) <= _EVENT_BYTES:
            return None
        meanings = self.terms.meanings[number]
        meaning = meaning or meanings[0]
        if not meaning.is_audio:
            if len(payload) > 8 * _EVENT_BYTES and meaning.encoding == "TELEPHONE-EVENT":
                raise CodecError(f"payload type {number} is declared as key presses, but is not")
            return None
        if isinstance(codec := self._codec(meaning), str):
            raise CodecError(f"payload type {number}: {codec}")
        if len(meanings) == 1:
            self.codecs[number] = codec
        return codec

    def _codec(self, meaning: PayloadFormat) -> PayloadCodec | str:
        if meaning not in self._opened:
            try:
                self._opened[meaning] = open_payload_codec(meaning)
            except CodecError as error:  # remembered, as the search for a library is slow
                self._opened[meaning] = str(error)
        return self._opened[meaning]

    def _ticks(self, meaning: PayloadFormat, payload: bytes) -> int | None:
        try:
            if meaning.is_red:
                number, _, payload = red_blocks(payload)[-1]
                inner = [m for m in self.terms.meanings.get(number, ()) if not m.is_red]
                return self._ticks(inner[0], payload) if inner else None
            codec = self._codec(meaning)
            return None if isinstance(codec, str) or not payload else codec.ticks(payload)
        except CodecError:
            return None
