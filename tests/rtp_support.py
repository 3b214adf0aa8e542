"""Packets to send, and inlets that record what reaches them."""

import base64
import json
import queue
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager

import dpkt
import numpy as np
from pylibsrtp import Policy, Session

from laidline_stream.reading.verdict import Findings
from laidline_stream.rtp import RtpDemux, RtpOptions
from laidline_stream.rtp.packet import parse
from support import COMMAND


def voice(rate, seconds, seed=0):
    """A vowel-like buzz over a little noise: enough for tests that never look for a mark."""
    t = np.arange(round(rate * seconds)) / rate
    phase = 2 * np.pi * (140 + 9 * seed) * t + 3 * np.sin(2 * np.pi * 3 * t)
    buzz = sum(np.sin(k * phase) / k for k in range(1, 12)) * (1.2 + np.sin(2 * np.pi * 2 * t))
    return (1500 * buzz + np.random.default_rng(seed).normal(0, 20, len(t))).astype(np.int16)


def int16(audio):
    return np.round(np.clip(audio, -1, 32767 / 32768) * 32768).astype(np.int16)


def edit(datagram, **fields):
    return parse(datagram)._replace(**fields).to_bytes()


def shift(datagrams, sequence=0, timestamp=0):
    return [
        edit(d, sequence=parse(d).sequence + sequence, timestamp=parse(d).timestamp + timestamp)
        for d in datagrams
    ]


def encrypt(datagrams, tag=10):
    """What SRTP looks like from outside: the same header, then random bytes and a tag."""
    rng = np.random.default_rng(5)
    return [d[:12] + rng.bytes(len(d) - 12 + tag) for d in datagrams]


SUITES = {
    "AES_CM_128_HMAC_SHA1_80": (Policy.SRTP_PROFILE_AES128_CM_SHA1_80, 30, 10),
    "AES_CM_128_HMAC_SHA1_32": (Policy.SRTP_PROFILE_AES128_CM_SHA1_32, 30, 4),
    "AEAD_AES_128_GCM": (Policy.SRTP_PROFILE_AEAD_AES_128_GCM, 28, 0),
    "AEAD_AES_256_GCM": (Policy.SRTP_PROFILE_AEAD_AES_256_GCM, 44, 0),
}


def protect(packets, suite="AES_CM_128_HMAC_SHA1_80", seed=0, mki=b"", rollovers=0):
    """The packets, and the SDP line with their key."""
    profile, size, after_mki = SUITES[suite]
    key = np.random.default_rng(seed).bytes(size)
    session = Session(Policy(key, Policy.SSRC_ANY_OUTBOUND, srtp_profile=profile))
    first = int.from_bytes(packets[0][2:4])
    for step in range(4 * rollovers):
        session.protect(edit(packets[0], sequence=first + step * 16384))
    sent = [session.protect(packet) for packet in packets]
    sent = [d[: len(d) - after_mki] + mki + d[len(d) - after_mki :] for d in sent]
    named = f"|2^31|{int.from_bytes(mki)}:{len(mki)}" * bool(mki)
    return sent, f"a=crypto:1 {suite} inline:{base64.b64encode(key).decode()}{named}\r\n"


def rtcp(ssrc, bye=False):
    report = bytes([0x80, 201, 0, 1]) + ssrc.to_bytes(4)
    return report + (bytes([0x81, 203, 0, 1]) + ssrc.to_bytes(4)) * bye


class Tape:
    def __init__(self, name, call_id):
        self.name = self.stream = name
        self.call_id = call_id
        self.blocks, self.gaps, self.rates = [], [], set()
        self.seconds = self.pending_seconds = 0.0
        self.cause, self.closed = None, False
        self.findings = Findings()

    def write(self, pcm, sample_rate):
        assert not self.closed
        self.blocks.append(pcm)
        self.rates.add(sample_rate)
        self.seconds += len(pcm) / sample_rate

    def gap(self, seconds, cause):
        self.gaps.append((round(self.seconds, 3), round(seconds, 3), cause))
        self.seconds += seconds

    def can_do_without(self, seconds):
        return False

    def undecodable(self, cause):
        self.cause = cause

    def fail(self, cause):
        if not self.closed:
            self.cause, self.closed = cause, True
            self.findings = Findings(failure=cause)

    def close(self):
        assert not self.closed
        self.closed = True

    @property
    def audio(self):
        return np.concatenate(self.blocks)


