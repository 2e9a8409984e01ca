"""`acp-harness doctor`: really uses the provider, the sandbox and the store, and reports."""

import argparse
import asyncio
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Awaitable
from contextlib import aclosing
from typing import Any, Literal

import msgspec

from acp_server import options
from acp_server.wire.framing import encode
from acp_server.wire.stdio import claim_stdio
from harness_core.agent.seams import HOME, LOOP, MODEL, POLICY, PRE_STEP, STORE, TOOLS
from harness_core.agent.session import SessionSpec, open_session
from harness_core.agent.tool import Tool
from harness_core.agent.turn import Turn
from harness_core.errors import HarnessError, as_harness_error
from harness_core.kernel import Next, Scope
from harness_core.log.events import FORMAT_VERSION, Event, Header, TurnStart
from harness_core.log.messages import StopReason
from harness_core.log.session_log import now
from harness_core.profiles.boot import boot, import_plugin
from harness_core.profiles.rows import Row
from harness_core.providers import retry
from harness_core.providers.catalog import UNKNOWN_WINDOW
from harness_core.providers.choice import ChosenModel
from harness_core.store.catalog import open_log
from harness_core.text import well_formed
from sandbox import GAPS, Sandbox, probe, shell_line

PROVIDER_SECONDS = 60
SMALL_WINDOW = 16_000
LOW_SPACE_BYTES = 100 << 20
# No waits, but still a retry: some servers refuse a field that the next attempt leaves out.
QUICK_RETRIES = {
    "attempts": 3,
    "rate_limit_attempts": 1,
    "timeout_attempts": 1,
    "first_wait_seconds": 0,
    "max_retry_after_seconds": 0,
}


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    """Only a fault stops sessions from working."""

    status: Literal["ok", "warning", "fault"]
    message: str
    gaps: dict[str, str] = {}  # what the sandbox leaves open, and how to close it


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cwd", metavar="DIR", help="the workspace to try (default: here)")
    parser.add_argument("--json", action="store_true", help="print one object")
    shared = [option for option in options.AGENT_OPTIONS if option is not options.DUMP_CONFIG]
    options.add_options(parser, shared)


def main(arguments: argparse.Namespace) -> int:
    _, output_fd = claim_stdio()  # a plugin may print
    findings = asyncio.run(_examine(arguments))
    ok = all(finding.status != "fault" for finding in findings.values())
    with open(output_fd, "wb") as stdout:
        stdout.write(encode({"ok": ok, **findings}) if arguments.json else _table(findings))
    return 0 if ok else 1


def _table(findings: dict[str, Finding]) -> bytes:
    lines = []
    for name, finding in findings.items():
        lines.append(f"{name:9}{finding.status:8}{finding.message}\n")
        lines += [f"  {gap}: {advice}\n" for gap, advice in finding.gaps.items()]
    return "".join(lines).encode()


async def _examine(arguments: argparse.Namespace) -> dict[str, Finding]:
    try:
        rows = options.rows_of(arguments, "acp")
        root = options.start(arguments, rows)
    except HarnessError as error:
        return {"config": _fault(error)}
    with tempfile.TemporaryDirectory() as spare:
        here = options.absolute(".")
        no_workspace = here in ("/", os.path.realpath(os.path.expanduser("~")))
        cwd = options.absolute(arguments.cwd or (spare if no_workspace else here))
        async with aclosing(root):
            return {
                "provider": await _found(_provider(rows, root, cwd, spare)),
                "sandbox": await _found(_sandbox(root, cwd)),
                "storage": await _found(asyncio.to_thread(_storage, root, cwd)),
            }


async def _found(check: Awaitable[Finding]) -> Finding:
    try:
        finding = await check
    except Exception as error:
        return _fault(as_harness_error(error))
    return msgspec.structs.replace(finding, message=well_formed(finding.message))


def _fault(error: HarnessError) -> Finding:
    return Finding("fault", well_formed(str(error)))


