import json
import threading

import httpx
import pytest

from conformance.model import (
    Call,
    Message,
    ScriptedModel,
    bash,
    call,
    calls,
    cut,
    fail,
    held,
    raw,
    say,
    stall,
)

ENDPOINTS = ["chat/completions", "messages", "responses"]


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def client(model):
    with httpx.Client(base_url=model.url, trust_env=False) as client:
        yield client


def events(response):
    lines = response.content.split(b"\n")
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


def text_of(event):
    if event.get("choices"):
        return event["choices"][0]["delta"].get("content")
    if event.get("type") == "response.output_text.delta":
        return event["delta"]
    return event["delta"].get("text") if event.get("type") == "content_block_delta" else None


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_hostile_text_arrives_whole_in_the_deltas_asked_for(model, client, endpoint):
    text = 'a\u2028b\ud800"\\\n\0é😀'
    model.will(say(text, deltas=4, reasoning="hm"))

    pieces = list(filter(None, map(text_of, events(client.post(endpoint, json={})))))

    assert (len(pieces), "".join(pieces)) == (4, text)


def test_the_queue_comes_first_then_respond_all_on_one_connection(model, client):
    assert "no reply left" in client.post("messages", json={}).text
    model.respond = lambda request: raw(b"one", b"two")
    model.will(fail(429, headers={"Retry-After": "3"}))

    assert client.get("models").status_code == 404
    assert client.post("messages", json={}).headers["retry-after"] == "3"
    assert client.post("messages", content=iter([b"{", b"}"])).content == b"onetwo"
    assert (len(model.requests), model.last_request.body) == (3, {})
    assert model.connections_accepted == 1


def test_each_call_gets_its_own_id(model, client):
    model.will(calls(bash("ls"), call("skill", name="x")))

    output = events(client.post("responses", json={}))[-1]["response"]["output"]

    assert [item["arguments"] for item in output] == ['{"command": "ls"}', '{"name": "x"}']
    assert output[0]["call_id"] != output[1]["call_id"]


def test_a_cut_stream_is_a_transport_error(model, client):
    model.will(cut("half"))
    with pytest.raises(httpx.RemoteProtocolError):
        client.post("messages", json={})


@pytest.mark.parametrize("reply", [stall("half"), held(say("late"), threading.Event())])
def test_a_client_that_gives_up_abandons_its_request(model, client, reply):
    model.will(reply)
    with pytest.raises(httpx.ReadTimeout):
        client.post("messages", json={}, timeout=0.2)
    assert model.wait_for_requests(1)[0].abandoned.wait(10)


def test_a_held_reply_is_sent_on_release(model, client):
    release = threading.Event()
    model.will(held(raw(b"late"), release))
    threading.Thread(target=lambda: (model.wait_for_requests(1), release.set())).start()

    assert client.post("messages", json={}).content == b"late"


def test_a_fault_in_the_script_is_not_swallowed():
    with pytest.raises(ZeroDivisionError), ScriptedModel() as model:
        model.respond = lambda request: 1 / 0
        httpx.post(f"{model.url}/messages", json={}, trust_env=False)


CONVERSATIONS = {
    "chat/completions": {
        "tools": [{"type": "function", "function": {"name": "ls", "parameters": {}}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "List."},
            {
                "role": "assistant",
                "content": "On it.",
                "tool_calls": [{"id": "c", "function": {"name": "ls", "arguments": "{}"}}],
            },
            {"role": "tool", "tool_call_id": "c", "content": "a.txt"},
        ],
    },
    "messages": {
        "tools": [{"name": "ls", "input_schema": {}}],
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {"role": "user", "content": "List."},
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "On it."},
                    {"type": "tool_use", "id": "c", "name": "ls", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c", "content": "a.txt"}],
            },
        ],
    },
    "responses": {
        "tools": [{"type": "function", "name": "ls", "parameters": {}}],
        "input": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "input_text", "text": "List."}]},
            {"role": "assistant", "content": [{"type": "output_text", "text": "On it."}]},
            {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "a.txt"},
        ],
    },
}


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_request_reads_the_same_in_every_format(model, client, endpoint):
    client.post(endpoint, json=CONVERSATIONS[endpoint])
    request = model.last_request

    assert (request.system, request.tool_names) == ("Be brief.", ["ls"])
    assert (request.last_user_text, request.tool_results) == ("List.", ["a.txt"])
    assert request.messages == [
        Message("user", "List."),
        Message("assistant", "On it.", (Call("ls", "{}", "c"),)),
        Message("tool", "a.txt", call_id="c"),
    ]
