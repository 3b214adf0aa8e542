"""A small run of what `benches/siprec.py` does with 500 calls."""

from pathlib import Path

from sip import sipp


def udp_sockets():
    """Of this process."""
    ours = {str(path.readlink()) for path in Path("/proc/self/fd").iterdir() if path.exists()}
    inodes = [line.split()[9] for line in Path("/proc/net/udp").read_text().splitlines()]
    return {inode for inode in inodes if f"socket:[{inode}]" in ours}


async def test_every_party_is_right_though_calls_vanish_and_datagrams_are_lost(recorder):
    running, voices = await recorder(idle_seconds=1), sipp.Voices()
    before, port = udp_sockets(), int(running.urls["sip"].rpartition(":")[2])
    line = await sipp.run(port, voices, 8, 8, vanishing=0.25, loss=0.15, speed=8)
    found = {(s.call_id, s.party): (s.verdict, s.id) for s in await running.summaries(16)}
    assert found == voices.expected(range(1, 9)) and line.lost > 3
    await running.until(lambda: not running.server.hub.active)
    assert udp_sockets() <= before
