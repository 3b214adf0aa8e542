"""RTP without sockets or clocks: datagrams and their arrival times in, placed audio out."""

from laidline_stream.reading.timeline import Gap
from laidline_stream.rtp.candidates import Identity
from laidline_stream.rtp.counts import RtpCounts
from laidline_stream.rtp.demux import RtpDemux
from laidline_stream.rtp.jitter import JitterBuffer
from laidline_stream.rtp.options import RtpOptions

__all__ = ["Gap", "Identity", "JitterBuffer", "RtpCounts", "RtpDemux", "RtpOptions"]
