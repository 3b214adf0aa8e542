"""Draws what the reader saw in a call: its evidence over time, and the events that followed."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.axes import Axes

from laidline_sims.report import style
from laidline_stream.audiofile import StrPath
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event, Foreign, Payload, SpeechEvent, Summary
from laidline_stream.carriers.base import Evidence

FORMATS = (".png", ".svg", ".pdf")
MOST_STREAMS = 12
_MOST_LABELS = 15
_EVENT_COLOURS = {
    "presence": style.BLUE,
    "payload": style.GREEN,
    "verified": style.GREEN,
    "copied": style.RED,
    "replayed": style.PURPLE,
    "lapsed": style.GREY,
    "lost": style.RED,
}
_SHADED = ("verified", "copied", "replayed")  # spans


@dataclass(slots=True)
class _Curve:
    t: array[float] = field(default_factory=lambda: array("d"))
    score: array[float] = field(default_factory=lambda: array("f"))
    speech: array[int] = field(default_factory=lambda: array("b"))


@dataclass(slots=True)
class _Panel:
    tracks: dict[str, _Curve] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)


def check_format(path: StrPath) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise LaidlineError(f"{path}: a plot's name ends in {', '.join(FORMATS)}")


class Timeline:
    """Collects the first `MOST_STREAMS` streams. `thresholds`, by carrier, are drawn as lines."""

    def __init__(self, thresholds: Mapping[str, float] | None = None) -> None:
        self._thresholds = thresholds or {}
        self._streams: dict[str, _Panel] = {}
        self._left_out: set[str] = set()

    def trace(self, stream: str, carrier_name: str, t: float, evidence: Evidence) -> None:
        if kept := self._kept(stream):
            if carrier_name not in kept.tracks:
                kept.tracks[carrier_name] = _Curve()
            track = kept.tracks[carrier_name]
            track.t.append(t)
            track.score.append(evidence.score)
            track.speech.append(evidence.speech > 0)

    def add(self, event: Event) -> None:
        if kept := self._kept(event.stream):
            kept.events.append(event)

    def _kept(self, name: str) -> _Panel | None:
        if name not in self._streams:
            if len(self._streams) == MOST_STREAMS:
                self._left_out.add(name)
                return None
            self._streams[name] = _Panel()
        return self._streams[name]

    def save(self, path: StrPath) -> None:
        """A panel for each stream and carrier, in the format that the suffix names."""
        check_format(path)
        if not self._streams:
            raise LaidlineError(f"{path}: no stream was read, so there is nothing to plot")
        panels = [(n, c) for n, stream in self._streams.items() for c in stream.tracks or [""]]
        with style.figure(10, 0.4 + 2.7 * len(panels)) as drawn:
            rows = drawn.subplots(len(panels), squeeze=False)[:, 0]
            for axes, (name, carrier) in zip(rows, panels, strict=True):
                self._draw(axes, name, carrier)
            if self._left_out:
                drawn.suptitle(f"{len(self._left_out)} more streams are not shown")
            drawn.savefig(path)

    def _draw(self, axes: Axes, name: str, carrier: str) -> None:
        stream = self._streams[name]
        track = stream.tracks.get(carrier, _Curve())
        end = max([*track.t[-1:], *(event.t for event in stream.events), 0.1])
        threshold = self._thresholds.get(carrier, 0)
        low, high = min([0, *track.score]), max([threshold, *track.score]) or 1
        across = axes.get_xaxis_transform()
        axes.plot(track.t, track.score, color="#344054", linewidth=1.2, label="evidence")
        axes.fill_between(
            track.t, 0, 0.04, where=track.speech.tolist(), transform=across,
            step="pre", color=style.SKY, linewidth=0, label="speech",
        )  # fmt: skip
        if threshold:
            axes.axhline(threshold, color=style.GREY, linestyle=":", label="threshold")
        spans = [
            span
            for e in stream.events
            if isinstance(e, Summary) and e.carrier == carrier
            for span in e.spans
        ]
        for kind in _SHADED:
            if bars := [(s.start, s.end - s.start) for s in spans if s.verdict == kind]:
                axes.broken_barh(
                    bars, (0, 1), transform=across, color=_EVENT_COLOURS[kind], alpha=0.12,
                    linewidth=0, label=f"{kind} speech",
                )  # fmt: skip
        events = [e for e in stream.events if e.carrier == carrier and not isinstance(e, Summary)]
        for index, event in enumerate(events):
            colour = _EVENT_COLOURS.get(event.event, style.ORANGE)
            axes.axvline(event.t, color=colour, linewidth=1.2)
            if len(events) <= _MOST_LABELS:
                late = event.t > 0.8 * end
                axes.text(
                    event.t, 0.97 - 0.095 * (index % 4), f" {_label(event)} ", transform=across,
                    color=colour, ha="right" if late else "left", va="top", weight="bold",
                    bbox={"color": "white", "alpha": 0.85, "pad": 0},
                )  # fmt: skip
        verdict = "".join(f": {e.verdict}" for e in stream.events if isinstance(e, Summary))
        axes.set_title(style.shortened(name, 60) + verdict)
        span = high - low
        axes.set(xlim=(0, end), ylim=(low - 0.1 * span, high + 0.7 * span))
        axes.set(xlabel="seconds", ylabel=f"{carrier} score")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=6, borderaxespad=0)


def _label(event: Event) -> str:
    match event:
        case Payload():
            return f"payload {event.t:.1f} s: issuer {event.issuer} id {event.id}"
        case SpeechEvent():
            return f"{event.event} {event.t:.1f} s: from {event.start:.1f} s"
        case Foreign():
            return f"foreign {event.t:.1f} s: issuer {event.issuer}"
    return f"{event.event} {event.t:.1f} s"
