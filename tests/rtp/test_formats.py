"""Every format decodes, and a wrong one is named."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from laidline_codecs import CodecError, MissingLibrary, amr, rtp_payloads
from laidline_codecs.rtp_payloads import open_payload_codec, parse_format
from laidline_codecs.rtp_payloads.amr import pack, packing, unpack
from laidline_stream.audio.format_checks import NOISE, SWAPPED, WRONG_LAW, Plausibility
from laidline_stream.rtp import payload_types
from laidline_stream.rtp.sender import packetize
from rtp_support import edit, encrypt, int16, play, voice
from support import speech

RATES = {
    "pcmu": 8000,
    "pcma": 8000,
    "g722": 16000,
    "opus": 48000,
    "L16/16000": 16000,
    "L16/44100/2": 44100,
    "g729": 8000,
    "gsm": 8000,
    "amr": 8000,
    "amr;octet-align=1": 8000,
    "amr-wb": 16000,
    "amr-wb;octet-align=1": 16000,
}


def call(codec, seconds=5, **options):
    return list(packetize(int16(speech(RATES[codec], seconds)), codec, **options))


def envelope(audio, rate):
    return np.abs(audio[: 4 * rate].astype(float)).reshape(40, -1).mean(axis=1)


@pytest.mark.parametrize("codec", RATES)
def test_speech_comes_out_as_it_went_in(codec):
    [tape], counts = play(call(codec), {96: codec})
    rate = RATES[codec]
    assert (tape.rates, tape.gaps, tape.cause, counts.faults()) == ({rate}, [], None, "")
    assert tape.seconds == pytest.approx(5)
    assert np.corrcoef(envelope(tape.audio, rate), envelope(speech(rate, 5), rate))[0, 1] > 0.97


@pytest.mark.parametrize("tag", [0, 4, 10, 16])
@pytest.mark.parametrize(
    "codec", ["pcmu", "pcma", "g722", "opus", "L16/16000", "g729", "gsm", "amr"]
)
def test_encrypted_audio_is_undecodable(codec, tag):
    [tape], _ = play(encrypt(call(codec, 10 if codec == "g729" else 2), tag), {96: codec})
    assert "SRTP" in tape.cause


def test_an_unknown_type_is_named_with_a_guess_where_one_is_safe():
    [tape], counts = play(call("opus", 2))
    assert tape.cause.endswith("--payload-type 96=FORMAT")
    assert (counts.undecodable, tape.seconds) == (100, pytest.approx(1.98))
    assert "96=amr-wb," in play(call("amr-wb", 1))[0][0].cause


def test_an_unsupported_type_and_a_missing_library_are_named(monkeypatch):
    assert "G723/8000 is not supported" in play(call("pcmu", 1, payload_type=4))[0][0].cause

    def absent(_):
        raise MissingLibrary("install libgsm1")

    monkeypatch.setattr(payload_types, "open_payload_codec", absent)
    assert "libgsm1" in play(call("pcmu", 1, payload_type=3))[0][0].cause


def test_one_odd_packet_does_not_condemn_a_call():
    packets = call("L16/16000", 2)
    packets[30], packets[60] = edit(packets[30], payload_type=99), packets[60][:-1]
    [tape], counts = play(packets, {96: "L16/16000"})
    assert (tape.cause, counts.faults()) == (None, "1 malformed, 1 undecodable")
    assert tape.seconds == pytest.approx(2)


@pytest.mark.parametrize(("codec", "wrong_type"), [("pcmu", 8), ("pcma", 0)])
def test_the_wrong_g711_law_is_undecodable_and_loud_tones_are_not(codec, wrong_type):
    assert play(call(codec, payload_type=wrong_type))[0][0].cause == WRONG_LAW
    for hertz in (425, 1000, 2100):
        tone = int16(0.69 * np.sin(2 * np.pi * hertz / 8000 * (np.arange(16000) + 0.5)))
        assert play(packetize(tone, codec))[0][0].cause is None


def test_linear_audio_in_the_wrong_order_width_or_rate_is_undecodable():
    swapped = packetize(int16(speech(16000, 3)).byteswap(), "L16/16000")
    assert play(swapped, {96: "L16/16000"})[0][0].cause == SWAPPED
    assert play(call("pcmu", 2, payload_type=96), {96: "L16/8000"})[0][0].cause
    assert "L16/16000" in play(call("L16/16000"), {96: "L16/8000"})[0][0].cause
    asterisk = packetize(voice(8000, 5), "L16/8000", payload_type=11)
    assert "L16/8000" in play(asterisk)[0][0].cause
    assert play(call("L16/16000"), {96: "L16/16000"}, spacing=0.01)[0][0].cause is None


@pytest.mark.parametrize("chunk", [100, 160, 10**6])
@pytest.mark.parametrize("gain", [0.03, 1, 30])
def test_plausibility_at_any_level_and_chunk_size(chunk, gain):
    def causes(pcm):
        check = Plausibility()
        found = [check.feed(pcm[n : n + chunk].tobytes()) for n in range(0, len(pcm), chunk)]
        return [cause for cause in found if cause]

    talk = int16(speech(8000, 8) * gain)
    noise = np.frombuffer(np.random.default_rng(0).bytes(100_000), np.int16)
    assert causes(talk) == causes(talk & -256) == causes(noise // 10) == causes(0 * talk) == []
    assert causes(talk.byteswap()) in ([SWAPPED], [NOISE])
    assert causes(np.concatenate([talk, noise])) == [NOISE]


def test_amr_packings_match_the_rfc_layout():
    sid = bytes.fromhex("44 ffffffff fe")  # type 8, good, 39 bits
    assert pack([sid], amr.NB_FRAME_BITS, True) == b"\xf0" + sid
    assert pack([sid], amr.NB_FRAME_BITS, False) == bytes.fromhex("f47fffffffff80")


@settings(max_examples=200)
@given(st.data(), st.sampled_from([amr.NB_FRAME_BITS, amr.WB_FRAME_BITS]), st.booleans())
def test_amr_frames_survive_either_packing_undeclared(data, frame_bits, aligned):
    frames = []
    for kind in data.draw(st.lists(st.sampled_from(sorted(frame_bits)), min_size=1, max_size=5)):
        bits = frame_bits[kind]
        speech_bits = data.draw(st.integers(0, 2**bits - 1)) << (-bits % 8)
        frames.append(bytes([kind << 3 | 4]) + speech_bits.to_bytes((bits + 7) // 8))
    payload = pack(frames, frame_bits, aligned)
    assert packing(payload, frame_bits, False) is aligned
    assert unpack(payload, frame_bits, aligned) == frames


@pytest.mark.parametrize("name", rtp_payloads.ENCODINGS)
def test_any_bytes_decode_to_their_stated_length_or_are_refused(name):
    codec = open_payload_codec(parse_format("L16/8000" if name == "L16" else name))
    rng = np.random.default_rng(1)
    for size in [*range(1, 70)] * 8:
        payload = rng.bytes(size)
        try:
            ticks, samples = codec.ticks(payload), len(codec.decode([payload]))
        except CodecError:
            continue
        assert samples * codec.clock_rate == ticks * codec.sample_rate
