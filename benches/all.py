"""Times every interface for both carriers, and prints Markdown. Keep the machine idle.

    python benches/all.py [PART...]

Each part is a process of its own, and times stock AudioSeal again beside its own work.
"""

import os
import subprocess
import sys
from pathlib import Path

PARTS = {
    "calls": "rtp_calls.py",
    "server": "server_routes.py",
    "server-worker": "server_routes.py --route rtp --route twilio --calls 300 --workers 1",
    "server-audioseal": "server_routes.py --carrier audioseal --calls 8",
    "reading": "reading.py",
    "marking": "marking.py",
    "mark-service": "mark_service.py",
    "relay": "relaying.py",
    "commands": "commands.py",
    "captures": "captures.py",
    "audioseal": "audioseal_cpu.py",
    "simulator": "simulator.py",
}


def main(names):
    if unknown := set(names) - set(PARTS):
        return f"unknown part {min(unknown)!r}; choose from {', '.join(PARTS)}"
    failed = []
    for name in names or PARTS:
        print(f"\n## {name}: `{PARTS[name]}`\n", flush=True)
        command = [sys.executable, *PARTS[name].split()]
        one_thread = {"OMP_NUM_THREADS": "1", **os.environ}
        if subprocess.run(command, cwd=Path(__file__).parent, env=one_thread).returncode:
            failed.append(name)
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
