"""Audio waits to be scored only while it could bring no event."""

import numpy as np
import pytest

from laidline_stream.reading.inlet import Inlet
from laidline_stream.streams import StreamSet
from support import KEY, clock, mark, speech

pytestmark = pytest.mark.usefixtures("one_date")


def rounds_of_events(audio):
    streams, found, scored = StreamSet([KEY], carrier="ripple", clock=clock), [], 0
    inlet = streams.open("call")
    for round, block in enumerate(audio.reshape(-1, 800)):
        inlet.write(block, 8000)
        for outcomes in streams.scorer.score(streams.take(live=True)[0]):
            found += [(round, event.event, event.t) for event in streams.note(outcomes)]
            scored += 1
    return found, scored


@pytest.mark.parametrize("before", [0, 1.3, 2.1])
def test_each_event_comes_in_the_same_round_as_if_nothing_waited(before, monkeypatch):
    plain = speech(8000, 8, 1)
    audio = np.concatenate([plain[: round(8000 * before)], mark(speech(8000, 6)), plain])
    waiting, few = rounds_of_events(audio)
    monkeypatch.setattr(Inlet, "can_wait", lambda _: False)
    eager, many = rounds_of_events(audio)
    assert waiting == eager and few < 0.6 * many
    assert {name for _, name, _ in eager} == {"presence", "payload", "verified", "lapsed", "lost"}
