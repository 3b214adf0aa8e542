"""Runs `serve` for the other benchmarks, and reads what it uses from /proc."""

import asyncio
import os
import sys
import tempfile
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager, suppress
from pathlib import Path


@asynccontextmanager
async def server(key, *options):
    """Yields the process, its HTTP URL and each listener's port. The caller reads its events."""
    command = [sys.executable, "-m", "laidline_stream", "serve", "--json", *options]
    command += [f"--{name}=127.0.0.1:0" for name in ("http", "audiosocket", "rtp")]
    with tempfile.TemporaryDirectory() as folder:
        key.save(path := Path(folder, "bot.key"))
        apart = {**os.environ, "XDG_STATE_HOME": folder}  # from the user's own ledger
        process = await asyncio.create_subprocess_exec(
            *command, f"--key={path}", stdout=PIPE, stderr=PIPE, env=apart
        )
        try:
            line = (await process.stderr.readline()).decode()
            assert line.startswith("listening on"), line
            urls = line.split()[2:]
            yield process, urls[0], {u.partition(":")[0]: int(u.rpartition(":")[2]) for u in urls}
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            sys.stderr.write((await process.communicate())[1].decode())


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def family(pid):
    """A process and its children."""
    found = [pid]
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has just ended
            if int(_stat(path.name)[1]) == pid:
                found.append(int(path.name))
    return found


def cpu_seconds(pid):
    return sum(map(int, _stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid):
    return int(_stat(pid)[21]) * os.sysconf("SC_PAGESIZE")


def descriptors(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))
