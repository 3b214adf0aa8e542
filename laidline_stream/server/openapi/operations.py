"""Every HTTP route. A test fails if the server has one that is missing here."""

import re

from laidline_stream.audio.headerless import CODINGS
from laidline_stream.audio.pcm import HIGHEST_RATE, LOWEST_RATE
from laidline_stream.marking import LEAST_STRENGTH
from laidline_stream.reading.questions import MOST_SECONDS
from laidline_stream.server import page
from laidline_stream.server.calls import MAX_ID_CHARS
from laidline_stream.server.gateways import DIALECTS
from laidline_stream.server.openapi.parts import (
    BYTES,
    INTEGER,
    JSON,
    NUMBER,
    TEXT,
    Node,
    answer,
    error,
    fields,
    in_path,
    list_of,
    one_of,
    operation,
    or_null,
    query,
    ref,
)
from laidline_stream.server.routes.calls import MAX_WAIT_SECONDS
from laidline_stream.server.routes.marking import BARE, MEDIA_TYPES
from laidline_stream.server.routes.requests import ENCODINGS
from laidline_stream.server.routes.verify import JOSE
from laidline_stream.sip.addresses import MAX_PARTY_CHARS

_ID = TEXT | {"minLength": 1, "maxLength": MAX_ID_CHARS}
_COUNT = INTEGER | {"minimum": 0}
_CALL = in_path("call_id", "The call's id.", _ID)
_NAME_CALL = query("call_id", "An id to find the call by.", _ID)
_KEY = in_path("key", "The record's key.", TEXT | {"pattern": "^[0-9a-f]+$"})
_SESSION = in_path("session", "From the `Location` of POST /whip.")
_RATE = query(
    "rate",
    "Samples a second, of audio with no header.",
    INTEGER | {"minimum": LOWEST_RATE, "maximum": HIGHEST_RATE},
)
_OF_FILE = (
    query("name", "The file's name, whose suffix may give its format."),
    query("encoding", "Of a file with no header.", one_of(CODINGS)),
    _RATE,
)
_OF_SOCKET = (_RATE, query("encoding", "s16le, the default, needs `rate`.", one_of(ENCODINGS)))
_SEARCH = (
    query("q", "A call id, reference, name or mark id."),
    query("verdict", "Only calls with this verdict.", ref("Verdict")),
    *(query(end, "An ISO 8601 date or time, or Unix time.") for end in ("since", "until")),
)
_LIMIT = query("limit", "The most to list.", _COUNT | {"default": 100})
_CURSOR = query("cursor", "The `next` of the page before.")
_EXPORT = query("format", "JSON unless given.", one_of(("json", "csv")))

_FILE = {"application/octet-stream": BYTES, "multipart/form-data": fields({"file": BYTES})}
_RECORD = answer("The record.", {JSON: ref("Record")})
_DONE = answer("Done.")
_BAD = {400: error("The request cannot be used. The error says why.")}
_ABSENT = {404: error("There is no such thing.")}
_BUSY = {503: error("A limit is reached, the server is stopping, or its ledger is away.")}
_BODY_FAULTS = {
    **_BAD,
    408: error("The body came too slowly."),
    413: error("The body is over the limit."),
    **_BUSY,
}
_UPGRADE = {101: answer("The WebSocket is open."), **_BAD, **_BUSY}

_SENDING = {
    "GET /streams/{gateway}": operation(
        "streamFromGateway",
        "WebSocket: a call in a gateway's own dialect",
        _UPGRADE | _ABSENT,
        in_path("gateway", "Whose dialect is spoken.", one_of(DIALECTS)),
        _NAME_CALL,
    ),
    "GET /streams/pcm": operation(
        "streamPcm",
        "WebSocket: binary audio in, and each Event out as JSON if the token may read",
        _UPGRADE,
        *_OF_SOCKET,
        _NAME_CALL,
    )
    | {"description": 'Send `{"event": "stop"}` to get the summary, which comes last.'},
    "POST /calls": operation(
        "registerCall",
        "Register an RTP call, and get ports to send it to",
        {
            201: answer("The ports are open.", {JSON: ref("Ports")}),
            200: answer("The same request came before.", {JSON: ref("Ports")}),
            **_BODY_FAULTS,
        },
        body={
            JSON: fields(
                {"call_id": _ID, "sdp": TEXT}, {"party": _ID | {"maxLength": MAX_PARTY_CHARS}}
            )
            | {"examples": [{"call_id": "a84b", "sdp": "m=audio 4000 RTP/AVP 0\r\n"}]}
        },
    ),
    "POST /calls/{call_id}/end": operation(
        "endRegisteredCall", "End a registered call", {204: _DONE, **_ABSENT}, _CALL
    ),
    "POST /detect": operation(
        "detect",
        "Read a recording or a capture",
        {
            200: answer("Its events.", {JSON: fields({"events": list_of(ref("Event"))})}),
            409: error("The upload was stopped."),
            **_BODY_FAULTS,
        },
        _NAME_CALL,
        *_OF_FILE,
        body=_FILE,
    ),
    "POST /whip": operation(
        "publishWhip",
        "Send WebRTC audio (RFC 9725)",
        {
            201: answer("The SDP answer.", {"application/sdp": TEXT}, {"Location": TEXT}),
            415: error("The offer is not application/sdp."),
            501: error("The webrtc extra is not installed."),
            **_BODY_FAULTS,
        },
        _NAME_CALL,
        body={"application/sdp": TEXT},
    ),
    "GET /whip": operation("probeWhip", "Check that WHIP is served", {204: _DONE}),
    "GET /whip/{session}": operation(
        "probeWhipSession", "Check that a session lasts", {204: _DONE, **_ABSENT}, _SESSION
    ),
    "PATCH /whip/{session}": operation(
        "trickleWhip",
        "Send late ICE candidates, which are ignored",
        {204: _DONE, 422: error("ICE restarts are not supported."), **_ABSENT},
        _SESSION,
    ),
    "DELETE /whip/{session}": operation(
        "endWhip", "End a session", {200: _DONE, **_ABSENT}, _SESSION
    ),
}

