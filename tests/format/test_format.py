"""What users have stored must open in every later release. Never regenerate these files.

The recordings are the bundled Piper speech (see laidline_stream/samples/CREDITS.md), marked.
"""

import hashlib
import hmac
from pathlib import Path

import numpy as np
import pytest

from laidline_stream import Key
from laidline_stream.captures.files import read_file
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
