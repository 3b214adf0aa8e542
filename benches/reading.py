"""CPU cost of reading through the library, beside stock AudioSeal's detector."""

import numpy as np

from laidline_stream import Detector, Key, Marker, RtpReader
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import read_mono
from laidline_stream.carriers import load_carrier
from laidline_stream.rtp.sender import packetize
from laidline_stream.samples import speech_paths
from laidline_stream.streams import StreamSet
from stock import cpu_seconds, detector_cost, random_weights

KEY = Key.generate(1)


def speech(rate, seconds, marked=False):
    audio = np.resize(np.concatenate([read_mono(p, rate) for p in speech_paths()]), rate * seconds)
    return Marker(KEY, 1, rate).feed(audio) if marked else audio


def detector(carrier, seconds, rate, chunk_seconds, marked=False):
    audio = to_int16(speech(rate, seconds, marked))
    size = int(rate * chunk_seconds)

    def work():
        reader = Detector([KEY], rate, carrier=carrier)
        for start in range(0, len(audio), size):
            reader.feed(audio[start : start + size])
        reader.close()

    return work, seconds


def rtp_reader(carrier, seconds):
    packets = list(packetize(to_int16(speech(8000, seconds))))

    def work():
        reader = RtpReader([KEY], carrier=carrier)
        for n, packet in enumerate(packets):
            reader.feed_packet(packet, arrival=n * 0.02)

    return work, seconds


def stream_set(carrier, calls, seconds=5):
    audio = to_int16(speech(8000, 30))

    def work():
        streams = StreamSet([KEY], carrier=carrier)
        inlets = [streams.open(str(n)) for n in range(calls)]
        for start in range(0, seconds * 8000, 800):
            for n, inlet in enumerate(inlets):
                inlet.write(audio[start + 1601 * n :][:800], 8000)
            streams.score()

    return work, calls * seconds


def cases(carrier, long, calls):
    yield "`Detector`, 8 kHz, a 2 s call", detector(carrier, 2, 8000, 0.02)
    yield "`Detector`, 8 kHz, 20 ms chunks", detector(carrier, long, 8000, 0.02)
    yield "`Detector`, 48 kHz, 20 ms chunks", detector(carrier, long, 48000, 0.02)
    yield f"`Detector`, 8 kHz, {long} s at once", detector(carrier, long, 8000, long)
    if carrier.name == "ripple":  # random weights read no mark
        yield "`Detector`, 8 kHz, 20 ms chunks, marked", detector(carrier, long, 8000, 0.02, True)
    yield "`RtpReader`, one G.711 call", rtp_reader(carrier, long)
    yield f"`StreamSet`, {calls} calls", stream_set(carrier, calls)


def main():
    stock = detector_cost()
    print(f"Stock AudioSeal detector, one pass: {stock * 1e3:.1f} CPU ms per audio second\n")
    print("| Carrier | Interface | CPU ms per audio second | Against stock |\n|---|---|---|---|")
    with random_weights() as folder:
        audioseal = load_carrier("audioseal", folder, "cpu")
        for carrier, long, calls in ((load_carrier("ripple"), 60, 100), (audioseal, 12, 8)):
            for name, (work, seconds) in cases(carrier, long, calls):
                cost = cpu_seconds(work) / seconds
                cells = f"{carrier.name} | {name} | {cost * 1e3:.2f} | {stock / cost:.1f}x"
                print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
