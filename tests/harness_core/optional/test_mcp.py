import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from conformance.driver import RpcError
from conformance.model import call, calls, say

SCRIPT = str(Path(__file__).with_name("mcp_server.py"))
STDIO = {"name": "calc", "command": sys.executable, "args": [SCRIPT], "env": []}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(params=["stdio", "events", "json"])
def address(request, harness):
    if request.param == "stdio":
        yield STDIO
        return
    port = free_port()
    argv = [sys.executable, SCRIPT, str(port), request.param]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            harness.wait_until(lambda: psutil.Process(process.pid).net_connections(), 60)
            url = f"http://127.0.0.1:{port}/mcp"
            yield {"type": "http", "name": "calc", "url": url, "headers": []}
        finally:
            process.kill()


def results(harness, session, *asked):
    harness.model.will(calls(*asked), say("Done."))
    assert session.prompt()["stopReason"] == "end_turn"
    return harness.model.last_request.tool_results[-len(asked) :]


def test_tools_are_called_cancelled_and_bounded(harness, address, request):
    server = harness.serve("--mcp", "allow")
    session = server.new_session(mcp_servers=[address])
    assert server.initialized["agentCapabilities"]["mcpCapabilities"]["http"]

    total, bad, long = results(
        harness,
        session,
        call("mcp__calc__add", a=2, b=3),
        call("mcp__calc__add", a="two"),
        call("mcp__calc__flood", size=1_000_000),
    )
    assert (total, "validation error" in bad, len(long) < 130_000) == ("5", True, True)

    harness.model.will(call("mcp__calc__wait", folder=str(harness.workspace)))
    prompt = session.start_prompt()
    harness.wait_for_file("waiting")
    session.cancel()
    assert session.wait(prompt, timeout=5)["stopReason"] == "cancelled"
    if "json" not in request.node.name:  # in that mode the SDK's server ignores a closed request
        harness.wait_for_file("cancelled")

    (flood,) = results(harness, session, call("mcp__calc__flood", size=17 << 20))
    assert "the MCP server 'calc' failed" in flood
    assert len(flood) < 2_000
    assert session.close() == {}


def test_a_server_gets_its_variables_but_no_key_and_nothing_from_the_workspace(harness):
    env = {"OPENAI_API_KEY": "hunter2", "PATH": f"{harness.workspace}/bin:.:/usr/bin:/bin"}
    server = harness.serve("--mcp", "allow", env=env)
    session = server.new_session(mcp_servers=[STDIO | {"env": [{"name": "MINE", "value": "yes"}]}])
    results(harness, session, call("mcp__calc__add", a=1, b=1))
    (name,) = [each for each in harness.model.last_request.tool_names if "where_am_i" in each]

    (seen,) = results(harness, session, call(name))

    assert seen.startswith("cwd=/ ")
    assert "'MINE': 'yes'" in seen
    assert "'PATH': '/usr/bin:/bin'" in seen
    assert "hunter2" not in seen


def test_a_slow_or_dead_server_is_a_tool_error(harness):
    patch = harness.patch('[[rows]]\nid = "mcp"\nconfig = { policy = "allow", call_seconds = 2 }')
    session = harness.serve(*patch).new_session(mcp_servers=[STDIO])

    slow, dying, dead = results(
        harness,
        session,
        call("mcp__calc__wait", folder=str(harness.workspace)),
        call("mcp__calc__die"),
        call("mcp__calc__add", a=1, b=1),
    )

    assert "no answer in 2 s" in slow
    assert "my last words" in dying + dead
    assert "failed" in dead


def test_a_server_that_does_not_start_fails_the_session_and_leaves_nothing(harness):
    patch = harness.patch('[[rows]]\nid = "mcp"\nconfig = { policy = "allow", start_seconds = 2 }')
    server = harness.serve(*patch)
    for broken, cause in [
        ({"command": "no-such-program"}, "no-such-program"),
        ({"command": "sh", "args": ["-c", "echo no token >&2; exit 1"]}, "no token"),
        ({"command": "sleep", "args": ["300"]}, "no answer in 2 s"),
        ({"command": "yes"}, "no answer in 2 s"),
        ({"type": "http", "url": f"http://127.0.0.1:{free_port()}/"}, "did not start"),
        ({"type": "sse", "url": "http://127.0.0.1/"}, "bad mcpServers"),
    ]:
        with pytest.raises(RpcError, match=cause):
            server.new_session(mcp_servers=[{"name": "broken", **broken}])
    harness.wait_until(lambda: not psutil.Process(server.pid).children())


def test_no_server_outlives_a_kill(harness):
    server = harness.serve("--mcp", "allow")
    session = server.new_session(mcp_servers=[STDIO])
    harness.model.will(call("mcp__calc__wait", folder=str(harness.workspace)))
    session.start_prompt()
    harness.wait_for_file("waiting")
    children = psutil.Process(server.pid).children(recursive=True)
    (ours,) = [child for child in children if SCRIPT in child.cmdline()]

    server.signal(signal.SIGKILL)

    harness.wait_until(lambda: not ours.is_running(), 5)


def test_ignore_starts_nothing(harness):
    harness.model.will(say("Hi."))
    server = harness.serve("--mcp", "ignore")
    server.new_session(mcp_servers=[{"name": "x", "command": "no-such-program"}]).prompt()
    assert not any(name.startswith("mcp__") for name in harness.model.last_request.tool_names)
