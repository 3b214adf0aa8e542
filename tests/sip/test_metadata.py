import pytest
from hypothesis import given
from hypothesis import strategies as st

from laidline_stream.sip.addresses import address_of_record
from laidline_stream.sip.metadata import Metadata
from sip.client import AGENT, BOT, CALLER, metadata, recording, sends

DRAFT = """
<?xml version='1.0' encoding='UTF-8'?>
<rs:recording xmlns:rs='urn:ietf:params:xml:ns:recording'><rs:dataMode>complete</rs:dataMode>
  <group id="g"><callData><callid>a84b@pc33</callid></callData></group>
  <session id="c"><sipSessionID>ab30;remote=47ff</sipSessionID></session>
  <participant id="p" session="c"><nameID aor="sip:bot@example.com:5060;user=phone"/>
    <send>
      s
    </send></participant>
  <participant id="q" session="c"><aor>tel:+15550100</aor><send>t</send></participant>
  <stream id="s" session="c"><label> 1 </label></stream>
  <stream id="t" session="c"><label>2</label></stream>
</rs:recording>"""


def read(*documents):
    known = Metadata()
    for document in documents:
        known = known.updated(document.encode())
    return known


def test_the_drafts_form_is_read():
    known = read(DRAFT)
    assert [known.senders(label) for label in "123"] == [{f"{BOT}:5060"}, {"tel:+15550100"}, set()]
    assert known.call_id("1") == "a84b@pc33"
    assert read(DRAFT.replace("callid", "other")).call_id("1") == "ab30"


def test_a_partial_update_changes_only_what_it_names():
    joins = recording(sends(AGENT, 1), "partial")
    leaves = recording(
        f'<participantsessionassoc participant_id="{BOT}" session_id="c">'
        "<disassociate-time>2027-01-05T10:00:00Z</disassociate-time></participantsessionassoc>",
        "partial",
    )
    assert read(metadata(), joins).senders("1") == {BOT, AGENT}
    known = read(metadata(), joins, leaves)
    assert [known.senders(label) for label in "12"] == [{AGENT}, {CALLER}]
    assert known.call_id("2") == "original"


@given(st.lists(st.permutations([BOT, CALLER, AGENT]), min_size=1, max_size=4))
def test_a_complete_document_replaces_all_before_it(orders):
    assert read(*(metadata(*order) for order in orders)) == read(metadata(*orders[-1]))


def test_deep_nesting_and_endless_updates_stay_small():
    assert read(recording("<a>" * 15_000 + "</a>" * 15_000)) == Metadata()
    known = read(*(recording(sends(f"sip:{n}@a", n), "partial") for n in range(300)))
    assert len(known.parties) == len(known.sent) == 256


@pytest.mark.parametrize(
    ("header", "party"),
    [
        ('"A <b>" <sip:bot@example.com;transport=tcp>;tag=1', BOT),
        ("sip:bot:secret@example.com;tag=1", BOT),
        ("sip:+1555;npdi@example.com?x=y", "sip:+1555;npdi@example.com"),
        ("<sips:bot@[::1]:5061>", "sips:bot@[::1]:5061"),
        ("sip:a\nb@c", None),
        ("<>", None),
    ],
)
def test_a_party_is_an_address_and_no_more(header, party):
    assert address_of_record(header) == party
