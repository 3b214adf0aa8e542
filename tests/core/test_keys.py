import contextlib
import json
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laidline_stream import Key, Keyring, LaidlineError
from support import KEY


def test_a_key_file_is_private_and_loads_back(key_file):
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    assert Key.load(key_file) == KEY


def test_a_key_is_never_overwritten(key_file):
    with pytest.raises(LaidlineError, match="never overwritten"):
        Key.generate(1).save(key_file)
    assert Key.load(key_file) == KEY


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_saved_again_on_windows_loads(key_file, encoding):
    key_file.write_text(key_file.read_text(), encoding=encoding, newline="\r\n")
    assert Key.load(key_file) == KEY


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "other"}, "not a key file"),
        ({"version": 2}, "upgrade"),
        ({"issuer": 8}, "fingerprint"),
        ({"issuer": "7"}, "damaged"),
        ({"secret": "ff" + KEY.secret.hex()[2:]}, "fingerprint"),
        ({"secret": KEY.secret.hex()[:-2]}, "damaged"),
    ],
)
def test_a_bad_key_file_names_the_cause_but_not_the_secret(key_file, change, cause):
    key_file.write_text(json.dumps(json.loads(key_file.read_text()) | change))
    with pytest.raises(LaidlineError, match=cause) as error:
        Key.load(key_file)
    assert str(key_file) in str(error.value)
    assert KEY.secret.hex()[4:20] not in str(error.value)


@given(st.binary() | st.just(b"[" * 10_000))
def test_junk_is_not_a_key(junk):
    with pytest.raises(LaidlineError):
        Key.parse(junk)


def test_the_secret_stays_out_of_reprs():
    assert repr(KEY) == "Key(issuer=7, name=None)"


@pytest.mark.parametrize("id", [-1, 2**26, 1.5, True, "7"])
def test_a_bad_id_is_refused(id):
    with pytest.raises(LaidlineError, match="from 0 to 67108863"):
        KEY.seal(id)


def test_a_failed_reload_keeps_the_old_keys():
    keyring = Keyring([KEY, KEY])
    with contextlib.suppress(TypeError):
        keyring.replace([Key.generate(1), "bot.key"])
    assert list(keyring) == [KEY]


def test_a_name_is_kept_in_a_version_1_file(tmp_path):
    Key.generate(7, "Ventes, Zürich").save(path := tmp_path / "named.key")
    assert Key.load(path).name == "Ventes, Zürich" and '"version": 1' in path.read_text()
    with pytest.raises(LaidlineError, match="one line"):
        Key.generate(7, "two\nlines")
