import asyncio
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import anyio
import psutil
import pydantic
import pytest

from acp_server import client
from conformance.model import bash, fail, held, say, stall

pytestmark = pytest.mark.anyio
OTHER = [sys.executable, Path(__file__).with_name("other_agent.py")]
ESCALATION = bash("echo ran", sandbox_permissions="network", justification="To fetch.")


class Count(pydantic.BaseModel):
    count: int

    @pydantic.field_validator("count")
    @classmethod
    def even(cls, count):
        assert count % 2 == 0, "must be even"
        return count


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def connect(harness):
    return lambda *args, **more: client.connect(*args, env=harness.environment(), **more)


def scripted_agent(after_initialize):
    """A shell script that answers `initialize`."""
    answer = '{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":1}}'
    return client.connect(command=["sh", "-c", f"read _; echo '{answer}'; {after_initialize}"])


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.01)


AUDIT = """
from harness_core.api import TURN, Plugin

async def audit(turn, proceed):
    turn.plugin_fields["audit"] = {"prompt": turn.prompt}
    return await proceed(turn)

PLUGIN = Plugin(lambda scope, config: scope.add(TURN, audit))
"""


def test_a_result_keeps_the_fields_that_a_plugin_adds(harness):
    args = harness.plugin(AUDIT)
    harness.model.will(say("Done."))

    result = client.run("Go.", cwd=harness.workspace, args=args, env=harness.environment())

    assert result.model_extra["audit"] == {"prompt": "Go."}


def test_one_blocking_call_gives_a_model_the_usage_and_the_events(harness):
    harness.model.will(bash("touch made"), say('{"count": 2}'))

    result = client.run(
        "Count.",
        cwd=harness.workspace,
        env=harness.environment(),
        output=Count,
        check="test -e made",
        report_changes=True,
    )

    assert (result.ok, result.output, result.final_message) == (
        True,
        Count(count=2),
        '{"count": 2}',
    )
    assert (result.check.exit_code, result.changed_files) == (0, ["made"])
    assert (result.usage.input_tokens, result.steps) == (20, 2)
    assert [event.type for event in result.events] == [
        event["type"] for event in harness.read_log(result.log)
    ]


def test_the_blocking_call_takes_the_options_of_a_session_and_names_a_bad_output(harness):
    harness.model.will(bash("touch made"), say("Refused."))
    here = {"cwd": harness.workspace, "env": harness.environment()}

    assert client.run("Go.", sandbox="read-only", model="other", **here).denials

    assert harness.model.last_request.body["model"] == "other"
    with pytest.raises(client.RequestRefused, match="RootModel"):
        client.run("Go.", output=list[Count], **here)


def test_a_schema_under_the_wires_name_is_refused_and_not_dropped(harness):
    harness.model.will(say("Not a list."))
    here = {"cwd": harness.workspace, "env": harness.environment()}

    with pytest.raises(client.RequestRefused, match="output="):
        client.run("Go.", output_schema={"type": "array"}, **here)


def test_none_is_the_same_as_leaving_an_option_out(harness):
    harness.model.will(say("Hi."))
    nothing = dict.fromkeys(["resume", "fork", "functions", "mcp_servers", "model", "check"])

    assert client.run("Go.", cwd=harness.workspace, env=harness.environment(), **nothing).ok


def test_the_blocking_call_works_under_a_running_loop_and_imports_nothing_from_here(
    harness, monkeypatch
):
    harness.write("msgspec.py", "raise SystemExit('imported from the workspace')")
    monkeypatch.chdir(harness.workspace)
    harness.model.will(say("Hi."))

    async def as_in_a_notebook():
        return client.run("Hello.", env=harness.environment())

    assert asyncio.run(as_in_a_notebook()).final_message == "Hi."


def test_the_server_starts_while_the_client_is_still_loading(harness):
    harness.model.will(say("Hi."))
    program = """
import sys
def on_audit(event, _):
    if event == "subprocess.Popen":
        print(*(name for name in ("pydantic", "harness_core", "sandbox") if name in sys.modules))
sys.addaudithook(on_audit)
from acp_server.client import ClientError, run
print(run("Hello.").final_message)
"""
    argv = [sys.executable, "-c", program]

    printed = subprocess.check_output(argv, cwd=harness.workspace, env=harness.environment())

    assert printed == b"\nHi.\n"


async def test_prompts_run_side_by_side(harness, connect):
    release, answers = threading.Event(), {}
    harness.model.respond = lambda request: held(say(request.last_user_text * 40_000), release)

    async def ask(agent, word):
        async with await agent.new_session(harness.workspace) as session:
            answers[word] = (await session.prompt(word)).final_message

    async with connect() as agent, anyio.create_task_group() as tasks:
        for word in ("a1", "b2", "c3"):
            tasks.start_soon(ask, agent, word)
        await until(lambda: len(harness.model.requests) == 3)
        release.set()

    assert answers == {word: word * 40_000 for word in ("a1", "b2", "c3")}


