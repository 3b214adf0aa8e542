"""Uses the page in Chromium. test_page.py runs this in a network namespace of its own.

Arguments: the browser, an empty folder, and the steps to take if not all. With SCREENSHOTS set, the
folder gains pictures of each view: light, dark and on a phone.
"""

import asyncio
import csv
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import aclosing, closing, suppress
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import aiohttp
import numpy as np
from aiohttp import web
from playwright.async_api import async_playwright, expect

from gateways import OFFER, script, send
from laidline_stream import Ledger, Payload, Summary
from laidline_stream.audiofile import write_audio
from laidline_stream.base.events import Span, iso_time
from laidline_stream.ledger import MarkingFailed
from laidline_stream.reading.verdict import PRECEDENCE
from ledger.records import heard
from ledger.trials import Receiver
from sip.client import BOT, CALLER, Client, packets, play
from support import COMMAND, KEY, mark, set_clock, speech

# WebRTC ignores a machine with loopback alone, so there is also a link that leads nowhere.
NETWORK = """link set lo up
link add near type veth peer name far
address add 10.0.0.1/24 dev near
link set near up
link set far up
route add default dev near
"""
URL, SIP_PORT = "http://127.0.0.1:8080", 5060
TOKEN, READ_TOKEN, SEND_TOKEN = "sesame", "reader", "gateway"
ZONE = "Pacific/Kiritimati"  # its date is mostly not UTC's
DESK, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
PATIENCE_MS = 1000 * int(os.environ.get("PATIENCE", "90"))

MARKUP = "<img src=x onerror=alert(1)>"
FORMULA = "=SUM(1,2)"
LONG_ID = "v3:" + "MdI91X4lWFEs7IgbBEOT9M4AigoY08M0WWZFISt1Yw2axZ" * 2
OLD_CALLS = 60
TITLES = {
    "copied": "Copied mark",
    "replayed": "Replayed",
    "mixed": "Mixed speech",
    "verified": "Verified",
    "identified": "Identified only",
    "present": "Unchecked mark",
    "unmarked": "No mark",
    "undecodable": "Unreadable",
    "insufficient": "Too little to say",
}


def store_calls(ledger):
    for n in range(OLD_CALLS):
        heard(ledger, f"old-{n}", 1000 + n, "identified")
    for call_id in (MARKUP, FORMULA, LONG_ID, *PRECEDENCE):
        heard(ledger, call_id, None, call_id if call_id in PRECEDENCE else "unmarked")

    record = ledger.record("pipecat", kind="bot", call_id="disputed", reference="order 5")
    record.give_id(7, 500)
    about = {"stream": "caller", "carrier": "ripple"}
    record.add(MarkingFailed(t=12, seconds=4.5, cause="the database is away", **about))
    said = {"issuer": 7, "name": MARKUP, "spoken_at": iso_time(time.time())}
    spans = (
        Span(start=1, end=19, verdict="verified", id=501, **said),
        Span(start=22, end=31, verdict="unmarked"),
        Span(start=34, end=40, verdict="identified", issuer=7, id=502),
        Span(start=44, end=62, verdict="copied", issuer=7, id=502),
    )
    for id in (501, 502):
        record.add(Payload(t=2, issuer=7, id=id, **about))
    seconds = {"speech_seconds": 51, "lost_seconds": 0.4, "dropped_seconds": 0}
    carriers = {"carriers": ("ripple",), "unchecked": ()}
    record.add(Summary(t=65, verdict="copied", spans=spans, **about, **seconds, **carriers))
    record.end(marked_seconds=30)


class FussyReceiver(Receiver):
    refusing = True

    async def _receive(self, request):
        return web.Response(status=400 if self.refusing else 200)


