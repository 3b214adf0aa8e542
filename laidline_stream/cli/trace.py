"""Find the record of each id in a recording or capture.

The exit status is 0 if every id has a record, and 1 if one has none or no id was read.
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event, Payload, Summary
from laidline_stream.cli.file_options import add_file_options, headerless
from laidline_stream.cli.ledger_options import add_db_option
from laidline_stream.cli.main import printable, say
from laidline_stream.cli.options import add_reading_options, reading_options
from laidline_stream.cli.output import progress_bar
from laidline_stream.cli.rtp_options import add_rtp_options, rtp_options

Fields = dict[str, Any]

NOT_FOUND = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="audio, video, pcap or pcapng")
    add_db_option(parser)
    add_file_options(parser)
    add_reading_options(parser)
    add_rtp_options(parser)


def _ids_in(events: Iterable[Event]) -> dict[tuple[int, int], list[Fields]]:
    """Each id, and the streams that hold it with their verdicts, since a mark can be a copy."""
    ids: dict[tuple[int, int], list[Fields]] = {}
    unfinished: dict[str, dict[tuple[int, int], float]] = {}
    for event in events:
        if isinstance(event, Payload):
            unfinished.setdefault(event.stream, {}).setdefault((event.issuer, event.id), event.t)
        elif isinstance(event, Summary):
            for id, t in unfinished.pop(event.stream, {}).items():
                where = {"stream": event.stream, "t": t, "verdict": event.verdict}
                ids.setdefault(id, []).append(where)
    return ids


def _line(record: Fields) -> str:
    facts = [f"{datetime.fromtimestamp(record['started'], UTC):%Y-%m-%d %H:%M:%S} UTC"]
    facts.append(f"by {record['route']}")
    names = {"reference": "reference", "call_id": "call id", "verdict": "verdict", "key": "record"}
    facts += [f"{words} {record[name]}" for name, words in names.items() if record[name]]
    if unmarked := sum(failure["seconds"] for failure in record["failures"]):
        facts.append(f"{unmarked:.1f} s went out unmarked")
    return ", ".join(facts)


def _lines(traced: Fields, ledger: str) -> Iterator[str]:
    yield f"issuer {traced['issuer']} id {traced['id']}"
    for where in traced["streams"]:
        yield f"  read    {where['stream']} at {where['t']:.1f} s, verdict {where['verdict']}"
    for record in traced["records"]:
        yield f"  marked  {_line(record)}"
    for record in traced["heard_in"]:
        yield f"  heard   {_line(record)}"
    if not traced["records"]:
        yield f"  {ledger} has no record of marking with it"


def run(args: argparse.Namespace) -> int:
    options, rtp, bare = reading_options(args), rtp_options(args), headerless(args)
    if not (options["keys"] or args.trust):
        raise LaidlineError(
            "an id can be read only with its issuer's key: give --key, --key-dir or --trust"
        )

    from laidline_stream.captures.files import read_file
    from laidline_stream.ledger import Ledger
    from laidline_stream.streams import StreamSet

    with progress_bar(args.file) as progress:
        streams = StreamSet(**options)
        ids = _ids_in(read_file(args.file, streams, rtp=rtp, headerless=bare, progress=progress))
    if not ids:
        say(f"{printable(args.file)}: no id was read under these keys; `detect` says why")
        return NOT_FOUND
    status = 0
    with Ledger(args.db) as ledger:
        path = ledger.database.path
        absent = path is not None and not path.exists()  # looking must not make one
        for (issuer, id), places in ids.items():
            records, heard_in = ([], []) if absent else ledger.trace(issuer, id)
            newest = records[0] if records else {}
            traced: Fields = {"issuer": issuer, "id": id}
            traced |= {name: newest.get(name) for name in ("reference", "call_id")}
            whole = {**traced, "streams": places, "records": records, "heard_in": heard_in}
            name = f"{path}, which does not exist," if absent else ledger.database.name
            text = "\n".join(map(printable, _lines(whole, name)))
            print(json.dumps(whole) if args.json else text, flush=True)
            status = status if records else NOT_FOUND
    return status
