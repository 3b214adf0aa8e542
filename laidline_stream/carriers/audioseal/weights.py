"""Where the checkpoints are: a folder the user names, a cache, or the hub."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from laidline_stream.base.errors import LaidlineError

Role = Literal["detector", "generator"]

REPOSITORY = "facebook/audioseal"
REVISION = "3c19eba53390776cf2cc9ed5f6c9ac67ce72ecba"
INSTALL_HINT = "pip install 'laidline-stream[audioseal]'"

BASE_SHA256 = {
    "detector": "8a78e8a83584113523e161fc599fcab10fd0e94c04d2eb9d2fa1e9ec91ab69d9",
    "generator": "7a845b5fbe9364a63a3909d8ab3fe064d13a76ae4c2e983573e08c69b7b51748",
}
STREAMING_SHA256 = {
    "detector": "b78b017411b661d77b1e37402b00af6ce5319bfba9a69590489c8bcd0e657e4c",
    "generator": "f5eb3076c1748940578993edd18ecd4fbdbc387fe7613a77f420af921d83eb74",
}


@dataclass(frozen=True, slots=True)
class WeightsFile:
    path: Path
    causal: bool  # no tensor shows it, and the wrong choice gives garbage, so the hash decides
    published: bool


def find(role: Role, folder: Path | None) -> Path | None:
    """The checkpoint's path if it is on this machine. Reads no file and opens no connection."""
    if folder is not None:
        places = [folder / f"{role}_base.pth", folder / f"{role}_streaming.pth"]
    else:
        places = _cache_paths(f"{role}_base.pth")
    return next((path for path in places if os.path.isfile(path)), None)  # noqa: PTH113


def fetch(role: Role, folder: Path | None) -> WeightsFile:
    """Find the checkpoint, downloading it if no folder was named, and tell what it is."""
    path = find(role, folder)
    if path is None and folder is not None:
        raise LaidlineError(f"{folder} has no {role}_base.pth. {_how_to_get(role)}")
    path = path or _download(role)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    base, streaming = digest == BASE_SHA256[role], digest == STREAMING_SHA256[role]
    if folder is None and not base:
        raise LaidlineError(
            f"{path.resolve()} has SHA-256 {digest}, not the published {BASE_SHA256[role]}; "
            "delete it, and it will be downloaded again"
        )
    if path.name == f"{role}_streaming.pth" and not streaming:
        raise LaidlineError(
            f"{path} is not the published streaming {role} (SHA-256 {digest}); your own "
            f"checkpoint must be the non-causal model, named {role}_base.pth"
        )
    if not (base or streaming):  # the published files' settings are those of their model cards
        from laidline_stream.carriers.audioseal.checkpoint import Checkpoint
        from laidline_stream.carriers.audioseal.settings import check_settings

        check_settings(Checkpoint(path))
    return WeightsFile(path, causal=streaming, published=base or streaming)


def _cache_paths(name: str) -> list[Path]:
    """The hub's cache, then the audioseal package's.

    Spelled out because every default reader asks, and importing either would slow its start.
    """
    setting = os.environ.get
    cache = Path(setting("XDG_CACHE_HOME") or "~/.cache")
    hub = Path(setting("HF_HUB_CACHE") or Path(setting("HF_HOME") or cache / "huggingface", "hub"))
    stock_name = hashlib.sha1(
        f"/{REPOSITORY}/resolve/main/{name}".encode(), usedforsecurity=False
    ).hexdigest()[:24]
    paths = (
        hub / f"models--{REPOSITORY.replace('/', '--')}" / "snapshots" / REVISION / name,
        Path(setting("AUDIOSEAL_CACHE_DIR") or cache, "audioseal", stock_name),
    )
    # os.path, here and in find(), because pathlib raises for a missing or unreadable home.
    return [Path(os.path.expanduser(path)) for path in paths]  # noqa: PTH111


def _download(role: Role) -> Path:
    try:
        import huggingface_hub
    except ImportError:
        raise LaidlineError(f"downloading AudioSeal's weights needs: {INSTALL_HINT}") from None
    try:
        return Path(
            huggingface_hub.hf_hub_download(REPOSITORY, f"{role}_base.pth", revision=REVISION)
        )
    except Exception as error:  # the hub's errors share no base class across its versions
        raise LaidlineError(
            f"AudioSeal's weights are not on this machine, and the download failed "
            f"({type(error).__name__}). {_how_to_get(role)}"
        ) from error


def _how_to_get(role: Role) -> str:
    return (
        f"Save https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{role}_base.pth "
        "in a folder, and pass the folder as --weights"
    )
