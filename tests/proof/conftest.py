import pytest

from laidline_stream import Trust
from laidline_stream.proof import posting
from proving import served


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with served(tmp_path_factory.mktemp("issuer"), public_verify=True, public_name="Acme") as it:
        yield it


@pytest.fixture
def trust(issuer):
    return Trust(issuer.card)


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """A busy machine must not pass for a slow issuer."""
    monkeypatch.setattr(posting, "ANSWER_SECONDS", 60.0)
