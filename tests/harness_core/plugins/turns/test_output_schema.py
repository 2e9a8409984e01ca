import datetime
import json
import sys
import time
import uuid
from contextlib import suppress

import psutil
import pydantic
import pytest

from conformance.model import bash, calls, say

SCHEMA = {
    "type": "object",
    "properties": {"count": {"type": "integer"}},
    "required": ["count"],
}
DEEP = "[" * 128 + "]" * 128
TREE = {
    "$ref": "#/$defs/node",
    "$defs": {"node": {"type": "array", "items": {"$ref": "#/$defs/node"}}},
}


def test_the_answer_is_the_whole_message_or_its_only_fence(harness):
    session = harness.session()
    for text in [
        ' {"count": 2}\n',
        '\ufeff{"count": 2}',
        '```json\n{"count": 2, "tag": "<thinking>"}\n```\n',
        'Here: ```json\n{"count": 2}```',
        '```jsonc\n{"count": 2, "how": "```sh\\nls\\n```"}\n```',
        '```json\r\n{"count": 2}\r\n```',
        'Not {"count": 9}, but:\n```\n{"count": 2}\n```\nBye.',
        'Maybe\n```json\n{"count": 9}\n```\n</think>\n{"count": 2}',
    ]:
        harness.model.will(say(text))
        result = session.prompt(outputSchema=SCHEMA)
        assert (result["output"]["count"], result["steps"]) == (2, 1), text
    assert '"required":["count"]' in harness.model.last_request.last_user_text


def test_the_model_is_told_why_and_nothing_is_guessed(harness):
    session = harness.session()
    for text, why in [
        ('{"count": "two"}', 'at $.count, "two" is not of type "integer"'),
        ("Two.", "not JSON"),
        ('{"count": NaN}', "not JSON"),
        ('{"partial": {"count": 9}, "count": ', "not JSON"),
        ('The tests still fail, so I cannot report {"count": 9}.', "not JSON"),
        ('Hm. <think>\n```json\n{"count": 9}\n```\n</think> I do not know.', "not JSON"),
        ('Hm. <think>\n```json\n{"count": 9}\n```\n', "not JSON"),
        ('```json\n{"count": 0}\n```\nor\n```json\n{"count": 5}\n```', "exactly one"),
        ('<thinking>\n```json\n{"count": 9}\n```\n</thinking>\nI cannot.', "not JSON"),
        ('[THINK]\n```json\n{"count": 9}\n```\n[/THINK]\nI cannot.', "not JSON"),
        ('So far:\n```python\n{"count": 9}\n```', "exactly one"),
        (json.dumps(SCHEMA), "repeats the schema"),
    ]:
        harness.model.will(say(text), say('{"count": 2}'))
        assert session.prompt(outputSchema=SCHEMA)["output"] == {"count": 2}
        assert why in harness.model.last_request.last_user_text


def test_of_tagged_alternatives_the_model_is_told_of_the_one_that_it_chose(harness):
    cat = {"properties": {"kind": {"const": "cat"}}}
    dog = {"properties": {"kind": {"const": "dog"}, "name": {"type": "string"}}}
    harness.model.will(say('{"kind": "dog", "name": 1}'), say('{"kind": "dog"}'))

    harness.session().prompt(outputSchema={"oneOf": [cat, dog]})

    assert 'at $.name, 1 is not of type "string"' in harness.model.last_request.last_user_text


def test_formats_numbers_and_patterns_are_the_standards(harness):
    session = harness.session()
    for schema, wrong, right in [
        ({"format": "date-time"}, "2024-01-01", "2024-01-01T00:00:00Z"),
        ({"format": "email"}, "ask Bob @ the desk", "bob@example.com"),
        ({"$ref": "http://json-schema.org/draft-07/schema#"}, {"type": 1}, {"type": "null"}),
        ({"multipleOf": 0.01}, 19.995, 19.99),
        ({"multipleOf": 0.03}, 10**400, 3 * 10**400),
        ({"pattern": r"^\p{L}+$"}, "é\n", "é"),
        ({"$schema": "https://example.com/ours", "type": "integer"}, 1.5, 1.0),
    ]:
        harness.model.will(say(json.dumps(wrong)), say(json.dumps(right)))
        result = session.prompt(outputSchema=schema)
        assert (result["output"], result["steps"]) == (right, 2), schema


