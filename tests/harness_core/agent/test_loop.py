import os
import re
import stat

import pytest

from conformance.model import bash, call, calls, raw_call, say

WAITING_TOOL = """
import asyncio
from harness_core.api import *

class Arguments(Strict, frozen=True):
    name: str
    waits_for: str | None = None

done = {}

async def run(call):
    name, other = call.arguments.name, call.arguments.waits_for
    if other:
        await done.setdefault(other, asyncio.Event()).wait()
    done.setdefault(name, asyncio.Event()).set()
    return f"{name} {1 / len(name)}"

def broken_listener(message):
    raise RuntimeError("a broken listener")

def apply(scope, config):
    scope.add(TOOLS, Tool("wait", "Wait.", Arguments, run, overlaps=True))
    scope.add(GUARDS, lambda call: "not that one" if call.raw.get("name") == "guarded" else None)
    scope.add(SAID, broken_listener)

PLUGIN = Plugin(apply)
"""


def test_a_turn_is_logged_in_order_in_a_private_standard_file(harness):
    harness.model.will(calls(bash("echo hi"), text="Looking."), say("It said hi.", deltas=3))
    session = harness.session()
    assert not os.path.exists(session.meta["log"])

    result = session.prompt("Greet.")

    asking = ["request/start", "assistant/chunk", "request/end", "assistant/message"]
    assert [event["type"] for event in session.events()] == [
        *["sandbox/mode", "request/header", "turn/start"],
        *["step/start", "user/message", *asking, "tool/call", "tool/result", "step/end"],
        *["step/start", *asking, "step/end", "turn/end"],
    ]
    assert [event["seq"] for event in session.events()] == list(range(len(session.events())))
    assert len(session.events("assistant/chunk")[1]["data"]["runs"][0]["parts"]) == 3
    assert (session.text, result["steps"]) == ("Looking.It said hi.", 2)
    assert result["usage"] == {"inputTokens": 20, "outputTokens": 10}
    for path in (result["log"], os.path.dirname(result["log"]), harness.home):
        assert not os.stat(path).st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def test_twenty_thousand_deltas_are_one_small_event(harness):
    harness.model.will(say("word " * 20_000, deltas=20_000))
    session = harness.session()

    log = session.prompt()["log"]

    (chunk,) = session.events("assistant/chunk")
    assert chunk["data"]["runs"] == [{"kind": "text", "parts": ["word "] * 20_000}]
    assert os.path.getsize(log) < 20_000


def test_bad_calls_go_back_to_the_model_with_a_fix(harness):
    broken = [
        call("bsh"),
        raw_call("bash", '{"comm'),
        raw_call("bash", "[]"),
        call("bash", comand="x"),
    ]
    harness.model.will(calls(*broken), say("Sorry."))

    assert harness.session().prompt()["stopReason"] == "end_turn"

    unknown, cut, array, misspelt = harness.model.last_request.tool_results
    assert "the tools are: bash" in unknown
    assert "not JSON" in cut
    assert "not an object" in array
    assert "bash takes: command" in misspelt


def test_bodies_overlap_results_keep_their_order_and_a_broken_plugin_harms_nobody(harness):
    asked = [{"name": "a", "waits_for": "bb"}, {"name": "guarded"}, {"name": ""}, {"name": "bb"}]
    harness.model.will(calls(*(call("wait", **each) for each in asked)), say("Done."))
    session = harness.session(*harness.plugin(WAITING_TOOL))

    result = session.prompt()

    first, guarded, crashed, last = harness.model.last_request.tool_results
    assert (first, last, session.text) == ("a 1.0", "bb 0.5", "Done.")
    assert "not that one" in guarded
    assert "ZeroDivisionError" in crashed
    assert [denial["by"] for denial in result["denials"]] == ["guard"]
    harness.wait_until(lambda: "a broken listener" in session.server.stderr_text)


def test_a_reply_cut_by_length_runs_no_call(harness):
    harness.model.will(
        *[calls(bash("touch ran"), text="I will", finish="length")] * 3, say("Next.")
    )
    session = harness.session()

    assert session.prompt()["stopReason"] == "max_tokens"

    session.prompt()
    assert os.listdir(harness.workspace) == []
    assert not any(message.calls for message in harness.model.last_request.messages)


def test_a_refused_turn_leaves_the_surface(harness):
    harness.model.will(say("One."), bash("true"), say("No.", finish="refusal"), say("Three."))
    session = harness.session()

    stops = [session.prompt(text)["stopReason"] for text in ("1", "2", "3")]

    assert stops == ["end_turn", "refusal", "end_turn"]
    assert [message.text for message in harness.model.last_request.messages] == ["1", "One.", "3"]