async def _provider(rows: dict[str, Row], real: Scope, cwd: str, spare: str) -> Finding:
    """One request with the real tools' schemas, in a session that has no other part to fail."""
    tools = [_harmless(tool) for tool in real.all(TOOLS)]
    spec = SessionSpec(cwd if os.path.isdir(cwd) else spare, openers_tools=tools)
    bare = {
        name: row
        for name, row in rows.items()
        if not row.disabled and {MODEL, STORE, LOOP} & set(import_plugin(row).provides)
    }
    if "retry" in rows and rows["retry"].plugin == retry.__name__:
        bare["retry"] = msgspec.structs.replace(rows["retry"], config=QUICK_RETRIES)
    root = boot(bare, os.path.join(spare, "home"))
    if policy_for := real.find(POLICY):  # a key command must lie outside all that it makes writable
        root.provide(POLICY, policy_for)
    async with aclosing(root), aclosing(await open_session(root, spec)) as session:
        model, began = session.scope.get(MODEL), time.monotonic()
        session.scope.add(PRE_STEP, _one_step)
        turn = session.start_turn("This is a test: call any one of your tools, with any arguments.")
        problem = f"{model.provider} gave no answer in {PROVIDER_SECONDS} s; check --base-url"
        late = HarnessError("timeout", problem)
        asyncio.get_running_loop().call_later(PROVIDER_SECONDS, turn.abort, late)
        await turn.finished()
        seconds, called_a_tool = time.monotonic() - began, bool(session.log.state.call_ids)
    if turn.error:
        raise turn.error
    where = model.provider
    if isinstance(model, ChosenModel):
        where = f"{model.endpoint.label}, with {model.endpoint.credentials}"
    message = f"{where}: {model.name} answered a request with {len(tools)} tools in {seconds:.1f} s"
    if not session.model_facts.priced:
        message += "; its price is unknown"
    message += f"; context window {model.context_window} tokens"
    if model.context_window < SMALL_WINDOW:
        return Finding("warning", f"{message}, too few for real work; see --context-window")
    if model.context_window == UNKNOWN_WINDOW:
        message += ", as assumed for any unknown model; if it differs, pass --context-window"
    if not called_a_tool:
        fix = "check that the model and its server are set up for tool calls"
        return Finding("warning", f"{message}; it called no tool when asked, so {fix}")
    return Finding("ok", message)


def _harmless(tool: Tool[Any]) -> Tool[Any]:
    async def run(call: object) -> str:
        return "This was only a test."

    return Tool(tool.name, tool.description, tool.schema.parameters, run)


async def _one_step(turn: Turn, proceed: Next[Turn, StopReason | None]) -> StopReason | None:
    return "max_turn_requests" if turn.steps else await proceed(turn)


async def _sandbox(root: Scope, cwd: str) -> Finding:
    policy = root.get(POLICY)(options.workspace(cwd))
    report = await probe(policy)
    async with aclosing(Sandbox(policy)) as sandbox:
        try:
            done = await sandbox.run(shell_line("true"), merge=True, timeout=10)
            trouble = done.exit_code != 0 and (done.stdout.decode(errors="replace") or "it failed")
        except OSError as error:
            trouble = str(error)
    if trouble:
        fix = "install it, or name its folder with --readable"
        raise HarnessError(
            "sandbox", f"bash does not run in the sandbox ({trouble.strip()}); {fix}"
        )
    if not policy.confined:
        return Finding("warning", f"{report.mode}: commands can do all that you can")
    message = f"{report.mode} by {report.backend}, enforcement {report.enforcement}"
    if report.out_of_reach:
        message += f"; out of reach: {', '.join(report.out_of_reach)}"
    return Finding("warning" if report.gaps else "ok", message, {g: GAPS[g] for g in report.gaps})


def _storage(root: Scope, cwd: str) -> Finding:
    """Writes a log, reads it back, and removes it."""
    home, store = root.get(HOME), root.get(STORE)
    if not type(store).__module__.startswith("harness_core."):
        return Finding("warning", "another plugin's store is not tried: the log would stay in it")
    header = Header(FORMAT_VERSION, str(uuid.uuid4()), well_formed(cwd), now())
    writer = store.create(header)
    try:
        writer.append([Event(0, TurnStart.TYPE, now(), TurnStart(1))])
    except OSError as error:
        fix = "free some space or fix the folder, or choose another with --home"
        raise HarnessError("storage", f"cannot write a log in {home}: {error}; {fix}") from None
    finally:
        writer.close()
    log = open_log(writer.location, header.id)
    log.read()
    log.delete()
    free = shutil.disk_usage(home).free
    message = f"logs go to {home}, where {free >> 20:,} MiB are free"
    if free < LOW_SPACE_BYTES:
        return Finding("warning", f"{message}; make room with `acp-harness sessions prune`")
    return Finding("ok", message)
