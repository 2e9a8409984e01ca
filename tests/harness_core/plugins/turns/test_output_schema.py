import json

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


def test_the_value_is_found_however_the_model_wraps_it(harness):
    session = harness.session()
    for text in [
        '{"count": 2}',
        '```json\r\n{"count": 2}\r\n```',
        'I ran this:\n```python\nprint({"a long and unrelated": 1})\n```\n```\n{"count": 2}\n```',
        'As in [1] and [the docs, which are long](x), it is {"count": 2}. Bye {name}.',
        '\ufeff{"count": 2}',
    ]:
        harness.model.will(say(text))
        result = session.prompt(outputSchema=SCHEMA)
        assert (result["output"], result["steps"]) == ({"count": 2}, 1), text
    assert '"required":["count"]' in harness.model.last_request.last_user_text


def test_the_model_is_told_why_and_nothing_is_guessed(harness):
    session = harness.session()
    for text, why in [
        ('{"count": "two"}', "at $.count, 'two' is not of type 'integer'"),
        ("Two.", "not JSON"),
        ('{"count": NaN}', "not JSON"),
        ('{"partial": {"count": 9}, "count": ', "not JSON"),
        ('First {"count": 9}, then {"count": 10}.', "several values"),
        ('Not {"count": 9}, but {"count": "many more"}.', "does not match"),
    ]:
        harness.model.will(say(text), say('{"count": 2}'))
        assert session.prompt(outputSchema=SCHEMA)["output"] == {"count": 2}
        assert why in harness.model.last_request.last_user_text


def test_after_three_retries_the_output_is_invalid(harness):
    harness.model.respond = lambda _: say("{}")

    error = harness.session().failure(outputSchema=SCHEMA)

    assert (error.code, error.data["kind"], error.data["steps"]) == (-32603, "output_invalid", 4)
    assert "'count' is a required property" in error.message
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


def test_a_pattern_that_backtracks_for_ever_does_not_hold_the_server(harness):
    session = harness.session()
    harness.model.will(say(f'"{"a" * 60}!"'), say('"aa"'))
    schema = {"pattern": "^(a+)+$"}

    assert session.failure(outputSchema=schema, timeoutSeconds=2).data["kind"] == "timeout"
    assert session.prompt(outputSchema=schema)["output"] == "aa"