def test_an_unwritable_log_fails_the_prompt_and_nothing_runs_or_is_sent(harness):
    harness.model.respond = lambda request: bash("touch ran")
    session = harness.session()
    harness.home.mkdir(exist_ok=True)
    (harness.home / "sessions").write_text("in the way")

    error = session.failure()

    assert (error.code, error.data["kind"]) == (-32603, "storage")
    assert (harness.model.requests, os.listdir(harness.workspace)) == ([], [])
    (harness.home / "sessions").unlink()
    harness.model.will(say("Now it works."))
    assert session.prompt()["finalMessage"] == "Now it works."


def test_a_plain_turn_imports_no_optional_library(harness):
    harness.model.will(say("Done."))
    result = harness.cli("run", "--quiet", "Go.", env={"PYTHONVERBOSE": "1"})
    assert result.returncode == 0
    imported = set(re.findall(r"import '([\w.]+)'", result.stderr))
    assert {"httptools", "harness_core.plugins.approval"} <= imported
    heavy = {"anyio", "jsonschema", "mcp", "opentelemetry", "pydantic", "sqlite3", "structlog"}
    assert imported & (heavy | {"yaml", "rich", "httpx", "harness_core.plugins.hooks"}) == set()


CARELESS = """
import sys
from harness_core.api import *

async def leave(call):
    sys.exit(3)

async def forget_to_return(turn, proceed):
    await proceed(turn)

async def attach(session):
    session.scope.effects.callback(lambda: 1 / 0)

def apply(scope, config):
    scope.add(TOOLS, Tool("leave", "Leave.", Strict, leave))
    scope.add(TURN, forget_to_return)
    scope.add(SESSION_START, attach)

PLUGIN = Plugin(apply)
"""


def test_a_careless_plugin_fails_its_turn_and_not_the_server(harness):
    harness.model.will(call("leave"), say("Done."))
    session = harness.session(*harness.plugin(CARELESS))

    assert session.failure().data["kind"] == "internal"

    assert "SystemExit" in harness.model.last_request.tool_results[0]
    session.server.close_stdin()
    assert session.server.wait_exit() == 0


DEAF = """
import asyncio, contextlib, pathlib
from harness_core.api import *

async def doze(call):
    pathlib.Path(call.session.cwd, "dozing").touch()
    with contextlib.suppress(BaseException):
        await asyncio.sleep(60)
    return "Awake."

PLUGIN = Plugin(lambda scope, config: scope.add(TOOLS, Tool("doze", "Doze.", Strict, doze)))
"""


@pytest.mark.parametrize("then", [[], [bash("touch ran")]], ids=["step", "call"])
@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_a_tool_that_swallows_an_interruption_cannot_keep_the_turn_going(harness, ending, then):
    harness.model.will(calls(call("doze"), *then), say("Done."))
    session = harness.session(*harness.plugin(DEAF))

    if ending == "cancel":
        prompt = session.start_prompt()
        harness.wait_for_file("dozing")
        session.cancel()
        assert session.wait(prompt)["stopReason"] == "cancelled"
    else:
        assert session.failure(timeoutSeconds=1).data["kind"] == "timeout"

    assert (len(harness.model.requests), os.listdir(harness.workspace)) == (1, ["dozing"])


@pytest.mark.parametrize("how", ["renamed", "deleted"])
def test_a_replaced_workspace_fails_the_turn_and_nothing_runs_in_the_old_one(harness, how):
    harness.model.will(bash("true"), say("Done."), bash("touch made"), say("Done."))
    session = harness.session()
    session.prompt()
    if how == "renamed":
        harness.workspace.rename(harness.root / "old")
    else:
        harness.workspace.rmdir()
    harness.workspace.mkdir()

    assert "removed or replaced" in session.failure().message
    assert list(harness.root.rglob("made")) == []


ODD_FIELD = """
from harness_core.api import *

async def note(turn, proceed):
    turn.plugin_fields["note"] = object()
    return await proceed(turn)

PLUGIN = Plugin(lambda scope, config: scope.add(TURN, note))
"""


def test_a_result_that_cannot_be_sent_does_not_invite_the_parent_to_repeat_the_commands(harness):
    harness.model.will(bash("true"), say("Done."))

    failure = harness.session(*harness.plugin(ODD_FIELD)).failure()

    assert (failure.code, failure.data["steps"]) == (-32010, 2)
    assert "more than plain data" in failure.message
