"""One payload's binder, apart from the stream around it."""

import numpy as np

from laidline_stream import Detector, Marker
from laidline_stream.carriers.ripple.binder import RippleBinder
from support import KEY, speech

RATE = 8000
NOW = 1.8e9


def clock():
    return NOW


def test_a_binder_that_holds_nothing_claims_nothing():
    assert RippleBinder(KEY, 77, clock).finish() == []


def test_a_path_that_runs_on_into_a_pause_makes_no_repeats_of_the_turns_after_it():
    """The second turn is nearly silent, so nothing shows that the pattern had waited for it."""
    marker, line = Marker(KEY, 77, RATE, clock=clock), []
    for turn in np.split(speech(RATE, 6), 12):
        line += [marker.feed(turn), marker.flush(), np.zeros(round(1.7 * RATE), np.float32)]
    detector = Detector([KEY], RATE, carrier="ripple", clock=clock)
    *_, summary = detector.feed(np.concatenate(line)) + detector.close()
    third_turn = 2 * 2.2 + 0.25
    assert [s.verdict for s in summary.spans if s.start < third_turn < s.end] == ["verified"]
