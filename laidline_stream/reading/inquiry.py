"""The questions about one payload in one stream: when to ask, and what the answers cover."""

from bisect import bisect_right
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import pairwise

from laidline_stream.carriers.base import Claim
from laidline_stream.reading.questions import MOST_SECONDS, RATE, Answer, Issuers, Unanswered
from laidline_stream.reading.tape import Block

# Blocks of new sound between questions: while a decision may be near, after one, and on a line
# that gives none. The second must leave time for an answer before verified speech would lapse.
_EAGER, _STEADY, _SLOW = 9, 14, 29
_EAGER_BLOCKS = 140  # with no decision, since a copy can take this long to show
_FIRST_SECONDS = 0.55  # between questions while someone waits for the first decision
# Of sound sent again, so that the issuer finds its place and sees any cut. A weak line needs more.
_LEAST_OVERLAP_BLOCKS, _MOST_OVERLAP_BLOCKS = 35, 80
_MOST_NEW_BLOCKS = 80  # in one question; past this, the stream waits for its answers
_IDLE_SECONDS = 0.8  # with no marked audio, before the rest of a turn is sent
_ORDER_SECONDS = 1.5
_MOST_FAILURES = 2  # in a row, where the reading waits for each


class Inquiry:
    """It has one question out at a time. To a `Witness`, it stands where a binder would."""

    is_weighing = True

    def __init__(self, issuers: Issuers, word: int, waits: bool) -> None:
        self.word = word
        self.doubt = "the issuer has not answered yet"
        self.failures = 0  # in a row
        self.stopped = False
        self.until = 0.0  # the end of the audio taken
        self._issuers, self._waits = issuers, waits
        self._blocks: list[Block] = []
        self._out: tuple[Future[Answer | Unanswered], list[Block]] | None = None
        self._asked = self._decided = self._verified = 0.0  # up to when, in the stream
        self._asked_at = 0.0  # when the last question went out
        self._reached = 0.0  # the latest time of speaking that was verified
        self._undecided = self._down = False
        self._overlap = _LEAST_OVERLAP_BLOCKS

    @property
    def is_waiting(self) -> bool:
        return self._out is not None

    @property
    def is_behind(self) -> bool:
        unasked = len(self._blocks) - self._count_to(self._asked)
        return self.is_waiting and not self.failures and unasked > _MOST_NEW_BLOCKS

    def extend(self, blocks: list[Block]) -> None:
        if blocks and not self.stopped:
            self._blocks += blocks
            self.until = blocks[-1].end

    def stop(self, doubt: str) -> None:
        self.stopped, self.doubt, self._blocks = True, doubt, []

    def ask_if_due(self, t: float, last: bool) -> None:
        blocks = self._blocks
        if self._out or not blocks or blocks[-1].end <= self._asked:
            return
        most = MOST_SECONDS * RATE * 2 // len(blocks[0].pcm)
        if self.failures:  # what could not be asked in time is left unverified
            del blocks[:-most]
        asked, decided = self._count_to(self._asked), self._count_to(self._decided)
        stride = _STEADY
        if self._down or asked - decided > _EAGER_BLOCKS:
            stride = _SLOW
        elif self._undecided or not self._decided:
            stride = _EAGER
        first_due = stride == _EAGER and not self._decided and t - self._asked_at > _FIRST_SECONDS
        rest = not self._down and (last or first_due or t - self.until > _IDLE_SECONDS)
        new = blocks[asked:]
        if sum(block.sound for block in new) < stride and not (rest and any(b.speech for b in new)):
            return
        end = min(len(blocks), asked + _MOST_NEW_BLOCKS)
        sounds = [n for n in range(decided) if blocks[n].sound]
        again = sounds[-self._overlap] if len(sounds) >= self._overlap else 0
        # Where sound was cut out, the issuer would take the pattern to run on, and lose its place.
        for cut in _cuts(blocks[:end]):
            if blocks[cut - 1].sound or blocks[cut].sound:
                if cut > asked:
                    end = cut
                    break
                again = max(again, cut)
        del blocks[: (first := max(end - most, again))]
        sent = blocks[: end - first]
        self._asked, self._asked_at = sent[-1].end, t
        self._out = self._issuers.ask(self.word, b"".join(block.pcm for block in sent)), sent

    def answer(self) -> Answer | Unanswered | None:
        """If one has come. Its claims are in the stream's time, and only those that are new."""
        if not (self._out and (self._waits or self._out[0].done())):
            return None
        (future, sent), self._out = self._out, None
        answer = future.result()
        if isinstance(answer, Unanswered):
            self.failures, self.doubt, self._down = self.failures + 1, answer.cause, not answer.busy
            if self._waits and self._down and self.failures >= _MOST_FAILURES:
                self.stop(answer.cause)
            return answer
        self.failures, self._down = 0, False
        if answer.disowned:
            self.stop("the issuer says that it did not make this mark")
        elif not answer.binds:
            self.stop("the mark is in format 1, which binds no words")
        elif answer.id is None and not self.stopped:
            self.doubt = "the issuer could not read its payload in this speech"
        elif not self.stopped:
            self.doubt = "the issuer could not bind the mark to all of the speech"
        if not self._verified and any(claim.verdict == "verified" for claim in answer.claims):
            needed = sum(block.sound for block in sent) * 5 // 4
            self._overlap = min(max(needed, _LEAST_OVERLAP_BLOCKS), _MOST_OVERLAP_BLOCKS)
        claims = tuple(self._new(list(_placed(answer.claims, sent))))
        self._undecided = sum(b.speech for b in sent if b.end > self._decided) > _EAGER // 2
        return answer._replace(claims=claims)

    def _new(self, claims: list[Claim]) -> Iterator[Claim]:
        # The issuer judges order within a question, and we do where it saw no verified speech.
        known = self._verified
        linked = any(claim.verdict == "verified" and claim.start < known - 1 for claim in claims)
        for claim in claims:
            start = max(claim.start, self._verified)
            if claim.end < start + 0.05:
                continue
            if claim.verdict == "verified":
                spoken_at = claim.spoken_at + start - claim.start
                if not linked and spoken_at < self._reached - _ORDER_SECONDS:
                    continue
                seconds = claim.end - start
                resumes = claim.resumes or claim.start < start
                claim = Claim("verified", start, claim.end, spoken_at, resumes, seconds)
                self._verified, self._reached = claim.end, spoken_at + seconds
            if claim.verdict != "unmarked":
                self._decided = max(self._decided, claim.end)
            yield claim._replace(start=start)

    def _count_to(self, t: float) -> int:
        return bisect_right(self._blocks, t + 1e-3, key=lambda block: block.end)


def _cuts(blocks: list[Block]) -> list[int]:
    """The places of the blocks before which some audio was left out."""
    length = len(blocks[0].pcm) / 2 / RATE
    return [n for n, (a, b) in enumerate(pairwise(blocks), 1) if b.end - a.end > 1.5 * length]


def _placed(claims: tuple[Claim, ...], sent: list[Block]) -> Iterator[Claim]:
    """In the stream's time. No claim reaches over audio that was cut out of the question."""
    length = len(sent[0].pcm) / 2 / RATE
    for claim in claims:
        for first, last in pairwise([0, *_cuts(sent), len(sent)]):
            start, end = max(claim.start, first * length), min(claim.end, last * length)
            if end > start:
                shift, later = sent[first].end - (first + 1) * length, start - claim.start
                yield claim._replace(
                    start=start + shift,
                    end=end + shift,
                    spoken_at=claim.spoken_at + later,
                    resumes=claim.resumes or later > 0,
                )
