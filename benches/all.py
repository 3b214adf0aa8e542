"""Times every interface for both carriers, and prints Markdown. Keep the machine idle.

    python benches/all.py [PART...]

Each part is a process of its own, and times stock AudioSeal again beside its own work. Stock's
cost swings with torch's version and the machine, so the main parts also run on version 0.1.0.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIRST_RELEASE = "4079c89"

_ROUTES = "server_routes.py --calls 200 --seconds 15 --route rtp --route twilio --route whip"
PARTS = {
    "calls": "rtp_calls.py 300",
    "calls-marked": "rtp_calls.py 200 --all-marked",
    "calls-latency": "rtp_calls.py",
    "server": f"{_ROUTES} --route 'registered rtp' --route jambonz --route audiosocket",
    "server-worker": f"{_ROUTES} --workers 1",
    "server-all": "server_routes.py",
    "server-audioseal": "server_routes.py --carrier audioseal --calls 8",
    "workers": "workers.py",
    "reading": "reading.py",
    "marking": "marking.py",
    "mark-service": "mark_service.py",
    "relay": "relaying.py",
    "commands": "commands.py",
    "large": "large.py",
    "captures": "captures.py",
    "audioseal": "audioseal_cpu.py",
    "simulator": "simulator.py",
}
COMPARED = ("calls", "server", "server-worker", "reading", "marking", "relay", "audioseal")


def first_release():
    """Unpacked once, so that its compiled kernels are kept."""
    if not (folder := HERE.parent / ".first-release").exists():
        archive = folder.with_suffix(".tar")
        subprocess.run(
            ["git", "archive", "-o", archive, FIRST_RELEASE], cwd=HERE.parent, check=True
        )
        shutil.unpack_archive(archive, folder)
        archive.unlink()
    return folder


def run(part, root):
    paths = os.pathsep.join(str(root / folder) for folder in ("", "codecs", "sims"))
    environment = {"OMP_NUM_THREADS": "1", **os.environ, "PYTHONPATH": paths}
    command = [sys.executable, *shlex.split(PARTS[part])]
    return subprocess.run(command, cwd=root / "benches", env=environment).returncode


def main(names):
    if unknown := set(names) - set(PARTS):
        return f"unknown part {min(unknown)!r}; choose from {', '.join(PARTS)}"
    failed = []
    for name in names or PARTS:
        print(f"\n## {name}: `{PARTS[name]}`\n", flush=True)
        status = run(name, HERE.parent)
        if name in COMPARED:
            print(f"\nVersion 0.1.0 (commit {FIRST_RELEASE}):\n", flush=True)
            status = run(name, first_release()) or status
        if status:
            failed.append(name)
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
