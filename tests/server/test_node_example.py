import asyncio
import os
from asyncio.subprocess import PIPE
from pathlib import Path

from laidline_stream.audio.pcm import to_int16
from support import json_lines, need_program, speech

EXAMPLE = Path(__file__).parents[2] / "examples/node/mark-and-verify.js"


async def test_node_marks_speech_and_verifies_it(start, key_file, tmp_path):
    node = need_program("node", "Node.js 26")
    running = await start(tuple, mark_keys=(key_file,), token="reads", mark_token="marks")
    (raw := tmp_path / "speech.raw").write_bytes(to_int16(speech(24_000, 6)).tobytes())

    async def run(mark_token):
        process = await asyncio.create_subprocess_exec(
            *(node, EXAMPLE, running.urls["http"].replace("http", "ws"), raw, "24000"),
            env=os.environ | {"LAIDLINE_TOKEN": "reads", "LAIDLINE_MARK_TOKEN": mark_token},
            stdout=PIPE,
            stderr=PIPE,
        )
        return *await asyncio.wait_for(process.communicate(), 120), process.returncode

    output, errors, code = await run("marks")
    assert (code, errors) == (0, b"")
    started, *_, summary = json_lines(output)
    assert (summary["verdict"], summary["id"], summary["t"]) == ("verified", started["id"], 6)
    _, errors, code = await run("reads")
    assert (code, b"cannot open /mark" in errors) == (1, True)
