"""SIPREC's metadata (RFC 7865): who speaks on each labelled stream, and in which call.

Many SBCs still write the drafts' form, with `id` for `stream_id` and `send` in `participant`.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from laidline_stream.sip.addresses import address_of_record
from laidline_stream.sip.message import SipError

METADATA_TYPES = ("application/rs-metadata+xml", "application/rs-metadata")
MAX_METADATA_BYTES = 128 << 10

_MOST_KEPT = 256  # sessions, participants and streams; partial updates push the oldest out
_MOST_SENT = 32  # streams of one participant
_ID_CHARS = 128
_CALL_ID = re.compile(r"[!-:<-~]{1,256}")  # up to the `;remote=` of a Session-ID


class _Stream(NamedTuple):
    label: str
    session: str


@dataclass(frozen=True, slots=True)
class Metadata:
    """All that a recording's documents have said so far. Each table goes by the sender's ids."""

    call_ids: dict[str, str] = field(default_factory=dict)
    parties: dict[str, str | None] = field(default_factory=dict)
    streams: dict[str, _Stream] = field(default_factory=dict)
    sent: dict[str, list[str]] = field(default_factory=dict)  # each participant's streams

    def senders(self, label: str | None) -> set[str | None]:
        """Several if the stream is a mix. None stands for a participant with no address."""
        ids = {id for id, stream in self.streams.items() if stream.label == label}
        return {self.parties.get(who) for who, sent in self.sent.items() if ids.intersection(sent)}

    def call_id(self, label: str | None) -> str | None:
        """Of the newest stream with this label, or else of the newest session."""
        sessions = [stream.session for stream in self.streams.values() if stream.label == label]
        if sessions and sessions[-1]:
            return self.call_ids.get(sessions[-1])
        return next(reversed(self.call_ids.values()), None)

    def updated(self, document: bytes) -> Metadata:
        """Raises `SipError`."""
        root = _parse(document)
        base = self if _text(root, "datamode").lower() == "partial" else Metadata()
        call_ids, parties = base.call_ids.copy(), base.parties.copy()
        streams, sent = base.streams.copy(), base.sent.copy()
        sessions = root.findall("session")
        for session in sessions:
            # A transfer changes a session's SIP ids, and it is still the call that was asked about.
            id = _id(session, "session")
            if call_id := self.call_ids.get(id) or _call_id(session, root, len(sessions) == 1):
                call_ids[id] = call_id
        for stream in root.iterfind("stream"):
            known = streams.pop(id := _id(stream, "stream"), _Stream("", ""))
            label = _text(stream, "label")[:_ID_CHARS]
            streams[id] = _Stream(label or known.label, _session(stream) or known.session)
        for who in root.iterfind("participant"):
            aors = [name.get("aor", "") for name in who.iterfind("nameid")]
            if aor := next(filter(None, aors), _text(who, "aor")):
                parties[_id(who, "participant")] = address_of_record(aor)
        stated: dict[str, list[str]] = {}
        for who in [*root.iterfind("participant"), *root.iterfind("participantstreamassoc")]:
            sends = [(send.text or "").strip()[:_ID_CHARS] for send in who.iterfind("send")]
            if sends or who.tag != "participant" or who.find("recv") is not None:
                theirs = stated.setdefault(_id(who, "participant"), [])
                theirs += [] if _has_left(who) else sends[: _MOST_SENT - len(theirs)]
        sent |= stated
        for who in [*root.iterfind("participant"), *root.iterfind("participantsessionassoc")]:
            if _has_left(who):
                id, left = _id(who, "participant"), _session(who)
                elsewhere = [s for s in sent.get(id, ()) if left and s in streams]
                sent[id] = [s for s in elsewhere if streams[s].session not in (left, "")]
        sent = {who: ids for who, ids in sent.items() if ids}
        return Metadata(_newest(call_ids), _newest(parties), _newest(streams), _newest(sent))


def _newest[T](table: dict[str, T]) -> dict[str, T]:
    return dict(list(table.items())[-_MOST_KEPT:])


def _text(element: Element, child: str) -> str:
    return element.findtext(child, "").strip()


def _id(element: Element, kind: str) -> str:
    return (element.get(f"{kind}_id") or element.get("id", ""))[:_ID_CHARS]


def _session(element: Element) -> str:
    return (element.get("session_id") or element.get("session", ""))[:_ID_CHARS]


def _has_left(element: Element) -> bool:
    """Its times alternate if it has come back."""
    times = [c.tag for c in element if c.tag in ("associate-time", "disassociate-time") and c.text]
    return times[-1:] == ["disassociate-time"]


def _call_id(session: Element, root: Element, alone: bool) -> str | None:
    """The standard has no place for a Call-ID, so vendors add an element or borrow one."""
    named = _text(root if alone else session, ".//callid")
    match = _CALL_ID.match(named or _text(session, "sipsessionid"))
    return match[0] if match else None


def _parse(document: bytes) -> Element:
    """Names lose their prefix and case. Without a DOCTYPE there are no entities to expand."""
    if len(document) > MAX_METADATA_BYTES:
        raise SipError(f"the metadata is over {MAX_METADATA_BYTES} bytes", 413)

    def refuse(*_: object) -> None:
        raise ValueError("a DOCTYPE is not allowed")

    def plain(name: str) -> str:
        return name.rpartition(":")[2].lower()

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse
    parser.StartElementHandler = lambda name, attributes: builder.start(plain(name), attributes)
    parser.EndElementHandler = lambda name: builder.end(plain(name))
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(document.strip(), True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise SipError(f"the metadata cannot be read as XML: {error}") from None
    if (root := builder.close()).tag != "recording":
        raise SipError("the metadata's root element is not `recording`")
    return root
