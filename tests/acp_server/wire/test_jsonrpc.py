import json
import tracemalloc

import psutil
import pytest
from hypothesis import given, settings, strategies as st

from acp_server.wire.framing import MAX_INCOMING
from acp_server.wire.jsonrpc import Connection
from acp_server.wire.lines import LineFramer, Oversized
from conformance.driver import RpcError, encode
from conformance.model import call, say

HELLO = {"protocolVersion": 1}
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def nested(depth):
    return b'{"jsonrpc":"2.0","id":7,"method":"initialize","params":%b}\n' % (
        b"[" * depth + b"]" * depth
    )


BAD_FRAMES = [
    (b"{nope\n", None, -32700),
    (b"\xff\xfe\x00\n", None, -32700),
    (b'{"jsonrpc":"2.0","id":NaN,"method":"initialize"}\n', None, -32700),
    (b'{"jsonrpc":"2.0","id":1e999,"method":"initialize"}\n', None, -32700),
    (b"9" * 10_000 + b"\n", None, -32700),
    (b"[" + encode(id=7, method="initialize", params=HELLO).strip() + b"]\n", None, -32600),
    (b"[]\n", None, -32600),
    (b"42\n", None, -32600),
    (b'{"id":7,"method":"initialize"}\n', 7, -32600),
    (encode(id=7, method=3), 7, -32600),
    (encode(id=7), 7, -32600),
    (encode(id=True, method="initialize"), None, -32600),
    (encode(id=2**63, method="initialize"), None, -32600),
    (encode(id="x" * 100_000, method="initialize"), None, -32600),
    (nested(200), 7, -32600),
    (nested(1_000_000), 7, -32600),
    (encode(id=7, method="session/load", params={}), 7, -32601),
    (encode(id=7, method="session/cancel", params={"sessionId": "x"}), 7, -32601),
    (encode(id=7, method="\x01" * 100_000), 7, -32601),
    (encode(id=7, method="initialize"), 7, -32602),
    (encode(id=7, method="initialize", params={"protocolVersion": []}), 7, -32602),
    (encode(id=7, method="session/new", params={"cwd": 3}), 7, -32602),
    (encode(id=7, method="session/new", params={"cwd": "/a\0b"}), 7, -32602),
    (encode(id=7, method="session/prompt", params={"sessionId": "x", "prompt": "Hi"}), 7, -32602),
    (encode(id=7, method="session/prompt", params={"sessionId": "x", "prompt": []}), 7, -32002),
    (encode(id=7, method="session/close", params={"sessionId": "x"}), 7, -32002),
]


def test_each_bad_frame_gets_its_error_and_the_connection_lives_on(harness):
    server = harness.serve()
    for frame, id, code in BAD_FRAMES:
        seen = len(server.frames)
        server.send_raw(frame)
        server.wait_for(bool, since=seen)
        server.request("initialize", HELLO)
        error, _ = server.frames[seen:]
        assert (error["id"], error["error"]["code"]) == (id, code), frame[:80]
    assert max(map(len, server.lines)) < 60 * 1024
    assert server.stderr_text == ""


def test_a_call_before_initialize_is_refused(harness):
    server = harness.serve(initialize=False)
    with pytest.raises(RpcError, match="call initialize first") as caught:
        server.new_session()
    assert caught.value.code == -32600
    assert server.request("initialize", {"protocolVersion": 99})["protocolVersion"] == 1
    assert server.request("authenticate", {"methodId": "any"}) == {}
    assert server.new_session().id


def test_ids_are_echoed_exactly_through_boms_crlf_and_blank_lines(harness):
    server = harness.serve(initialize=False)
    ids = [0, "0", 2**53 + 1, -1, None, "é\u2028"]
    for id in ids:
        frame = encode(id=id, method="initialize", params=HELLO)
        server.send_raw(b"\r\n \n\xef\xbb\xbf" + frame.replace(b"\n", b"\r\n"))
        server.wait(id)
    assert [repr(frame["id"]) for frame in server.frames] == list(map(repr, ids))


