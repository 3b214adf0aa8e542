"""Run a round trip with each carrier, list this machine's codecs and devices, and say what to
install for the rest. Exits 1 if a round trip fails."""

import argparse
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from laidline_stream.carriers import NAMES
from laidline_stream.cli.main import PROGRAM, printable
from laidline_stream.cli.options import add_model_options

if TYPE_CHECKING:
    from laidline_stream.base.arrays import Floats
    from laidline_stream.carriers.base import Carrier

_RATE = 16000
_ID = 77
_LATE_START = 4321  # samples: on no carrier's grid
_EXTRAS = {
    "audioseal": ("webrtcvad", "huggingface_hub"),
    "server": ("prometheus_client",),
    "webrtc": ("aiortc",),
    "mic": ("sounddevice",),
    "sims": ("scipy", "soxr", "pystoi", "matplotlib", "jinja2", "distributed"),
    "pyaudio": ("pyaudio",),
    "pipecat": ("pipecat",),
    "livekit": ("livekit",),
}


class _Row(NamedTuple):
    status: Literal["ok", "absent", "FAILED"]
    name: str
    detail: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--carrier",
        action="append",
        choices=NAMES,
        help="try only this carrier (repeatable); naming audioseal downloads its weights",
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    sections = {
        "Round trips": _round_trips(args),
        "Codecs": _codecs(),
        "Devices": _devices(),
        "Extras": _extras(),
    }
    failed = False
    for title, rows in sections.items():
        print(title, flush=True)
        for row in rows:
            print(printable(f"  {row.status:<7}{row.name:<30}{row.detail}".rstrip()), flush=True)
            failed |= row.status == "FAILED"
    return int(failed)


def _round_trips(args: argparse.Namespace) -> Iterator[_Row]:
    from laidline_stream.carriers import Models

    carriers = Models(args.carrier, args.weights, args.device).for_reading()
    for carrier in carriers:
        # The first marking downloads a generator, and only naming the carrier permits that.
        if carrier.name == "audioseal" and not (args.carrier or _has_generator(args.weights)):
            yield _Row("absent", "audioseal", "reading only: there is no generator to mark with")
        else:
            yield from _round_trip(carrier)
    if not args.carrier and all(carrier.name != "audioseal" for carrier in carriers):
        hint = f"no weights; `{PROGRAM} doctor --carrier audioseal` downloads and tries them"
        yield _Row("absent", "audioseal", hint)


def _has_generator(folder: str | None) -> bool:
    from pathlib import Path

    from laidline_stream.carriers.audioseal.weights import find

    return find("generator", None if folder is None else Path(folder)) is not None


def _round_trip(carrier: Carrier[Any]) -> Iterator[_Row]:
    import numpy as np

    from laidline_stream import Detector, Key, Marker, Payload, Summary
    from laidline_stream.audiofile import read_mono
    from laidline_stream.samples import speech_paths

    key = Key(1, bytes(range(32)))  # fixed, so that two machines can be compared
    speech = np.concatenate([read_mono(path, _RATE) for path in speech_paths()[:2]])
    marker = Marker(key, _ID, _RATE, carrier=carrier)
    marked = np.concatenate([marker.feed(speech), np.asarray(marker.flush())])[_LATE_START:]
    found = "verified" if carrier.name == "ripple" else "identified"
    trials = {
        "joined late": ((marked, _RATE), found),
        "over G.711": (_through("g711u", marked), found),
        "over G.722": (_through("g722", marked), found),
        "unmarked speech": ((speech, _RATE), "unmarked"),
    }
    for name, ((audio, rate), expected) in trials.items():
        detector = Detector([key], rate, carrier=carrier)
        *events, summary = detector.feed(audio) + detector.close()
        assert isinstance(summary, Summary)
        right = summary.verdict == expected and all(
            event.id == _ID for event in events if isinstance(event, Payload)
        )
        story = ", ".join([*(f"{e.event} at {e.t:.1f} s" for e in events), summary.verdict])
        yield _Row("ok" if right else "FAILED", f"{carrier.name}, {name}", story)


def _through(codec: str, audio: Floats) -> tuple[Any, int]:
    """The audio after a codec, as int16, and its rate."""
    import numpy as np

    from laidline_codecs import open_decoder, open_encoder
    from laidline_stream.audio.resample import Resampler

    encoder, decoder = open_encoder(codec), open_decoder(codec)
    pcm = (32767 * Resampler(_RATE, encoder.sample_rate).feed(audio).clip(-1, 1)).astype(np.int16)
    size = encoder.frame_samples
    frames = pcm[: len(pcm) // size * size].reshape(-1, size)
    decoded = [decoder.decode(encoder.encode(frame)) for frame in frames]
    return np.concatenate(decoded), decoder.sample_rate


def _codecs() -> Iterator[_Row]:
    from laidline_codecs import CODECS, MissingLibrary, open_decoder, open_encoder

    for name, codec in CODECS.items():
        decodes = False
        try:
            open_decoder(name)
            decodes = True
            open_encoder(name)
        except MissingLibrary as error:
            yield _Row("absent", codec.title, f"{'decodes only; ' if decodes else ''}{error}")
        else:
            yield _Row("ok", codec.title)


def _devices() -> Iterator[_Row]:
    from laidline_stream.carriers.audioseal.devices import cuda_obstacle

    if obstacle := cuda_obstacle():
        yield _Row("absent", "CUDA", f"{obstacle}; AudioSeal runs on the CPU")
    else:
        import torch

        yield _Row("ok", "CUDA", torch.cuda.get_device_name())
    try:
        import sounddevice
    except ImportError:
        yield _Row("absent", "Sound input", _install("mic"))
    except OSError:
        yield _Row("absent", "Sound input", "PortAudio is missing (apt install libportaudio2)")
    else:
        inputs = [device for device in sounddevice.query_devices() if device["max_input_channels"]]
        yield from (_Row("ok", f"mic:{device['index']}", device["name"]) for device in inputs)
        if not inputs:
            yield _Row("absent", "Sound input", "no device found")


def _extras() -> Iterator[_Row]:
    for extra, modules in _EXTRAS.items():
        present = all(find_spec(module) for module in modules)
        yield _Row("ok", extra) if present else _Row("absent", extra, _install(extra))


def _install(extra: str) -> str:
    return f"pip install '{PROGRAM}[{extra}]'"
