"""Calls between baresip phones, through rtpengine and the example's Kamailio.

`run` gives it a network namespace of its own, where the example's ports are free.

A bot calls the bank, speaks, puts it on hold, dials a person and bridges the two. Meanwhile an
impostor calls a branch, and a lobby sends a second bot on to an office by REFER. The server hears
each caller, and a tcpdump hears the bank's ports. At last the bot calls with the server stopped.
"""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
import wave
from asyncio.subprocess import PIPE
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path

import numpy as np

from laidline_stream.audio.pcm import to_int16
from sip.client import Client, audio, sdp
from support import COMMAND, KEY, mark, need, need_program, speech

CONFIG = Path(__file__).parents[2] / "examples" / "kamailio" / "kamailio.cfg"
BOT_SECONDS, HOLD_SECONDS, PERSON_SECONDS = 11, 1, 8
CALLERS = ("bot", "impostor", "courier")
PORTS = {
    name: 5100 + 100 * n
    for n, name in enumerate(("bank", "branch", "lobby", "office", "person", *CALLERS))
}
PACKAGES = {
    "baresip": "baresip-core",
    "kamailio": "kamailio",
    "rtpengine": "rtpengine-daemon",
    "tcpdump": "tcpdump",
    "ip": "iproute2",
}
PHONE = """
sip_listen 127.0.0.1:{port}
rtp_ports {port}0-{port}9
net_interface 127.0.0.1
dns_server 127.0.0.1:53
audio_source aufile,{folder}/voice.wav
audio_player aubridge,unheard
ausrc_srate 8000
auplay_srate 8000
ctrl_tcp_listen 127.0.0.1:{control}
module_path /usr/lib/baresip/modules
module g711.so
module aufile.so
module aubridge.so
module_tmp account.so
module_app menu.so
module_app ctrl_tcp.so
"""


def uri(name):
    return f"sip:{name}@127.0.0.1:{PORTS[name]}"


async def until(condition):
    while not (result := condition()):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return result


class Phone:
    def __init__(self, reader, writer):
        self.events, self._writer = [], writer
        self.reading = asyncio.create_task(self._read(reader))

    async def _read(self, reader):
        with suppress(EOFError, OSError):
            while size := int((await reader.readuntil(b":"))[:-1]):
                self.events.append(json.loads((await reader.readexactly(size + 1))[:-1]))

    async def tell(self, command, params=""):
        token = str(time.monotonic())
        text = json.dumps({"command": command, "params": params, "token": token})
        self._writer.write(f"{len(text)}:{text},".encode())
        reply = await self.event(token=token)
        assert reply["ok"], reply

    async def event(self, **fields):
        return await until(lambda: next((e for e in self.events if fields.items() <= e.items()), 0))


