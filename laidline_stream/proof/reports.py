"""What a report says of a call's record."""

import time

from laidline_stream.base.events import iso_time
from laidline_stream.proof.documents import Fields

TYP = "laidline-report+jwt"

_SO_FAR = ("stream", "route", "party", "t", "verdict", "cause", "issuer", "id")


def report_claims(call: Fields, overall: Fields, url: str, live_max_age: float | None) -> Fields:
    """`overall` is the call's verdict. `live_max_age` holds for streams being read here now."""
    summaries, unfinished = [], []
    for stream in call["streams"]:
        last = stream["events"][-1] if stream["events"] else {}
        if last.get("event") == "summary":
            summaries.append({**last, "route": stream["route"], "max_age": last.get("max_age")})
        else:
            so_far = {name: stream[name] for name in _SO_FAR}
            unfinished.append({**so_far, "max_age": live_max_age if stream["live"] else None})
    ages = [stream["max_age"] for stream in (*summaries, *unfinished)]
    age_judged = bool(ages) and all(ages)
    return {
        "iss": url,
        "iat": int(time.time()),
        "record": call["key"],
        "call_id": call["call_id"],
        "name": call["name"],
        "kind": call["kind"],
        "route": call["route"],
        "started": iso_time(call["started"]),
        "ended": call["ended"] and iso_time(call["ended"]),
        "in_progress": call["ended"] is None,
        "incomplete": bool(call.get("incomplete")),
        "age_judged": age_judged,
        "max_age": max(ages) if age_judged else None,
        **{name: overall[name] for name in ("verdict", "cause", "issuer", "id")},
        "summaries": summaries,
        "unfinished": unfinished,
    }
