"""Records of calls, without the audio."""

from laidline_stream import Payload, Summary


def heard(ledger, call_id, id, verdict):
    record = ledger.record("rtp", kind="call", call_id=call_id)
    about = {"stream": "s", "carrier": "ripple", "call_id": call_id}
    found = {} if id is None else {"issuer": 7, "id": id}
    if found:
        record.add(Payload(t=1, **about, **found))
    seconds = {"speech_seconds": 8, "lost_seconds": 0, "dropped_seconds": 0}
    carriers = {"carriers": ("ripple",), "unchecked": ()}
    record.add(Summary(t=9, verdict=verdict, **about, **found, **seconds, **carriers))
    record.end()
    return record
