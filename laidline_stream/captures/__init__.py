"""Calls in pcap or pcapng files, and in live mirrors."""

from laidline_stream.captures.calls import read_capture
from laidline_stream.captures.records import is_capture

__all__ = ["is_capture", "read_capture"]
