"""Events and progress: pleasant on a terminal, plain in a pipe."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from laidline_stream.base.events import (
    Copied,
    Event,
    Foreign,
    Lapsed,
    Lost,
    Payload,
    PlainBits,
    Presence,
    Replayed,
    Span,
    Summary,
    Verified,
)
from laidline_stream.cli.main import printable, say

_MOST_SPANS = 8
_SHOWN = ("event", "stream", "t", "carrier", "call_id", "at")
_STYLES = {
    "presence": "cyan",
    "payload": "cyan",
    "verified": "bold green",
    "copied": "bold red",
    "replayed": "bold red",
    "lapsed": "red",
    "foreign": "yellow",
    "plain_bits": "yellow",
    "lost": "red",
    "summary": "bold",
}


def _who(found: Payload | Verified | Copied | Replayed | Lapsed | Summary) -> str:
    name = getattr(found, "name", None)
    return f"issuer {found.issuer} id {found.id}" + (f' ("{name}")' if name else "")


def _spans(spans: Sequence[Span]) -> str:
    telling = [span for span in spans if span.end - span.start >= 1]
    shown = [f"{s.verdict} {s.start:.1f}-{s.end:.1f} s" for s in telling[:_MOST_SPANS]]
    return ", ".join([*shown, *["..."] * (len(telling) > _MOST_SPANS)]) if telling[1:] else ""


def _summary(event: Summary) -> str:
    verdict: str = event.verdict
    if event.id is not None:
        verdict += f", {_who(event)}"
    if event.cause:
        verdict += f": {event.cause}"
    facts = [f"{event.speech_seconds:.1f} s of speech", *filter(None, [_spans(event.spans)])]
    for seconds, what in ((event.lost_seconds, "lost"), (event.dropped_seconds, "dropped")):
        if seconds:
            facts.append(f"{seconds:.2f} s {what}")
    factors = {"speed": event.speed, "tempo": event.tempo}
    facts += [f"{name} {factor:g}x" for name, factor in factors.items() if factor]
    facts.append(f"checked {', '.join(event.carriers)}")
    facts += [f"{name} not checked" for name in event.unchecked]
    return f"{verdict} ({'; '.join(facts)})"


def describe(event: Event) -> str:
    match event:
        case Presence():
            return f"{event.carrier} mark since about {event.start:.1f} s"
        case Payload():
            return f"{_who(event)}, tag verified"
        case Verified():
            return f"{_who(event)} spoke the words from {event.start:.1f} s, at {event.spoken_at}"
        case Copied():
            return f"the mark of {_who(event)} was made for other speech, from {event.start:.1f} s"
        case Replayed():
            return f"{_who(event)} spoke these words, but at {event.spoken_at}"
        case Lapsed():
            return f"sound goes on, unverified since about {event.end:.1f} s"
        case Foreign():
            return f"issuer {event.issuer}, unauthenticated: no key held for it"
        case PlainBits():
            return f"{event.bits}, unauthenticated"
        case Lost():
            return f"speech goes on, unmarked since about {event.end:.1f} s"
        case Summary():
            return _summary(event)
    # Events of the layers above, such as a failure to mark.
    told = event.to_dict().items()
    return ", ".join(f"{name} {value}" for name, value in told if name not in _SHOWN)


class EventPrinter:
    def __init__(self, json: bool) -> None:
        self._json = json
        self._console = None
        if not json and sys.stdout and sys.stdout.isatty():
            from rich.console import Console

            self._console = Console(highlight=False, soft_wrap=True)

    def print(self, event: Event) -> None:
        if self._json:
            print(json.dumps(event.to_dict()), flush=True)
            return
        stream = event.stream + (f" [{event.call_id}]" if event.call_id else "")
        parts = [
            (f"{event.t:7.2f} s  ", "dim"),
            (f"{printable(stream)}  ", ""),
            (f"{event.event:<8}  ", _STYLES.get(event.event, "red")),
            (printable(describe(event)), ""),
        ]
        if self._console:
            from rich.text import Text

            self._console.print(Text.assemble(*parts))
        else:
            print("".join(text for text, _ in parts), flush=True)


def drop_unwritten(stream: TextIO) -> None:
    """Python keeps what it could not write, and would fail on it again at exit."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        kept = os.dup(descriptor := stream.fileno())
        os.dup2(nowhere.fileno(), descriptor)
        stream.flush()
        os.dup2(kept, descriptor)
        os.close(kept)


class SteadyPrinter(EventPrinter):
    """For a server, whose calls matter more than its output. It tries again with each event."""

    def __init__(self, json: bool, on_missed: Callable[[], object]) -> None:
        super().__init__(json)
        self.missed = 0
        self._on_missed = on_missed

    def print(self, event: Event) -> None:
        try:
            super().print(event)
        except (OSError, UnicodeError) as error:
            if not self.missed:
                cause = getattr(error, "strerror", None) or "it cannot encode an event"
                say(f"standard output is missing events ({cause}); serving goes on")
            self.missed += 1
            self._on_missed()
            drop_unwritten(sys.stdout)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. Only a terminal sees the bar."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    # Events go above the bar only when they share its terminal; a pipe keeps its own.
    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape(printable(label)), total=1)
        yield lambda share: bar.update(task, completed=share)
