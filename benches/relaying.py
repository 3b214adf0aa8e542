"""What the marking relay costs a packet stream, sockets aside, beside stock's generator."""

import math

from reading import KEY, speech

from laidline_stream.audio.pcm import to_int16
from laidline_stream.carriers import load_carrier
from laidline_stream.relay import RtpMarker
from laidline_stream.rtp import RtpOptions
from laidline_stream.rtp.sender import packetize
from stock import cpu_seconds, generator_cost, random_weights

CODECS = {"pcmu": 8000, "g722": 16000, "opus": 48000}


def cost(carrier, codec, seconds):
    packets = list(packetize(to_int16(speech(CODECS[codec], seconds)), codec))

    def work():
        relay = RtpMarker(KEY, 1, options=RtpOptions(None, {96: "opus"}), carrier=carrier)
        for n, packet in enumerate(packets):
            relay.feed(packet, n * 0.02)
            relay.take(n * 0.02)
        relay.take(math.inf)
        assert relay.counts.marked == len(packets)

    return cpu_seconds(work) / seconds


def main():
    print("| Carrier | Codec | CPU ms per audio second | Against stock |\n|---|---|---|---|")
    with random_weights() as folder:
        audioseal = load_carrier("audioseal", folder, "cpu")
        for carrier, seconds in ((load_carrier("ripple"), 30), (audioseal, 4)):
            for codec in CODECS:
                used = cost(carrier, codec, seconds)
                cells = f"{codec} | {1000 * used:.2f} | {generator_cost() / used:.1f}x"
                print(f"| {carrier.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
