"""How much later a reader with only the card decides, and what a guess costs the issuer.

Each call is sent in real time, as G.711 RTP, to the issuer and to a stranger with the card.
"""

import argparse
import asyncio
import json
import os
import socket
import tempfile
import time
from datetime import datetime
from pathlib import Path

import aiohttp
import numpy as np
from serving import cpu_seconds, server

from laidline_sims.forgery import attacks
from laidline_sims.path import parse_path
from laidline_stream import Detector, Key, Marker, Trust
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import read_mono
from laidline_stream.carriers import load_carrier
from laidline_stream.rtp.sender import packetize
from laidline_stream.samples import speech_paths

KEY, RATE, SECONDS = Key.generate(1), 8000, 12
KINDS = [  # the verdict to expect, and the path
    ("verified", "g711u"),
    ("verified", "amr-nb"),
    ("copied", "g711u"),
    ("replayed", "g711u"),
]
DECISIONS = ("verified", "copied", "replayed")


def call_audio(id, verdict, path, speech, other):
    rng, age = np.random.default_rng(id), 1000 * (verdict == "replayed")
    marker = Marker(KEY, id, RATE, clock=lambda: time.time() - age)
    audio = np.concatenate([marker.feed(speech), marker.flush()])
    if verdict == "copied":
        audio = attacks.copy(attacks.Loot(load_carrier("ripple"), audio, other, rng, speech)).audio
    return to_int16(parse_path(path).apply(audio, RATE, rng))


async def send(audio, ssrc, ports, delay):
    start = time.monotonic() + delay
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for n, packet in enumerate(packetize(audio, ssrc=ssrc)):
            await asyncio.sleep(start + n / 50 - time.monotonic())
            for port in ports:
                sock.sendto(packet, ("127.0.0.1", port))


async def decisions(process, found):
    """By SSRC, each stream's first decision and its wall-clock time."""
    async for line in process.stdout:
        if (event := json.loads(line))["event"] in DECISIONS:
            when = datetime.fromisoformat(event["at"]).timestamp()
            found.setdefault(int(event["stream"][-8:], 16), (event["event"], when))


async def probe(http, count):
    refused = 0
    for n in range(count):
        query = {"word": f"{KEY.seal(0) ^ (n + 1):018x}", "nonce": "n" * 16}
        async with http.post("/verify", params=query, data=bytes(2 * RATE)) as reply:
            refused += reply.status == 429
    return refused


async def paced(calls, card, issuer_port, issuer, at_once):
    # A key of another issuer, as `server` wants one.
    async with server(Key.generate(2), "--carrier=ripple", f"--trust={card}") as (bank, _, ports):
        found = {}, {}
        readers = [
            asyncio.create_task(decisions(*pair))
            for pair in zip((issuer, bank), found, strict=True)
        ]
        both, gap = (issuer_port, ports["rtp"]), SECONDS / at_once
        await asyncio.gather(*(send(a, n + 1, both, n * gap) for n, a in enumerate(calls)))
        await asyncio.sleep(2)
        for reader in readers:
            reader.cancel()
        await asyncio.wait(readers)
    return found


def unpaced(calls, card, issuer):
    """By the audio's time, plus the issuer's CPU time for a question, so load does not count."""
    found, trust = ({}, {}), Trust(card)
    for n, audio in enumerate(calls, 1):
        for into, keys in zip(found, ([KEY], []), strict=True):
            detector = Detector(keys, RATE, carrier="ripple", trust=trust, max_age=300)
            for chunk in np.array_split(audio, 10 * SECONDS):
                before = cpu_seconds(issuer.pid)
                if event := next((e for e in detector.feed(chunk) if e.event in DECISIONS), None):
                    into[n] = event.event, event.t + cpu_seconds(issuer.pid) - before
                    break
    return found


async def main(args, card):
    clips = [np.resize(read_mono(path, RATE), RATE * SECONDS) for path in args.speech]
    kinds = [kind for _ in clips for kind in KINDS]
    pairs = [(clip, clips[n - 1]) for n, clip in enumerate(clips) for _ in KINDS]
    async with (
        server(KEY, "--carrier=ripple", "--public-verify") as (issuer, url, ports),
        aiohttp.ClientSession(url) as http,
    ):
        card.write_bytes(await (await http.get("/.well-known/laidline-issuer")).read())
        calls = [call_audio(n + 1, *kinds[n], *pair) for n, pair in enumerate(pairs)]
        if args.unpaced:
            with_key, with_card = await asyncio.to_thread(unpaced, calls, card, issuer)
        else:
            with_key, with_card = await paced(calls, card, ports["rtp"], issuer, args.at_once)
        show(kinds, with_key, with_card)
        if args.probes:
            before = cpu_seconds(issuer.pid)
            refused = await probe(http, args.probes)
            each = 1e3 * (cpu_seconds(issuer.pid) - before) / args.probes
            print(
                f"\n{refused} of {args.probes} guessed words refused, at {each:.2f} ms of CPU each"
            )


def show(kinds, with_key, with_card):
    print("| Call | Decided: key; card | Later, median | Worst | Over 1 s |\n|---|--:|--:|--:|--:|")
    for verdict, path in KINDS:
        ssrcs = [n + 1 for n, kind in enumerate(kinds) if kind == (verdict, path)]
        key, asked = (
            {n: found[n][1] for n in ssrcs if found.get(n, [None])[0] == verdict}
            for found in (with_key, with_card)
        )
        later = np.array([asked[n] - key[n] for n in key.keys() & asked.keys()] or [np.nan])
        print(
            f"| {verdict}, {path} | {len(key)}; {len(asked)} of {len(ssrcs)} "
            f"| {np.median(later):.2f} s | {later.max():.2f} s | {np.sum(later > 1)} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", nargs="*", default=speech_paths())
    parser.add_argument("--at-once", type=int, default=6, help="calls (6)")
    parser.add_argument("--unpaced", action="store_true", help="no RTP and no real time")
    parser.add_argument("--probes", type=int, default=10_000)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        asyncio.run(main(parser.parse_args(), Path(folder, "card.json")))
