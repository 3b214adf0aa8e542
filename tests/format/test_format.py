"""What users have stored must open in every later release. Never regenerate these files.

The recordings are the bundled Piper speech (see laidline_stream/samples/CREDITS.md), marked.
"""

import hashlib
import hmac
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from laidline_stream import Key
from laidline_stream.captures.files import read_file
from laidline_stream.carriers.ripple.chips import Chips
from laidline_stream.carriers.ripple.envelope import SHIPPED_WEIGHTS
from laidline_stream.carriers.ripple.layout import chips_for
from laidline_stream.payload.code import BCH
from laidline_stream.streams import StreamSet

HERE = Path(__file__).parent
KEY = Key.load(HERE / "v1.key")
ID, CODEWORD = 12345678, "61ba2f1b1ca8568d5ada27770f4f6e15"


@pytest.mark.parametrize(
    ("name", "id"), [("ripple-v1-clean.flac", ID), ("ripple-v1-amr.flac", 67108863)]
)
def test_a_version_1_recording_gives_its_payload(name, id):
    *_, summary = read_file(HERE / name, StreamSet([KEY], carrier="ripple"))
    assert (summary.verdict, summary.issuer, summary.id) == ("identified", 40001, id)
    assert "format 1" in summary.cause


@pytest.mark.parametrize(
    ("name", "id"), [("ripple-v2-clean.flac", ID), ("ripple-v2-amr.flac", 67108863)]
)
@pytest.mark.parametrize("years_later", [0, 30])
def test_a_version_2_recording_is_verified_and_dated(name, id, years_later):
    spoken = datetime.fromisoformat("2027-01-08T12:00:00Z")
    streams = StreamSet(
        [KEY], carrier="ripple", clock=lambda: spoken.timestamp() + years_later * 3.2e7
    )
    *_, summary = read_file(HERE / name, streams)
    assert (summary.verdict, summary.issuer, summary.id) == ("verified", 40001, id)
    span = next(span for span in summary.spans if span.verdict == "verified")
    assert abs((datetime.fromisoformat(span.spoken_at) - spoken).total_seconds() - span.start) < 6


def order(label, n):
    return sorted(range(n), key=lambda i: hashlib.sha256(f"{label}/{i}".encode()).digest())


def bits(data):
    return [byte >> 7 - place & 1 for byte in data for place in range(8)]


def derive(purpose, value, n):
    text = f"P70/1/{purpose}".encode() + KEY.issuer.to_bytes(2) + value.to_bytes(4)
    return int.from_bytes(hmac.digest(KEY.secret, text, "sha256")) >> 256 - n


def test_the_format_page_gives_our_codeword_and_chips():
    tag = derive("tag", ID, 28)
    remainder = shifted = (KEY.issuer << 54 | (ID ^ derive("mask", tag, 26)) << 28 | tag) << 56
    for place in range(126, 55, -1):
        remainder ^= (remainder >> place & 1) * 0o6255010713253127753 << place - 56
    plain = [int(bit) for bit in f"{shifted | remainder:0127b}"]
    plain.append(sum(plain) % 2)
    mask = bits(hashlib.shake_256(b"P70/1/mask").digest(16))
    word = [plain[i] ^ flip for i, flip in zip(order("P70/1/order", 128), mask, strict=True)]
    assert word == bits(bytes.fromhex(CODEWORD)) == BCH.encode(KEY.seal(ID)).tolist()

    chips = 2 * np.reshape(bits(hashlib.shake_256(b"ripple/1/signs").digest(256)), (512, 4)) - 1
    places = order("ripple/1/bits", 128)
    for k in range(512):
        for j, slot in enumerate(order(f"ripple/1/slots/{k}", 4)[2:]):
            chips[k, slot] *= 1 if word[places[(2 * k + j) % 128]] else -1
    assert np.array_equal(chips, chips_for(BCH, np.array(word, np.uint8)))


def expand(purpose, id, detail, count):
    text = f"P70/2/{purpose}".encode() + KEY.issuer.to_bytes(2) + id.to_bytes(4) + detail
    return hashlib.shake_256(hmac.digest(KEY.secret, text, "sha256")).digest(count)


def test_the_format_page_gives_our_format_2_chips():
    message, step = bits(KEY.seal(ID).to_bytes(9))[2:], 175_781_250
    inputs = {27 * i % 70: bit for i, bit in enumerate(message)}
    polynomials = "16677 15167 15511 17713 16563 12365 12631 14661 10717 11055 13725"
    taps = [int(text, 8) for text in polynomials.split()]
    word = [
        sum(taps[n % 11] >> i & inputs[(27 * n - i) % 70] for i in range(13)) % 2 ^ flip
        for n, flip in enumerate(bits(hashlib.shake_256(b"P70/2/mask").digest(92)))
    ]
    rows = np.reshape(bits(hashlib.shake_256(b"ripple/2/stamp").digest(264)), (24, 88))
    stamp = (bits((step // 32).to_bytes(3)) @ rows + bits(expand("stamp", ID, b"", 11))) % 2
    directions = 2 * np.reshape(bits(expand("directions", ID, b"", 1600)), (200, 64)) - 1
    pads = expand("pad", ID, step.to_bytes(8), 3200)

    spectra = np.random.default_rng(0).normal(size=(512, 320)).astype(np.float32) ** 3
    ours = Chips(KEY, ID, lambda: step * 10.24)
    ours.start_turn(0)
    sent = ours.after(0, spectra)  # of frames 1 to 512

    mels = np.linspace(np.log1p(250 / 700), np.log1p(3450 / 700), 18)
    distance = np.abs(np.log1p(np.arange(160) * 25 / 700) - mels[1:-1, None]) / np.diff(mels)[0]
    powers = np.square(spectra).reshape(512, 160, 2).sum(2) @ np.maximum(0, 1 - distance).T
    powers, stored = np.pad(powers, ((16, 0), (0, 0))), np.load(SHIPPED_WEIGHTS)

    def features(k):
        x = powers[k : k + 16].reshape(8, 2, 16).sum(1).T
        floor = stored["floors"][0] * x.mean(1) + stored["floors"][1] * x.mean() + 1e-30
        levels = np.log1p(x / floor[:, None])
        return (levels - levels.mean(1, keepdims=True)).ravel() @ stored["projection"]

    def chips(salt):
        signs = 2 * np.reshape(bits(hashlib.shake_256(b"ripple/1/signs").digest(256)), (512, 4)) - 1
        payload, stamps, taken, bound = iter(word), iter(stamp), 0, 0
        for k in range(512):
            first, second = order(f"ripple/1/slots/{k}", 4)[2:]
            signs[k, first] *= 2 * next(payload) - 1
            if 9 * k % 16 >= 9:
                signs[k, second] *= 2 * next(payload) - 1
                continue
            if 11 * taken % 36 < 11:
                signs[k, second] *= 2 * next(stamps) - 1
            else:
                pad = pads[16 * bound + salt // 8] >> salt % 8 & 1
                signs[k, second] *= (1 - 2 * pad) * np.sign(directions[bound] @ features(k))
                bound += 1
            taken += 1
        return signs

    assert np.array_equal(chips(ours._salt)[1:], sent[:-1])