class Lab(AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    async def start(self, name, ready, *command, **options):
        log = self.folder / f"{name}.log"
        with log.open("wb") as out:
            options = {"stdout": out, "stderr": out, "stdin": PIPE, **options}
            process = await asyncio.create_subprocess_exec(*map(str, command), **options)
        self.callback(lambda: process.returncode is None and process.terminate())
        await until(lambda: ready in self.log(name) or process.returncode is not None)
        assert process.returncode is None, self.log(name)
        return process

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    async def phone(self, name, voice=(), accounts=""):
        (folder := self.folder / name).mkdir()
        with wave.open(str(folder / "voice.wav"), "wb") as file:  # its end would end the call
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(to_int16(np.append(voice, np.zeros(60 * 8000)).astype("f")).tobytes())
        port = PORTS[name]
        (folder / "config").write_text(PHONE.format(port=port, control=port + 9, folder=folder))
        proxy = ';outbound="sip:127.0.0.1:5060"' * (name in CALLERS)
        account = f"<{uri(name)}>;regint=0;answermode=auto{proxy}\n"
        (folder / "accounts").write_text(account + accounts)
        await self.start(name, "baresip is ready", "baresip", "-4", "-f", folder)
        phone = Phone(*await asyncio.open_connection("127.0.0.1", port + 9))
        self.callback(phone.reading.cancel)
        return phone

    async def reader(self, name, ready, *arguments, **options):
        common = ("--key", self.folder / "bot.key", "--json", "--carrier", "ripple")
        return await self.start(name, ready, *COMMAND, *arguments, *common, **options)

    def events(self, name):
        lines = self.log(name).split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    async def summary(self, name, **fields):
        wanted = {"event": "summary", **fields}.items()
        return await until(lambda: next((e for e in self.events(name) if wanted <= e.items()), 0))


async def invite(call_id, to, attempt=0):
    """The status that someone gets who calls in the bot's name."""
    with closing(await Client.connect(5060, "UDP")) as caller:
        via = f"SIP/2.0/UDP 127.0.0.1;rport;branch=z9hG4bK{time.monotonic_ns()}"
        names = {"Call_ID": call_id, "From": f"<{uri('bot')}>;tag=1", "Contact": f"<{uri('bot')}>"}
        caller.headers = {**names, "Via": via, "uri": to}
        caller.number = attempt  # a phone would take the same CSeq again for a loop
        return (await caller.ask("INVITE", sdp(audio(1, "sendrecv")))).status


async def main(folder):
    KEY.save(folder / "bot.key")
    async with asyncio.timeout(200), Lab(folder) as lab:
        await (await asyncio.create_subprocess_exec("ip", "link", "set", "lo", "up")).wait()
        mirror, tap = socket.socketpair()
        bank_ports = "udp and (port {0} or portrange {0}0-{0}9)".format(PORTS["bank"])
        capture = ("tcpdump", "-i", "lo", "-Z", "root", "-U", "--immediate-mode", "-w", "-")
        tcpdump = await lab.start("tcpdump", "listening", *capture, bank_ports, stdout=tap)
        await lab.reader("mirror", "", "listen", "-", stdin=mirror)
        serving = asyncio.create_task(lab.reader("server", "listening on", "serve"))
        rtpengine = (
            "rtpengine --config-file=none -f -E -t -1 --num-threads=1 -i 127.0.0.1 "
            "--listen-ng=127.0.0.1:2223 --listen-http=127.0.0.1:2224"
        )
        await lab.start("rtpengine", "Startup complete", *rtpengine.split())
        await lab.start("kamailio", "Aliases", "kamailio", "-DD", "-E", "-f", CONFIG, "-Y", folder)
        desk = (
            f"<sip:desk@127.0.0.1:{PORTS['bot']}>;regint=0;audio_player=aubridge,link;"
            f"audio_source=aufile,{folder}/bank/voice.wav\n"
        )
        bank = await lab.phone("bank")
        lobby = await lab.phone("lobby")
        await lab.phone("branch")
        await lab.phone("office")
        await lab.phone("person", speech(8000, PERSON_SECONDS, 2))
        impostor = await lab.phone("impostor", speech(8000, 20, 1))
        bot = await lab.phone("bot", mark(speech(8000, BOT_SECONDS)), desk)
        courier = await lab.phone("courier", mark(speech(8000, BOT_SECONDS, 3), id=78))
        server = await serving

        async def refer():
            await courier.tell("dial", uri("lobby"))
            await until(lambda: f"verdict on {uri('courier')}" in lab.log("kamailio"))
            await lobby.tell("transfer", uri("office"))

        referring = asyncio.create_task(refer())
        await impostor.tell("dial", uri("branch"))
        await bot.tell("uafind", uri("bot"))
        await bot.tell("dial", uri("bank"))
        call_id = (await bot.event(type="CALL_ESTABLISHED"))["id"]
        await asyncio.sleep(BOT_SECONDS + 0.5)
        await bot.tell("hold")
        await asyncio.sleep(HOLD_SECONDS)
        await bot.tell("ausrc", "aubridge,link")
        await bot.tell("resume")
        await bot.tell("uafind", f"sip:desk@127.0.0.1:{PORTS['bot']}")
        await bot.tell("dial", uri("person"))
        await asyncio.sleep(PERSON_SECONDS + 0.5)
        nobody = uri("branch").replace("branch", "nobody")
        seen = {
            "same_call_id": await invite(call_id, uri("branch")),
            "retries": [await invite("retried", nobody, n) for n in range(2)],
            "bank_was_cut_off": any(event.get("type") == "CALL_CLOSED" for event in bank.events),
            "impostor": await impostor.event(type="CALL_CLOSED"),
            "mirror_while_live": [event["event"] for event in lab.events("mirror")],
        }
        await bank.tell("hangup")
        await lab.summary("server", call_id=call_id)
        await until(lambda: sum(e["event"] == "summary" for e in lab.events("mirror")) >= 2)
        tcpdump.send_signal(signal.SIGINT)
        await referring
        server.terminate()
        await server.wait()
        await bot.tell("uafind", uri("bot"))
        await bot.tell("dial", uri("branch"))
        seen["unchecked"] = await bot.event(type="CALL_CLOSED", peeruri=uri("branch"))
        summaries = {
            name: [event for event in lab.events(name) if event["event"] == "summary"]
            for name in ("server", "mirror")
        }
        print(json.dumps({**seen, **summaries, "call_id": call_id, "log": lab.log("kamailio")}))


def run(folder):
    """Returns what was seen. The namespace's processes end with it, however it ends."""
    for program, package in PACKAGES.items():
        need_program(program, package)
    apart = ["unshare", "--net", "--pid", "--fork", "--kill-child"]
    apart += ["--map-root-user"] if os.geteuid() else []
    need(subprocess.run([*apart, "true"]).returncode == 0, "util-linux (with namespaces allowed)")
    command = [*apart, sys.executable, "-m", "sip.lab", folder]
    tests = Path(__file__).parents[1]
    done = subprocess.run(command, cwd=tests, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, f"{done.stderr}\nThe programs' logs are in {folder}"
    return json.loads(done.stdout)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