class Tapes(list):
    """Stands where a StreamSet would."""

    def open(self, name, call_id=None):
        self.append(Tape(name, call_id))
        return self[-1]

    def score(self):
        return []


def play(datagrams, payload_types=None, spacing=0.02, **demux_options):
    """Feed datagrams, or (arrival, datagram[, flow]) tuples. Returns the tapes and the counts."""
    tapes = Tapes()
    demux = RtpDemux(tapes.open, RtpOptions(None, payload_types), **demux_options)
    for n, item in enumerate(datagrams):
        arrival, datagram, *flow = item if isinstance(item, tuple) else (n * spacing, item)
        if n % 3 == 0:
            demux.deliver(arrival)
        demux.feed(datagram, arrival, *flow)
    while demux.close():
        pass
    assert all(tape.closed for tape in tapes)
    return tapes, demux.counts


def ip_packet(payload, source=("10.0.0.1", 4000), to=("10.0.0.2", 6000), tcp=False, seq=0):
    ports = {"sport": source[1], "dport": to[1], "data": payload}
    segment = (
        dpkt.tcp.TCP(seq=seq, flags=16, **ports)
        if tcp
        else dpkt.udp.UDP(ulen=8 + len(payload), **ports)
    )
    protocol = 6 if tcp else 17
    if ":" in source[0]:
        src, dst = (socket.inet_pton(socket.AF_INET6, end[0]) for end in (source, to))
        return bytes(dpkt.ip6.IP6(src=src, dst=dst, nxt=protocol, plen=len(segment), data=segment))
    src, dst = (socket.inet_aton(end[0]) for end in (source, to))
    return bytes(dpkt.ip.IP(src=src, dst=dst, p=protocol, data=segment))


def hep(payload, source, to):
    hosts = socket.inet_aton(source[0]), socket.inet_aton(to[0])
    chunks = {3: hosts[0], 4: hosts[1], 7: source[1].to_bytes(2), 8: to[1].to_bytes(2), 15: payload}
    body = b"".join(n.to_bytes(4) + (6 + len(c)).to_bytes(2) + c for n, c in chunks.items())
    return b"HEP3" + (6 + len(body)).to_bytes(2) + body


def ether_type(ip):
    return b"\x08\x00" if ip[0] >> 4 == 4 else b"\x86\xdd"


def ethernet(ip):
    return bytes(12) + ether_type(ip) + ip


def write_capture(path, frames, link_type=1, writer=dpkt.pcap.Writer):
    """`frames` are (time, frame) pairs."""
    with path.open("wb") as file:
        capture = writer(file, snaplen=65535, linktype=link_type)
        for time, frame in frames:
            capture.writepkt(frame, 1.7e9 + time)
    return path


class Live:
    """A live command in its own process, once it says that it is listening."""

    def __init__(self, process):
        self.process = process
        self.events = []
        self._lines = queue.Queue()
        ready = process.stderr.readline()
        assert "listening on " in ready, ready
        self.port = int(ready.split(",")[0].rsplit(":", 1)[1])
        self._reading = threading.Thread(target=lambda: [*map(self._lines.put, process.stdout)])
        self._reading.start()

    def wait_for(self, **fields):
        while True:
            for event in self.events:
                if fields.items() <= event.items():
                    return event
            self.events.append(json.loads(self._lines.get(timeout=120)))

    def stop(self):
        """Returns the rest of standard error."""
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(120) == 0
        self._reading.join()
        self.events += map(json.loads, self._lines.queue)
        return self.process.stderr.read()


@contextmanager
def live(*args):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *map(str, args)], **pipes) as process:
        try:
            yield Live(process)
        finally:
            process.kill()
