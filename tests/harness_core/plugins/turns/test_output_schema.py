import datetime
import json
import uuid

import pydantic
import pytest

from conformance.model import bash, calls, say
from harness_core.plugins.turns.output_schema.schemas import survey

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
        'I wrote:\n```json\n{"name": "a long one"}\n```\nSo:\n```json\n{"count": 2}\n```',
        '{"count": 2}\n\nThe settings are now:\n```json\n{"name": "a long one"}\n```',
        'It printed {"some long": ["other", "thing"]}. A { is missing. **{"count": 2}**',
        f'You asked for {json.dumps(SCHEMA)}. Here: ```json\n{{"count": 2}}\n```',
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
        ('The form:\n```json\n{"count": 0}\n```\nMine is {"count": 5}.', "several values"),
        ('So far:\n```python\nreturn {"count": 9}\n```', "not JSON"),
        (json.dumps(SCHEMA), "repeats the schema"),
    ]:
        harness.model.will(say(text), say('{"count": 2}'))
        assert session.prompt(outputSchema=SCHEMA)["output"] == {"count": 2}
        assert why in harness.model.last_request.last_user_text


def test_brackets_in_a_remark_are_not_an_answer(harness):
    session = harness.session()
    for schema, text in [
        ({"type": "array"}, "Two bugs. parse() returns [] on error. It also leaks."),
        ({"type": "array"}, "Still to do:\n- [ ] the fix"),
        ({"type": "array"}, 'It fails at row["name"].'),
        ({"type": "array"}, 'Wrong. It has `__all__ = ["a", "b"]`.'),
        ({"properties": {"bugs": {}}}, 'One bug. With {"debug": true} it crashes.'),
    ]:
        answer = [7] if "type" in schema else {"bugs": 1}
        harness.model.will(say(text), say(f"Sorry. The answer is: {json.dumps(answer)}."))
        assert session.prompt(outputSchema=schema)["output"] == answer, text
    for text, value in [("None found, so [] it is.", []), ('Sure! They are ["a"]. Bye.', ["a"])]:
        harness.model.will(say(text))
        assert session.prompt(outputSchema={"type": "array"})["output"] == value


class Finding(pydantic.BaseModel):
    id: uuid.UUID
    seen: datetime.datetime


class Review(pydantic.BaseModel):
    worst: Finding | None
    pattern: list[Finding]


def test_a_nested_pydantic_model_gets_a_retry_for_a_bad_date_and_needs_no_process(harness):
    schema = Review.model_json_schema()
    good = {"worst": {"id": str(uuid.UUID(int=1)), "seen": "2027-01-02T10:00:00Z"}, "pattern": []}
    vague = good | {"pattern": [{"id": "first", "seen": "today"}]}
    harness.model.will(say(json.dumps(vague)), say(json.dumps(good)))

    assert harness.session().prompt(outputSchema=schema)["output"] == good
    told = harness.model.last_request.last_user_text
    assert "'today' is not a 'date-time'" in told and "'first' is not a 'uuid'" in told
    assert survey(json.dumps(schema)).quick


def test_references_that_multiply_are_validated_where_they_can_be_stopped():
    doubling = {f"{n}": {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}

    for schema in (TREE, {"$ref": "#/$defs/0", "$defs": doubling | {"40": {}}}):
        assert not survey(json.dumps(schema)).quick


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


def test_a_pattern_that_backtracks_for_ever_does_not_hold_the_server(harness):
    session = harness.session()
    harness.model.will(say(f'"{"a" * 60}!"'), say('"aa"'))
    schema = {"pattern": "^(a+)+$"}

    assert session.failure(outputSchema=schema, timeoutSeconds=2).data["kind"] == "timeout"
    assert session.prompt(outputSchema=schema)["output"] == "aa"
