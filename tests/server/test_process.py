"""The real process, with its output broken, its descriptors short, and signals that come early."""

import asyncio
import os
import re
import signal
import socket
import ssl
import subprocess
from asyncio.subprocess import PIPE
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import pytest

from gateways import OFFER, port_of, script, send
from support import COMMAND, need_program

pytestmark = pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs Linux")


@asynccontextmanager
async def serving(*options, **streams):
    command = [*COMMAND, "serve", "--carrier=ripple", "--drain=0", *options]
    limited = ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", *command]
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"}
    process = await asyncio.create_subprocess_exec(*limited, env=environment, **streams)
    try:
        async with asyncio.timeout(120):
            yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def past_the_interpreters_start(process):
    def catches_sigterm():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"SigCgt:\s*(\w+)", status)[1], 16) >> (signal.SIGTERM - 1) & 1

    while not catches_sigterm():  # noqa: ASYNC110
        await asyncio.sleep(0.002)


async def test_sigterm_during_start_up_is_a_clean_exit():
    async with serving("--http=127.0.0.1:0", stderr=PIPE) as process:
        await past_the_interpreters_start(process)
        process.terminate()
        assert (await process.communicate(), process.returncode) == ((None, b""), 0)


async def test_closed_pipes_do_not_stop_it():
    with socket.create_server(("127.0.0.1", 0)) as free:
        where = f"127.0.0.1:{free.getsockname()[1]}"
    unread, pipe = os.pipe()
    os.close(unread)
    async with (
        serving(f"--http={where}", stdout=pipe, stderr=pipe) as process,
        aiohttp.ClientSession(f"http://{where}") as http,
    ):
        os.close(pipe)
        while process.returncode is None:
            with suppress(aiohttp.ClientConnectorError):
                await http.post("/calls", json={"call_id": "c", "sdp": OFFER})
                break
            await asyncio.sleep(0.05)
        process.send_signal(signal.SIGHUP)
        await http.delete("/calls/c")
        while "dropped_events_total 1.0" not in await (await http.get("/metrics")).text():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        process.terminate()
        assert await process.wait() == 0


async def test_an_early_sighup_a_full_disk_and_idle_connections(tmp_path, key_file, marked):
    pem = tmp_path / "server.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [need_program("openssl", "openssl"), *request.split(), "-keyout", "-"]
    pem.write_bytes(await asyncio.to_thread(subprocess.check_output, command))
    tls = ssl.create_default_context(cafile=pem)
    options = ["--http=127.0.0.1:0", "--audiosocket=127.0.0.1:0", f"--tls-cert={pem}"]
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        stack.callback(os.close, full := os.open("/dev/full", os.O_WRONLY))
        process = await enter(serving(*options, f"--key={key_file}", stdout=full, stderr=PIPE))
        await past_the_interpreters_start(process)
        process.send_signal(signal.SIGHUP)
        https, audiosocket = (await process.stderr.readline()).decode().split()[2:]
        assert await process.stderr.readline() == b"keys reloaded: 1 held\n"
        connector = aiohttp.TCPConnector(ssl=tls, force_close=True)
        http = await enter(aiohttp.ClientSession(https, connector=connector))

        async def crowd(url, count, **options):
            for _ in range(count):
                _, writer = await asyncio.open_connection("127.0.0.1", port_of(url), **options)
                stack.callback(lambda held=writer: held.transport.abort())  # unheld, it would close

        talking = await http.ws_connect("/streams/twilio")
        for url, count, context in ((https, 300, None), (https, 80, tls), (audiosocket, 300, None)):
            await crowd(url, count, ssl=context)
            assert await (await http.get("/health")).json() == {"status": "ok"}
        refused = 0
        async with asyncio.timeout(20):  # the last of the crowd may not have been accepted yet
            while refused < 680 - 64:
                metrics = await (await http.get("/metrics")).text()
                refused = float(re.search(r'refused_total{reason="idle"} (.*)', metrics)[1])
        await send(talking, script("twilio", marked, "c"))
        await talking.close()
        ended = await (await http.delete("/calls/c")).json()
        assert ended["streams"][0]["state"] == "verified"

        calls = 0
        while (await http.post("/calls", json={"call_id": f"{calls}", "sdp": OFFER})).ok:
            calls += 1
        await crowd(audiosocket, 100)
        assert calls > 40
        assert (await (await http.get("/health")).json())["reasons"] == ["descriptors"]
        process.terminate()
        errors = (await process.communicate())[1].decode().splitlines()
    assert process.returncode == 0
    assert len(errors) == 4, errors
    assert "No space left" in errors[1] and re.fullmatch(r".* missed \d+ events", errors[3])
