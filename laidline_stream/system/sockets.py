"""What sockets can do beyond sending and receiving."""

import contextlib
import socket
import struct
import sys
from collections.abc import Sequence

CAN_PASS_SOCKETS = sys.platform != "win32"

_SO_MEMINFO, _MEMINFO = 55, struct.Struct("9I")  # Linux; the last field counts drops


def kernel_drops(sock: socket.socket) -> int:
    """Datagrams discarded so far for want of buffer; 0 where the system does not say."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, struct.error):
            info = sock.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size)
            return int(_MEMINFO.unpack(info)[-1])
    return 0


def share_port(sock: socket.socket) -> bool:
    """Let more sockets bind its UDP port. False where they would not each get some senders."""
    if sys.platform == "linux":
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
    return sys.platform == "linux"


def send_sockets(link: socket.socket, sockets: Sequence[socket.socket]) -> None:
    """To the process at the other end of a socket pair."""
    if sys.platform != "win32" and sockets:
        socket.send_fds(link, [b"."], [sock.fileno() for sock in sockets])


def receive_sockets(link: socket.socket, count: int) -> list[socket.socket]:
    """Fewer come if this process has run out of descriptors."""
    sockets: list[socket.socket] = []
    if sys.platform != "win32" and count:
        for descriptor in socket.recv_fds(link, 1, count)[1]:
            sockets.append(sock := socket.socket(fileno=descriptor))
            sock.setblocking(False)
    return sockets
