import pytest

from laidline_stream import Trust
from proving import served


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with served(tmp_path_factory.mktemp("issuer"), public_verify=True, public_name="Acme") as it:
        yield it


@pytest.fixture
def trust(issuer):
    return Trust(issuer.card)
