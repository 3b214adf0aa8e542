import asyncio
import re
import sys

import schemathesis

from gateways import script
from laidline_stream.server.app import build_app
from laidline_stream.server.routes import calls
from laidline_stream.server.scopes import route_name
from support import KEY

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)


def served(server):
    app = build_app(server.hub, server.reload_keys, [])
    return {route_name(route.method, route.resource.canonical) for route in app.router.routes()}


async def test_the_description_is_valid_and_has_every_route(start):
    running = await start(token="secret")
    description = await running.get("/openapi.json")  # with no token
    schemathesis.openapi.from_dict(description).validate()
    paths = description["paths"]
    described = {route_name(method.upper(), path) for path in paths for method in paths[path]}
    assert served(running.server) - described == set()
    names = [operation["operationId"] for path in paths.values() for operation in path.values()]
    assert len(set(names)) == len(names)
    assert paths["/detect"]["post"]["security"][0] == {"bearer": ["send", "read"]}
    assert paths["/health"]["get"]["security"] == []


async def test_the_server_answers_as_described(start, marked, key_file, tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "MAX_WAIT_SECONDS", 0.01)
    running = await start(mark_keys=(key_file,))
    await running.call("twilio?call_id=known", script("twilio", marked))
    record = await running.get("/calls/known")
    assert record["streams"][0]["issuer"] == KEY.issuer
    # Random ids find nothing, so the routes that answer with a record are given a real one.
    (tmp_path / "schemathesis.toml").write_text(f"""
        hooks = "sdp_as_text"
        [[operations]]
        include-operation-id = ["getCall", "getVerdict", "getReport", "getRecord"]
        parameters = {{ "path.call_id" = "known", "path.key" = "{record["key"]}" }}
    """)
    (tmp_path / "sdp_as_text.py").write_text(
        "import schemathesis; schemathesis.serializer.alias('application/sdp', 'text/plain')"
    )
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{running.urls['http']}/openapi.json"),
        *("--seed=1", "--max-examples=6", "--phases=examples,fuzzing", f"--checks={CHECKS}"),
        *("--generation-database=none", "--suppress-health-check=all", "--request-timeout=60"),
        "--exclude-path=/events",  # its answer never ends
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    tested = served(running.server) - {"GET /events", "GET /openapi.json"}  # which it has fetched
    assert int(re.search(r"Tested: (\d+)", output)[1]) == len(tested), output
