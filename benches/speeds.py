"""How often the speed search reads the payload, and what it costs on an unmarked hour.

Name clips of 12 s or more. Each is marked, changed by ffmpeg, and saved as Opus at 24 kbit/s.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from laidline_stream import Key, Marker, Summary
from laidline_stream.audiofile import read_mono, write_audio
from laidline_stream.base.arrays import Floats
from laidline_stream.captures.files import read_file
from laidline_stream.samples import speech_paths
from laidline_stream.streams import StreamSet

KEY = Key(7, bytes(range(32)))
RATE = 16000
CHANGES = {
    "tempo": [(f"atempo={f}", f) for f in (0.75, 0.8, 1.2, 1.25, 1.4, 1.5)],
    "speed": [(f"asetrate={f * RATE:.0f}", f) for f in (0.85, 0.907, 0.945, 1.06, 1.093, 1.15)],
    "sample rate": [
        (f"aresample={true},asetrate={told}", told / true)
        for true, told in ((8000, 16000), (16000, 8000), (44100, 48000), (24000, 16000))
    ],
}


def summary(path: Path, streams: StreamSet, search: bool = True) -> Summary:
    *_, last = read_file(path, streams, search_speeds=search)
    assert isinstance(last, Summary)
    return last


def marked(clip: Floats) -> Floats:
    marker = Marker(KEY, 77, RATE)
    return np.concatenate([marker.feed(clip), marker.flush()])


def main(folder: Path) -> None:
    clips = [read_mono(path, RATE)[: 12 * RATE] for path in sys.argv[1:] or speech_paths()]
    streams, path = StreamSet([KEY], carrier="ripple"), folder / "changed.ogg"
    for kind, changes in CHANGES.items():
        errors = []
        for n, clip in enumerate(clips):
            change, factor = changes[n % len(changes)]
            line = f"ffmpeg -y -v error -f f32le -ar {RATE} -i - -af {change} -c:a libopus -b:a 24k"
            subprocess.run([*line.split(), str(path)], input=marked(clip).tobytes(), check=True)
            if (found := summary(path, streams)).id == 77:
                errors.append(abs((found.speed or found.tempo or 1) / factor - 1))
        worst = max(errors, default=0)
        print(f"{kind}: {len(errors)} of {len(clips)} read; the factor is off by up to {worst:.1%}")

    hour = np.resize(np.concatenate(clips), 3600 * RATE)
    write_audio(path := folder / "hour.wav", np.array_split(hour, 900), RATE, 1)
    seconds = []
    for search in (False, True):
        started = time.process_time()
        summary(path, streams, search)
        seconds.append(time.process_time() - started)
    print(f"an unmarked hour takes {seconds[1] / seconds[0]:.2f} times as long with the search")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
