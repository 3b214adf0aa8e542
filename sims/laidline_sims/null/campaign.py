"""Schedules unmarked calls, and adds up what the reader made of them."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from laidline_codecs import MissingLibrary
from laidline_sims.clips import Skipped, measure
from laidline_sims.corpus import JOURNAL, audio_files
from laidline_sims.journal import Progress, Record, build_digest, records_for, write_document
from laidline_sims.matrix.spec import located
from laidline_sims.null.call import LOOPED, TAIL_STEPS, Call, Piece, run_call
from laidline_sims.null.signals import SIGNALS
from laidline_sims.path import parse_path
from laidline_sims.stats import poisson_upper_bound
from laidline_sims.workers import Workers
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers import Models
from laidline_stream.samples import speech_paths

FILE, FORMAT, VERSION = "null.json", "laidline-stream-null", 1
CALL_SECONDS = 240
MAX_HOURS = 10_000
# For recordings used again, so that the reader does not get the same audio twice.
_SPEEDS = [1 + step / 800 for step in range(-120, 121) if step]
_CALLS_A_ROUND = 1000

# Each path's weight. Low-rate codecs cost many times what reading does, so they get fewer hours.
PATHS: Mapping[str, float] = {
    "g711u": 20,
    "bandpass > g711a": 16,
    "g711u > loss:10": 10,
    "slip:0.5 > g711u": 8,
    "white:20 > g711u": 8,
    "babble:20 > g711u": 6,
    "reverb:0.3,0 > g711u": 8,
    "agc > clip > g711u": 4,
    "tempo:2 > g711u": 3,
    "white:20 > denoise > g711u": 2,
    "bandpass > gsm": 4,
    "g722": 2,
    "speex:8": 2,
    "g729": 1,
    "bandpass > amr-nb:12.2,dtx": 1.5,
    "bandpass > amr-nb:4.75": 1.5,
    "amr-wb:12.65": 1,
    "opus:8": 1,
    "opus:24": 1,
}


@dataclass(frozen=True, slots=True)
class Campaign:
    calls: list[Call]
    threshold: float
    skipped: list[Skipped]


@dataclass(slots=True)
class Tally:
    hours: float = 0.0
    alarms: int = 0
    payloads: int = 0
    peak: float = 0.0

    def add(self, record: Record) -> None:
        self.hours += record["seconds"] / 3600
        self.alarms += len(record["alarms"])
        self.payloads += record["payloads"]
        self.peak = max(self.peak, record["peak"])


@dataclass(slots=True)
class Findings:
    carrier: str
    build: str
    threshold: float
    skipped: list[Skipped]
    total: Tally = field(default_factory=Tally)
    distinct_hours: float = 0.0  # of recordings, each counted once
    first_use_alarms: int = 0
    by_kind: dict[str, Tally] = field(default_factory=dict)
    by_path: dict[str, Tally] = field(default_factory=dict)
    alarms: list[Record] = field(default_factory=list)
    tail: list[Record] = field(default_factory=list)

    @property
    def upper_bound(self) -> float:
        """On false alarms a call-hour, at 95 %."""
        return poisson_upper_bound(self.total.alarms) / self.total.hours

    def save(self, folder: Path) -> None:
        content = {"upper_bound_per_hour": self.upper_bound, **asdict(self)}
        write_document(folder / FILE, FORMAT, VERSION, content)


def plan_campaign(
    hours: float,
    corpus: Path | None = None,
    paths: Sequence[str] = (),
    seed: int = 0,
    carrier: str = "ripple",
    weights: Path | None = None,
    device: str = "auto",
) -> Campaign:
    """A longer campaign starts with the calls of a shorter one, so a run can be extended."""
    if not 0 < hours <= MAX_HOURS:
        raise LaidlineError(f"hours is above 0 and at most {MAX_HOURS}, not {hours:g}")
    if seed < 0:
        raise LaidlineError(f"seed is 0 or more, not {seed}")
    threshold = Models(carrier, weights, device).for_marking().threshold
    usable, skipped = _usable_paths(paths)
    place = (corpus or speech_paths()[0].parent).absolute()
    folder = place if place.is_dir() else place.parent
    programmes = _programmes(audio_files(place), folder, skipped)
    weights_folder = str(weights.absolute()) if weights else None
    build = build_digest(carrier, weights_folder)
    chances = np.array(list(usable.values())) / sum(usable.values())
    calls, left = [], hours * 3600
    for number, (kind, pieces, reused) in enumerate(_schedule(programmes, seed)):
        rng = np.random.default_rng([seed, number, 0])
        speed = float(rng.choice(_SPEEDS)) if reused else 1.0
        recorded = pieces and kind != LOOPED
        seconds = sum(piece.seconds for piece in pieces) / speed if recorded else CALL_SECONDS
        path = list(usable)[rng.choice(len(chances), p=chances)]
        calls.append(
            Call(number, seed, kind, str(folder), pieces, speed, seconds, path,
                 carrier, weights_folder, device, build)
        )  # fmt: skip
        left -= 0.998 * seconds  # some paths shorten a call, and the hours asked for are a floor
        if left <= 0:
            break
    return Campaign(calls, threshold, skipped)


def _usable_paths(asked: Sequence[str]) -> tuple[dict[str, float], list[Skipped]]:
    usable, skipped = {}, []
    for path, weight in (dict.fromkeys(asked, 1.0) or PATHS).items():
        try:
            with located(f"path {path!r}"):
                parse_path(path)
            usable[path] = weight
        except MissingLibrary as error:
            if asked:
                raise
            skipped.append(Skipped(path, str(error)))
    return usable, skipped


Programme = tuple[str, tuple[Piece, ...]]


def _programmes(files: list[Path], corpus: Path, skipped: list[Skipped]) -> list[Programme]:
    """The recordings of each top folder, end to end, cut into calls. Copies count once."""
    calls: dict[str, list[list[Piece]]] = {}
    seen = set()
    for file in files:
        clip = measure(file, corpus)
        if isinstance(clip, Skipped):
            skipped.append(clip)
            continue
        if (clip.checksum, clip.seconds) in seen:
            continue
        seen.add((clip.checksum, clip.seconds))
        kind = clip.name.split("/")[0] if "/" in clip.name else "recordings"
        its, start = calls.setdefault(kind, [[]]), 0.0
        while start < clip.seconds - 1e-3:
            room = CALL_SECONDS - sum(piece.seconds for piece in its[-1])
            if room < 1:
                its.append([])
                continue
            its[-1].append(Piece(clip, start, min(room, clip.seconds - start)))
            start += room
    programmes = [(kind, tuple(pieces)) for kind, its in calls.items() for pieces in its if pieces]
    if not programmes:
        raise LaidlineError(f"{corpus}: no file holds readable audio")
    return programmes


def _schedule(
    programmes: list[Programme], seed: int
) -> Iterator[tuple[str, tuple[Piece, ...], bool]]:
    """Of every ten calls, seven are recordings, two are line signals and one is a loop."""
    order = [programmes[i] for i in np.random.default_rng(seed).permutation(len(programmes))]
    recordings = ((kind, pieces, turn > 0) for turn in itertools.count() for kind, pieces in order)
    signals = ((name, (), False) for name in itertools.cycle(SIGNALS))
    music = [p for p in order if "music" in p[1][0].clip.name.lower()] or order
    longest = (max(pieces, key=lambda piece: piece.seconds) for _, pieces in itertools.cycle(music))
    loops = ((LOOPED, (piece,), False) for piece in longest)
    ten = (
        recordings,
        signals,
        recordings,
        loops,
        recordings,
        recordings,
        signals,
        *[recordings] * 3,
    )
    return (next(source) for source in itertools.cycle(ten))


def run_campaign(
    campaign: Campaign,
    folder: Path,
    workers: Workers | None = None,
    progress: Progress = lambda done, total: None,
) -> Findings:
    folder.mkdir(parents=True, exist_ok=True)
    # Calls that share their recordings run together, so that those are decoded once a round.
    calls = sorted(campaign.calls, key=lambda c: (c.number // _CALLS_A_ROUND, repr(c.pieces[:1])))
    records = records_for(run_call, calls, folder / JOURNAL, workers or Workers(), progress)
    findings = Findings(calls[0].carrier, calls[0].build, campaign.threshold, campaign.skipped)
    peaks: Counter[int] = Counter()
    for call, record in sorted(zip(calls, records, strict=True), key=lambda pair: pair[0].number):
        findings.total.add(record)
        findings.by_kind.setdefault(call.kind, Tally()).add(record)
        findings.by_path.setdefault(call.path, Tally()).add(record)
        if call.pieces and call.kind != LOOPED and call.speed == 1:
            findings.distinct_hours += call.seconds / 3600
            findings.first_use_alarms += len(record["alarms"])
        place = {"call": call.number, "kind": call.kind, "path": call.path}
        findings.alarms += ({**place, "t": t} for t in record["alarms"])
        peaks.update(dict(record["peaks"]))
    findings.tail = _tail(peaks, findings)
    return findings


def _tail(peaks: Counter[int], findings: Findings) -> list[Record]:
    """How often each score was reached, beside the bound that the carrier states."""
    from laidline_stream.carriers.ripple.tracker import false_alarms_per_hour

    tail = []
    for step in range(2, math.ceil(1.1 * TAIL_STEPS) + 1, 2):
        score = findings.threshold * step / TAIL_STEPS
        reached = sum(count for peak, count in peaks.items() if peak >= step)
        bound = false_alarms_per_hour(score) if findings.carrier == "ripple" else None
        tail.append({"score": score, "per_hour": reached / findings.total.hours, "bound": bound})
    return tail
