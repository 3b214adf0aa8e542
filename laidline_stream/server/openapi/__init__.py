"""The OpenAPI description. What each route needs of a token is filled in from `scopes`."""

import json
from importlib.metadata import version

from aiohttp import web

from laidline_stream.server.openapi.operations import OPERATIONS
from laidline_stream.server.openapi.parts import Node, error
from laidline_stream.server.openapi.schemas import SCHEMAS
from laidline_stream.server.scopes import names, needed_for

_WAYS_TO_SHOW_A_TOKEN = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "basic": {"type": "http", "scheme": "basic", "description": "The token is the password."},
    "query": {"type": "apiKey", "in": "query", "name": "token"},
}
_GUARDS_ANSWERS = {
    "401": error("The token is missing or wrong."),
    "403": error("The token lacks the scope, or this origin or machine is not served."),
}


def _completed(method: str, path: str, operation: Node) -> Node:
    scopes = names(needed) if (needed := needed_for(method, path)) else []
    security = [{way: scopes} for way in _WAYS_TO_SHOW_A_TOKEN if scopes]
    responses = operation["responses"] | (_GUARDS_ANSWERS if scopes else {})
    return {**operation, "security": security, "responses": dict(sorted(responses.items()))}


def description() -> Node:
    paths: Node = {}
    for route, operation in OPERATIONS.items():
        method, path = route.split()
        paths.setdefault(path, {})[method.lower()] = _completed(method, path, operation)
    return {
        "openapi": "3.1.1",
        "info": {
            "title": "laidline-stream",
            "version": version("laidline-stream"),
            "description": "Marks a voice bot's speech, and reads the mark from calls. "
            "A server with no token serves its own machine alone, and asks for none.",
        },
        "paths": paths,
        "components": {"schemas": SCHEMAS, "securitySchemes": _WAYS_TO_SHOW_A_TOKEN},
    }


def routes() -> list[web.RouteDef]:
    text = json.dumps(description())

    async def send(request: web.Request) -> web.Response:
        return web.json_response(text=text)

    return [web.get("/openapi.json", send)]
