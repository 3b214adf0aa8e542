"""Checks every call on an rtpengine, by subscribing `laidline-stream serve` to both its legs.

    laidline-stream serve --key bot.key
    python examples/rtpengine_plugin.py --ng 127.0.0.1:2223 --server http://127.0.0.1:8080

It polls for calls, so that it needs no change to your SIP proxy. A proxy would call `attach` on
the answer and `detach` on BYE. It uses only the standard library, and LAIDLINE_TOKEN if set.
"""

import argparse
import json
import os
import re
import secrets
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

POLL_SECONDS = 0.25
TIMEOUT_SECONDS = 10
RESEND_SECONDS = (0.25, 0.5, 1, 2)  # to wait for each copy of a command
RETRY_SECONDS, MOST_RETRY_SECONDS = 0.5, 5  # doubling
TROUBLE = (OSError, HTTPException, ValueError)
OUR_TAG = "laidline-"  # then the tag of the party that we listen to


class Rtpengine:
    """Its `ng` control protocol: a cookie, a space and a JSON object, over UDP."""

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        self._address = (host, int(port))

    def ask(self, command: str, fields: dict[str, Any]) -> dict[str, Any]:
        # rtpengine answers a repeated cookie from its cache, so a resent command runs only once.
        message = f"{secrets.token_hex(8)} {json.dumps({'command': command, **fields})}".encode()
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.connect(self._address)
            for seconds in RESEND_SECONDS:
                sock.settimeout(seconds)
                sock.send(message)
                with suppress(TimeoutError):
                    reply: dict[str, Any] = json.loads(sock.recv(65535).partition(b" ")[2])
                    break
            else:
                raise TimeoutError(f"rtpengine did not answer `{command}`")
        if reply["result"] == "error":
            raise OSError(f"rtpengine refused `{command}`: {reply['error-reason']}")
        return reply


@dataclass
class Call:
    tags: dict[str, str] = field(default_factory=dict)  # by the port that its media comes from
    attached: set[str] = field(default_factory=set)
    retry_at: float = 0.0
    retry_seconds: float = RETRY_SECONDS


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Plugin:
    def __init__(self, rtpengine: Rtpengine, server: str) -> None:
        self._rtpengine = rtpengine
        self._server = server.rstrip("/")
        self._calls: dict[str, Call] = {}

    def attach(self, call_id: str, tag: str) -> None:
        """Have what one party says sent to the server. If it raises, it may be called again."""
        call = self._calls.setdefault(call_id, Call())
        plain = {"transport-protocol": "RTP/AVP", "ICE": "remove"}  # whatever the call itself uses
        request = {"call-id": call_id, "from-tag": tag, "to-tag": OUR_TAG + tag, **plain}
        offer = self._rtpengine.ask("subscribe request", request)["sdp"]
        call.tags |= dict.fromkeys(re.findall(r"\nm=audio (\d+)", offer), tag)
        answer = self._http("POST", "/calls", {"call_id": call_id, "sdp": offer})["sdp"]
        self._rtpengine.ask("subscribe answer", {**request, "sdp": answer})
        call.attached.add(tag)

    def detach(self, call_id: str) -> None:
        """Stop listening, and print each party's summary. If it raises, it may be called again."""
        tags, streams = self._calls[call_id].tags, []
        for tag in set(tags.values()):
            with suppress(*TROUBLE):  # the call may be gone already
                ours = {"call-id": call_id, "from-tag": tag, "to-tag": OUR_TAG + tag}
                self._rtpengine.ask("unsubscribe", ours)
        try:
            streams = self._http("DELETE", f"/calls/{quote(call_id, safe='')}")["streams"]
        except HTTPError as error:
            if error.code >= 500:
                raise
            say(f"{call_id!r} was not checked: {error}")
        del self._calls[call_id]
        for stream in streams:
            port = stream["stream"].rpartition(":")[2].partition("/")[0]  # of HOST:PORT/SSRC
            print(json.dumps({"tag": tags.get(port), **stream["events"][-1]}), flush=True)

    def follow(self, call_ids: list[str], last: bool = False) -> None:
        """Attach to the answered calls among these, and detach from all others."""
        for call_id in {*call_ids, *self._calls}:
            call = self._calls.get(call_id, Call())
            if time.monotonic() < call.retry_at and not last:
                continue
            try:
                parties = self._parties(call_id) if call_id in call_ids else []
                if len(parties) < 2 and call_id in self._calls:
                    self.detach(call_id)
                elif len(parties) >= 2 and (new := set(parties) - call.attached):
                    self._calls[call_id] = call
                    for tag in new:
                        self.attach(call_id, tag)
                    say(f"attached to {call_id!r}")
            except TROUBLE as error:  # one call's trouble must not stop the others
                say(f"{call_id!r}: {error}")
                call.retry_at = time.monotonic() + call.retry_seconds
                call.retry_seconds = min(2 * call.retry_seconds, MOST_RETRY_SECONDS)

    def _parties(self, call_id: str) -> list[str]:
        """A subscription keeps a call listed after its BYE, but the parties lose their ports."""
        tags = self._rtpengine.ask("query", {"call-id": call_id})["tags"]
        return [
            tag
            for tag, party in tags.items()
            if tag and not tag.startswith(("<untagged", OUR_TAG))
            if any(s.get("local port") for media in party["medias"] for s in media["streams"])
        ]

    def _http(self, method: str, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {os.environ.get('LAIDLINE_TOKEN', '')}"}
        data = json.dumps(body).encode() if body else None
        request = Request(self._server + path, data, headers, method=method)
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)


def main() -> None:
    parser = argparse.ArgumentParser(description="Check every call on an rtpengine.")
    parser.add_argument("--ng", default="127.0.0.1:2223", help="rtpengine's control port")
    parser.add_argument("--server", default="http://127.0.0.1:8080", help="laidline-stream serve")
    args = parser.parse_args()
    rtpengine = Rtpengine(args.ng)
    plugin = Plugin(rtpengine, args.server)
    try:
        while True:
            try:
                plugin.follow(rtpengine.ask("list", {"limit": 1000})["calls"])
                time.sleep(POLL_SECONDS)
            except TROUBLE as error:  # it may be restarting, and its calls may outlive that
                say(f"rtpengine at {args.ng}: {error}")
                time.sleep(MOST_RETRY_SECONDS)
    except KeyboardInterrupt:
        plugin.follow([], last=True)


if __name__ == "__main__":
    main()
