import signal
import sys

import pytest

from conformance.driver import AgentGone, AgentProcess, RpcError, encode

# cat sends back what it is sent, so each test writes the agent's side itself.
MIRROR = ["cat"]


def test_responses_are_matched_by_exact_id():
    with AgentProcess(MIRROR) as agent:
        agent.send_raw(encode(id="0", error={"code": -1, "message": "no", "data": 7}))
        agent.send_raw(encode(id=0, result="yes"))

        assert agent.wait(0) == "yes"
        with pytest.raises(RpcError) as caught:
            agent.wait("0")
        assert (caught.value.code, caught.value.message, caught.value.data) == (-1, "no", 7)


def test_stray_and_partial_lines_are_kept_but_are_not_frames():
    with AgentProcess(MIRROR) as agent:
        agent.send_raw(b'hello\n\xff\n{"a": 1}\n{"b"')
    assert agent.lines == [b"hello\n", b"\xff\n", b'{"a": 1}\n', b'{"b"']
    assert agent.frames == [{"a": 1}]


def test_permission_requests_go_to_the_callback():
    with AgentProcess(MIRROR) as agent:
        agent.on_permission = lambda params: {"saw": params}
        assert agent.request("session/request_permission", [1]) == {"saw": [1]}


def test_a_paused_reader_lets_the_pipes_fill_and_loses_nothing():
    with AgentProcess(MIRROR) as agent:
        agent.pause_reading()
        agent.notify("first", {})
        with pytest.raises(TimeoutError):
            agent.send_raw(b" " * 2**22, timeout=0.2)
        assert agent.frames == []
        agent.resume_reading()
        assert agent.wait_for(lambda frame: True)["method"] == "first"


def test_a_dead_agent_fails_the_wait_with_its_stderr():
    with AgentProcess([sys.executable, "-c", "raise SystemExit('out of cheese')"]) as agent:
        with pytest.raises(AgentGone, match="out of cheese"):
            agent.wait(1)
        assert agent.wait_exit() == 1


def test_a_signal_shows_in_the_exit_status():
    with AgentProcess(MIRROR) as agent:
        agent.signal(signal.SIGKILL)
        assert agent.wait_exit() == -signal.SIGKILL
