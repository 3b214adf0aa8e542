"""The manual's guides run as written, and its other commands, code and links hold."""

import ast
import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from laidline_stream.audiofile import write_audio
from laidline_stream.cli.main import parse
from support import need_program, speech

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = [page for page in PAGES if page.name.startswith(("README", "start-"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def free_port(kind):
    with socket.socket(type=kind) as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_runs_as_written(page, tmp_path):
    """A line that is all comment is something that its block must print."""
    need_program("ffmpeg", "ffmpeg")
    need_program("curl", "curl")
    rtp = free_port(socket.SOCK_DGRAM) & ~1
    ports = {"8080": free_port(socket.SOCK_STREAM), "40000": rtp, "40001": rtp + 1}
    text = re.sub("|".join(ports), lambda port: str(ports[port[0]]), page.read_text())
    write_audio(tmp_path / "speech.wav", [speech(16000, 8)], 16000, 1)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    here = {"cwd": tmp_path, "env": {**os.environ, "PATH": path}, "text": True}
    ran = 0
    with ExitStack() as stack:
        for kind, code in BLOCK.findall(text):
            if kind == "toml":
                (tmp_path / "paths.toml").write_text(code)
            elif code.startswith("laidline-stream serve"):
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
                server = stack.enter_context(subprocess.Popen(shlex.split(code), **here, **quiet))
                stack.callback(server.terminate)
                assert server.stderr.readline().startswith("listening")
            elif not re.search(r"pip install|^make ", code):  # which made this environment
                program = {"sh": ["bash", "-ec"], "python": ["python", "-c"]}[kind]
                done = subprocess.run([*program, code], capture_output=True, timeout=300, **here)
                assert done.returncode == 0, done.stdout + done.stderr
                for expected in re.findall(r"^# (.*)", code, re.MULTILINE):
                    assert expected in done.stdout
                ran += 1
    assert ran


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_and_code_parse(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (name, anchor)
    for kind, code in BLOCK.findall(page.read_text()):
        if kind == "python":
            compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        for line in re.findall(r"(?:^|\| )laidline-stream (.*)", code.replace("\\\n", ""), re.M):
            assert parse(shlex.split(line.removesuffix("&"), comments=True))
