"""What Windows and macOS lack, taken away here. None of this runs their own system calls."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest

from gateways import frames, send_rtp
from laidline_stream import listen
from laidline_stream.sources.rtp import RtpSource
from laidline_stream.sources.stdin import StdinSource
from laidline_stream.system import datagrams
from support import KEY, mark, speech


@pytest.fixture(autouse=True)
async def _a_loop_that_watches_no_descriptor(monkeypatch):
    def refuse(*_):
        raise NotImplementedError

    monkeypatch.setattr(asyncio.get_running_loop(), "add_reader", refuse)
    monkeypatch.setattr(asyncio.get_running_loop(), "remove_reader", refuse)
    monkeypatch.setattr(datagrams, "IS_BATCHED", False)


async def verdict_of(source):
    return [event async for event in listen(source, [KEY], carrier="ripple")][-1].verdict


async def test_rtp_is_read():
    _, port = await (source := RtpSource()).bind()
    reading = asyncio.create_task(verdict_of(source))
    await send_rtp(port, mark(speech(8000, 8)))
    source.stop()
    assert await reading == "verified"


@pytest.mark.parametrize("kind", ["pipe", "file"])
async def test_standard_input_is_read(kind, tmp_path):
    data = b"".join(frames(mark(speech(8000, 8))))
    if kind == "file":
        (tmp_path / "audio").write_bytes(data)
        fd = os.open(tmp_path / "audio", os.O_RDONLY)
    else:
        fd, writing = os.pipe()
        threading.Thread(target=lambda: (os.write(writing, data), os.close(writing))).start()
    assert await verdict_of(StdinSource(8000, fd=fd)) == "verified"
    os.close(fd)


def test_only_the_system_package_names_what_one_system_lacks():
    names = r"sys\.platform|add_reader|add_signal_handler|signal\.SIGHUP|import (resource|fcntl)"
    package = os.path.dirname(sys.modules["laidline_stream"].__file__)  # noqa: PTH120
    search = ["grep", "-rlE", "--include=*.py", names, package]
    found = subprocess.run(search, capture_output=True, text=True).stdout.split()
    assert found and all(path.startswith(f"{package}/system/") for path in found), found
