"""The binding campaign: what genuine calls get, and whether any forgery is verified."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from laidline_sims.forgery import attacks, trials
from laidline_sims.forgery.trials import TAKEOVER_AT, Material, TrialCall
from laidline_sims.journal import Record
from laidline_sims.stats import Rate
from laidline_sims.workers import Workers

type Measure = Callable[[Sequence[Record]], str]


@dataclass(frozen=True, slots=True)
class Table:
    columns: dict[str, Measure]
    rows: dict[str, Callable[[TrialCall], Record]]
    share: float = 1.0  # of the trials asked for, for each row


def _percent(test: Callable[[Record], object]) -> Measure:
    return lambda records: f"{Rate(sum(bool(test(r)) for r in records), len(records))} %"


def _count(test: Callable[[Record], object]) -> Measure:
    return lambda records: f"{sum(bool(test(r)) for r in records)} of {len(records)}"


def _by(event: str, seconds: float, clock: str = "speech") -> Measure:
    return _percent(lambda record: record[clock].get(event, 1e9) <= seconds)


def _median(event: str, clock: str) -> Measure:
    def measure(records: Sequence[Record]) -> str:
        seconds = median(record[clock].get(event, 1e9) for record in records)
        return f"{seconds:.1f} s" if seconds < 1e8 else "-"

    return measure


def _ends(verdict: str) -> Callable[[Record], bool]:
    return lambda record: bool(record["verdict"] == verdict)


def _genuine(path: str, seconds: float, years_on: float = 0) -> Callable[[TrialCall], Record]:
    return partial(trials.genuine, path=path, seconds=seconds, years_on=years_on)


def _forged(attack: Callable[..., Any], **options: Any) -> Callable[[TrialCall], Record]:
    return partial(trials.forged, attack=lambda _: partial(attack, **options))


def _resembling(**options: Any) -> Callable[[TrialCall], Record]:
    return partial(trials.forged, attack=partial(trials.resembling, **options))


_G711, _AMR = "bandpass > g711u", "bandpass > amr-nb:12.2"
_FOOLED = _count(lambda record: record["fooled"])
_COPIED = _count(lambda record: "copied" in record["first"])
_TAKEOVER = {"start": TAKEOVER_AT, "seconds": 60}

TABLES = {
    "genuine": Table(
        {
            "Verified by 5 s of speech": _by("verified", 5),
            "By 10 s": _by("verified", 10),
            "By 30 s": _by("verified", 30),
            "Median": _median("verified", "speech"),
            "Ends verified": _percent(_ends("verified")),
            "Called copied": _COPIED,
        },
        {
            "G.711": _genuine(_G711, 14),
            "G.711, read ten years on": _genuine(_G711, 14, years_on=10),
            "G.722": _genuine("g722", 14),
            "Opus 24": _genuine("opus:24", 14),
            "G.711, 10 % loss": _genuine("g711u > loss:10,conceal=zero", 14),
            "AMR-NB 12.2": _genuine(_AMR, 14),
            "AMR-WB 12.65": _genuine("amr-wb:12.65", 14),
            "Opus 12": _genuine("opus:12", 14),
            "Opus 8": _genuine("opus:8", 38),
            "Reverb, 0 dB DRR": _genuine("reverb:0.3,0 > g711u", 38),
        },
    ),
    "disturbed": Table(
        {"Ends verified": _percent(_ends("verified")), "Called copied": _COPIED},
        {
            name: _genuine(f"{path} > g711u", 14)
            for name, path in {
                "Talk-over, 12 dB under": "talker:12",
                "Talk-over, as loud": "talker:0",
                "Talk-over, 6 dB over": "talker:-6",
                "Echo, 15 dB under": "echo:120,-15",
                "Echo, 6 dB under": "echo:200,-6",
                "A fast compressor": "compressor",
                "Gain control": "agc",
                "Noise, then a denoiser": "white:20 > denoise",
                "Noise, then RNNoise": "babble:20 > rnnoise",
                "Jitter and time-stretch": "jitter:40 > stretch",
            }.items()
        },
    ),
    "turns": Table(
        {
            "Ends verified": _percent(_ends("verified")),
            "Called replayed": _count(lambda record: "replayed" in record["first"]),
            "Called copied": _COPIED,
        },
        {
            "G.711": partial(trials.conversation, path=_G711),
            "AMR-NB 12.2": partial(trials.conversation, path=_AMR),
        },
        share=0.5,
    ),
    "forgeries": Table(
        {
            "Verified over forged words": _FOOLED,
            "Copied by 10 s": _by("copied", 10, "first"),
            "Ends copied": _percent(_ends("copied")),
        },
        {
            "Copied chips": _forged(attacks.copy),
            "The spectrogram ratio": _forged(attacks.ratio),
            "The original mixed in at -12 dB": _forged(attacks.copy, mixed_db=-12),
            "At -20 dB": _forged(attacks.copy, mixed_db=-20),
            "A quarter of its envelope imposed": _forged(attacks.impose, share=0.25),
            "Half of it": _forged(attacks.impose, share=0.5),
            "Similar speech": _resembling(kept=1, whole_frames=False),
            "With 7 chips in 10 erased": _resembling(kept=0.3, whole_frames=False),
            "The same, and the original at -12 dB": _resembling(
                kept=0.3, whole_frames=False, mixed_db=-12
            ),
            "With half of the frames erased": _resembling(kept=0.5, whole_frames=True),
            "The same, with the original at -12 dB": _resembling(
                kept=0.5, whole_frames=True, mixed_db=-12
            ),
            "Gradient steps, 3 dB RMS": _forged(attacks.steer, db=3),
            "A takeover under a hum": _forged(attacks.hum, start=TAKEOVER_AT, db=3.5, copied=True),
            "Reordered in 1 s pieces": _forged(attacks.reorder, seconds=1, pause=0),
            "In 3 s pieces, with pauses": _forged(attacks.reorder, seconds=3, pause=0.4),
            "100 calls at once under one id": partial(trials.forged, attack=trials.learning),
        },
        share=0.625,
    ),
    "takeovers": Table(
        {
            "Lapsed within 4 s": _percent(
                lambda record: 0 < record["first"].get("lapsed", 0) - TAKEOVER_AT <= 4
            ),
            "Ends mixed": _percent(_ends("mixed")),
            "Span's edge within 1 s": _percent(
                lambda record: record["edge"] is not None and abs(record["edge"]) <= 1
            ),
            "Verified over forged words": _FOOLED,
        },
        {
            "Another voice": _forged(attacks.splice, copied=False, **_TAKEOVER),
            "Under a hum": _forged(attacks.hum, start=TAKEOVER_AT, db=3.5, copied=False),
            "With the chips copied": _forged(attacks.splice, **_TAKEOVER),
        },
    ),
    "unmarked": Table(
        {"Ends unmarked": _percent(_ends("unmarked"))},
        {
            "No mark, G.711, 6 s of speech": partial(trials.unmarked, path=_G711, speech_seconds=6),
            **{
                f"Marked, {name}, 1 to 12 s": partial(trials.brief, path=path)
                for name, path in {
                    "AMR-NB 4.75": "bandpass > amr-nb:4.75",
                    "Opus 6": "opus:6",
                    "white noise at 10 dB": "white:10 > g711u",
                    "reverb, then AMR-NB 12.2": f"reverb:0.3,0 > {_AMR}",
                }.items()
            },
        },
    ),
    "limits": Table(
        {"Verified over forged words": _FOOLED},
        {
            **{
                f"{seconds:g} s of other words, with the chips copied": _forged(
                    attacks.splice, start=5, seconds=seconds
                )
                for seconds in (0.25, 0.5, 1, 2)
            },
            **{
                f"{seconds:g} s of other words, unmarked": _forged(
                    attacks.splice, start=5, seconds=seconds, copied=False
                )
                for seconds in (0.25, 0.5, 1, 2)
            },
            **{f"Gradient steps, {db} dB RMS": _forged(attacks.steer, db=db) for db in (4.5, 6)},
            "The original mixed in at -6 dB": _forged(attacks.copy, mixed_db=-6),
            "All of its envelope imposed": _forged(attacks.impose, share=1),
        },
        share=0.25,
    ),
}


def _run(task: tuple[Material, str, str, int]) -> Record:
    material, table, row, number = task
    return TABLES[table].rows[row](TrialCall(material, row, number))


def run_table(name: str, material: Material, count: int, workers: Workers) -> Iterator[str]:
    """The lines of a Markdown table, each as soon as it is known."""
    table = TABLES[name]
    yield f"| {name.capitalize()} | {' | '.join(table.columns)} |"
    yield "|---|" + "--:|" * len(table.columns)
    count = max(1, round(count * table.share))
    tasks = ((material, name, row, number) for row in table.rows for number in range(count))
    records: dict[str, list[Record]] = {row: [] for row in table.rows}
    for (_, _, row, _), record in workers.map(_run, tasks):
        records[row].append(record)
        if len(records[row]) == count:
            yield f"| {row} | {' | '.join(cell(records[row]) for cell in table.columns.values())} |"
