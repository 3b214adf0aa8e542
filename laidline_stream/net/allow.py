"""Who may send us audio. RTP proves nothing of its sender, so the address is all there is."""

import functools
import ipaddress
from collections.abc import Iterable

from laidline_stream.base.errors import LaidlineError


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address


class AllowList:
    """Networks such as "10.0.0.0/24", or single addresses. `allows(host)` tests a sender."""

    def __init__(self, networks: Iterable[str] = ()) -> None:
        self._networks = []
        entries = [networks] if isinstance(networks, str) else networks
        for text in (part.strip() for entry in entries for part in entry.split(",")):
            try:
                self._networks.append(ipaddress.ip_network(text, strict=False))
            except ValueError:
                raise LaidlineError(
                    f"--allow takes an address or a network such as 10.0.0.0/24, got {text!r}"
                ) from None
        self.allows = functools.lru_cache(maxsize=4096)(self._allows)

    def __reduce__(self) -> tuple[type[AllowList], tuple[list[str]]]:
        return AllowList, (list(map(str, self._networks)),)

    def __bool__(self) -> bool:
        return bool(self._networks)

    def require_for(self, host: str) -> None:
        """Refuse to listen on the numeric address `host` if that would let in anyone at all."""
        if not self and not _address(host).is_loopback:
            raise LaidlineError(
                f"{host} is not a loopback address, so name the senders to accept: "
                "--allow CIDR, as in --allow 10.0.0.0/24"
            )

    def _allows(self, host: str) -> bool:
        address = _address(host)
        return any(address in net for net in self._networks) if self else address.is_loopback