def test_notifications_and_stray_responses_get_no_answer(harness):
    server = harness.serve()
    server.notify("nonsense", None)
    server.notify("session/cancel", {"sessionId": ["unhashable"]})
    server.notify("$/cancel_request", {"requestId": {}})
    server.notify("session/new", {"cwd": str(harness.workspace)})
    server.send_raw(encode(id=1, result={}) + encode(id=[], error={"code": 1, "message": ""}))
    server.request("initialize", HELLO)
    assert len(server.frames) == 2


def test_a_large_prompt_is_served_one_past_the_limit_refused_and_the_next_served(harness):
    harness.model.will(say("large"), say("small"))
    server = harness.serve("--context-window", 100_000_000)
    session = server.new_session()

    assert session.prompt("x" * (5 << 20))["finalMessage"] == "large"
    assert len(harness.model.last_request.last_user_text) == 5 << 20
    refused = session.failure("x" * MAX_INCOMING)
    assert (refused.code, "32 MiB" in refused.message) == (-32600, True)
    assert session.prompt("y")["finalMessage"] == "small"


@pytest.mark.parametrize("limit", ["32 MiB", "128 levels"])
def test_an_answer_past_a_limit_fails_its_call_and_the_turn_goes_on(harness, limit):
    harness.model.will(call("look_up"), say("Done."))
    session = harness.session(functions=[{"name": "look_up", "description": "", "parameters": {}}])
    prompt = session.start_prompt()
    asked = session.server.wait_for(lambda frame: "method" in frame)
    text = "x" * MAX_INCOMING if "MiB" in limit else json.loads("[" * 200 + "]" * 200)

    session.server.answer(asked["id"], {"text": text, "isError": False})

    assert session.wait(prompt, timeout=10)["stopReason"] == "end_turn"
    assert "look_up gave no result" in harness.model.last_request.tool_results[0]
    (refusal,) = (frame for frame in session.server.frames if "error" in frame)
    assert refusal["id"] is None and limit in refusal["error"]["message"]


def test_a_huge_unknown_name_is_refused_without_holding_up_the_server(harness):
    session = harness.session()
    server = psutil.Process(session.server.pid)
    before = server.cpu_times().user

    refusal = session.failure(**{"ab" * 10_000_000: 1})

    assert "choose from: " in refusal.message
    assert server.cpu_times().user - before < 1


@SEEDED
@given(st.lists(st.binary(max_size=12).map(lambda data: data.replace(b"\1", b"\n"))))
def test_framing_does_not_depend_on_where_the_bytes_are_split(pieces):
    framer = LineFramer(limit=8)
    lines = [line for piece in pieces for line in framer.feed(piece)]
    expected = b"".join(pieces).split(b"\n")[:-1]
    assert lines == [line if len(line) <= 8 else Oversized(line[:8]) for line in expected]


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)
MEMBERS = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0") | ANY_JSON},
    optional=dict.fromkeys(["id", "method", "params", "result", "error"], ANY_JSON),
)


@SEEDED
@given(st.binary() | (MEMBERS | ANY_JSON).map(lambda value: json.dumps(value).encode()))
def test_any_line_gets_at_most_one_well_formed_frame(line):
    written = []
    connection = Connection(written.append)
    connection.on_request = lambda method, params, id: {"method": method, "params": params}
    connection.on_notification = lambda method, params: None

    connection.receive(line.replace(b"\n", b"") + b"\n")

    assert len(written) <= 1
    for frame in written:
        assert len(frame.decode().splitlines()) == 1
        assert json.loads(frame).keys() in ({"jsonrpc", "id", key} for key in ("result", "error"))


def test_an_endless_line_is_dropped_as_it_comes_within_a_cap_on_memory():
    framer, piece = LineFramer(), b"x" * 65_536
    tracemalloc.start()
    try:
        assert not any(framer.feed(piece) for _ in range(10 * MAX_INCOMING // len(piece)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * MAX_INCOMING
    assert framer.feed(b"\n{}\n") == [Oversized(b"x" * 4_096), b"{}"]