async def test_the_callback_decides_each_permission_and_without_one_all_are_refused(
    harness, connect
):
    seen = []

    async def allow(request):
        seen.append(request.raw_input["command"])
        return True

    async with connect() as agent:
        for callback, ran in [(allow, True), (lambda _: False, False), (None, False)]:
            harness.model.will(ESCALATION, say("Done."))
            session = await agent.new_session(harness.workspace, on_permission=callback)
            result = await session.prompt("Go.")
            assert (harness.model.last_request.tool_results[-1].strip() == "ran") == ran
            assert [denial.by for denial in result.denials] == ([] if ran else ["parent"])
        for callback, error in [(lambda _: 1 / 0, ZeroDivisionError), (lambda _: "no", TypeError)]:
            harness.model.will(ESCALATION)
            session = await agent.new_session(harness.workspace, on_permission=callback)
            with pytest.raises(error):
                await session.prompt("Go.")
    assert seen == ["echo ran"]


async def test_errors_are_typed_and_leave_the_session_usable(harness, connect):
    harness.model.will(bash("true"), fail(401), stall(), say('{"count": 1}'), say("Fine."))
    async with connect() as agent:
        with pytest.raises(client.RequestRefused, match="absolute path of a folder"):
            await agent.new_session(harness.root / "missing")
        session = await agent.new_session(harness.workspace)
        with pytest.raises(client.RequestRefused, match="maxSteps"):
            await session.prompt("Go.", max_steps=0)
        with pytest.raises(client.TurnFailed) as failed:
            await session.prompt("Go.")
        with pytest.raises(client.TimedOut) as late:
            await session.prompt("Go.", timeout=1)
        with pytest.raises(client.TurnFailed, match="must be even"):
            await session.prompt("Go.", output=Count)
        result = await session.prompt("Go.")

    copied = pickle.loads(pickle.dumps(failed.value))
    assert (copied.kind, copied.result.steps, copied.result.ok) == ("auth", 2, False)
    assert late.value.result.limit == "timeoutSeconds"
    assert (result.final_message, result.events[0].data.turn) == ("Fine.", 4)


async def test_cancelling_the_call_cancels_the_turn(harness, connect):
    harness.model.will(stall(), ESCALATION, say("Again."))
    async with connect() as agent:

        async def hesitate(request):
            session.cancel()
            await anyio.sleep_forever()

        session = await agent.new_session(harness.workspace, on_permission=hesitate)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.prompt, "Go.")
            await until(lambda: harness.model.requests)
            with pytest.raises(client.RequestRefused, match="busy"):
                await session.prompt("Too.")
            tasks.cancel_scope.cancel()

        assert (await session.prompt("Go.")).stop_reason == "cancelled"
        assert (await session.prompt("Go.")).final_message == "Again."


async def test_a_cancel_around_the_connection_still_closes_it_in_order(harness, connect):
    harness.model.will(bash("touch started; sleep 600"))

    async def work():
        async with connect() as agent:
            started.append((agent, session := await agent.new_session(harness.workspace)))
            await session.prompt("Go.")

    started = []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(work)
        await until((harness.workspace / "started").exists)
        tasks.cancel_scope.cancel()

    [(agent, session)] = started
    assert agent.link.process.returncode == 0
    assert harness.read_log(session.log)[-1]["data"]["stopReason"] == "cancelled"


@pytest.mark.parametrize("store", ["jsonl", "sqlite"])
async def test_a_live_log_can_be_followed_until_the_session_closes(harness, connect, store):
    harness.model.will(bash("until test -e seen; do sleep 0.02; done"), say("Done."))
    followed = []

    async def follow(session):
        async for event in session.follow():
            followed.append(event)
            if event.type == "tool/call":
                harness.write("seen", "")

    async with connect("--store", store) as agent, anyio.create_task_group() as tasks:
        session = await agent.new_session(harness.workspace)
        tasks.start_soon(follow, session)
        result = await session.prompt("Go.", timeout=30)
        await session.aclose()

    assert followed == result.events


async def test_a_server_that_ends_is_reported_with_its_last_words(harness, connect):
    with pytest.raises(client.AgentGone, match="--no-such") as gone:
        async with connect("--no-such"):
            pass
    assert gone.value.returncode == 2

    with pytest.raises(client.AgentGone, match="cannot start"):
        async with connect(command=[harness.root / "missing"]):
            pass

    async with connect() as agent:
        session = await agent.new_session(harness.workspace)
        harness.model.respond = lambda _: agent.link.process.kill() or stall()
        for _ in range(2):
            with pytest.raises(client.AgentGone):
                await session.prompt("Go.")