class Finding(pydantic.BaseModel):
    id: uuid.UUID
    seen: datetime.datetime


class Review(pydantic.BaseModel):
    worst: Finding | None
    pattern: list[Finding]


def test_a_nested_pydantic_model_gets_a_retry_for_a_bad_date(harness):
    schema = Review.model_json_schema()
    good = {"worst": {"id": str(uuid.UUID(int=1)), "seen": "2027-01-02T10:00:00Z"}, "pattern": []}
    vague = good | {"pattern": [{"id": "first", "seen": "today"}]}
    harness.model.will(say(json.dumps(vague)), say(json.dumps(good)))

    assert harness.session().prompt(outputSchema=schema)["output"] == good
    told = harness.model.last_request.last_user_text
    assert 'at $.pattern[0].seen, "today" is not a "date-time"' in told
    assert '"first" is not a "uuid"' in told


def test_after_three_retries_the_output_is_invalid(harness):
    harness.model.respond = lambda _: say("{}")

    error = harness.session().failure(outputSchema=SCHEMA)

    assert (error.code, error.data["kind"], error.data["steps"]) == (-32603, "output_invalid", 4)
    assert '"count" is a required property' in error.message
    assert "output" not in error.data


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "null"}, "null", None),
        ({"type": "string"}, '"a {b} [1]"', "a {b} [1]"),
        (TREE, DEEP, json.loads(DEEP)),
        ({"type": "string"}, f'"{"x" * 100_000}"', "x" * 100_000),
    ],
    ids=["null", "string", "recursive", "long"],
)
def test_any_json_value_comes_back(harness, schema, text, value):
    harness.model.will(say("1"), say(text))

    assert harness.session().prompt(outputSchema=schema)["output"] == value


def test_the_output_is_that_of_the_message_which_passed_the_check_too(harness):
    session = harness.session()
    harness.model.will(say('{"count": 1}'), bash("touch a"), say('{"count": 2}'))
    assert session.prompt(outputSchema=SCHEMA, check="test -e a")["output"] == {"count": 2}

    harness.model.will(say('{"count": 1}'))
    assert "output" not in session.prompt(outputSchema=SCHEMA, check="false", maxSteps=1)

    harness.model.will(calls(bash("true"), text='{"count": 1}'), say(" "), say('{"count": 3}'))
    assert session.prompt(outputSchema=SCHEMA)["output"] == {"count": 3}


def test_a_turn_that_fails_after_its_answer_was_accepted_has_no_output(harness):
    halting = harness.plugin(
        "from harness_core.api import PRE_STEP, Plugin\n"
        "async def halt(turn, proceed):\n"
        "    return 'end_turn' if turn.steps else None\n"
        "PLUGIN = Plugin(lambda scope, config: scope.add(PRE_STEP, halt))\n"
    )
    harness.model.will(say('{"count": 1}'))

    error = harness.session(*halting).failure(outputSchema=SCHEMA, check="false")

    assert (error.data["kind"], "output" in error.data) == ("check_failed", False)


