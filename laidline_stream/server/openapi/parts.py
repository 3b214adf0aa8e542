"""Short ways to write the parts of an OpenAPI 3.1 description."""

from collections.abc import Iterable
from typing import Any

Node = dict[str, Any]

JSON = "application/json"
TEXT: Node = {"type": "string"}
INTEGER: Node = {"type": "integer"}
NUMBER: Node = {"type": "number"}
BOOLEAN: Node = {"type": "boolean"}
BYTES: Node = {"type": "string", "format": "binary"}


def ref(name: str) -> Node:
    return {"$ref": f"#/components/schemas/{name}"}


def or_null(schema: Node) -> Node:
    return {"anyOf": [schema, {"type": "null"}]}


def one_of(names: Iterable[str]) -> Node:
    return {"type": "string", "enum": list(names)}


def list_of(schema: Node) -> Node:
    return {"type": "array", "items": schema}


def fields(always: Node, sometimes: Node | None = None) -> Node:
    return {"type": "object", "required": list(always), "properties": always | (sometimes or {})}


def query(name: str, meaning: str, schema: Node = TEXT) -> Node:
    return {"name": name, "in": "query", "description": meaning, "schema": schema}


def in_path(name: str, meaning: str, schema: Node = TEXT) -> Node:
    return query(name, meaning, schema) | {"in": "path", "required": True}


def answer(meaning: str, content: Node | None = None, headers: Node | None = None) -> Node:
    """`content` and `headers` give a schema for each media type and each header."""
    parts = {
        "content": _content(content or {}),
        "headers": {name: {"required": True, "schema": s} for name, s in (headers or {}).items()},
    }
    return {"description": meaning, **{name: part for name, part in parts.items() if part}}


def error(meaning: str) -> Node:
    return answer(meaning, {JSON: ref("Error")})


def operation(
    name: str, summary: str, answers: dict[int, Node], *parameters: Node, body: Node | None = None
) -> Node:
    return {
        "operationId": name,
        "summary": summary,
        "parameters": list(parameters),
        **({"requestBody": {"required": True, "content": _content(body)}} if body else {}),
        "responses": {str(status): told for status, told in answers.items()},
    }


def _content(schemas: Node) -> Node:
    return {media_type: {"schema": schema} for media_type, schema in schemas.items()}
