"""The page. Its files hold no data, so they are served without the token."""

from functools import partial
from importlib.resources import files

from aiohttp import web

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}

FILES = {
    "/" + file.name.removesuffix("index.html"): (file, content_type)
    for file in files(__name__).iterdir()
    if (content_type := _TYPES.get(file.name.rpartition(".")[2]))
}


async def _send(body: bytes, content_type: str, request: web.Request) -> web.Response:
    return web.Response(body=body, content_type=content_type, charset="utf-8")


def routes() -> list[web.RouteDef]:
    return [
        web.get(path, partial(_send, file.read_bytes(), content_type))
        for path, (file, content_type) in FILES.items()
    ]