async def test_an_exit_is_noticed_while_a_child_keeps_the_pipes_open():
    async with scripted_agent("read _; exec 3<&0; (cat <&3; :) & exit 3") as agent:
        with pytest.raises(client.AgentGone, match="status 3"):
            await agent.new_session()


@pytest.mark.parametrize(
    "line", ["Welcome!", '{"jsonrpc":"2.0","id":9,"result":{}}', '{"jsonrpc":"2.0","id":2}']
)
async def test_what_is_not_acp_is_a_breach(line):
    async with scripted_agent(f"read _; echo '{line}'; read _") as agent:
        with pytest.raises(client.ProtocolBreach):
            await agent.new_session()


async def test_closing_goes_from_end_of_input_to_sigterm_to_sigkill(tmp_path):
    notes = tmp_path / "notes"
    stubborn = f"trap 'echo TERM >> {notes}' TERM; read _; echo EOF >> {notes}"
    async with scripted_agent(f"{stubborn}; while :; do sleep 0.05; done") as agent:
        pid = agent.link.process.pid

    assert notes.read_text().split() == ["EOF", "TERM"]
    assert not psutil.pid_exists(pid)


async def test_an_agent_that_never_answers_times_out():
    with pytest.raises(client.TimedOut, match="initialize"):
        async with client.connect(command=["sh", "-c", "cat > /dev/null; :"], request_timeout=0.2):
            pass


async def test_another_agent_is_driven_by_its_own_ids_and_never_trusted_with_a_check(tmp_path):
    allowed = True
    async with client.connect(command=OTHER, on_permission=lambda _: allowed) as agent:
        with pytest.raises(client.RequestRefused, match="does not take sandbox"):
            await agent.new_session(tmp_path, sandbox="read-only")
        async with await agent.new_session(tmp_path) as session:
            result = await session.prompt("allow_always allow_once reject_once")
            assert (result.final_message, result.ok) == ("-32601 allow_once!", True)
            assert (result.usage, result.events) == (None, [])
            assert (await session.prompt("allow_always")).final_message == "-32601 none"
            allowed = False
            refused = await session.prompt("allow_once reject_always reject_once")
            assert refused.final_message == "-32601 reject_once!"
            with pytest.raises(client.RequestRefused, match="does not take check"):
                await session.prompt("Go.", check="false")
            with pytest.raises(client.TurnFailed, match="it broke"):
                await session.prompt("fail")
            with pytest.raises(client.TimedOut):
                await session.prompt("wait", timeout=0.2)


def test_ctrl_c_in_the_blocking_call_cancels_the_turn_and_ends_the_server(harness):
    harness.model.will(bash("touch started; sleep 600"))
    argv = [sys.executable, "-c", "from acp_server.client import run; run('Go.')"]
    parent = psutil.Popen(argv, cwd=harness.workspace, env=harness.environment())
    harness.wait_for_file("started")
    [server] = parent.children()

    parent.send_signal(signal.SIGINT)

    assert parent.wait(20) == -signal.SIGINT
    assert not server.is_running()
    [log] = harness.home.rglob("*.zstd")
    assert harness.read_log(log)[-1]["data"]["stopReason"] == "cancelled"


FAILING_SYNC = """
import os, pathlib, time
from harness_core.api import Plugin

def fsync(fd, real=os.fsync):
    if os.path.exists("fail"):
        os.rename("fail", "syncing")
        while os.path.exists("syncing"):
            time.sleep(0.01)
        raise OSError(5, "Input/output error")
    real(fd)

os.fsync = fsync
os.chdir(pathlib.Path(__file__).parents[1])
PLUGIN = Plugin(lambda scope, config: None)
"""


async def test_events_go_on_after_a_batch_that_was_read_is_taken_back(harness, connect):
    harness.model.respond = lambda request: say("Done.")
    events = []

    def take(event):
        events.append(event)
        (harness.root / "syncing").unlink(missing_ok=True)

    async def fail_to_store(session):
        with pytest.raises(client.TurnFailed, match="Input/output error"):
            await session.prompt("Two.", on_event=take)

    async with connect(*harness.plugin(FAILING_SYNC)) as agent:
        session = await agent.new_session(harness.workspace)
        await session.prompt("One.", on_event=take)
        (harness.root / "fail").touch()
        async with anyio.create_task_group() as group:
            group.start_soon(fail_to_store, session)
            await until(lambda: not (harness.root / "fail").exists())
            session.reader.wake()  # as a late notice of an earlier batch would
        result = await session.prompt("Three.", on_event=take)

    assert result.events[-1].data.turn == 3
    assert [event.seq for event in events] == list(range(len(events)))
