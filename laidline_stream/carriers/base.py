"""What a carrier provides: bits into audio, and audio into soft evidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from laidline_stream.base.arrays import Floats
from laidline_stream.payload.code import BCH, Code
from laidline_stream.payload.keys import Key


@dataclass(frozen=True, slots=True, eq=False)
class Read:
    """One guess at the codeword, summed over some stretch of audio."""

    soft: Floats  # calibrated log-likelihood ratios: positive for a 1, zero for an erasure
    may_be_foreign: bool = True  # False when too partial to be believed without a tag
    code: Code = BCH


@dataclass(slots=True)  # a frozen one takes four times as long to make
class Evidence:
    """What one block of audio showed."""

    speech: float  # seconds of speech in the block
    score: float  # presence score, on the scale of `Carrier.threshold`
    present: bool = False  # enough, by itself, to announce a mark
    supported: bool = False  # fresh evidence that a mark already announced goes on
    age: float = 0.0  # with `present`: seconds back to about where the marked speech began
    patience: float = 3.0  # seconds of speech without support after which the mark is lost
    reads: Sequence[Read] = ()  # worth decoding now, likeliest first
    plain_bits: str | None = None  # an unkeyed message, when the carrier was asked for those
    sound: float = 0.0  # seconds of anything over the line's floor: speech, tones or music
    placed: Any = None  # for the carrier's binders: earlier audio, now aligned for good


class Claim(NamedTuple):
    """What a binder has decided about the speech between two times of its stream."""

    verdict: Literal["verified", "copied", "unmarked", "other"]  # the last: another payload's mark
    start: float
    end: float
    spoken_at: float = 0.0  # if verified: the Unix time at which the bot was at `start`
    resumes: bool = False  # if verified: it goes on from the last such claim, with no cut
    seconds: float = 0.0  # if verified: of marked audio


class Binder(Protocol):
    """Checks that one payload's mark was made for the words that carry it."""

    @property
    def is_weighing(self) -> bool:
        """Whether the speech since its last verified claim may yet be added to that."""

    @property
    def doubt(self) -> str:
        """Why some marked speech is not verified."""

    def hear(self, placed: Any, t: float) -> list[Claim]:
        """Take an `Evidence.placed` that came at `t` seconds."""

    def finish(self) -> list[Claim]: ...


class Embedder(Protocol):
    """Computes the mark for one stream. `Marker` adds it, and guards silence and headroom."""

    @property
    def wanted_samples(self) -> int:
        """Feeding it fewer would do nothing, so they may be gathered first."""

    def feed(self, audio: Floats) -> Floats:
        """Return the next stretch of the mark, sample for sample with the input, but later."""

    def flush(self) -> Floats:
        """End the turn: return the mark for all audio still held."""

    def discard(self) -> None:
        """End the turn and forget the audio still held."""


class Scanner(Protocol):
    """One stream's search for the mark, in fixed memory."""

    @property
    def wanted_blocks(self) -> int:
        """Fewer can show nothing new, so they may wait and be scored together."""

    def step(self) -> Evidence:
        """Consume the next block that `Carrier.score` was given for this scanner."""

    def finish(self) -> Evidence:
        """The stream has ended: complete any work that was put off."""

    def forget(self, read: Read | None) -> None:
        """Let go of evidence that has had its say.

        With a read, its word is settled: keep the lock, and make later reads from new audio.
        With None, the mark is lost: a new presence must come from new audio.
        """


class Carrier[S: Scanner](Protocol):
    """Weights, shared by all streams and threads."""

    name: str
    sample_rate: int  # the rate it reads at
    block: int  # samples per `Scanner.step`
    threshold: float  # the score at which a mark is announced
    payload_seconds: float  # the least marked speech that a payload needs on a clean line

    def __hash__(self) -> int: ...

    def embedder(self, key: Key, id: int, sample_rate: int, clock: Callable[[], float]) -> Embedder:
        """Start marking a stream at `sample_rate`. `clock` gives Unix time."""

    def binder(self, code: Code, key: Key, id: int, clock: Callable[[], float]) -> Binder | str:
        """For a payload that was read in `code`; or why its mark binds no words."""

    def scanner(self) -> S: ...

    def score(self, scanners: Sequence[S], audio: Floats) -> None:
        """Run the network on `audio[i]`, a whole number of blocks, for each `scanners[i]`.

        The caller then steps each scanner once a block. The evidence must not depend on how
        streams are batched, or on how many blocks come at once.
        """
