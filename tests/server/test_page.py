import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import need_program


def test_the_page_in_chromium(tmp_path):
    browser = need_program("chromium", "chromium")
    need_program("ip", "iproute2")
    # A browser gathers ICE candidates on every interface, so it gets a network with no way out.
    isolated = [need_program("unshare", "util-linux"), "--map-root-user", "--net"]
    if subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this system allows no network namespaces")
    script = Path(__file__).with_name("browse.py")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*isolated, sys.executable, script, browser, tmp_path]
    subprocess.run(command, env=environment, check=True)