_ORDER = (
    query("issuer", "Needed if the server has several --mark-key files.", _COUNT),
    query("reference", "Kept in the record of the id.", TEXT | {"maxLength": MAX_ID_CHARS}),
    query(
        "strength",
        "A weaker mark is quieter, and slower to read.",
        NUMBER | {"minimum": LEAST_STRENGTH, "maximum": 1},
    ),
)
_NO_MARK_KEY = {404: error("The server has no --mark-key.")}
_MARK_MESSAGES = (
    'The server sends `{"event": "start", "issuer": 7, "id": 77}`, then gives back each byte of '
    'audio, marked. `{"event": "flush"}` sends the tail, then `flushed`. `{"event": "clear"}` '
    "drops it, and is answered by `cleared`. `marking_failed` tells of speech that goes unmarked, "
    "and `error` of a text message that was not understood."
)
_MARKING = {
    "GET /mark": operation(
        "markStream",
        "WebSocket: binary audio in, marked audio out",
        _UPGRADE | _NO_MARK_KEY,
        *_OF_SOCKET,
        *_ORDER,
    )
    | {"description": _MARK_MESSAGES},
    "POST /mark": operation(
        "markFile",
        "Mark a file, with a fresh id for each channel",
        {
            200: answer(
                "The marked file.",
                dict.fromkeys((*MEDIA_TYPES.values(), BARE), BYTES),
                {"Laidline-Id": TEXT, "Laidline-Issuer": INTEGER},
            ),
            409: error("The upload was stopped."),
            **_NO_MARK_KEY,
            **_BODY_FAULTS,
        },
        *_ORDER,
        *_OF_FILE,
        query("format", "Of the answer: a suffix such as wav, flac or ulaw."),
        body=_FILE,
    ),
}

_CALLS_PAGE = fields(
    {
        "run": TEXT,
        "active": INTEGER,
        "carriers": list_of(TEXT),
        "issuers": list_of(INTEGER),
        "calls": list_of(ref("Record")),
        "next": or_null(TEXT),
        "ledger_trouble": or_null(TEXT),
    }
)
_READING = {
    "GET /calls": operation(
        "listCalls",
        "Search calls: live ones, then ended ones, newest first",
        {200: answer("One page.", {JSON: _CALLS_PAGE}), **_BAD},
        *_SEARCH,
        _LIMIT,
        _CURSOR,
    ),
    "GET /calls/{call_id}": operation(
        "getCall", "The latest call with this id", {200: _RECORD, **_ABSENT, **_BUSY}, _CALL
    ),
    "DELETE /calls/{call_id}": operation(
        "endCall", "End a call, and get its summaries", {200: _RECORD, **_ABSENT, **_BUSY}, _CALL
    ),
    "GET /calls/{call_id}/verdict": operation(
        "getVerdict",
        "A verdict to branch on",
        {200: answer("The verdict so far.", {JSON: ref("Decision")}), **_BAD, **_ABSENT, **_BUSY},
        _CALL,
        query(
            "wait",
            "Seconds to wait for a decision.",
            NUMBER | {"minimum": 0, "maximum": MAX_WAIT_SECONDS},
        ),
        query("party", "Only this party's streams."),
    ),
    "GET /records": operation(
        "exportRecords",
        "Export all the records that match",
        {
            200: answer("The records.", {JSON: list_of(ref("Record")), "text/csv": TEXT}),
            **_BAD,
            **_BUSY,
        },
        *_SEARCH,
        _EXPORT,
    ),
    "GET /records/{key}": operation(
        "getRecord",
        "One record",
        {
            200: answer("The record.", {JSON: ref("Record"), "text/csv": TEXT}),
            **_BAD,
            **_ABSENT,
            **_BUSY,
        },
        _KEY,
        _EXPORT,
    ),
    "GET /events": operation(
        "followEvents",
        "Server-sent events, each an Event as JSON",
        {200: answer("It lasts until either side leaves.", {"text/event-stream": TEXT}), **_BUSY},
        query("call_id", "Only this call's."),
    ),
}

