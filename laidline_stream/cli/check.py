"""Check a signed report against its server's card, with no network, and print what it says.

The exit status is 0 if the signature holds, whatever the verdict, and 1 if it does not.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import iso_time
from laidline_stream.cli.main import printable, report
from laidline_stream.proof import reports
from laidline_stream.proof.cards import Card, NotProven, opened
from laidline_stream.proof.documents import Fields
from laidline_stream.proof.watched import Watched

NOT_PROVEN = 1
MAX_REPORT_BYTES = 64 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("report", metavar="REPORT", help="from GET /calls/ID/report; - is standard input")
    add(
        "--trust",
        action="append",
        required=True,
        type=Path,
        metavar="CARD",
        help="the signer's /.well-known/laidline-issuer, saved (repeatable)",
    )
    add("--json", action="store_true", help="write what it says as one JSON object")


def _token(name: str) -> str:
    """Editors and mail add byte order marks and line breaks, and a JWS has neither."""
    with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
        data = file.read(MAX_REPORT_BYTES + 1)
    if len(data) > MAX_REPORT_BYTES:
        raise LaidlineError(f"{name}: over the limit of {MAX_REPORT_BYTES >> 20} MB")
    if b"\0" in data:
        raise LaidlineError(f"{name}: not UTF-8 text; if it is UTF-16, save it as UTF-8")
    return "".join(data.decode("utf-8-sig", "replace").split())


def _finding(found: Fields) -> str:
    text = found["verdict"] or "no verdict"
    if found.get("id") is not None:
        text += f", issuer {found['issuer']} id {found['id']}"
    if found.get("spoken_at"):
        text += f", spoken at {found['spoken_at']}"
    return f"{text}: {found['cause']}" if found.get("cause") else text


def _stream(found: Fields) -> str:
    return f"{found['stream']} ({found['party']})" if found.get("party") else str(found["stream"])


def _lines(card: Card, said: Fields) -> Iterator[str]:
    yield f"signed   by {card.name} ({card.url}) at {iso_time(said['iat'])}; the signature holds"
    yield f"call     {said['call_id'] or said['name']}, record {said['record']}"
    live = f"heard live, by {said['route']}"
    yield f"audio    {live if said['kind'] == 'call' else 'an uploaded file, not a live call'}"
    yield f"time     {said['started']} to {said['ended'] or 'now: it was still in progress'}"
    judged = f"judged: speech over {said['max_age'] or 0:g} s old is replayed"
    yield f"age      {judged if said['age_judged'] else 'not judged: the speech may be a replay'}"
    if said["incomplete"]:
        yield "warning  part of the record was lost, so a stream or its verdict may be missing"
    yield f"verdict  {_finding(said)}{' (so far)' * said['in_progress']}"
    for summary in said["summaries"]:
        yield f"stream   {_stream(summary)}: {_finding(summary)}"
        for span in summary["spans"]:
            yield f"         {span['start']:.1f}-{span['end']:.1f} s {_finding(span)}"
    for stream in said["unfinished"]:
        yield f"stream   {_stream(stream)}, unfinished: {_finding(stream)}"


def run(args: argparse.Namespace) -> int:
    cards = [Watched(path, Card.parse).read() for path in args.trust]
    try:
        card, said = opened(_token(args.report), reports.TYP, cards)
    except NotProven as error:
        report(NotProven(f"{args.report} proves nothing: {error}"))
        return NOT_PROVEN
    print(json.dumps(said) if args.json else "\n".join(map(printable, _lines(card, said))))
    return 0
