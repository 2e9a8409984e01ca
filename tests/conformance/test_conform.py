import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from conformance.suite.stage import processes_in

BROKEN_SERVER = [sys.executable, Path(__file__).with_name("broken_server.py")]

# The least that is an ACP agent: no model, no tools, no session/close.
MINIMAL_AGENT = """
import json, sys
for number, line in enumerate(sys.stdin.buffer):
    try:
        request = json.loads(line)
        answer, method = {"jsonrpc": "2.0", "id": request["id"]}, request["method"]
    except (ValueError, KeyError, TypeError):
        continue
    result = {
        "initialize": {"protocolVersion": 1},
        "session/new": {"sessionId": str(number)},
        "session/prompt": {"stopReason": "end_turn"},
    }.get(method)
    answer |= {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
    print(json.dumps(answer), flush=True)
"""


def test_our_server_passes_as_any_agent_would(harness):
    done = harness.cli("conform", "--steps=200", "--", harness.executable, "serve", timeout=150)

    assert (done.returncode, done.stdout.count(" holds ")) == (0, 8), done.stdout
    assert not harness.home.exists(), "the user's own logs were touched"
    assert not any(harness.workspace.iterdir())


def test_what_an_agent_does_not_offer_is_no_failure(harness):
    harness.write("agent.py", MINIMAL_AGENT)

    done = harness.cli("conform", "--junit=out.xml", "--", sys.executable, "agent.py")

    assert done.returncode == 0, done.stdout
    assert "not offered  the agent asked for no permission" in done.stdout
    assert "did not call the scripted model" in done.stderr
    suite = ElementTree.fromstring(harness.read("out.xml"))
    assert (suite.get("failures"), len(suite.findall("*/skipped"))) == ("0", 5)


def test_a_failure_comes_with_a_transcript_that_replays(harness):
    agent = ["--", *BROKEN_SERVER, "stray print"]

    done = harness.cli("conform", "--steps=1", "--junit=out.xml", *agent, timeout=150)

    (failure,) = ElementTree.fromstring(harness.read("out.xml")).findall("*/failure")
    assert done.returncode == 1
    assert "Turn finished" in failure.get("message")
    assert failure.text in done.stdout

    harness.write("steps.jsonl", "\ufeff" + failure.text.replace("\n", "\r\n\r\n"))
    assert harness.cli("conform", "--replay=steps.jsonl", *agent).returncode == 1
    mended = harness.cli("conform", "--replay=steps.jsonl", "--", harness.executable, "serve")
    assert mended.returncode == 0


def test_however_short_the_search_the_agent_is_ended_during_a_command(harness):
    agent = ["--", *BROKEN_SERVER, "command left running"]

    done = harness.cli("conform", "--steps=1", "--shrink=1", *agent, timeout=150)

    assert done.returncode == 1 and "still running after eof" in done.stdout


def test_an_agent_that_opens_no_session_does_not_pass(harness):
    harness.write("agent.py", MINIMAL_AGENT.replace("session/new", "session/old"))

    done = harness.cli("conform", "--", sys.executable, "agent.py")

    assert (done.returncode, done.stdout) == (2, "")
    assert "opens no session" in done.stderr


def test_a_program_that_is_no_agent_fails_at_once(harness):
    done = harness.cli("conform", "--", "sh", "-c", "echo Usage: frobnicate FILE")

    assert done.returncode == 1
    assert "Usage: frobnicate" in done.stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_interrupted_run_leaves_no_agent_and_no_folder(harness, number):
    scratch = harness.root / "scratch"
    argv = [harness.executable, "conform", f"--home={scratch}", "--", "sleep", "300"]
    with subprocess.Popen(argv) as conform:
        harness.wait_until(lambda: processes_in(scratch))
        time.sleep(0.5)  # past the start, into the wait for a response

        conform.send_signal(number)

    assert conform.returncode == 130
    assert not processes_in(scratch)
    assert not any(scratch.iterdir())


@pytest.mark.parametrize(
    ("arguments", "clue"),
    [
        (["--", "no-such-agent"], "no-such-agent is not a program"),
        (["--steps=0", "--", "cat"], "above 0"),
        (["--replay=bad.jsonl", "--", "cat"], "line 2, is not a step (script cannot hold 'sing')"),
        (["--replay=ending.jsonl", "--", "cat"], "ending cannot hold 'EOF'"),
        (["--replay=bytes.jsonl", "--", "cat"], "line 2, is not a step ('latin-1' codec"),
        (["--junit=absent/out.xml", "--", "cat"], "absent/out.xml"),
    ],
)
def test_bad_usage_names_the_cause(harness, arguments, clue):
    start = '{"step": "start", "options": [], "ending": "eof"}'
    harness.write("bad.jsonl", start + '\n{"step":"prompt","slot":0,"script":["sing"],"text":""}')

    harness.write("ending.jsonl", start.replace("eof", "EOF"))
    harness.write("bytes.jsonl", start + '\n{"step":"garble","latin1":"€","split":0}')
    done = harness.cli("conform", *arguments)

    assert (done.returncode, done.stdout) == (2, "")
    assert clue in done.stderr


def test_without_the_extra_it_says_how_to_install_it():
    program = "import sys; sys.modules['hypothesis'] = None; import acp_server.cli as c; c.main()"

    done = subprocess.run([sys.executable, "-c", program, "conform", "cat"], capture_output=True)

    assert done.returncode == 2
    assert b"[conform]" in done.stderr
