"""RTP without sockets or clocks: datagrams and their arrival times in, placed audio out."""

from laidline_stream.reading.timeline import Gap
from laidline_stream.rtp.counts import RtpCounts
from laidline_stream.rtp.demux import Identity, RtpDemux
from laidline_stream.rtp.jitter import JitterBuffer
from laidline_stream.rtp.options import RtpOptions

__all__ = ["Gap", "Identity", "JitterBuffer", "RtpCounts", "RtpDemux", "RtpOptions"]
