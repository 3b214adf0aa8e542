"""The example's Kamailio, on live calls between real phones. See `lab.py` for what they do."""

import pytest

from sip import lab


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return lab.run(tmp_path_factory.mktemp("lab"))


def test_the_configuration_keeps_a_verified_caller_and_hangs_up_on_another(seen):
    assert f"verdict on {lab.uri('bot')}: verified" in seen["log"]
    assert f"verdict on {lab.uri('impostor')}: unmarked" in seen["log"]
    assert not seen["bank_was_cut_off"] and seen["impostor"]["type"] == "CALL_CLOSED"
    assert [s["verdict"] for s in seen["server"] if s["party"] == lab.uri("impostor")] == [
        "unmarked"
    ]


def test_a_call_that_is_made_for_a_refer_is_checked_afresh(seen):
    assert seen["log"].count(f"verdict on {lab.uri('courier')}: verified") == 2
    calls = {s["call_id"]: s["id"] for s in seen["server"] if s["party"] == lab.uri("courier")}
    assert list(calls.values()) == [78, 78]


def test_a_live_calls_id_cannot_be_borrowed_and_a_failed_calls_may_be_used_again(seen):
    assert (seen["same_call_id"], seen["retries"]) == (482, [404, 404])


def test_with_no_server_even_the_bot_is_hung_up_on(seen):
    assert f"verdict on {lab.uri('bot')}: unchecked" in seen["log"]
    assert seen["unchecked"]["type"] == "CALL_CLOSED"


@pytest.mark.parametrize("reader", ["server", "mirror"])
def test_hold_and_a_transfer_to_a_person_end_mixed(seen, reader):
    [summary] = [s for s in seen[reader] if s["call_id"] == seen["call_id"] and s["speech_seconds"]]
    assert (summary["verdict"], summary["party"]) == ("mixed", lab.uri("bot"))
    spans = summary["spans"]
    # The server's copy starts in mid-word, and a binding needs the speech just before it.
    if spans[0]["verdict"] == "identified" and spans[0]["end"] < 0.5:
        spans = spans[1:]
    first, *_, last = spans
    assert (first["verdict"], first["id"], last["verdict"]) == ("verified", 77, "unmarked")
    assert first["start"] < 1.5 and lab.BOT_SECONDS - 2 < first["end"] < lab.BOT_SECONDS + 0.5
    assert last["start"] >= first["end"] and last["end"] - last["start"] > lab.PERSON_SECONDS - 2
    assert [span["verdict"] for span in spans].count("verified") == 1


def test_the_mirror_is_read_while_the_call_lasts(seen):
    assert {"verified", "lapsed"} <= set(seen["mirror_while_live"])
