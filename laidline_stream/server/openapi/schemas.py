"""The JSON that several routes answer with. Later versions may add fields."""

from laidline_stream.reading.verdict import PRECEDENCE
from laidline_stream.server.openapi.parts import (
    BOOLEAN,
    INTEGER,
    NUMBER,
    TEXT,
    Node,
    fields,
    list_of,
    one_of,
    or_null,
    ref,
)

_FOUND = {"issuer": or_null(INTEGER), "id": or_null(INTEGER)}
_CAUSE = {"cause": or_null(TEXT)}
_SPANS = {"spans": list_of(ref("Span"))}

SCHEMAS: Node = {
    "Error": fields({"error": TEXT}),
    "Verdict": one_of(PRECEDENCE),
    "Span": fields(
        {"start": NUMBER, "end": NUMBER, "verdict": ref("Verdict")},
        {**_FOUND, "spoken_at": or_null(TEXT)},
    ),
    "Event": fields(
        {"event": TEXT, "stream": TEXT, "t": NUMBER},
        {"call_id": or_null(TEXT), "verdict": ref("Verdict"), **_FOUND, **_CAUSE, **_SPANS},
    ),
    "Stream": fields(
        {
            **dict.fromkeys(("stream", "route", "state"), TEXT),
            **dict.fromkeys(("started", "t", "speech_seconds"), NUMBER),
            "party": or_null(TEXT),
            "live": BOOLEAN,
            "verdict": or_null(ref("Verdict")),
            **_FOUND,
            **_CAUSE,
            **_SPANS,
            "events": list_of(ref("Event")),
        },
        {"score": NUMBER},
    ),
    "Record": fields(
        {
            **dict.fromkeys(("key", "kind", "route", "run"), TEXT),
            **dict.fromkeys(("call_id", "reference", "name"), or_null(TEXT)),
            "started": NUMBER,
            "ended": or_null(NUMBER),
            "live": BOOLEAN,
            "verdict": or_null(ref("Verdict")),
            "ids": list_of(fields({"issuer": INTEGER, "id": INTEGER, "role": TEXT, "at": NUMBER})),
            "failures": list_of(ref("Event")),
            "streams": list_of(ref("Stream")),
        },
        dict.fromkeys(("marked_seconds", "unmarked_seconds"), NUMBER),
    ),
    "Decision": fields(
        {
            "verdict": ref("Verdict"),
            **_FOUND,
            **_CAUSE,
            **dict.fromkeys(("stream", "party"), or_null(TEXT)),
            "live": BOOLEAN,
            "key": TEXT,
        }
    ),
    "Ports": fields(
        {"call_id": TEXT, "host": TEXT, "port": INTEGER, "ports": list_of(INTEGER), "sdp": TEXT}
    ),
    "Health": fields({"status": TEXT}, {"reasons": list_of(TEXT)}),
}
