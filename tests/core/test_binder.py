"""One payload's binder, apart from the stream around it."""

import numpy as np
import pytest

from laidline_sims.path import parse_path
from laidline_stream import Marker
from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.ripple.binder import RippleBinder
from laidline_stream.carriers.ripple.binding import ERA_STEPS, STEP_SECONDS
from laidline_stream.carriers.ripple.copying import read_chips, write_chips
from laidline_stream.carriers.ripple.heard import BLOCK_SECONDS
from laidline_stream.carriers.ripple.scanner import RELAXED
from support import KEY, detect, mark, speech

pytestmark = pytest.mark.usefixtures("one_date")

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
    *_, summary = detect(np.concatenate(line), clock=clock)
    third_turn = 2 * 2.2 + 0.25
    assert [s.verdict for s in summary.spans if s.start < third_turn < s.end] == ["verified"]


@pytest.mark.parametrize("cut", [8.3, 8.7, 9.4])
@pytest.mark.parametrize("reader_later", [0, 12])
def test_a_call_that_is_joined_as_an_era_ends_is_verified_as_soon_as_any(cut, reader_later):
    def verified_at(step):
        now = step * STEP_SECONDS
        marked = mark(speech(RATE, cut + 6, 3), clock=lambda: now)
        events = detect(marked[round(cut * RATE) :], clock=lambda: now + reader_later)
        (t,) = (event.t for event in events if event.event == "verified")
        return t

    last_step = 5_493_164 * ERA_STEPS - 1
    usual = [verified_at(last_step - earlier) for earlier in range(2, 6)]  # each has its own pad
    assert verified_at(last_step) <= max(usual) + RELAXED * BLOCK_SECONDS + 1e-6 < 6


@pytest.mark.parametrize(("tempo", "verdict"), [(0, "copied"), (10, "identified")])
def test_speech_at_another_tempo_is_never_called_copied(tempo, verdict):
    """The change alone can part genuine words from their mark, so a copy must look no worse."""
    carrier, marked = load_carrier("ripple"), mark(speech(RATE, 14))
    copy = write_chips(carrier, speech(RATE, 14, 2), read_chips(carrier, marked))
    heard = parse_path(f"tempo:{tempo}").apply(copy, RATE, np.random.default_rng(0))
    assert detect(heard, clock=clock)[-1].verdict == verdict


@pytest.mark.parametrize("seconds", [0.8, 1.2])
@pytest.mark.parametrize("index", range(3))
def test_unmarked_words_in_place_of_the_bots_are_in_no_verified_span(index, seconds):
    call, words = mark(speech(RATE, 12, index)), speech(RATE, 12, index + 1)
    size = round(seconds * RATE)
    loudest = np.convolve(np.abs(words) > 0.02, np.ones(size), "valid").argmax()
    call[5 * RATE :][:size] = words[loudest:][:size]
    spans = [span for span in detect(call, clock=clock)[-1].spans if span.verdict == "verified"]
    assert spans and not any(span.start < 5 + seconds / 2 < span.end for span in spans)


@pytest.mark.parametrize("pause", [1.0, 1.1, 1.2, 1.3])
def test_the_first_words_of_a_takeover_after_a_pause_are_not_verified(pause):
    bot, silence = mark(speech(RATE, 5)), np.zeros(round(pause * RATE), np.float32)
    *_, summary = detect(np.concatenate([bot, silence, speech(RATE, 3, 2)[2000:]]))
    assert 4 < max(span.end for span in summary.spans if span.verdict == "verified") < 5.3
