import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from laidline_stream import Key, Keyring
from laidline_stream.payload import MAX_ID, MESSAGE_BITS
from laidline_stream.payload.code import BCH, BCH_POLYNOMIAL
from laidline_stream.payload.decode import SoftWord, chance_level
from laidline_stream.payload.trellis import TRELLIS
from laidline_stream.payload.verifier import Verifier
from support import KEY

messages = st.integers(0, 2**MESSAGE_BITS - 1)


def received(word, snr_db, rng, code=BCH):
    """Log-likelihood ratios after Gaussian noise."""
    variance = 10 ** (-snr_db / 10)
    heard = 2.0 * word - 1 + rng.normal(0, variance**0.5, len(word))
    return SoftWord((2 * heard / variance).astype(np.float32), code)


def test_the_polynomial_has_the_eighteen_roots_that_give_distance_19():
    powers = [1]
    while len(powers) < 127:
        doubled = powers[-1] << 1
        powers.append(doubled ^ 0b10001001 if doubled & 128 else doubled)
    terms = [i for i in range(57) if BCH_POLYNOMIAL >> i & 1]
    values = [
        np.bitwise_xor.reduce([powers[i * root % 127] for i in terms]) for root in range(1, 19)
    ]
    assert values == [0] * 18
    assert min((a ^ b).sum() for a, b in itertools.combinations(BCH.generator, 2)) >= 20


def certain(word):
    return 8 * word.astype(np.float32) - 4


@given(messages, st.sampled_from([BCH, TRELLIS]))
def test_a_word_gives_back_its_message(message, code):
    assert SoftWord(certain(code.encode(message)), code).decode() == message


@given(messages, st.integers(1, 127))
def test_neither_silence_nor_a_rotation_is_a_word(message, shift):
    for bits in (np.roll(BCH.encode(message), shift), 0 * BCH.mask, 0 * BCH.mask + 1):
        assert not np.array_equal(BCH.encode(SoftWord(certain(bits)).decode()), bits)


@given(messages, st.sets(st.integers(0, 127), max_size=19))
def test_erasures_are_filled(message, erased):
    soft = certain(BCH.encode(message))
    soft[list(erased)] = 0
    assert SoftWord(soft).decode() == message


@given(messages, st.integers(0, 735))
def test_any_90_bits_in_a_row_give_format_2s_message(message, start):
    heard = np.roll(np.arange(736) < 90, start)
    assert SoftWord(certain(TRELLIS.encode(message)) * heard, TRELLIS).decode() == message


@pytest.mark.parametrize(
    ("code", "snr_db", "issuer", "least"),
    [(BCH, 1, 7, 0.85), (BCH, 2, None, 0.88), (TRELLIS, -8, 7, 0.85), (TRELLIS, -6.5, None, 0.9)],
)
def test_words_are_decoded_from_deep_noise(code, snr_db, issuer, least):
    rng, sealed = np.random.default_rng(1), [KEY.seal(id) for id in range(200)]
    right = [received(code.encode(m), snr_db, rng, code).decode(issuer) == m for m in sealed]
    assert np.mean(right) >= least


@pytest.mark.parametrize("code", [BCH, TRELLIS])
@pytest.mark.parametrize("size", [0.7, 1.5, 5])
def test_noise_passes_chance_no_more_often_than_the_bound(code, size):
    rng, over = np.random.default_rng(0), []
    for _ in range(150):
        soft = SoftWord(rng.normal(0, size, len(code.mask)).astype(np.float32), code)
        over.append(soft.evidence(code.encode(soft.decode(7))) - chance_level(1))
    assert np.mean(np.array(over) > 3) <= np.exp(-3)


@given(st.integers(0, MAX_ID), st.integers(0, MESSAGE_BITS - 1))
def test_only_the_untouched_message_unseals(id, bit):
    message = KEY.seal(id)
    assert KEY.unseal(message) == id
    assert KEY.unseal(message ^ 1 << bit) is None
    assert Key(KEY.issuer, bytes(32)).unseal(message) is None


def test_the_id_is_not_plain_in_the_message():
    assert not any(KEY.seal(id) >> 28 & MAX_ID == id for id in range(100))


def test_any_of_many_issuers_and_rotated_keys_verifies():
    keys = [Key.generate(issuer) for issuer in range(10) for _ in range(3)]
    verifier, rng = Verifier(Keyring(keys)), np.random.default_rng(2)
    for id, key in enumerate(keys):
        finding = verifier.judge(received(BCH.encode(key.seal(id)), 8, rng), t=id)
        assert (finding.issuer, finding.id) == (key.issuer, id)


def test_forged_words_get_at_most_256_tag_checks_an_hour(monkeypatch):
    checks = []
    monkeypatch.setattr(Key, "unseal", lambda key, message: checks.append(message))
    verifier, forger = Verifier(Keyring([KEY])), Key(KEY.issuer, bytes(32))
    for t in range(0, 3600, 3):
        soft = 12 * BCH.encode(forger.seal(t)).astype(np.float32) - 6
        assert verifier.judge(SoftWord(soft), t).id is None
    assert 200 < len(checks) <= 256


def test_a_thousand_keys_of_one_issuer_do_not_spend_a_calls_checks():
    verifier = Verifier(Keyring([*(Key.generate(KEY.issuer) for _ in range(999)), KEY]))
    for id in range(5):
        assert verifier.judge(SoftWord(certain(BCH.encode(Key.generate(7).seal(id)))), 0).id is None
    finding = verifier.judge(SoftWord(certain(BCH.encode(KEY.seal(5)))), 0)
    assert (finding.key, finding.id) == (KEY, 5)
