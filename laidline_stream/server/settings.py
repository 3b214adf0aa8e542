"""What the operator decides."""

import math
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.rtp import RtpOptions
from laidline_stream.system.sockets import CAN_PASS_SOCKETS

Address = tuple[str, int]

MAX_WORKERS = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    http: Address | None = None
    rtp: Address | None = None
    audiosocket: Address | None = None
    sip: Address | None = None  # UDP and TCP
    sip_tls: Address | None = None
    sip_advertise: str | None = None  # our address as SIP peers reach it, behind NAT
    tls: ssl.SSLContext | None = None
    public_url: str | None = None
    public_name: str | None = None  # on the card
    public_verify: bool = False
    signing_key: Path | None = None
    webrtc_host: str | None = None
    rtp_ports: range = range(1)  # for SIP and registered calls; port 0 lets the system pick
    rtp_options: RtpOptions = field(default_factory=RtpOptions)
    allow: tuple[str, ...] = ()

    token: str | None = field(default=None, repr=False)
    send_token: str | None = field(default=None, repr=False)
    read_token: str | None = field(default=None, repr=False)
    mark_token: str | None = field(default=None, repr=False)
    admin_token: str | None = field(default=None, repr=False)
    twilio_token: str | None = field(default=None, repr=False)
    webhooks: tuple[str, ...] = field(default=(), repr=False)
    webhook_secret: str | None = field(default=None, repr=False)

    mark_keys: tuple[Path, ...] = ()
    strength: float = 1.0  # unless a request gives its own

    db: str | None = field(default=None, repr=False)
    retention_days: float | None = None

    workers: int = 0  # processes that score; with none, a thread does
    max_calls: int = 1000
    max_upload_bytes: int = 256 << 20
    idle_seconds: float = 60.0

    @property
    def has_token(self) -> bool:
        scoped = (self.send_token, self.read_token, self.mark_token, self.admin_token)
        return bool(self.token or any(scoped))

    def __post_init__(self) -> None:
        if self.mark_token and self.mark_token in (self.token, self.send_token):
            raise LaidlineError(
                "LAIDLINE_MARK_TOKEN must differ from the tokens that gateways hold, "
                "since whoever has it can mark any words"
            )
        if self.max_calls < 1 or self.max_upload_bytes < 1 or not self.idle_seconds > 0:
            raise LaidlineError("--max-calls, --max-upload and --idle must be over 0")
        if self.retention_days is not None and not 0 < self.retention_days < math.inf:
            raise LaidlineError("--retention must be a number of days over 0")
        if self.sip_tls and not self.tls:
            raise LaidlineError("--sip-tls needs --tls-cert")
        if self.workers and not CAN_PASS_SOCKETS:
            raise LaidlineError("--workers needs Linux or macOS")
        if not 0 <= self.workers <= MAX_WORKERS:
            raise LaidlineError(f"--workers must be from 0 to {MAX_WORKERS}, got {self.workers}")
