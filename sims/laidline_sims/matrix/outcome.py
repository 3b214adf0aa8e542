"""Reads what each of a trial's paths delivers, and notes what happened."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from laidline_sims.journal import Record, check_build
from laidline_sims.listening import checksum_as_heard, events_in
from laidline_sims.matrix.forgeries import Arrival
from laidline_sims.matrix.goals import BOUND_EVENTS
from laidline_sims.matrix.quality import quality_of
from laidline_sims.matrix.rehearing import for_one_recording
from laidline_sims.matrix.spec import BINDING_CARRIER, Turns
from laidline_sims.matrix.trial import FRAME_SECONDS, Marked, Setup, Trial, mark, send
from laidline_sims.sound import Signal
from laidline_stream.base.events import Foreign, Payload, Summary
from laidline_stream.payload.decode import SoftWord
from laidline_stream.payload.keys import Keyring
from laidline_stream.payload.trellis import TRELLIS
from laidline_stream.payload.verifier import Verifier


def run_trial(trial: Trial) -> Record:
    setup = trial.setup
    check_build(setup.carrier, setup.weights, setup.build)
    marks = {turns: mark(trial, turns) for turns in dict.fromkeys((None, *setup.turns))}
    needs = {
        turns: functools.cache(functools.partial(_needed, setup, marked))
        for turns, marked in marks.items()
    }
    whole = marks[None]
    return {
        "clip": trial.clip.name,
        "start": whole.start,
        "id": whole.id,
        "quality": quality_of(whole.original, whole.sent, setup.quality),
        "outcomes": [
            _outcome(setup, marks[turns], send(trial, marks[turns], path), turns, needs[turns])
            for path, turns in zip(setup.paths, setup.turns, strict=True)
        ],
    }


def _outcome(
    setup: Setup, marked: Marked, arrival: Arrival, turns: Turns | None, needed: Callable[[], float]
) -> Record:
    key, heard, carrier = setup.key(), arrival.heard, for_one_recording(setup.load_carrier())
    read = functools.partial(
        events_in,
        heard,
        carrier=carrier,
        began=marked.spoken_at + arrival.age,
        max_age=setup.max_age,
    )
    events = read([key])
    summary = cast(Summary, events[-1])
    claims = [event for event in events if isinstance(event, Payload | Foreign)]
    wrong = [e for e in claims if not (isinstance(e, Payload) and e.id == marked.id)]
    first = {event.event: event.t for event in reversed(events) if event not in wrong}
    if turns:
        first = {
            name: min(_speech_by(t, marked, heard), turns.speech_seconds)
            for name, t in first.items()
        }
    timed = "presence", "payload", *(BOUND_EVENTS if setup.carrier == BINDING_CARRIER else ())
    outcome: Record = {name: first.get(name) for name in timed}
    outcome |= {
        "wrong": len(wrong),
        "verdict": summary.verdict,
        "checksum": checksum_as_heard(heard),
    }
    if setup.wrong_key:
        # Keys play no part until presence, so without it the second reading would be the same.
        again = read([setup.key("wrong")]) if "presence" in first else []
        outcome["wrong_key"] = sum(isinstance(event, Payload) for event in again)
    if arrival.forgeries or arrival.age:
        verified = (span for span in summary.spans if span.verdict == "verified")
        return outcome | {"fooled": any(map(arrival.is_forged, verified))}
    outcome["short"] = (
        "payload" not in first and _speech_by(heard.seconds, marked, heard) < needed()
    )
    if setup.oracle:
        soft = _aligned_word(setup, marked, heard)
        finding = Verifier(Keyring([key])).judge(soft, 0.0)
        outcome["oracle"] = finding is not None and finding.id == marked.id
        outcome["oracle_nats"] = round(soft.evidence(soft.code.encode(key.seal(marked.id))), 1)
    return outcome


def _speech_by(t: float, marked: Marked, heard: Signal) -> float:
    """Seconds of the bot's turns that had arrived."""
    arrived = (marked.sent.landmarks >= 0) & (heard.landmarks >= 0) & (heard.landmarks < t)
    return round(int(arrived.sum()) * FRAME_SECONDS, 3)


def _needed(setup: Setup, marked: Marked) -> float:
    """How much of this speech a perfect line needs for the payload."""
    events = events_in(marked.sent, [setup.key()], setup.load_carrier(), began=marked.spoken_at)
    t = next((event.t for event in events if isinstance(event, Payload)), None)
    return math.inf if t is None else _speech_by(t, marked, marked.sent)


def _aligned_word(setup: Setup, marked: Marked, heard: Signal) -> SoftWord:
    carrier = setup.load_carrier()
    audio = heard.at_rate(carrier.sample_rate).samples
    starts = np.rint(heard.landmarks * carrier.sample_rate).astype(int)
    starts[marked.sent.landmarks < 0] = -1  # a delay must not bring back what was cut off
    if setup.carrier == "ripple":
        from laidline_stream.carriers.ripple import oracle as ripple

        return SoftWord(ripple.aligned_soft_bits(audio, starts, setup.weights), TRELLIS)
    from laidline_stream.carriers.audioseal import oracle as audioseal

    return SoftWord(audioseal.aligned_soft_bits(cast(Any, carrier), audio, starts))