_JWKS = fields({"keys": list_of(fields({"kid": TEXT, "kty": TEXT}))})
_CARD = fields({"name": TEXT, "url": TEXT, "issuers": list_of(INTEGER)})
_NO_KEY = {503: error("The signing key cannot be used.")}
_NEEDED = {"required": True}
_PROVING = {
    "GET /calls/{call_id}/report": operation(
        "getReport",
        "A call's verdicts and spans, signed",
        {200: answer("A compact JWS.", {JOSE: TEXT}), **_ABSENT, **_BUSY},
        _CALL,
    ),
    "GET /.well-known/jwks.json": operation(
        "getSigningKeys",
        "The public keys that check reports",
        {200: answer("Retired keys too, but not revoked ones.", {JSON: _JWKS}), **_NO_KEY},
    ),
    "GET /.well-known/laidline-issuer": operation(
        "getCard",
        "The issuer's card, to pass as --trust",
        {200: answer("The card.", {JSON: _CARD}), **_NO_KEY},
    ),
    "POST /verify": operation(
        "askIssuer",
        f"Ask whether this issuer's bot spoke up to {MOST_SECONDS} s of s16le audio at 8 kHz",
        {
            200: answer("The answer, as a compact JWS.", {JOSE: TEXT}),
            404: error("The server has no --public-verify."),
            409: error("The card is out of date: its issuer or its keys are gone."),
            429: error("Too many questions, or too many that failed."),
            **_BODY_FAULTS,
        },
        query("word", "The mark's 70 bits.", TEXT | {"pattern": "^[0-9a-f]{18}$"}) | _NEEDED,
        query("nonce", "Fresh and random.", TEXT | {"pattern": "^[-_0-9A-Za-z]{16,64}$"}) | _NEEDED,
        query("kid", "The keys on the asker's card, with commas between."),
        body={"application/octet-stream": BYTES},
    ),
}

_FAILED_DELIVERY = fields({"id": TEXT, "host": TEXT, "key": TEXT, "event": ref("Event")})
_FAILED_PAGE = fields({"failed": list_of(_FAILED_DELIVERY), "next": or_null(TEXT)})
_KEYS = fields({"keys": INTEGER, "issuers": list_of(INTEGER)})
_RUNNING = {
    "DELETE /records/{key}": operation(
        "deleteRecord",
        "Delete a record. Its ids stay used",
        {204: _DONE, 409: error("The call is live."), **_ABSENT, **_BUSY},
        _KEY,
    ),
    "GET /webhooks/failed": operation(
        "listFailedWebhooks",
        "Deliveries that were given up",
        {200: answer("One page.", {JSON: _FAILED_PAGE}), **_BAD, **_BUSY},
        _LIMIT,
        _CURSOR,
    ),
    "POST /webhooks/resend": operation(
        "resendWebhooks",
        "Queue failed deliveries again",
        {200: answer("How many.", {JSON: fields({"queued": INTEGER})}), **_BAD, **_ABSENT, **_BUSY},
        query("id", "Only this delivery.", TEXT | {"format": "uuid"}),
    ),
    "POST /keys/reload": operation(
        "reloadKeys",
        "Reload the key files",
        {200: answer("What is held.", {JSON: _KEYS}), 400: error("A file is bad; old keys stay.")},
    ),
    "GET /health": operation(
        "getHealth",
        "Whether to send this server calls",
        {
            200: answer("It is serving.", {JSON: ref("Health")}),
            503: answer("It is draining, or has no worker ready.", {JSON: ref("Health")}),
        },
    ),
    "GET /metrics": operation(
        "getMetrics", "Prometheus metrics", {200: answer("The metrics.", {"text/plain": TEXT})}
    ),
    "GET /openapi.json": operation(
        "getDescription", "This description", {200: answer("It.", {JSON: {"type": "object"}})}
    ),
    **{
        f"GET {path}": operation(
            f"get{re.sub(r'[\W_]', '', file.name.title())}",
            f"The page's {file.name}",
            {200: answer("The file.", {media_type: TEXT})},
        )
        for path, (file, media_type) in page.FILES.items()
    },
}

OPERATIONS: dict[str, Node] = _SENDING | _MARKING | _READING | _PROVING | _RUNNING