def test_a_bad_schema_is_refused_before_any_request(harness):
    session = harness.session()
    remote = f"{harness.model.url}/schema.json"
    loop = {"a": {"allOf": [{"$ref": "#/$defs/b"}]}, "b": {"not": {"$ref": "#/$defs/a"}}}
    for schema, why in [
        ({"type": "text"}, "not a JSON Schema"),
        ({"pattern": "("}, "not a JSON Schema"),
        ({"$schema": []}, "outputSchema"),
        ({"properties": {"a": {"$ref": remote}}}, "nothing is fetched"),
        ({"$id": remote, "items": {"$ref": "other.json"}}, "nothing is fetched"),
        ({"$ref": (harness.root / "schema.json").as_uri()}, "nothing is fetched"),
        ({"$ref": "#/x", "x": {"$ref": remote}}, "nothing is fetched"),
        ({"$ref": "#/$defs/missing"}, "leads out"),
        ({"$ref": "#/title", "title": "x"}, "not a JSON Schema"),
        ({"$ref": "#"}, "loop"),
        ({"$dynamicAnchor": "a", "anyOf": [{"$dynamicRef": "#a"}]}, "loop"),
        ({"$defs": loop}, "loop"),
        ({"description": "x" * 200_000}, "characters long"),
        ("object", "Expected `object`"),
    ]:
        error = session.failure(outputSchema=schema)
        assert (error.code, why in error.message) == (-32602, True), (schema, error.message)
    assert harness.model.connections_accepted == 0


def test_older_drafts_are_read_by_their_own_rules(harness):
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "items": [{"$ref": "#/definitions/n"}],
        "definitions": {"n": {"type": "integer"}},
        "dependencies": {"a": ["b"]},
    }
    harness.model.will(say('["a"]'), say('[1, "a"]'))

    assert harness.session().prompt(outputSchema=schema)["output"] == [1, "a"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux bounds the memory")
def test_a_schema_whose_errors_multiply_is_stopped_before_it_fills_the_memory(harness):
    doubling = {f"{n}": {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    schema = {"$ref": "#/$defs/0", "$defs": doubling | {"60": {"type": "string"}}}
    harness.model.will(say("1"), say('"text"'))
    session = harness.session()
    server, request = psutil.Process(session.server.pid), session.start_prompt(outputSchema=schema)

    while len(harness.model.requests) < 2:
        with suppress(psutil.NoSuchProcess):
            assert all(child.memory_info().rss < 700 << 20 for child in server.children())
        time.sleep(0.05)

    assert session.wait(request)["output"] == "text"
    assert "too much to validate" in harness.model.last_request.last_user_text


ENDLESS = {"items": {"allOf": [{"multipleOf": 0.01}] * 4_000}}
ENDLESS_ANSWER = say(json.dumps([19.99] * 40_000))


def test_a_schema_that_takes_for_ever_does_not_hold_the_deadline(harness):
    session = harness.session()
    harness.model.will(say("1"), ENDLESS_ANSWER)
    session.prompt(outputSchema={"type": "integer"})  # so that no start eats into the deadline

    error = session.failure(outputSchema=ENDLESS, timeoutSeconds=2)

    assert (error.data["kind"], error.data["steps"]) == ("timeout", 1)
    assert error.data["durationMs"] < 8_000  # the validator itself gives up after 10 s


@pytest.mark.parametrize("count", [6, 8])
def test_a_neighbour_is_answered_while_schemas_take_for_ever(harness, count):
    server = harness.serve()
    *slow, neighbour = (server.new_session() for _ in range(count + 1))
    harness.model.will(*[ENDLESS_ANSWER] * count, say("1"))
    requests = [each.start_prompt(outputSchema=ENDLESS) for each in slow]
    harness.model.wait_for_requests(count)

    assert neighbour.prompt(outputSchema={"type": "integer"})["output"] == 1

    for each in slow:
        each.cancel()
    results = [each.wait(request) for each, request in zip(slow, requests, strict=True)]
    assert {(each["stopReason"], each["steps"]) for each in results} == {("cancelled", 1)}


def test_a_large_schema_and_a_long_answer_cost_the_server_itself_little(harness):
    session = harness.session()
    harness.model.will(say("1"), say(json.dumps([249] * 2_000)))
    session.prompt(outputSchema={"type": "integer"})
    unused = {f"{n}": {"properties": {"a": {"type": "string"}}} for n in range(2_000)}
    schema = {"items": {"anyOf": [{"const": n} for n in range(250)]}, "$defs": unused}
    server = psutil.Process(session.server.pid)
    before = server.cpu_times().user

    assert len(session.prompt(outputSchema=schema)["output"]) == 2_000
    assert server.cpu_times().user - before < 0.5