class Server:
    def __init__(self, folder):
        KEY.save(key := folder / "bot.key")
        self.db = f"sqlite:///{folder}/ledger.sqlite"
        self.receiver = FussyReceiver()
        self._options = [f"--key={key}", f"--db={self.db}", "--carrier=ripple"]
        self._options += ["--http=127.0.0.1:8080", f"--sip=127.0.0.1:{SIP_PORT}"]
        self._options += [f"--webhook={self.receiver.url}"]

    async def start(self):
        tokens = {"TOKEN": TOKEN, "READ_TOKEN": READ_TOKEN, "SEND_TOKEN": SEND_TOKEN}
        environment = os.environ | {f"LAIDLINE_{name}": value for name, value in tokens.items()}
        environment["LAIDLINE_WEBHOOK_SECRET"] = "hush"
        self.process = await asyncio.create_subprocess_exec(
            *COMMAND,
            "serve",
            *self._options,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        while not (line := await self.process.stderr.readline()).startswith(b"listening"):
            assert line, "the server did not start"
            print(line.decode(), end="")

    async def aclose(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()


class User:
    def __init__(self, page, server, http, folder):
        self.page, self.server, self.http, self.folder = page, server, http, folder
        self.rows, self.view = page.locator(".call"), page.locator("#view")
        self.notices = page.locator("#notices")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    async def sign_in(self, token):
        await expect(self.page.locator("#token")).to_be_focused()
        await self.page.keyboard.insert_text(token)
        await self.page.keyboard.press("Enter")

    async def go(self, place):
        await self.page.goto(f"{URL}/#/{place}")

    async def open(self, call_id):
        await self.go(f"calls?q={call_id}")
        await expect(self.rows).to_have_count(1)
        await self.link(call_id).click()
        await expect(self.page.locator(".facts")).to_be_visible()

    async def search(self, expected, **fields):
        """`expected` are the names of the calls."""
        form = self.page.locator("#search")
        for name in ("q", "from", "to"):
            await form.locator(f"[name={name}]").fill(fields.get(name, ""))
        await form.locator("select").select_option(fields.get("verdict", ""))
        async with self.page.expect_response("**/calls?*"):
            await form.locator("[name=q]").press("Enter")
        await expect(self.rows.locator(".about a")).to_have_text(expected)

    async def download(self, label):
        async with self.page.expect_download() as started:
            await self.button(label).click()
        return await (await started.value).path()

    async def tab_to(self, target):
        for _ in range(25):
            await self.page.keyboard.press("Tab")
            if await target.evaluate("node => node === document.activeElement"):
                return
        raise AssertionError(f"the keyboard does not reach {target}")

    async def look(self, name):
        """On a phone, nothing may be cut off or stick out."""
        page = self.page
        await page.set_viewport_size(PHONE)
        unfit = await page.evaluate(
            """() => [...document.querySelectorAll("body *:not(.unseen, .bar, input, select)")]
                .filter((node) => node.getBoundingClientRect().right > innerWidth
                    || node.clientWidth && node.scrollWidth > node.clientWidth + 1)
                .map((node) => node.outerHTML.slice(0, 80))"""
        )
        assert not unfit, unfit
        if os.environ.get("SCREENSHOTS"):
            for size, colours in ((PHONE, "light"), (DESK, "dark"), (DESK, "light")):
                await page.set_viewport_size(size)
                await page.emulate_media(color_scheme=colours)
                path = self.folder / f"{name}-{size['width']}-{colours}.png"
                await page.screenshot(path=path, full_page=True)
        await page.set_viewport_size(DESK)


async def tokens(user):
    page = user.page
    await user.button("Sign out").click()
    await user.sign_in("неверно")
    await expect(page.locator("#refusal")).to_have_text("The server did not accept that token.")
    await user.look("sign-in")
    await user.sign_in(SEND_TOKEN)
    await expect(user.view).to_contain_text(re.compile("does not allow this.*scope read"))

    await user.button("Sign out").click()
    await user.sign_in(READ_TOKEN)
    await expect(user.rows).to_have_count(50)
    await page.locator("#files").set_input_files(user.folder / "plain.wav")
    await expect(page.locator(".upload")).to_contain_text("Your token does not allow this")

    await user.button("Sign out").click()
    await user.sign_in(TOKEN)
    await expect(user.button("Use my microphone")).to_be_visible()


async def opening(user):
    """Nothing that it asks for grows with the ledger."""
    asked = set()
    await user.go("calls")
    user.page.on("request", note := lambda request: asked.add(request.url.removeprefix(URL)))
    await user.page.reload()
    await expect(user.rows).to_have_count(50)
    await expect(user.page.locator("#server")).to_have_text("Connected")
    user.page.remove_listener("request", note)
    data = {path for path in asked if not path.endswith((".js", ".css"))}
    assert data == {"/", "/health", "/calls?limit=50"}


async def searching(user):
    await user.go("calls")
    await expect(user.view).to_contain_text("50 calls shown, and there are more")
    await expect(user.rows.first.locator("time")).to_have_text(re.compile(r" \d{4}, .* GMT\+14"))
    await user.look("calls")
    await user.link("Older").click()
    await expect(user.rows.last).to_contain_text("old-0")

    await user.search(["old-3"], q=" old-3 ")
    await user.search(["old-4"], q="7:1004")
    await user.search([MARKUP], q=MARKUP)
    await user.search(["disputed"], q="order 5")
    for id in (500, 501, 502):
        await expect(user.rows).to_contain_text(f"Issuer 7, id {id}")
    await user.search(["disputed", "copied"], verdict="copied")

    started = await user.rows.last.locator("time").get_attribute("datetime")
    day = datetime.fromisoformat(started).astimezone(ZoneInfo(ZONE)).date()
    await user.search(["copied"], q="copied", **{"from": str(day), "to": str(day)})
    await user.search([], q="copied", to=str(day - timedelta(1)))
    await expect(user.view).to_contain_text("No call matches")
    await user.page.go_back()
    await expect(user.rows).to_have_count(1)


async def a_record(user):
    page = user.page
    await user.open("disputed")
    await page.reload()  # the link alone is enough
    await expect(page.locator("h1")).to_have_text("disputed")
    await expect(page.locator(".finding")).to_contain_text("Do not trust this speech")
    await expect(user.view).to_contain_text("From 0:12.0, 4.5 s of our own speech went out")
    titles = [TITLES[verdict] for verdict in ("verified", "unmarked", "identified", "copied")]
    await expect(page.locator(".spans .badge")).to_have_text(titles)
    await expect(page.locator(".legend li")).to_contain_text(titles)
    await expect(page.locator(".spans li").first).to_contain_text(f"Issuer 7 ({MARKUP}), id 501")
    bar, last = [await page.locator(s).last.bounding_box() for s in (".bar", ".bar .swatch")]
    assert abs((last["x"] - bar["x"]) / bar["width"] - 44 / 65) < 0.01
    await user.look("record")

    await user.go("calls/0123")
    await expect(user.view).to_contain_text("There is no such record")
    await user.link("Verdicts").click()
    await expect(page.locator(".explained .badge")).to_have_text([TITLES[v] for v in PRECEDENCE])
    await user.look("verdicts")


async def exports(user):
    await user.go("calls")
    with (await user.download("Export CSV")).open(encoding="utf-8-sig", newline="") as file:
        names = {line["call_id"] for line in csv.DictReader(file)}
    assert names >= {f"'{FORMULA}", MARKUP, *(f"old-{n}" for n in range(OLD_CALLS))}

    await user.search(["disputed", "copied"], verdict="copied")
    assert len(json.loads((await user.download("Export JSON")).read_text())) == 2
    await user.open("disputed")
    assert json.loads((await user.download("Export JSON")).read_text())["reference"] == "order 5"


async def keyboard(user):
    page = user.page
    await user.go("verdicts")
    await page.reload()
    await user.tab_to(user.link("Calls"))
    await page.keyboard.press("Enter")
    await user.tab_to(page.get_by_role("searchbox"))
    await page.keyboard.type("disputed\n")
    await expect(user.rows).to_have_count(1)
    await user.tab_to(user.link("disputed"))
    await page.wait_for_event("requestfinished", lambda request: "/calls?" in request.url)
    await page.keyboard.press("Enter")  # the refresh has left the focus where it was
    await expect(page.get_by_role("heading", name="disputed")).to_be_focused()
    await user.tab_to(page.locator("summary"))
    await page.keyboard.press("Enter")
    await expect(page.locator(".events")).to_be_visible()


async def sip_parties(user):
    with closing(await Client.connect(SIP_PORT, "UDP")) as client:
        ports = await client.record()
        await user.open("original")
        await expect(user.view).to_contain_text("Waiting for audio")
        await play(ports[0], packets(mark(speech(8000, 8))))
        await play(ports[1], packets(speech(8000, 8, 1)))
        await expect(user.page.locator(".stream", has_text=BOT)).to_contain_text("id 77")
        await expect(user.page.locator(".evidence")).to_have_count(2)
        await user.look("live")
        await client.ask("BYE")
    await expect(user.page.locator(".live")).to_have_count(0)
    for party, verdict in ((BOT, "verified"), (CALLER, "unmarked")):
        await expect(user.page.locator("h3", has_text=party)).to_contain_text(TITLES[verdict])
    await user.look("parties")

    report, card = await user.download("Signed report"), user.folder / "card.json"
    card.write_bytes(await (await user.http.get("/.well-known/laidline-issuer")).read())
    command = [*COMMAND, "check", report, f"--trust={card}"]
    said = await asyncio.to_thread(subprocess.check_output, command, text=True)
    assert all(word in said for word in ("original", BOT, "verified", "unmarked")), said


async def files(user):
    page, cards = user.page, user.page.locator(".upload")
    await user.go("calls")
    name = f"{MARKUP} {LONG_ID}.wav"
    sounds = [(name, (user.folder / f"{what}.wav").read_bytes()) for what in ("stereo", "plain")]
    dropped = await page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files) {
                transfer.items.add(new File([Uint8Array.fromHex(bytes)], name));
            }
            return transfer;
        }""",
        [[name, data.hex()] for name, data in [*sounds, ("notes.txt", b"dear sir")]],
    )
    await page.dispatch_event("h1", "drop", {"dataTransfer": dropped})
    await expect(cards.locator("h2 bdi")).to_have_text([name, name, "notes.txt"])
    await expect(cards.first).to_be_in_viewport()
    await expect(cards.first.locator("h3 bdi")).to_have_text(["channel 1", "channel 2"])
    await expect(cards.first.locator("h3 .badge")).to_have_text(["Verified", "No mark"])
    await expect(cards.nth(1).locator("h2 .badge")).to_have_text("No mark")
    await expect(cards.last).to_contain_text("not an audio file")
    await user.look("files")
    await cards.first.get_by_role("link", name="Find its record").click()
    await expect(user.rows.locator(".about a")).to_have_text([name, name])


async def webhooks(user):
    await user.http.post("/detect?name=refused", data=(user.folder / "plain.wav").read_bytes())
    await user.link("Webhooks").click()
    await expect(user.view).to_contain_text("summary of refused")
    await user.look("webhooks")
    user.server.receiver.refusing = False
    await user.button("Send all again").click()
    await expect(user.view).to_contain_text("No webhook has been given up")


async def microphone(user):
    await user.go("check")
    await user.button("Use my microphone").press("Enter")
    await expect(user.button("Stop listening")).to_be_focused()
    await expect(user.view.locator(".spans")).to_contain_text("Issuer 7, id 77")
    await expect(user.view.locator(".curve")).to_have_attribute("d", re.compile("L"))
    await user.page.keyboard.press("Enter")
    await expect(user.button("Use my microphone")).to_be_focused()
    await expect(user.view.locator(".live")).to_have_count(0)


async def a_busy_database(user):
    await user.go("calls?q=old-3")
    with closing(sqlite3.connect(user.folder / "ledger.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        await user.http.post("/detect", data=(user.folder / "plain.wav").read_bytes())
        await expect(user.notices).to_contain_text("The database is away or slow")
        await expect(user.view).to_contain_text("Older ones cannot be searched now")
    await expect(user.rows).to_have_count(1)
    await expect(user.notices).to_be_empty()


async def outages(user):
    page, server = user.page, user.server
    live, status = page.locator(".live"), page.locator("#server")
    await user.go("calls")
    await user.http.post("/calls", json={"call_id": "silent", "sdp": OFFER})
    async with user.http.ws_connect("/streams/twilio") as ws:
        await send(ws, script("twilio", mark(speech(8000, 6)), "cut-off"))
        await expect(user.rows.filter(has_text="silent")).to_contain_text("Waiting for audio")
        await expect(row := user.rows.filter(has_text="cut-off")).to_contain_text("Verified")
        await expect(live).to_have_count(2)

        server.process.send_signal(signal.SIGSTOP)
        await expect(user.notices).to_contain_text("The server is not answering")
        await expect(status).to_have_text("Not connected")
        await expect(live).to_have_count(0)
        await expect(row).to_contain_text("Not known now")
        await user.look("hung")
        server.process.send_signal(signal.SIGCONT)
        await expect(live).to_have_count(2)
        await expect(user.notices).to_be_empty()

        await server.aclose()
    await expect(user.notices).to_contain_text("The server cannot be reached")
    await expect(live).to_have_count(0)
    await user.button("Export CSV").click()
    await expect(user.notices).to_contain_text("No export was saved")

    await server.start()
    await expect(user.notices).to_contain_text("the server has restarted")
    await expect(status).to_have_text("Connected")
    await expect(row).to_contain_text("Unfinished")
    await expect(live).to_have_count(0)
    await expect(user.rows).to_have_count(50)


STEPS = [tokens, opening, searching, a_record, exports, keyboard]
STEPS += [sip_parties, files, webhooks, microphone, a_busy_database, outages]


async def main(browser_path, folder, wanted):
    server, plain = Server(folder), speech(16000, 8)
    marked = mark(plain, 16000)
    for name, channels in {"plain": [plain], "marked": [marked], "stereo": [marked, plain]}.items():
        write_audio(folder / f"{name}.wav", [np.stack(channels)], 16000, len(channels))
    with Ledger(server.db) as ledger:
        store_calls(ledger)
    flags = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={folder / 'marked.wav'}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    async with (
        server.receiver,
        aclosing(server),
        async_playwright() as playwright,
        aiohttp.ClientSession(URL, headers={"Authorization": f"Bearer {TOKEN}"}) as http,
    ):
        launch = playwright.chromium.launch(executable_path=browser_path, args=flags)
        _, browser = await asyncio.gather(server.start(), launch)
        page = await browser.new_page(viewport=DESK, timezone_id=ZONE, locale="en-GB")
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        errors, user = [], User(page, server, http, folder)
        page.on("pageerror", lambda error: errors.append(error.stack))
        await page.goto(URL)
        await user.sign_in(TOKEN)
        await expect(user.rows).to_have_count(50)
        for step in STEPS:
            if step.__name__ in wanted or not wanted:
                set_clock()
                try:
                    await step(user)
                finally:
                    print(step.__name__, *errors, flush=True)
                assert not errors
                await expect(page.locator("img")).to_have_count(0)  # `MARKUP` stayed text


if __name__ == "__main__":
    subprocess.run(["ip", "-batch", "-"], input=NETWORK, text=True, check=True)
    asyncio.run(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]))
