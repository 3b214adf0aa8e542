"""Feeds a batch of datagrams to a demultiplexer a run at a time, not a packet at a time.

A run is all of one sender's packets in the batch, if they follow on with no gap and have one byte
for each tick of their timestamps, as G.711 has. Any other packet takes the usual way.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Bits
from laidline_stream.base.jit import kernel
from laidline_stream.rtp.candidates import Flow
from laidline_stream.rtp.demux import AT_ONCE_SECONDS, RtpDemux
from laidline_stream.rtp.packet import HEADER, PLAIN, RTCP_TYPES
from laidline_stream.system.datagrams import ARRIVAL, COLUMNS, SENDER, SIZE, Batch

type Numbers = NDArray[np.int64]

_HEAD = HEADER.size
_FIRST_RTCP, _END_RTCP = RTCP_TYPES.start, RTCP_TYPES.stop
# The columns for each sender and SSRC. A count of 0 means that its packets make no run.
_COUNT, _SSRC, _TYPE, _SEQUENCE, _TIMESTAMP, _BYTES, _END, _BEGAN, _ENDED, _LAST, _FROM = range(11)
_WORDS = COLUMNS - SENDER


def feed_batch(demux: RtpDemux, batch: Batch, flow_of: Callable[..., Flow | None]) -> None:
    """`flow_of` takes a row's SENDER columns, and gives None for a sender that is not allowed."""
    counts, (data, rows) = demux.counts, batch
    groups, group_of, joined = _runs_in(data, rows)
    before, payloads, left = counts.datagrams, joined.tobytes(), []
    for group, run in enumerate(groups.tolist()):
        count, ssrc, payload_type, sequence, timestamp, size, end, began, ended, last = run[:_FROM]
        flow = flow_of(*run[_FROM:]) if count else None
        stream = None if flow is None else demux.going_on(flow, ssrc, began / 1e6)
        audio = payloads[end - count * size : end]
        if stream and stream.push_run(payload_type, sequence, timestamp, audio, count, ended / 1e6):
            stream.heard_at, stream.last_datagram = ended / 1e6, before + last + 1
        else:
            left.append(group)
    if left:
        is_left = np.zeros(len(groups), np.bool_)
        is_left[left] = True
        chosen, whole = is_left[group_of].nonzero()[0], data.tobytes()
        ends = rows[:, SIZE].cumsum()[chosen].tolist()
        for n, end, row in zip(chosen.tolist(), ends, rows[chosen].tolist(), strict=True):
            counts.datagrams = before + n  # which is how the demultiplexer tells their order
            if (flow := flow_of(*row[SENDER:])) is None:
                counts.refused += 1
            else:
                demux.feed(whole[end - row[SIZE] : end], row[ARRIVAL] / 1e6, flow)
    counts.datagrams = before + len(rows)


@kernel
def _number(packet: Bits, start: int, size: int) -> int:
    number = 0
    for i in range(start, start + size):
        number = number << 8 | int(packet[i])
    return number


@kernel
def _runs_in(data: Bits, rows: Numbers) -> tuple[Numbers, Numbers, Bits]:
    """A row for each sender and SSRC, each datagram's row, and the runs' payloads end to end."""
    groups, found = np.zeros((len(rows), _FROM + _WORDS), np.int64), 0
    group_of, slots = np.empty(len(rows), np.int64), np.full(2 * len(rows) + 1, -1)
    start = 0
    for n in range(len(rows)):
        row, packet = rows[n], data[start:]
        size, start = row[SIZE] - _HEAD, start + row[SIZE]
        is_rtp = size >= 0 and not _FIRST_RTCP <= packet[1] < _END_RTCP
        ssrc = _number(packet, 8, 4) if is_rtp else -1
        slot = ssrc
        for word in range(_WORDS):
            slot = (slot ^ row[SENDER + word] ^ row[SENDER + word] >> 32) * 0x2545F491 % 0x7FFFFFFF
        while True:
            slot = (slot + 1) % len(slots)
            is_new = slots[slot] < 0
            group = groups[found if is_new else slots[slot]]
            is_same = group[_SSRC] == ssrc
            for word in range(_WORDS):
                is_same &= group[_FROM + word] == row[SENDER + word]
            if is_new or is_same:
                break
        if is_new:
            slots[slot], found = found, found + 1
            for word in range(_WORDS):
                group[_FROM + word] = row[SENDER + word]
            group[_SSRC], group[_BYTES] = ssrc, size
            group[_BEGAN] = group[_ENDED] = row[ARRIVAL]
            if is_rtp:
                group[_TYPE] = packet[1] & 127
                group[_SEQUENCE], group[_TIMESTAMP] = _number(packet, 2, 2), _number(packet, 4, 4)
        count = group[_COUNT]
        follows = (
            is_rtp
            and (is_new or count > 0)
            and packet[0] == PLAIN
            and packet[1] & 127 == group[_TYPE]
            and 0 < size == group[_BYTES]
            and _number(packet, 2, 2) == group[_SEQUENCE] + count & 0xFFFF
            and _number(packet, 4, 4) == group[_TIMESTAMP] + count * size & 0xFFFFFFFF
            and row[ARRIVAL] - group[_ENDED] < 1e6 * AT_ONCE_SECONDS
        )
        group[_COUNT], group[_ENDED], group[_LAST] = count + 1 if follows else 0, row[ARRIVAL], n
        group_of[n] = slots[slot]
    return groups[:found], group_of, _gathered(data, rows, groups[:found], group_of)


@kernel
def _gathered(data: Bits, rows: Numbers, groups: Numbers, group_of: Numbers) -> Bits:
    """Also fills in where each run's payloads end."""
    total = 0
    for group in groups:
        group[_END], total = total, total + group[_COUNT] * group[_BYTES]
    joined, start = np.empty(total, np.uint8), 0
    for n in range(len(rows)):
        group = groups[group_of[n]]
        if group[_COUNT]:
            source, target = data[start + _HEAD :], joined[group[_END] :]
            for i in range(group[_BYTES]):
                target[i] = source[i]
            group[_END] += group[_BYTES]
        start += rows[n, SIZE]
    return joined
