import base64
import json
import sys
from pathlib import Path

import pytest
from mcp.types import CallToolResult

from conformance.model import call, calls, fail, say
from harness_core.optional.mcp.results import _repeats
from harness_core.optional.mcp.schemas import portable

SCRIPT = str(Path(__file__).with_name("odd_mcp_server.py"))
TEXT = {"type": "string"}
GIF = base64.b64encode(b"GIF89a\1\0\1\0\0\0\0;").decode()


def session_with(harness, tools):
    (listing := harness.root / "tools.json").write_text(json.dumps(tools))
    address = {"name": "odd", "command": sys.executable, "args": [SCRIPT, str(listing)]}
    return harness.serve("--mcp", "allow").new_session(mcp_servers=[address])


def offered(request):
    ours = {name: shape for name, shape in request.tools.items() if name.startswith("mcp__")}
    return {name.removeprefix("mcp__odd__"): shape for name, shape in ours.items()}


def test_odd_tools_are_adapted_or_left_out_with_a_warning(harness):
    by_id = {"properties": {"kind": {"const": "id"}, "id": TEXT}, "required": ["kind", "id"]}
    by_url = {"properties": {"kind": {"const": "url"}, "url": TEXT}, "required": ["kind", "url"]}
    deep = TEXT
    for _ in range(400):
        deep = {"properties": {"a": deep}}
    adapted = {
        "bare": None,
        "either": {"oneOf": [by_id, {"$ref": "#/$defs/url"}], "$defs": {"url": by_url}},
        "both": {"allOf": [{"properties": {"id": TEXT}, "required": ["id"]}, {"$ref": "#"}]},
        "zod": {"anyOf": [by_id, {"properties": {"b": {"$ref": "#/anyOf/0/properties/id"}}}]},
        "list": {"properties": {"xs": {"type": "array"}, "p": {"pattern": r"^\p{L}(?!x)"}}},
    }
    left_out = {
        "array": {"type": "array"},
        "misspelt": {"properties": {"a": {"type": "text"}}},
        "dangling": {"properties": {"a": {"$ref": "#/$defs/gone"}}},
        "brackets": {"properties": {"filter[id]": TEXT}},
        "deep": deep,
        "openapi": {"$ref": "#/components/a", "components": {"a": {"required": True}}},
    }
    tools = [{"name": name, "inputSchema": each} for name, each in (adapted | left_out).items()]
    harness.model.will(say("Hi."))
    session = session_with(harness, [*tools, {"name": "bare", "description": "\ud83d"}, 7, {}])

    assert session.prompt()["stopReason"] == "end_turn"
    sent = offered(harness.model.last_request)
    assert list(sent) == list(adapted) and sent["bare"] == {"type": "object", "properties": {}}
    kinds = {"anyOf": [{"const": "id"}, {"const": "url"}]}
    assert sent["either"]["properties"] == {"kind": kinds, "id": TEXT, "url": TEXT}
    assert (sent["either"]["required"], sent["both"]["required"]) == (["kind"], ["id"])
    assert "oneOf" not in sent["either"] and sent["list"]["properties"]["xs"]["items"] == {}
    assert "#/anyOf" not in json.dumps(sent["zod"]) and "b" in sent["zod"]["properties"]
    harness.wait_until(lambda: session.server.stderr_text.count("is left out") == 9)
    assert all(f"mcp__odd__{name}" in session.server.stderr_text for name in left_out)


def test_a_tool_that_the_provider_still_refuses_costs_one_retry(harness):
    def provider(request):
        if "mcp__odd__b" not in request.tools:
            return say("Hi.")
        number = request.tool_names.index("mcp__odd__b")
        return fail(400, {"error": {"message": f"tools.{number}.custom.input_schema: invalid"}})

    harness.model.respond = provider
    session = session_with(harness, [{"name": name} for name in "abc"])
    session.prompt()
    session.prompt()

    assert ["".join(offered(each)) for each in harness.model.requests] == ["abc", "ac", "ac"]
    harness.wait_until(lambda: "mcp__odd__b" in session.server.stderr_text)


def test_structure_images_and_instructions_reach_the_model_and_its_subagents(harness):
    def returning(*content, **more):
        return call("mcp__odd__echo", content=content, **more)

    def text(words):
        return {"type": "text", "text": words}

    def image(data):
        return {"type": "image", "data": data, "mimeType": "image/gif"}

    harness.model.will(
        calls(
            returning(text("Found 1 row."), structuredContent={"rows": ["é"]}),
            returning(text('{"a":1}'), structuredContent={"a": 1}),
            returning(image(GIF)),
            returning(image("AAAA")),
            call("subagent", prompt="Help."),
        ),
        say("Helped."),
        say("Done."),
    )
    session_with(harness, [{"name": "echo"}]).prompt()

    request = harness.model.last_request
    mentioned, repeated, _, damaged, _ = request.tool_results
    assert (mentioned, repeated) == ('Found 1 row.\n{"rows": ["é"]}', '{"a":1}')
    assert f"data:image/gif;base64,{GIF}".encode() in request.raw and "left out" in damaged
    assert all("Ask politely." in each.system for each in harness.model.requests)


PICTURE = {"type": "image", "data": GIF, "mimeType": "image/gif"}


@pytest.mark.parametrize(
    ("block", "structured", "is_shown"),
    [
        ({"type": "text", "text": "one\ntwo"}, {"content": "one\ntwo"}, False),
        ({"type": "text", "text": '[{"a": 1}]'}, {"entities": [{"a": 1}]}, False),
        (PICTURE, {"content": [PICTURE]}, False),
        ({"type": "text", "text": "Found 2."}, {"names": ["a", "b"]}, True),
    ],
)
def test_a_structured_result_is_left_out_only_if_it_says_nothing_new(block, structured, is_shown):
    result = CallToolResult.model_validate({"content": [block], "structuredContent": structured})

    assert _repeats(result, [block["text"]] if "text" in block else []) != is_shown


def test_a_tool_keeps_only_the_definitions_that_it_uses():
    used = {"list": {"items": {"$ref": "#/$defs/item"}}, "item": {"not": {"$ref": "#/$defs/list"}}}
    schema = {"properties": {"a": {"$ref": "#/$defs/list"}}, "$defs": used | {"other": {}}}

    assert portable(schema)["$defs"] == used
