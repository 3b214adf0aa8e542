"""POST /verify: an issuer answers a stranger's question about one of its marks."""

import asyncio
import ipaddress
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from aiohttp import web

from laidline_stream.base.addresses import is_loopback
from laidline_stream.base.errors import LaidlineError
from laidline_stream.payload import MAX_ISSUER, SEALED_BITS
from laidline_stream.payload.keys import Key
from laidline_stream.proof import answers
from laidline_stream.proof.examining import examine
from laidline_stream.proof.limits import Limits
from laidline_stream.proof.signing import SigningKey
from laidline_stream.reading.questions import CARRIER, MOST_SECONDS, RATE, Answer
from laidline_stream.server.hub import Hub
from laidline_stream.server.refusals import Refused

JOSE = "application/jose"
MAX_BYTES = 2 * RATE * MOST_SECONDS
# Questions held at once: in all, from one address, and from one address about one word.
MOST_HELD, MOST_FROM_ADDRESS, MOST_ABOUT_WORD = 512, 64, 4

_BODY_SECONDS = 5


def asker(request: web.Request) -> str:
    """Its address or IPv6 network. Only a proxy on this machine is believed about that."""
    host = request.remote or ""
    if is_loopback(host):
        host = ",".join(request.headers.getall("X-Forwarded-For", [host])).rpartition(",")[2]
    with suppress(ValueError):
        address = ipaddress.ip_address(host.strip())
        if isinstance(address, ipaddress.IPv4Address):
            return str(address)
        return str(address.ipv4_mapped or ipaddress.ip_network((int(address), 64), strict=False))
    return request.remote or ""


def _question(request: web.Request) -> tuple[int, str]:
    word, nonce = request.query.get("word", ""), request.query.get("nonce", "")
    if not re.fullmatch("[0-9a-f]{18}", word) or int(word, 16) >> SEALED_BITS > MAX_ISSUER:
        raise LaidlineError("`word` is the mark's 70 bits, as 18 lower-case hex digits")
    if not re.fullmatch("[-_0-9A-Za-z]{16,64}", nonce):
        raise LaidlineError("`nonce` is 16 to 64 letters, digits, - or _")
    if (size := request.content_length or 0) > MAX_BYTES:
        raise Refused(f"the audio is over the limit of {MOST_SECONDS} s", 413)
    if not size or size % 2 or "Content-Encoding" in request.headers:
        raise LaidlineError(f"the body is plain s16le audio at {RATE} Hz, with a Content-Length")
    return int(word, 16), nonce


class Verify:
    def __init__(self, hub: Hub, signer: Callable[[list[str]], SigningKey | None]) -> None:
        self._hub, self._signer = hub, signer
        self._limits = Limits()
        self._held: Counter[object] = Counter()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # One at a time, so that strangers take at most a thread's worth from live calls.
        self._thread = ThreadPoolExecutor(1, "laidline-verify")

    async def answer(self, request: web.Request) -> web.Response:
        if not self._hub.settings.public_verify:
            raise web.HTTPNotFound(text="this server answers no questions: see --public-verify")
        (word, nonce), address, limits = _question(request), asker(request), self._limits
        issuer = word >> SEALED_BITS
        keys = self._hub.streams.keyring.keys_of(issuer)
        signer = self._signer([kid for kid in request.query.get("kid", "").split(",") if kid])
        if not (keys and signer):
            raise Refused("this server no longer matches that card; fetch it again", 409)
        tells = limits.tells_of_tags(issuer, word, address)
        sealed = next(((k, id) for k in keys if (id := k.unseal(word)) is not None), None)
        if not sealed:
            limits.wrong_word(issuer, address)
        if not (limits.admits(word, address) if sealed else tells):
            raise self._too_many()
        async with self._place(word, address):
            async with asyncio.timeout(_BODY_SECONDS):
                pcm = await request.read()
            answer = Answer(None, disowned=True)
            if sealed:
                answer, whole = await self._examined(request, address, *sealed, pcm)
                proven = any(claim.verdict == "verified" for claim in answer.claims)
                limits.answered(word, address, proven, failed=not whole)
                if not (tells or proven):
                    raise self._too_many()
        token = signer.sign(answers.TYP, answers.answer_claims(answer, word, pcm, nonce))
        return web.Response(body=token.encode(), content_type=JOSE)

    def _too_many(self) -> Refused:
        return self._hub.refusal("verify", "too many questions, or too many that failed", 429)

    @asynccontextmanager
    async def _place(self, word: int, address: str) -> AsyncIterator[None]:
        most = {None: MOST_HELD, address: MOST_FROM_ADDRESS, (word, address): MOST_ABOUT_WORD}
        if any(self._held[key] >= count for key, count in most.items()):
            raise self._too_many()
        self._held.update(list(most))
        try:
            yield
        finally:
            self._held -= Counter(list(most))

    async def _examined(
        self, request: web.Request, address: str, key: Key, id: int, pcm: bytes
    ) -> tuple[Answer, bool]:
        """Addresses take turns, so that one with many questions holds up no other."""
        carrier = next((c for c in self._hub.streams.carriers if c.name == CARRIER), None)
        if not carrier:
            raise web.HTTPNotFound(text=f"this server does not read {CARRIER}")
        async with self._turns.setdefault(address, asyncio.Lock()):
            if request.transport is None:  # it gave up waiting
                raise ConnectionError
            return await asyncio.wrap_future(self._thread.submit(examine, carrier, key, id, pcm))
