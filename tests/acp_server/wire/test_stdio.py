import json
import signal
import subprocess
import time

import psutil
import pytest

from conformance.driver import encode
from conformance.model import bash, say, stall

NOISY = """
import os, subprocess, sys
from harness_core.api import SESSION_START, Plugin

print("at import")

async def shout(session):
    for _ in range(300):
        print("x" * 1000, flush=True)
        os.write(1, b"raw" * 300)
        print("y" * 1000, file=sys.stderr)
    subprocess.run("echo child; cat", shell=True, close_fds=False)

PLUGIN = Plugin(lambda scope, config: scope.add(SESSION_START, shout))
"""


def alive(processes):
    return [p for p in psutil.wait_procs(processes, 0)[1] if p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("read_stderr", [True, False])
def test_a_noisy_plugin_reaches_only_stderr_and_blocks_nothing(harness, read_stderr):
    harness.model.will(say("Quiet."))
    server = harness.serve(*harness.plugin(NOISY), read_stderr=read_stderr)

    assert server.new_session().prompt()["finalMessage"] == "Quiet."

    server.close_stdin()
    assert server.wait_exit() == 0
    assert [json.loads(line)["jsonrpc"] for line in server.lines] == ["2.0"] * 4
    assert ("at import" in server.stderr_text) == read_stderr


def test_cat_sees_end_of_file_and_cannot_steal_a_request(harness):
    harness.model.will(bash("touch started; cat; sleep 0.3; cat; echo over"), say("Done."))
    session = harness.session()
    prompt = session.start_prompt()
    harness.wait_for_file("started")

    assert session.server.new_session().id
    session.wait(prompt)
    assert harness.model.last_request.tool_results[0].strip() == "over"


@pytest.mark.parametrize("unit", ["a", "\x01", "😀", "\u2028"])
def test_a_long_answer_arrives_whole_in_small_frames_through_a_stopped_reader(harness, unit):
    answer = unit * 300_000 + "."
    harness.model.will(say(answer, deltas=7))
    session = harness.session("--context-window", 10_000_000)
    session.server.pause_reading()
    prompt = session.start_prompt()
    harness.wait_until(lambda: harness.model.requests and session.events("turn/end"))
    session.server.resume_reading()

    result = session.wait(prompt)

    assert session.text == answer
    assert session.server.frames[-1]["id"] == prompt
    assert {each["messageId"] for each in session.updates("agent_message_chunk")} == {
        result["finalMessageId"]
    }
    assert result["omitted"] == ["finalMessage"]
    assert max(map(len, session.server.lines)) < 60 * 1024
    assert all(len(line.decode().splitlines()) == 1 for line in session.server.lines)


@pytest.mark.parametrize("ending", ["eof", signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_every_ending_leaves_no_process(harness, ending):
    harness.model.will(bash("trap '' TERM; setsid sleep 300 & touch started; sleep 300"), stall())
    server = harness.serve()
    working, waiting = server.new_session(), server.new_session()
    prompts = [working.start_prompt()]
    harness.wait_for_file("started")
    prompts.append(waiting.start_prompt())
    harness.model.wait_for_requests(2)
    children = psutil.Process(server.pid).children(recursive=True)

    server.close_stdin() if ending == "eof" else server.signal(ending)

    status = server.wait_exit(5)
    assert children
    harness.wait_until(lambda: not alive(children), 5)
    if ending != signal.SIGKILL:
        assert status == 0
        assert [server.wait(id)["stopReason"] for id in prompts] == ["cancelled"] * 2
        assert working.events()[-1]["data"]["stopReason"] == "cancelled"


def test_an_exit_under_a_stopped_reader_leaves_no_partial_line(harness):
    harness.model.will(say("x" * 3_000_000))
    session = harness.session("--context-window", 10_000_000)
    server = session.server
    server.pause_reading()
    session.start_prompt()
    harness.wait_until(lambda: harness.model.requests and session.events("turn/end"))
    time.sleep(0.1)

    server.signal(signal.SIGTERM)

    assert server.wait_exit(5) == 0
    assert len(server.lines) > 10
    assert all(line.endswith(b"\n") for line in server.lines)


def test_requests_from_a_file_are_answered_even_without_a_last_newline(harness):
    requests = harness.root / "requests"
    new = encode(id=2, method="session/new", params={"cwd": str(harness.workspace)})
    requests.write_bytes(
        encode(id=1, method="initialize", params={"protocolVersion": 1}) + new[:-1]
    )
    with requests.open() as stdin, (harness.root / "out").open("w+") as stdout:
        subprocess.run([harness.executable, "serve"], stdin=stdin, stdout=stdout, env=harness.env)
        stdout.seek(0)
        assert ["result" in json.loads(line) for line in stdout] == [True, True]
